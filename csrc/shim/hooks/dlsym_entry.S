/* dlsym itself. glibc takes the scope of RTLD_NEXT and RTLD_DEFAULT from the return address, so
 * whatever we do not answer must be passed on by a jump, at any optimisation level.
 * dlsym_route gives back two words: an answer, and where to jump if there is none. */
    .text
    .globl dlsym
    .type dlsym, %function
    .p2align 4
dlsym:
.Lentry:
    .cfi_startproc
#if defined(__x86_64__)
    .byte 0xf3, 0x0f, 0x1e, 0xfa /* endbr64 */
    sub $24, %rsp
    .cfi_adjust_cfa_offset 24
    mov %rdi, (%rsp)
    mov %rsi, 8(%rsp)
    mov 24(%rsp), %rdx /* the caller */
    call dlsym_route
    mov (%rsp), %rdi
    mov 8(%rsp), %rsi
    add $24, %rsp
    .cfi_adjust_cfa_offset -24
    test %rdx, %rdx
    jz 1f
    jmp *%rdx
1:  ret
#elif defined(__aarch64__)
    hint #34 /* bti c */
    stp x29, x30, [sp, #-32]!
    .cfi_def_cfa_offset 32
    .cfi_offset 29, -32
    .cfi_offset 30, -24
    mov x29, sp
    stp x0, x1, [sp, #16]
    mov x2, x30 /* the caller */
    bl dlsym_route
    mov x16, x1
    cbz x16, 1f
    ldp x0, x1, [sp, #16]
1:  ldp x29, x30, [sp], #32
    .cfi_def_cfa_offset 0
    .cfi_restore 29
    .cfi_restore 30
    cbz x16, 2f
    br x16
2:  ret
#else
#error "hamipy builds for x86-64 and aarch64"
#endif
    .cfi_endproc
    .size dlsym, . - dlsym

/* An interposer that is loaded before us, as a profiler's is, finds the next dlsym with dlvsym,
 * which passes over a symbol that has no version. It must not pass over the limit. */
    .macro also_as alias, versioned
    .globl \alias
    .type \alias, %function
    .p2align 4
\alias:
#if defined(__x86_64__)
    .byte 0xf3, 0x0f, 0x1e, 0xfa
    jmp .Lentry
#else
    hint #34
    b .Lentry
#endif
    .size \alias, . - \alias
    .symver \alias, \versioned
    .endm

#if defined(__x86_64__)
    also_as versioned_dlsym_old, "dlsym@GLIBC_2.2.5"
#else
    also_as versioned_dlsym_old, "dlsym@GLIBC_2.17"
#endif
    also_as versioned_dlsym_new, "dlsym@GLIBC_2.34"
    .section .note.GNU-stack, "", %progbits
