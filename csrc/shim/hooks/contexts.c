/* Calls that begin and end contexts. The driver is asked whether the primary one is active; its
 * count is never mirrored. */
#include "shim/hooks/hook.h"

#define BEGIN(symbol, arguments, primary)                                                          \
    TAKE(symbol, arguments, HS_CONTEXT, 0, context_begin(&request, device, primary),               \
         context_fits(&request, *handle), (context_take_back(&request, *handle), *handle = NULL))

EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice device)
{
    BEGIN(cuDevicePrimaryCtxRetain, (handle, device), true);
}

EXPORT CUresult cuCtxCreate(CUcontext *handle, unsigned int flags, CUdevice device)
{
    BEGIN(cuCtxCreate, (handle, flags, device), false);
}

EXPORT CUresult cuCtxCreate_v2(CUcontext *handle, unsigned int flags, CUdevice device)
{
    BEGIN(cuCtxCreate_v2, (handle, flags, device), false);
}

EXPORT CUresult cuCtxCreate_v3(CUcontext *handle, CUexecAffinityParam *affinities, int count,
                               unsigned int flags, CUdevice device)
{
    BEGIN(cuCtxCreate_v3, (handle, affinities, count, flags, device), false);
}

EXPORT CUresult cuCtxCreate_v4(CUcontext *handle, CUctxCreateParams *options, unsigned int flags,
                               CUdevice device)
{
    BEGIN(cuCtxCreate_v4, (handle, options, flags, device), false);
}

/* The meter stops using a context's streams before a call that may end it. */
#define END(context, has_ended, symbol, argument)                                                  \
    if (!(context))                                                                                \
        return CUDA(symbol, argument);                                                             \
    meter_pause(context);                                                                          \
    CUresult result = CUDA(symbol, argument);                                                      \
    bool ended = result == CUDA_SUCCESS && LOAD((context)->alive) && (has_ended);                  \
    meter_resume(context, ended);                                                                  \
    if (ended)                                                                                     \
        context_settle(context);                                                                   \
    return result

#define END_PRIMARY(symbol, resets)                                                                \
    EXPORT CUresult symbol(CUdevice device)                                                        \
    {                                                                                              \
        UNLESS_ACTIVE(symbol, device);                                                             \
        struct context *context = card_of(device) ? &card_of(device)->primary : NULL;              \
        END(context, (resets) || !primary_is_active(context->card), symbol, device);               \
    }

END_PRIMARY(cuDevicePrimaryCtxRelease, false)
END_PRIMARY(cuDevicePrimaryCtxRelease_v2, false)
END_PRIMARY(cuDevicePrimaryCtxReset, true)
END_PRIMARY(cuDevicePrimaryCtxReset_v2, true)

#define END_CREATED(symbol, is_counted)                                                            \
    EXPORT CUresult symbol(CUcontext handle)                                                       \
    {                                                                                              \
        UNLESS_ACTIVE(symbol, handle);                                                             \
        struct context *context = context_created(handle);                                         \
        END(context, !(is_counted) || ADD(context->attached, -1) < 0, symbol, handle);             \
    }

END_CREATED(cuCtxDestroy, false)
END_CREATED(cuCtxDestroy_v2, false)
END_CREATED(cuCtxDetach, true)

EXPORT CUresult cuCtxAttach(CUcontext *handle, unsigned int flags)
{
    UNLESS_ACTIVE(cuCtxAttach, handle, flags);
    CUresult result = CUDA(cuCtxAttach, handle, flags);
    struct context *context = result == CUDA_SUCCESS ? context_created(*handle) : NULL;
    if (context)
        ADD(context->attached, 1);
    return result;
}

static CUresult add_green(CUgreenCtx *green, CUdevResourceDesc resources, CUdevice device,
                          unsigned int flags)
{
    TAKE(cuGreenCtxCreate, (green, resources, device, flags), HS_UNANNOUNCED, 0,
         FALLBACK(measure_begin(&request, &card_of(device)->primary, 0)),
         measure_fits(&request, *green, 0), DESTROY(cuGreenCtxDestroy, green));
}

/* A green context retains the primary one, so that is begun, and paid for, through our own hook. */
EXPORT CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc resources, CUdevice device,
                                 unsigned int flags)
{
    UNLESS_ACTIVE(cuGreenCtxCreate, green, resources, device, flags);
    contexts_are_several();
    CUresult result = cuDevicePrimaryCtxRetain(&(CUcontext){0}, device);
    if (result != CUDA_SUCCESS)
        return result;
    result = add_green(green, resources, device, flags);
    cuDevicePrimaryCtxRelease_v2(device);
    return result;
}

/* Its streams end with it, and we cannot tell which they are. */
EXPORT CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
    UNLESS_ACTIVE(cuGreenCtxDestroy, green);
    struct entry entry = handle_take(green);
    meter_drop_lanes();
    CUresult result = CUDA(cuGreenCtxDestroy, green);
    ADD(context_epoch, 1);
    handle_destroyed(&entry, result);
    EACH_CARD (card) {
        if (result == CUDA_SUCCESS && LOAD(card->primary.alive) && !primary_is_active(card)) {
            meter_pause(&card->primary);
            meter_resume(&card->primary, true);
            context_settle(&card->primary);
        }
    }
    return result;
}
