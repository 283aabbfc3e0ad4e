#include "sim/cuda/memory.h"
#include "sim/cuda/work.h"

#include <string.h>

static CUcontext last_destroyed;

CUcontext new_context(int card, CUcontext base)
{
    CUcontext context = machine.settings.reuse_handles ? last_destroyed : NULL;
    last_destroyed = NULL;
    if (!context)
        context = new_handle(A_CONTEXT, sizeof *context, NULL, NULL);
    *context =
        (struct CUctx_st){.object.type = A_CONTEXT, .base = base ? base : context, .card = card};
    return context;
}

static void reset_fields(CUcontext context)
{
    static const size_t limits[LIMITS] = {1024, MIB, 8 * MIB, 2, 2048, 64, 0};
    int card = context->card;
    context->linear = (struct heap){.card = card, .kind = KIND_LINEAR};
    context->low = (struct heap){card, KIND_LINEAR, .low = true};
    context->managed = (struct heap){card, UNCHARGED, .on_host = true, .managed = true};
    context->pinned = (struct heap){card, UNCHARGED, .on_host = true};
    context->arrays = (struct heap){.card = card, .kind = KIND_ARRAY};
    memcpy(context->limits, limits, sizeof limits);
    context->has_device_heap = false;
    context->peers = 0;
    context->id = new_id();
}

static void refund_context(CUcontext context)
{
    recharge(context->card, KIND_CONTEXT, &context->own_bytes, 0);
    recharge(context->card, KIND_GRAPHICS, &context->graphics_bytes, 0);
    recharge(context->card, KIND_STACK, &context->stack_bytes, 0);
    recharge(context->card, KIND_STACK, &context->heap_bytes, 0);
}

CUresult start_context(CUcontext context)
{
    const struct sim_process_settings *settings = &machine.settings;
    bool green = context->base != context;
    if (recharge(context->card, KIND_CONTEXT, &context->own_bytes,
                 green ? settings->green_context : settings->context) ||
        recharge(context->card, KIND_GRAPHICS, &context->graphics_bytes,
                 green ? 0 : settings->graphics)) {
        refund_context(context);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    reset_fields(context);
    context->legacy = new_stream(context, 0, 0);
    context->active = true;
    SIM_ADD(sim_usage(&machine, machine.self, context->card)->contexts, 1);
    return CUDA_SUCCESS;
}

/* Pool, graph and cuMemCreate memory belongs to no context, and stays. */
void stop_context(CUcontext context)
{
    if (context->active)
        wait_for(context_mark(context));
    if (!context->active)
        return;
    context->active = false;
    complete_frees(context);
    destroy_all(&context->objects);
    struct heap *heaps[] = {&context->linear, &context->low, &context->managed, &context->pinned,
                            &context->arrays};
    for (size_t i = 0; i < COUNT(heaps); i++)
        heap_close(heaps[i]);
    refund_context(context);
    SIM_ADD(sim_usage(&machine, machine.self, context->card)->contexts, -1);
}

CUresult check_context(CUcontext context)
{
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (context->active)
        return CUDA_SUCCESS;
    SIM_ADD(machine.self->stale_uses, 1);
    return CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

/* For calls in which a null context means the current one. */
CUresult named_context(CUcontext *context)
{
    *context = *context ? find_handle(*context, A_CONTEXT) : current();
    return check_context(*context);
}

static CUresult push(CUcontext context)
{
    REQUIRE(context);
    if (!find_handle(context, A_CONTEXT))
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!context->primary)
        TRY(check_context(context));
    if (thread.depth == CONTEXT_STACK)
        return CUDA_ERROR_OUT_OF_MEMORY;
    thread.stack[thread.depth++] = context;
    return CUDA_SUCCESS;
}

static CUresult pop(CUcontext *out)
{
    PUT_IF_WANTED(out, current());
    if (!thread.depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    thread.depth--;
    return CUDA_SUCCESS;
}

static CUresult set_current(CUcontext context)
{
    int depth = thread.depth;
    pop(NULL);
    CUresult result = context ? push(context) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        thread.depth = depth;
    return result;
}

static CUresult create(CUcontext *out, unsigned flags, CUdevice device)
{
    int card;
    REQUIRE(out && flags <= CU_CTX_FLAGS_MASK && thread.depth < CONTEXT_STACK);
    TRY(card_of(device, &card));
    CUcontext context = new_context(card, NULL);
    TRY(start_context(context));
    context->flags = flags;
    context->references = 1;
    *out = context;
    return push(context);
}

static CUresult destroy(CUcontext context, bool only_if_last)
{
    REQUIRE(context);
    if (!find_handle(context, A_CONTEXT) || context->primary || context->base != context)
        return CUDA_ERROR_INVALID_CONTEXT;
    TRY(check_context(context));
    if (only_if_last && --context->references)
        return CUDA_SUCCESS;
    stop_context(context);
    last_destroyed = context;
    return current() == context ? pop(NULL) : CUDA_SUCCESS;
}

static CUresult attach(CUcontext *out, unsigned flags)
{
    REQUIRE(out && !flags);
    *out = current();
    current()->references += !current()->primary;
    return CUDA_SUCCESS;
}

API(cuCtxCreate, 2000, INIT, (CUcontext * out, unsigned flags, CUdevice device),
    create(out, flags, device))
API(cuCtxCreate_v2, 3020, INIT, (CUcontext * out, unsigned flags, CUdevice device),
    create(out, flags, device))
API(cuCtxCreate_v3, 11040, INIT,
    (CUcontext * out, CUexecAffinityParam *affinities, int count, unsigned flags, CUdevice device),
    count && !affinities ? CUDA_ERROR_INVALID_VALUE : create(out, flags, device))
API(cuCtxCreate_v4, 12050, INIT,
    (CUcontext * out, CUctxCreateParams *options, unsigned flags, CUdevice device),
    options && options->cigParams ? CUDA_ERROR_NOT_SUPPORTED : create(out, flags, device))
API(cuCtxDestroy, 2000, INIT, (CUcontext context), destroy(context, false))
API(cuCtxDestroy_v2, 4000, INIT, (CUcontext context), destroy(context, false))
API(cuCtxAttach, 2000, CONTEXT, (CUcontext * out, unsigned flags), attach(out, flags))
API(cuCtxDetach, 2000, CONTEXT, (CUcontext context), destroy(context, true))
API(cuCtxPushCurrent, 2000, INIT, (CUcontext context), push(context))
API(cuCtxPushCurrent_v2, 4000, INIT, (CUcontext context), push(context))
API(cuCtxPopCurrent, 2000, UNLOCKED, (CUcontext * out), pop(out))
API(cuCtxPopCurrent_v2, 4000, UNLOCKED, (CUcontext * out), pop(out))
API(cuCtxSetCurrent, 4000, INIT, (CUcontext context), set_current(context))
API(cuCtxGetCurrent, 4000, UNLOCKED, (CUcontext * out), PUT(out, current()))

/* The primary context names its device even after a reset. */
static CUresult get_device(CUdevice *out, CUcontext context)
{
    context = context ? find_handle(context, A_CONTEXT) : current();
    if (!context || !context->primary)
        TRY(check_context(context));
    return PUT(out, device_of(context->card));
}

static CUresult get_id(CUcontext context, unsigned long long *out)
{
    TRY(named_context(&context));
    return PUT(out, context->id);
}

static CUresult get_api_version(CUcontext context, unsigned *out)
{
    TRY(named_context(&context));
    return PUT(out, 3020);
}

static CUresult synchronize(CUcontext context)
{
    TRY(named_context(&context));
    TRY(refuse_if_capturing(context, false, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
    wait_for(context_mark(context));
    complete_frees(context);
    return CUDA_SUCCESS;
}

static CUresult set_peer(CUcontext peer, bool enable)
{
    if (!find_handle(peer, A_CONTEXT))
        return CUDA_ERROR_INVALID_CONTEXT;
    uint64_t bit = UINT64_C(1) << peer->card;
    if (peer->card == current()->card)
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (enable == !!(current()->peers & bit))
        return enable ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
    current()->peers ^= bit;
    return CUDA_SUCCESS;
}

API(cuCtxGetDevice, 2000, INIT, (CUdevice * out), get_device(out, NULL))
API(cuCtxGetDevice_v2, 13000, INIT, (CUdevice * out, CUcontext context), get_device(out, context))
API(cuCtxGetId, 12000, INIT, (CUcontext context, unsigned long long *out), get_id(context, out))
API(cuCtxGetApiVersion, 3020, INIT, (CUcontext context, unsigned *out),
    get_api_version(context, out))
API(cuCtxGetFlags, 7000, CONTEXT, (unsigned *out), PUT(out, current()->flags))
API(cuCtxSetFlags, 12010, CONTEXT, (unsigned flags), (current()->flags = flags, CUDA_SUCCESS))
API(cuCtxGetStreamPriorityRange, 5050, CONTEXT, (int *least, int *greatest),
    (PUT_IF_WANTED(least, 0), PUT_IF_WANTED(greatest, -5), CUDA_SUCCESS))
API(cuCtxSynchronize, 2000, UNSAFE, (void), synchronize(NULL))
API(cuCtxSynchronize_v2, 13000, UNSAFE, (CUcontext context), synchronize(context))
API(cuCtxEnablePeerAccess, 4000, CONTEXT, (CUcontext peer, unsigned flags),
    flags ? CUDA_ERROR_INVALID_VALUE : set_peer(peer, true))
API(cuCtxDisablePeerAccess, 4000, CONTEXT, (CUcontext peer), set_peer(peer, false))
