/* The libc functions that the mock replaces. */
#pragma once
#include "state/state.h"

#include <dlfcn.h>

#ifdef __aarch64__
#define GLIBC(version_on_x86) "GLIBC_2.17"
#else
#define GLIBC(version_on_x86) "GLIBC_" version_on_x86
#endif

/* libc's own function. dlsym() would not do: a library in front that hooks it would answer
 * RTLD_NEXT with the mock's function. */
#define NEXT(name, version)                                                                        \
    ({                                                                                             \
        static __typeof__(name) *next;                                                             \
        if (!next)                                                                                 \
            next = dlvsym(RTLD_NEXT, #name, GLIBC(version));                                       \
        next;                                                                                      \
    })

/* exec.c */
const char *machine_folder(void);

/* descriptors.c */
int device_open(enum node node, int flags);
