/* Plain, pitched and managed memory. */
#include "shim/memory.h"

enum form { PLAIN, PITCHED, MANAGED, PLAIN_32, PITCHED_32 };

struct allocation {
    enum form form;
    void *pointer_out, *pitch_out;
    size_t width, height;
    unsigned int option; /* the element size, or the flags */
};

enum listed { LISTED_UNKNOWN, LISTED_NO, LISTED_YES };
PER_PROCESS static enum listed managed_listed;

bool managed_is_unlisted(void)
{
    return LOAD(managed_listed) != LISTED_YES;
}

void managed_changed(struct card *card, uint64_t more, uint64_t less)
{
    if (managed_is_unlisted()) {
        card->managed = excess(card->managed + more, less);
    } else {
        card->listed = excess(card->listed + more, less);
        card->absent = min64(card->absent + more, card->listed);
    }
}

static ALWAYS_INLINE CUresult call_driver(const struct allocation *call, struct pointer *got)
{
    CUresult result;
    if (call->form == PLAIN)
        result = real.cuMemAlloc_v2(call->pointer_out, call->width);
    else if (call->form == MANAGED)
        result = real.cuMemAllocManaged(call->pointer_out, call->width, call->option);
    else if (call->form == PITCHED)
        result = real.cuMemAllocPitch_v2(call->pointer_out, call->pitch_out, call->width,
                                         call->height, call->option);
    else if (call->form == PLAIN_32)
        result = real.cuMemAlloc(call->pointer_out, (unsigned)call->width);
    else
        result = real.cuMemAllocPitch(call->pointer_out, call->pitch_out, (unsigned)call->width,
                                      (unsigned)call->height, call->option);
    if (result != CUDA_SUCCESS || !call->pointer_out)
        return result;
    got->address = call->form >= PLAIN_32 ? *(CUdeviceptr_v1 *)call->pointer_out
                                          : *(CUdeviceptr *)call->pointer_out;
    if (call->form == PITCHED)
        got->size = *(size_t *)call->pitch_out * call->height;
    if (call->form == PITCHED_32)
        got->size = *(unsigned *)call->pitch_out * call->height;
    return result;
}

static __attribute__((noinline)) void undo(const struct allocation *call, CUdeviceptr address)
{
    if (call->form >= PLAIN_32) {
        UNDO(cuMemFree, (CUdeviceptr_v1)address);
        *(CUdeviceptr_v1 *)call->pointer_out = 0;
    } else {
        UNDO(cuMemFree_v2, address);
        *(CUdeviceptr *)call->pointer_out = 0;
    }
}

/* With the books' lock held. */
static ALWAYS_INLINE CUresult enter(const struct pointer *pointer, struct request *request,
                                    uint64_t reserved)
{
    if (UNLIKELY(!pages_add(pointer, &request->cost)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (UNLIKELY(!memory_settle(request->card, HS_ALLOCATIONS, reserved, request->cost))) {
        pages_remove(pointer);
        return OVER_LIMIT;
    }
    if (pointer->type == POINTER_MANAGED)
        managed_changed(request->card, request->cost, 0);
    pointer_record(pointer);
    return CUDA_SUCCESS;
}

static ALWAYS_INLINE CUresult attempt(const struct allocation *call, struct context *context,
                                      struct request *request)
{
    struct card *card = context->card;
    struct pointer pointer = {.size = request->size,
                              .type = call->form == MANAGED ? POINTER_MANAGED : POINTER_PLAIN,
                              .owner = context};
    /* A small request may cost nothing, so it is tried first and undone if need be; but not
     * during a capture, which the undoing free could upset. */
    bool small = request->size <= card->page / 2;
    uint64_t reserved = small && !LOAD(captures) ? 0 : round_up(request->size, card->page);
    request->cost = reserved;
    books_enter();
    if (reserved && UNLIKELY(!memory_charge(card, HS_ALLOCATIONS, reserved))) {
        books_leave();
        return OVER_LIMIT;
    }
    books_unlock();
    CUresult result = call_driver(call, &pointer);
    bool allocated = pointer.address && pointer.size;
    books_lock();
    if (LIKELY(allocated))
        result = enter(&pointer, request, reserved);
    if (UNLIKELY(allocated && result != CUDA_SUCCESS)) {
        books_unlock();
        undo(call, pointer.address);
        books_lock();
    }
    if (UNLIKELY(!allocated || result != CUDA_SUCCESS))
        memory_refund(card, HS_ALLOCATIONS, reserved);
    books_leave();
    return result;
}

static ALWAYS_INLINE CUresult allocate(const char *name, const struct allocation *call)
{
    struct context *context = context_current();
    struct request request = {.call = name};
    if (UNLIKELY(!context || !call->pointer_out))
        return call_driver(call, &(struct pointer){0});
    request.card = context->card;
    if (__builtin_mul_overflow(call->width, call->height, &request.size))
        request.size = UINT64_MAX;
    /* The books would rise and NVML's figure not, which would falsify another thread's measure. */
    bool alone = call->form == MANAGED && !managed_is_unlisted();
    CUresult result;
    do {
        if (alone)
            pthread_mutex_lock(&request.card->surveying);
        result = attempt(call, context, &request);
        if (alone)
            pthread_mutex_unlock(&request.card->surveying);
    } while (retry(&request, &result));
    return result;
}

static CUresult allocate_rarely(const char *name, struct allocation call)
{
    return allocate(name, &call);
}

EXPORT CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t size)
{
    UNLESS_ACTIVE(cuMemAlloc_v2, pointer, size);
    return allocate("cuMemAlloc", &(struct allocation){PLAIN, pointer, NULL, size, 1, 0});
}

EXPORT CUresult cuMemAlloc(CUdeviceptr_v1 *pointer, unsigned int size)
{
    UNLESS_ACTIVE(cuMemAlloc, pointer, size);
    return allocate_rarely("cuMemAlloc", (struct allocation){PLAIN_32, pointer, NULL, size, 1, 0});
}

EXPORT CUresult cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height,
                                   unsigned int element)
{
    UNLESS_ACTIVE(cuMemAllocPitch_v2, pointer, pitch, width, height, element);
    return allocate_rarely("cuMemAllocPitch",
                           (struct allocation){PITCHED, pointer, pitch, width, height, element});
}

EXPORT CUresult cuMemAllocPitch(CUdeviceptr_v1 *pointer, unsigned int *pitch, unsigned int width,
                                unsigned int height, unsigned int element)
{
    UNLESS_ACTIVE(cuMemAllocPitch, pointer, pitch, width, height, element);
    return allocate_rarely("cuMemAllocPitch",
                           (struct allocation){PITCHED_32, pointer, pitch, width, height, element});
}

/* Until now, managed memory was taken to be unlisted. */
static void conclude(bool listed)
{
    books_lock();
    STORE(managed_listed, listed ? LISTED_YES : LISTED_NO);
    EACH_CARD (card) {
        uint64_t bytes = card->managed;
        card->managed = 0;
        managed_changed(card, bytes, 0);
    }
    books_unlock();
}

/* One page, written so that it is on the card, and freed again. Unless the figure ends where it
 * began, something else has moved it, such as another thread's trim. */
static enum listed try_a_page(struct card *card)
{
    uint64_t before;
    uint64_t with;
    uint64_t after;
    CUdeviceptr trial;
    if (!identity_read(card, &before) ||
        real.cuMemAllocManaged(&trial, card->page, CU_MEM_ATTACH_GLOBAL) != CUDA_SUCCESS)
        return LISTED_UNKNOWN;
    (void)CUDA(cuMemsetD8_v2, trial, 0, card->page);
    bool read = identity_read(card, &with);
    (void)CUDA(cuMemFree_v2, trial);
    if (!read || !identity_read(card, &after) || after != before)
        return LISTED_UNKNOWN;
    return with >= before + card->page ? LISTED_YES : LISTED_NO;
}

/* Nothing says whether NVML's figure includes managed memory, so it is tried out. If that settles
 * nothing, the next allocation tries again. */
static void learn_whether_listed(struct card *card)
{
    pthread_mutex_lock(&card->surveying);
    if (LOAD(managed_listed) == LISTED_UNKNOWN && card->measured && !LOAD(captures) &&
        gate_shut(100 * MS)) {
        CUstreamCaptureMode mode = relax();
        enum listed listed = LISTED_UNKNOWN;
        for (int try = 0; try < 3 && listed == LISTED_UNKNOWN; try++)
            listed = try_a_page(card);
        if (listed != LISTED_UNKNOWN)
            conclude(listed == LISTED_YES);
        unrelax(mode);
        gate_open();
    }
    pthread_mutex_unlock(&card->surveying);
}

EXPORT CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t size, unsigned int flags)
{
    UNLESS_ACTIVE(cuMemAllocManaged, pointer, size, flags);
    struct context *context = context_current();
    if (UNLIKELY(LOAD(managed_listed) == LISTED_UNKNOWN) && context &&
        LOAD(context->card->measured))
        learn_whether_listed(context->card);
    survey_pending_frees();
    return allocate_rarely("cuMemAllocManaged",
                           (struct allocation){MANAGED, pointer, NULL, size, 1, flags});
}
