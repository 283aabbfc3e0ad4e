/* A synchronize is when pools shrink and frees in streams take effect. */
#include "shim/memory.h"
#include "shim/meter.h"

static __attribute__((noinline)) void credit_frees(void)
{
    caches_refresh(false);
    EACH_CARD (card) {
        int left = LOAD(card->waits_to_watch);
        if (left) {
            CAS(card->waits_to_watch, left, left - 1);
            survey(card);
        }
    }
}

/* frees_pending is never cleared: a free in another stream may wait for a later synchronize. */
#define WAIT(symbol, ...)                                                                          \
    UNLESS_ACTIVE(symbol, __VA_ARGS__);                                                            \
    if (UNLIKELY(LOAD(frees_pending)))                                                             \
        survey_pending_frees();                                                                    \
    meter_wait_begins();                                                                           \
    CUresult result = real.symbol(__VA_ARGS__);                                                    \
    meter_wait_ends();                                                                             \
    if (UNLIKELY(LOAD(frees_pending)))                                                             \
        credit_frees();                                                                            \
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
