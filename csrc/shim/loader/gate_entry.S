/* The doors of gate.c. Each hands gate_pass its own address, and leaves the arguments alone. */
    .text
    .globl gate_doors
    .hidden gate_doors
    .p2align 5
gate_doors:
    .cfi_startproc
    .rept 2048
#if defined(__x86_64__)
    .byte 0xf3, 0x0f, 0x1e, 0xfa /* endbr64 */
    lea 0(%rip), %r11
    movq %r11, %xmm2
    jmp gate_pass
#else
    hint #34 /* bti c */
    adr x16, .
    fmov d2, x16
    b gate_pass
#endif
    .p2align 5
    .endr
    .cfi_endproc
    .section .note.GNU-stack, "", %progbits
