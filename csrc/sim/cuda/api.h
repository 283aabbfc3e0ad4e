/* How an entry point is defined. One mutex guards the process's state; waits release it. */
#ifndef SIM_CUDA_API_H
#define SIM_CUDA_API_H

#define __CUDA_API_VERSION_INTERNAL
#include "sim/calls.h"
#include "sim/cuda/table.h"

#include <cuda.h>
#include <pthread.h>

enum needs {
    INIT = 0,
    EARLY = 1,      /* may come before cuInit, and takes no lock */
    UNLOCKED = 2,   /* reads only the calling thread's state */
    CONTEXT = 4,    /* a live current context */
    UNSAFE = 8,     /* refused during a capture, unless the calling thread's mode allows it */
    PAST_LOCK = 16, /* does not wait for cuCheckpointProcessUnlock */
};

extern struct sim machine;
extern pthread_mutex_t driver_lock;

CUresult enter(struct sim_entry *entry, unsigned needs);
CUresult leave(struct sim_entry *entry, unsigned needs, CUresult result);

#define DEFINE_API(name, version, needs, stream, parameters, ...)                                  \
    SIM_EXPORT CUresult name parameters;                                                           \
    SIM_ENTRY(name, .function = (void *)(name), .since = (version));                               \
    CUresult name parameters                                                                       \
    {                                                                                              \
        __attribute__((unused)) CUstream default_stream = (stream);                                \
        CUresult refusal = enter(&entry_##name, needs);                                            \
        return refusal ? refusal : leave(&entry_##name, needs, (__VA_ARGS__));                     \
    }

/* Exports `name`, which the resolver offers from `version` on, with the expression as its body. */
#define API(name, version, needs, parameters, ...)                                                 \
    DEFINE_API(name, version, needs, CU_STREAM_LEGACY, parameters, __VA_ARGS__)

#define WITH_TWIN(name, suffix, version, needs, parameters, ...)                                   \
    API(name, version, needs, parameters, __VA_ARGS__)                                             \
    DEFINE_API(name##suffix, (version) > 7000 ? (version) : 7000, needs, CU_STREAM_PER_THREAD,     \
               parameters, __VA_ARGS__)

/* These also export the twin in which S() turns stream 0 into the thread's own stream. */
#define STREAM_API(name, ...) WITH_TWIN(name, _ptsz, __VA_ARGS__)
#define BLOCKING_API(name, ...) WITH_TWIN(name, _ptds, __VA_ARGS__)
#define S(stream) ((stream) ? (stream) : default_stream)

#define PUT(out, value)                                                                            \
    __extension__({                                                                                \
        __auto_type target = (out);                                                                \
        target ? (*target = (value), CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE;                     \
    })
#define PUT_IF_WANTED(out, value) ((out) ? (void)(*(out) = (value)) : (void)0)

#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult failure = (call);                                                                 \
        if (failure != CUDA_SUCCESS)                                                               \
            return failure;                                                                        \
    } while (0)

/* As an expression: the first call's error if it fails, and otherwise the second's result. */
#define THEN(first, ...)                                                                           \
    __extension__({                                                                                \
        CUresult outcome = (first);                                                                \
        outcome ? outcome : (__VA_ARGS__);                                                         \
    })

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return CUDA_ERROR_INVALID_VALUE;                                                       \
    } while (0)

#define IF_32_BIT_WORKS(call)                                                                      \
    (machine.settings.legacy_abi_works ? (call) : CUDA_ERROR_INVALID_CONTEXT)

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PAGE (machine.state->machine.page)

/* Larger sizes are refused before any sum can overflow. */
#define MAX_BYTES ((size_t)1 << 44)

#endif
