/* The real driver and NVML: found at run time, never linked. */
#pragma once
#define __CUDA_API_VERSION_INTERNAL /* every version of every function, under its own name */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <cuda.h>
#include <nvml.h>

#include "shim/hooks.h"
#include "slice/slice.h"

#define EXPORT __attribute__((visibility("default")))
#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DECLARE_CALL(symbol) __typeof__(&symbol) symbol;
#define DECLARE_HOOK(symbol, base, version, twin) DECLARE_CALL(symbol)
// NOLINTEND(bugprone-macro-parentheses)

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
/* A member is NULL until its library is loaded, and if that library lacks it. */
extern struct driver {
    CUDA_HOOKS(DECLARE_HOOK)
    NVML_HOOKS(DECLARE_HOOK)
    CUDA_CALLS(DECLARE_CALL)
    NVML_CALLS(DECLARE_CALL)
} real;
#pragma GCC diagnostic pop

/* A missing function is an ordinary error. */
#define CUDA(symbol, ...) (real.symbol ? real.symbol(__VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED)
#define NVML(symbol, ...) (real.symbol ? real.symbol(__VA_ARGS__) : NVML_ERROR_FUNCTION_NOT_FOUND)

enum library { LIB_CUDA, LIB_NVML };

struct hook {
    const char *symbol, *base;
    void *ours;
    void **theirs;
    int version;
    bool twin;
};

/* Fill `real`. Unless `may_load`, only a library that the program has loaded will do. */
bool driver_find(enum library library, bool may_load);
/* A symbol of a library that driver_find has found, or NULL. */
void *driver_symbol(enum library library, const char *name);
const struct hook *hooks_of(enum library library, size_t *count);
/* Warn, once a function, that a form of it which is newer than this library goes unhooked. */
void hook_outdated(const struct hook *hook);

/* ---- dlsym.c */

/* libc's own, which no interposer sees. */
void *libc_dlsym(void *handle, const char *name);
/* Another copy of this library was loaded first, and does the work. */
bool is_second_copy(void);
