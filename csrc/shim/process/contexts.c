/* The contexts of this process, and which one a call belongs to. */
#include <stdlib.h>

#include "shim/process/process.h"

uint64_t context_epoch = 1;
PER_PROCESS bool several_contexts;
PER_PROCESS int captures;
/* From cuCtxCreate, under LOCK_MEMORY. Records are reused and never freed. */
PER_PROCESS static struct context *created;

static PER_THREAD struct {
    CUcontext handle;
    uint64_t epoch;
    struct context *context;
} latest;

bool primary_is_active(const struct card *card)
{
    unsigned int flags;
    int active = 0;
    return CUDA(cuDevicePrimaryCtxGetState, card->device, &flags, &active) == CUDA_SUCCESS &&
           active;
}

void contexts_are_several(void)
{
    STORE(several_contexts, true);
    ADD(context_epoch, 1);
}

void context_began(struct context *context, CUcontext handle)
{
    PER_PROCESS static const struct context *first;
    const struct context *earlier = NULL;
    if (!CAS(first, earlier, context) && earlier != context)
        contexts_are_several();
    if (handle)
        STORE(context->handle, handle);
    STORE(context->alive, true);
}

void context_ended(struct context *context)
{
    STORE(context->alive, false);
    STORE(context->payment, UNPAID);
    STORE(context->handle, NULL);
    ADD(context_epoch, 1);
}

struct context *context_created(CUcontext handle)
{
    lock(LOCK_MEMORY);
    struct context *context = created;
    while (context && (!handle || LOAD(context->handle) != handle))
        context = context->next;
    unlock(LOCK_MEMORY);
    return context;
}

static struct card *card_of_current(CUcontext handle)
{
    CUdevice device;
    if (CUDA(cuCtxGetDevice, &device) == CUDA_SUCCESS)
        return card_of(device);
    EACH_CARD (card) {
        if (handle && handle == LOAD(card->primary.handle))
            return card;
    }
    return NULL;
}

/* Any handle that cuCtxCreate did not give, a green context's too, is the primary context. */
static __attribute__((noinline)) struct context *look_up(CUcontext handle)
{
    uint64_t epoch = LOAD(context_epoch);
    struct context *context = context_created(handle);
    if (!context) {
        struct card *card = card_of_current(handle);
        if (!card && LOAD(shim.card_count) == 1)
            card = card_of(0);
        if (!card)
            return NULL;
        context = &card->primary;
        if (!LOAD(context->alive) && primary_is_active(card)) /* by a call that bypassed us */
            context_began(context, NULL);
    }
    if (LOAD(context->alive)) {
        latest.handle = handle;
        latest.epoch = epoch;
        latest.context = context;
    }
    return context;
}

struct context *context_current(void)
{
    CUcontext handle = NULL;
    if (UNLIKELY(CUDA(cuCtxGetCurrent, &handle) != CUDA_SUCCESS))
        return look_up(NULL);
    if (LIKELY(handle == latest.handle && latest.epoch == LOAD(context_epoch)))
        return latest.context;
    return handle ? look_up(handle) : NULL;
}

struct context *context_of_stream(CUstream stream, CUcontext *handle)
{
    CUcontext current = *handle = NULL;
    (void)CUDA(cuCtxGetCurrent, &current);
    if (is_default(legacy(stream)) || CUDA(cuStreamGetCtx, stream, handle) != CUDA_SUCCESS)
        *handle = current;
    bool pushed = *handle != current && CUDA(cuCtxPushCurrent_v2, *handle) == CUDA_SUCCESS;
    struct context *context = context_current();
    if (pushed)
        (void)CUDA(cuCtxPopCurrent_v2, &current);
    return context;
}

struct card *card_of_stream(CUstream stream)
{
    if (LIKELY(LOAD(shim.card_count) == 1))
        return shim.cards;
    const struct context *context = context_of_stream(stream, &(CUcontext){0});
    return context ? context->card : NULL;
}

struct context *context_new(struct card *card, CUcontext handle)
{
    lock(LOCK_MEMORY);
    struct context *context = created;
    while (context && (LOAD(context->handle) || context->card != card))
        context = context->next;
    if (!context && (context = calloc(1, sizeof *context))) {
        *context = (struct context){.card = card, .next = created};
        created = context;
    }
    if (context) {
        STORE(context->handle, handle);
        context->attached = 0;
        STORE(context->payment, PAYING);
    }
    unlock(LOCK_MEMORY);
    return context;
}
