/* The shapes of a CUDA hook. */
#pragma once
#include "shim/control/control.h"

/* The first line of a hook: pass the call on unless this process is held to a slice. */
#define UNLESS_ACTIVE(symbol, ...)                                                                 \
    do {                                                                                           \
        if (UNLIKELY(LOAD(shim.state) != SHIM_ACTIVE || !real.symbol)) {                           \
            enum shim_state state_ = shim_catch_up();                                              \
            if (state_ == SHIM_FAILED)                                                             \
                return CUDA_ERROR_NOT_INITIALIZED;                                                 \
            if (state_ != SHIM_ACTIVE || !real.symbol)                                             \
                return CUDA(symbol, __VA_ARGS__);                                                  \
        }                                                                                          \
    } while (0)

/* The body of a hook whose call may take memory. At the kernel driver it only lends its kind and
 * its name to the requests that follow. To charge at the API, `begin` reserves and sets the
 * request's `cancel`; then `fits` settles after the call, and if it cannot, `undo` takes it back.
 */
// NOLINTBEGIN(bugprone-macro-parentheses): `undo` is a statement
#define TAKE(symbol, arguments, kind, size, begin, fits, undo)                                     \
    UNLESS_ACTIVE(symbol, UNWRAP arguments);                                                       \
    struct request request = request_begin(#symbol, kind, size);                                   \
    CUresult result;                                                                               \
    do {                                                                                           \
        if ((result = (begin)) == CUDA_SUCCESS &&                                                  \
            (result = CUDA(symbol, UNWRAP arguments)) == CUDA_SUCCESS && request.cancel &&         \
            UNLIKELY(!(fits))) {                                                                   \
            struct refusal refused = refusal;                                                      \
            CUstreamCaptureMode mode = relax();                                                    \
            undo;                                                                                  \
            unrelax(mode);                                                                         \
            refusal = on_fallback() ? refusal : refused;                                           \
            result = OVER_LIMIT;                                                                   \
        }                                                                                          \
    } while (request_again(&request, &result));                                                    \
    return result
// NOLINTEND(bugprone-macro-parentheses)
#define UNWRAP(...) __VA_ARGS__

/* A `begin` for the fallback alone. */
#define FALLBACK(begin) (UNLIKELY(on_fallback()) ? (begin) : CUDA_SUCCESS)
/* The `undo` of a call that gave a handle. */
#define DESTROY(symbol, handle) (void)CUDA(symbol, *(handle)), *(handle) = 0
/* A call that is never charged at the API. */
#define NAME(symbol, arguments) TAKE(symbol, arguments, HS_UNANNOUNCED, 0, CUDA_SUCCESS, true, )
