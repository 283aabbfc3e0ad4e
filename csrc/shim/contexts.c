/* The contexts of this process, and which one a call belongs to. */
#include <stdlib.h>

#include "shim/contexts.h"

uint64_t context_epoch = 1;
/* From cuCtxCreate, under the books' lock. Records are reused and never freed. */
PER_PROCESS static struct context *created;

static PER_THREAD struct {
    CUcontext handle;
    uint64_t epoch;
    struct context *context;
} latest;

/* Reported sizes, from the T4 to the B200, lie just under this. */
uint64_t context_estimate(const struct card *card)
{
    return round_up(card->threads * 2048 + 32 * MIB, card->page);
}

bool primary_is_active(const struct card *card)
{
    unsigned int flags;
    int active = 0;
    return CUDA(cuDevicePrimaryCtxGetState, card->device, &flags, &active) == CUDA_SUCCESS &&
           active;
}

void context_find_in_nvml(struct card *card, CUcontext handle)
{
    bool pushed = handle && CUDA(cuCtxPushCurrent_v2, handle) == CUDA_SUCCESS;
    if (!card->contexts && (pushed || !handle))
        STORE(card->measured, identity_find(card));
    if (pushed)
        (void)CUDA(cuCtxPopCurrent_v2, &handle);
}

void contexts_are_several(void)
{
    STORE(several_contexts, true);
    ADD(context_epoch, 1);
}

void context_began(struct context *context, uint64_t charge)
{
    PER_PROCESS static const struct context *first;
    const struct context *earlier = NULL;
    if (!CAS(first, earlier, context) && earlier != context)
        contexts_are_several();
    struct card *card = context->card;
    context->charge = charge;
    STORE(context->alive, true);
    card->contexts++;
    for (int level = 0; level < shim.slices.depth; level++) {
        uint64_t *smallest = &card_state(card, level)->smallest_context;
        STORE(own_slot(level)->on[card->entry[level]].estimated, !card->measured);
        if (card->measured && charge && (!LOAD(*smallest) || charge < LOAD(*smallest)))
            STORE(*smallest, charge);
    }
    watcher_start();
}

/* Pools and VMM outlive a context; all else that it allocated does not. */
void context_ended(struct context *context)
{
    ADD(context_epoch, 1);
    books_lock();
    pointers_release_context(context);
    arrays_release_context(context);
    memory_refund(context->card, HS_CONTEXT, context->charge);
    STORE(context->handle, NULL);
    STORE(context->alive, false);
    books_unlock();
    context->card->contexts--;
}

/* The primary context can begin unseen, through a call that bypasses the library. It cannot be
 * refused then, only charged. */
static void notice_primary(struct card *card)
{
    int64_t gap = 0;
    pthread_mutex_lock(&card->surveying);
    if (!card->primary.alive && primary_is_active(card)) {
        context_find_in_nvml(card, NULL);
        bool measured = survey_gap(card, &gap);
        books_lock();
        uint64_t seen = measured && !card->contexts ? card->charged[HS_UNANNOUNCED] : 0;
        uint64_t more = measured ? (uint64_t)(gap > 0 ? gap : 0) : context_estimate(card);
        memory_relabel(card, HS_UNANNOUNCED, HS_CONTEXT, seen);
        memory_force(card, HS_CONTEXT, more);
        books_unlock();
        context_began(&card->primary, seen + more);
    }
    pthread_mutex_unlock(&card->surveying);
}

struct context *context_created(CUcontext handle)
{
    books_lock();
    struct context *context = created;
    while (context && (!handle || context->handle != handle))
        context = context->next;
    books_unlock();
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
        if (!card && shim.card_count == 1)
            card = card_of(0);
        if (!card)
            return NULL;
        context = &card->primary;
        if (!LOAD(context->alive))
            notice_primary(card);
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

struct card *card_of_stream(CUstream stream)
{
    CUcontext handle;
    if (LIKELY(shim.card_count == 1))
        return shim.cards;
    bool named = stream && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD &&
                 CUDA(cuStreamGetCtx, stream, &handle) == CUDA_SUCCESS;
    if (named && handle == latest.handle && latest.epoch == LOAD(context_epoch))
        return latest.context->card;
    bool pushed = named && CUDA(cuCtxPushCurrent_v2, handle) == CUDA_SUCCESS;
    const struct context *context = context_current();
    if (pushed)
        (void)CUDA(cuCtxPopCurrent_v2, &handle);
    return context ? context->card : NULL;
}

struct context *context_new(struct card *card, CUcontext handle)
{
    books_lock();
    struct context *context = created;
    while (context && (context->handle || context->card != card))
        context = context->next;
    if (!context && (context = calloc(1, sizeof *context))) {
        *context = (struct context){.card = card, .next = created};
        created = context;
    }
    if (context) {
        context->handle = handle;
        context->attached = 0;
    }
    books_unlock();
    return context;
}
