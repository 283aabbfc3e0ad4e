/* cuMemFree and cuMemFreeAsync, either of which takes a pointer of any kind. One that we do not
 * know goes to the driver all the same. */
#include "shim/memory.h"

PER_PROCESS bool frees_pending;

enum free_form { FREE, FREE_32, FREE_ASYNC, FREE_ASYNC_PER_THREAD };

static inline CUresult call_free(enum free_form form, CUdeviceptr address, CUstream stream)
{
    if (form == FREE)
        return real.cuMemFree_v2(address);
    if (form == FREE_32)
        return real.cuMemFree((CUdeviceptr_v1)address);
    return (form == FREE_ASYNC ? real.cuMemFreeAsync : real.cuMemFreeAsync_ptsz)(address, stream);
}

static __attribute__((noinline)) CUresult free_import(enum free_form form, CUdeviceptr address,
                                                      CUstream stream)
{
    struct import import;
    import_begin(&import);
    return import_end(&import, call_free(form, address, stream));
}

/* A free in a stream may still pin the page of a small pointer. */
static inline struct card *card_if_page_may_stay(const struct pointer *pointer)
{
    if (LIKELY(!LOAD(frees_pending)) || pointer->type != POINTER_PLAIN)
        return NULL;
    struct card *card = ((struct context *)pointer->owner)->card;
    bool may_stay =
        pointer->size < card->page && LOAD(card->waits_to_watch) && LOAD(card->measured);
    return may_stay ? card : NULL;
}

static ALWAYS_INLINE CUresult release(enum free_form form, CUdeviceptr address, CUstream stream)
{
    struct pointer pointer;
    /* The record goes first: another thread may be given the address before the free returns. */
    books_enter();
    bool known = pointer_take(address, &pointer);
    books_unlock();
    if (UNLIKELY(known && pointer.type == POINTER_IMPORTED)) {
        gate_leave();
        return free_import(form, address, stream);
    }
    CUresult result = call_free(form, address, stream);
    struct card *unsure = known && form < FREE_ASYNC ? card_if_page_may_stay(&pointer) : NULL;
    books_lock();
    if (LIKELY(known && result == CUDA_SUCCESS))
        pointer_release(&pointer, form >= FREE_ASYNC || unsure);
    else if (known)
        pointer_record(&pointer);
    bool page_in_doubt = unsure && unsure->doubted;
    books_leave();
    if (UNLIKELY(page_in_doubt))
        survey(unsure);
    /* While it was expected to arrive, it may have hidden unannounced memory that has gone. */
    if (UNLIKELY(known && pointer.type == POINTER_MANAGED) && !managed_is_unlisted())
        survey(((struct context *)pointer.owner)->card);
    if (!known || result != CUDA_SUCCESS || (form < FREE_ASYNC && pointer.type != POINTER_POOLED))
        return result;
    STORE(frees_pending, true);
    if (pointer.type != POINTER_POOLED) {
        STORE(((struct context *)pointer.owner)->card->waits_to_watch, WAITS_WATCHED);
        survey_pending_frees();
    } else if (form < FREE_ASYNC) {
        caches_refresh(false);
        survey_awaiting();
    }
    return result;
}

EXPORT CUresult cuMemFree_v2(CUdeviceptr address)
{
    UNLESS_ACTIVE(cuMemFree_v2, address);
    return release(FREE, address, NULL);
}

EXPORT CUresult cuMemFree(CUdeviceptr_v1 address)
{
    UNLESS_ACTIVE(cuMemFree, address);
    return release(FREE_32, address, NULL);
}

EXPORT CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    UNLESS_ACTIVE(cuMemFreeAsync, address, stream);
    return release(FREE_ASYNC, address, stream);
}

EXPORT CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream)
{
    UNLESS_ACTIVE(cuMemFreeAsync_ptsz, address, stream);
    return release(FREE_ASYNC_PER_THREAD, address, stream);
}
