/* Green contexts. One retains the primary context, whose memory it uses. Its SMs change no timing.
 */
#include "sim/cuda/work.h"

enum { SM_GROUP = 2 };

struct CUdevResourceDesc_st {
    struct object object;
    unsigned sms;
};

struct CUgreenCtx_st {
    struct object object;
    CUcontext context;
    unsigned sms;
};

static CUresult put_sms(CUdevResource *out, unsigned sms, CUdevResourceType type)
{
    if (type != CU_DEV_RESOURCE_TYPE_SM)
        return CUDA_ERROR_INVALID_RESOURCE_TYPE;
    return PUT(out, ((CUdevResource){.type = type, .sm = {sms, SM_GROUP, SM_GROUP, 0, 0}}));
}

static CUresult device_resource(CUdevice device, CUdevResource *out, CUdevResourceType type)
{
    int card;
    TRY(card_of(device, &card));
    return put_sms(out, machine.state->machine.sms, type);
}

static CUresult context_resource(CUcontext context, CUdevResource *out, CUdevResourceType type)
{
    TRY(named_context(&context));
    return put_sms(out, context->green ? context->green->sms : machine.state->machine.sms, type);
}

static CUresult split(CUdevResource *groups, unsigned *count, const CUdevResource *in,
                      CUdevResource *rest, unsigned least)
{
    REQUIRE(count && in && in->type == CU_DEV_RESOURCE_TYPE_SM && least <= in->sm.smCount);
    unsigned total = in->sm.smCount;
    unsigned each = sim_round_up(sim_max(least, 1), SM_GROUP);
    *count = groups ? sim_min(*count, total / each) : total / each;
    for (unsigned i = 0; groups && i < *count; i++)
        put_sms(&groups[i], each, CU_DEV_RESOURCE_TYPE_SM);
    return rest ? put_sms(rest, total - *count * each, CU_DEV_RESOURCE_TYPE_SM) : CUDA_SUCCESS;
}

static CUresult describe(CUdevResourceDesc *out, const CUdevResource *resources, unsigned count)
{
    REQUIRE(out && resources && count);
    *out = new_handle(A_RESOURCE, sizeof **out, NULL, NULL);
    for (unsigned i = 0; i < count; i++)
        (*out)->sms += resources[i].sm.smCount;
    return CUDA_SUCCESS;
}

/* A reset of the primary context ends the green one's contents, but not its reference. */
static void stop_green(void *self)
{
    stop_context(((CUgreenCtx)self)->context);
}

static CUresult create(CUgreenCtx *out, CUdevResourceDesc resources, CUdevice device)
{
    CUcontext primary;
    REQUIRE(out && find_handle(resources, A_RESOURCE));
    TRY(retain_primary(&primary, device));
    CUcontext context = new_context(primary->card, primary);
    if (start_context(context) != CUDA_SUCCESS) {
        release_primary(device);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *out = context->green =
        new_handle(A_GREEN_CONTEXT, sizeof **out, &primary->objects, stop_green);
    (*out)->context = context;
    (*out)->sms = resources->sms;
    return CUDA_SUCCESS;
}

static CUresult destroy(CUgreenCtx green)
{
    CUcontext context = green->context;
    context->green = NULL;
    drop_handle(green);
    stop_context(context);
    return release_primary(device_of(context->card));
}

static CUresult create_green_stream(CUstream *out, CUcontext context, unsigned flags, int priority)
{
    REQUIRE(flags == CU_STREAM_NON_BLOCKING);
    TRY(check_context(context));
    return create_stream(out, context, flags, priority);
}

#define ON_GREEN(...)                                                                              \
    (find_handle(green, A_GREEN_CONTEXT) ? (__VA_ARGS__) : CUDA_ERROR_INVALID_CONTEXT)

API(cuDeviceGetDevResource, 12040, INIT,
    (CUdevice device, CUdevResource *out, CUdevResourceType type),
    device_resource(device, out, type))
API(cuCtxGetDevResource, 12040, INIT,
    (CUcontext context, CUdevResource *out, CUdevResourceType type),
    context_resource(context, out, type))
API(cuGreenCtxGetDevResource, 12040, INIT,
    (CUgreenCtx green, CUdevResource *out, CUdevResourceType type),
    ON_GREEN(put_sms(out, green->sms, type)))
API(cuDevSmResourceSplitByCount, 12040, INIT,
    (CUdevResource * groups, unsigned *count, const CUdevResource *in, CUdevResource *rest,
     unsigned flags, unsigned least),
    flags > 3 ? CUDA_ERROR_INVALID_VALUE : split(groups, count, in, rest, least))
API(cuDevResourceGenerateDesc, 12040, INIT,
    (CUdevResourceDesc * out, CUdevResource *resources, unsigned count),
    describe(out, resources, count))
API(cuGreenCtxCreate, 12040, INIT,
    (CUgreenCtx * out, CUdevResourceDesc resources, CUdevice device, unsigned flags),
    flags > CU_GREEN_CTX_DEFAULT_STREAM ? CUDA_ERROR_INVALID_VALUE : create(out, resources, device))
API(cuGreenCtxDestroy, 12040, INIT, (CUgreenCtx green), ON_GREEN(destroy(green)))
API(cuCtxFromGreenCtx, 12040, INIT, (CUcontext * out, CUgreenCtx green),
    ON_GREEN(PUT(out, green->context)))
API(cuGreenCtxGetId, 12090, INIT, (CUgreenCtx green, unsigned long long *out),
    ON_GREEN(PUT(out, green->context->id)))
API(cuGreenCtxStreamCreate, 12050, INIT,
    (CUstream * out, CUgreenCtx green, unsigned flags, int priority),
    ON_GREEN(create_green_stream(out, green->context, flags, priority)))
