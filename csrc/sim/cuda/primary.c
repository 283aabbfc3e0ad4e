/* The primary context: counted, reset by its last release, and keeping its count on a reset. */
#include "sim/cuda/driver.h"

static CUcontext primaries[SIM_CARDS];

static CUresult primary_of(CUdevice device, CUcontext *out)
{
    int card;
    TRY(card_of(device, &card));
    if (!primaries[card]) {
        primaries[card] = new_context(card, NULL);
        primaries[card]->primary = true;
    }
    *out = primaries[card];
    return CUDA_SUCCESS;
}

CUresult retain_primary(CUcontext *out, CUdevice device)
{
    CUcontext context;
    REQUIRE(out);
    TRY(primary_of(device, &context));
    if (!context->active)
        TRY(start_context(context));
    context->references++;
    *out = context;
    return CUDA_SUCCESS;
}

CUresult release_primary(CUdevice device)
{
    CUcontext context;
    TRY(primary_of(device, &context));
    if (!context->references)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!--context->references)
        stop_context(context);
    return CUDA_SUCCESS;
}

static CUresult reset(CUdevice device)
{
    CUcontext context;
    TRY(primary_of(device, &context));
    stop_context(context);
    return CUDA_SUCCESS;
}

static CUresult get_state(CUdevice device, unsigned *flags, int *active)
{
    CUcontext context;
    REQUIRE(flags);
    TRY(primary_of(device, &context));
    *flags = context->flags;
    return PUT(active, context->active);
}

static CUresult set_flags(CUdevice device, unsigned flags)
{
    CUcontext context;
    REQUIRE(flags <= CU_CTX_FLAGS_MASK);
    TRY(primary_of(device, &context));
    context->flags = flags;
    return CUDA_SUCCESS;
}

API(cuDevicePrimaryCtxRetain, 7000, INIT, (CUcontext * out, CUdevice device),
    retain_primary(out, device))
API(cuDevicePrimaryCtxRelease, 7000, INIT, (CUdevice device), release_primary(device))
API(cuDevicePrimaryCtxRelease_v2, 11000, INIT, (CUdevice device), release_primary(device))
API(cuDevicePrimaryCtxReset, 7000, INIT, (CUdevice device), reset(device))
API(cuDevicePrimaryCtxReset_v2, 11000, INIT, (CUdevice device), reset(device))
API(cuDevicePrimaryCtxGetState, 7000, INIT, (CUdevice device, unsigned *flags, int *active),
    get_state(device, flags, active))
API(cuDevicePrimaryCtxSetFlags, 7000, INIT, (CUdevice device, unsigned flags),
    set_flags(device, flags))
API(cuDevicePrimaryCtxSetFlags_v2, 11000, INIT, (CUdevice device, unsigned flags),
    set_flags(device, flags))
