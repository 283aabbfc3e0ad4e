/* The shapes of a CUDA hook. Each takes a symbol, then parameters and arguments in brackets. */
#pragma once
#include "shim/control/control.h"

#define UNWRAP(...) __VA_ARGS__
#define CALL(symbol, arguments) CUDA(symbol, UNWRAP arguments)

/* It passes the call on unless this process is held to a slice. Otherwise the rest of the macro's
 * arguments are its body, which sets `result`. */
#define FUNCTION(head, symbol, arguments, ...)                                                     \
    head                                                                                           \
    {                                                                                              \
        if (UNLIKELY(LOAD(shim.state) != SHIM_ACTIVE || !real.symbol) &&                           \
            (shim_catch_up() != SHIM_ACTIVE || !real.symbol))                                      \
            return LOAD(shim.state) == SHIM_FAILED ? CUDA_ERROR_NOT_INITIALIZED                    \
                                                   : CALL(symbol, arguments);                      \
        CUresult result;                                                                           \
        __VA_ARGS__;                                                                               \
        return result;                                                                             \
    }
#define HOOK(symbol, parameters, arguments, ...)                                                   \
    FUNCTION(EXPORT CUresult symbol parameters, symbol, arguments, __VA_ARGS__)

/* A call with a step before it, and one after. */
#define AROUND(symbol, parameters, arguments, before, ...)                                         \
    HOOK(symbol, parameters, arguments, before; result = CALL(symbol, arguments); __VA_ARGS__)
/* A call with a step after its success. */
#define AFTER(symbol, parameters, arguments, step)                                                 \
    AROUND(symbol, parameters, arguments, , if (result == CUDA_SUCCESS) { step; })

/* Before a call that puts work on the card; launch_end comes after it. */
static inline void hold(struct launch *launch, CUstream stream, bool blocks)
{
    *launch = (struct launch){0};
    if (!stream_passes(stream, true)) {
        context_in_use();
        launch_begin(launch, stream, blocks);
    }
}

/* A call that may take memory. At the kernel driver the hook only lends its kind and its name to
 * the requests that follow. To charge at the API, `begin` reserves and sets the request's `cancel`;
 * then `fits` settles after the call, and if it cannot, `undo` takes the call back. */
#define TAKING(symbol, arguments, kind, size, begin, fits, undo)                                   \
    struct request request = request_begin(#symbol, kind, size);                                   \
    do {                                                                                           \
        if ((result = (begin)) == CUDA_SUCCESS &&                                                  \
            (result = CALL(symbol, arguments)) == CUDA_SUCCESS && request.cancel &&                \
            UNLIKELY(!(fits))) {                                                                   \
            RELAX_CAPTURES;                                                                        \
            undo;                                                                                  \
            result = OVER_LIMIT;                                                                   \
        }                                                                                          \
    } while (request_again(&request, &result))
#define TAKE(symbol, parameters, arguments, ...)                                                   \
    HOOK(symbol, parameters, arguments, TAKING(symbol, arguments, __VA_ARGS__))

/* The `begin` of a call that HAMi-core did not count. */
#define EXEMPT(begin) (request_is_exempt(), (begin))
/* A `begin` for the fallback alone, and the `undo` of a call that gave a handle. */
#define FALLBACK(begin) (UNLIKELY(on_fallback()) ? (begin) : CUDA_SUCCESS)
#define DESTROY(symbol, handle) ((void)CUDA(symbol, *(handle)), *(handle) = 0)

/* The call that frees a pointer, or destroys a handle whose cost was measured. */
#define RELEASING(symbol, arguments, key, in_stream)                                               \
    struct pointer known;                                                                          \
    bool ours = LOAD(pointers_in_use) && pointer_take(key, &known);                                \
    result = CALL(symbol, arguments);                                                              \
    if (ours && UNLIKELY(pointer_freed(&known, result, in_stream)))                                \
    survey_frees(false)
#define RELEASE(symbol, parameters, arguments, ...)                                                \
    HOOK(symbol, parameters, arguments, RELEASING(symbol, arguments, __VA_ARGS__))
