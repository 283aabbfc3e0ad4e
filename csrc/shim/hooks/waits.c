/* Waits, and the end of a stream. A synchronize is when pools shrink and frees in streams take
 * effect, which matters for whatever is charged at the API. */
#include "shim/hooks/hook.h"

/* frees_pending is never cleared: a free in another stream may wait for a later synchronize. */
#define WAIT(symbol, ...)                                                                          \
    UNLESS_ACTIVE(symbol, __VA_ARGS__);                                                            \
    meter_wait_begins();                                                                           \
    CUresult result = CUDA(symbol, __VA_ARGS__);                                                   \
    meter_wait_ends();                                                                             \
    if (UNLIKELY(LOAD(frees_pending)))                                                             \
        survey_frees();                                                                            \
    return result

EXPORT CUresult cuStreamSynchronize(CUstream stream)
{
    WAIT(cuStreamSynchronize, stream);
}

EXPORT CUresult cuStreamSynchronize_ptsz(CUstream stream)
{
    WAIT(cuStreamSynchronize_ptsz, stream);
}

EXPORT CUresult cuEventSynchronize(CUevent event)
{
    WAIT(cuEventSynchronize, event);
}

EXPORT CUresult cuCtxSynchronize(void)
{
    WAIT(cuCtxSynchronize, );
}

EXPORT CUresult cuCtxSynchronize_v2(CUcontext context)
{
    WAIT(cuCtxSynchronize_v2, context);
}

#define END_STREAM(symbol)                                                                         \
    EXPORT CUresult symbol(CUstream stream)                                                        \
    {                                                                                              \
        UNLESS_ACTIVE(symbol, stream);                                                             \
        meter_stream_ends(stream);                                                                 \
        return CUDA(symbol, stream);                                                               \
    }

END_STREAM(cuStreamDestroy)
END_STREAM(cuStreamDestroy_v2)
