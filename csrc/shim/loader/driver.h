/* The real driver and NVML: found at run time, never linked. */
#pragma once
#define __CUDA_API_VERSION_INTERNAL /* every version of every function, under its own name */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <cuda.h>
#include <nvml.h>

#include "shim/base/lock.h"
#include "shim/base/log.h"
#include "shim/loader/cuda_table.h"
#include "shim/loader/nvml_table.h"
#include "slice/slice.h"

#define EXPORT __attribute__((visibility("default")))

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

/* Every call of the driver goes through these. A missing function is an ordinary error. */
#define CALL_DRIVER(missing, symbol, ...)                                                          \
    (assert_no_lock(#symbol), LIKELY(real.symbol) ? real.symbol(__VA_ARGS__) : (missing))
#define CUDA(symbol, ...) CALL_DRIVER(CUDA_ERROR_NOT_SUPPORTED, symbol, __VA_ARGS__)
#define NVML(symbol, ...) CALL_DRIVER(NVML_ERROR_FUNCTION_NOT_FOUND, symbol, __VA_ARGS__)

enum library { LIB_CUDA, LIB_NVML };

static inline bool is_cuda_name(const char *name)
{
    return name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
}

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

/* ---- resolver.c */

/* Our hook for what cuGetProcAddress has answered, or that answer. */
void *resolver_substitute(const char *base, void *answer);

/* ---- libc.c */

/* A sanitizer's runtime calls dlsym before it can handle instrumented code or libc's functions. */
#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

typedef void *dlsym_function(void *handle, const char *name);

/* What comes after us, which may be another interposer. */
extern struct next {
    int (*ioctl)(int fd, unsigned long request, ...);
    int (*close)(int fd);
} next;

void next_find(void);
dlsym_function *next_dlsym(void);
/* libc's own, which no interposer sees. */
void *libc_dlsym(void *handle, const char *name);
/* Another copy of this library was loaded first, and does the work. */
bool is_second_copy(void);

/* ---- lookup.c */

/* What dlsym does: it gives the answer, unless there is a function to jump to. */
struct route {
    void *answer;
    dlsym_function *jump;
};

/* `stands_aside` is asked only once the program has loaded the driver. */
struct route lookup_driver_name(void *handle, const char *name, enum library library,
                                bool (*stands_aside)(void));

/* ---- gate.c */

/* The process has opted in to parking. */
extern bool gate_wanted;
extern struct gate {
    bool knocked, exiting;
    enum gate_state { GATE_OPEN, GATE_SHUT, GATE_BROKEN } state; /* a futex */
    uint32_t *bell;        /* the futex on which the thread that opens it sleeps */
    uint64_t calls;        /* how many have begun, above how many are under way */
    const char *shared_by; /* a call that has ruled parking out */
} gate;
/* Above 0 while this thread is past the gate. */
extern PER_THREAD int past_gate;

/* What to hand out in place of one of libcuda's functions, or of our hook for it. */
void *gate_wrap(const char *name, void *function);
/* The same for a name, or NULL if libcuda lacks it. */
void *gate_find(const char *name);

/* ---- libraries.c */

enum caller { CALLER_COMPUTE, CALLER_GRAPHICS, CALLER_NVML };

/* Which of NVIDIA's libraries holds this address. Anything else counts as compute. */
enum caller caller_at(const void *address);
/* Where the libcuda that holds this address is loaded, or NULL. */
char *libcuda_at(void *address);
/* Whether `handle` leads to another libcuda than the one that we hook. That one may be a loader,
 * as on WSL2, and is then the `caller`. */
bool libcuda_is_another(void *handle, void *caller);

/* ---- imports.c */

/* Bring a libcuda that `handle` leads to under our ioctl, if it was loaded past it. */
void libcuda_rebind(void *handle);
/* Lead to the gate whatever has been loaded since the last time, and is linked against libcuda. */
void libraries_gate(bool in_background);
