/* Allocating from a pool. Reuse costs nothing; growth is known only afterwards. */
#include "shim/pools.h"

#define DRAIN_FOR (2 * SECOND)

struct allocation {
    CUdeviceptr *pointer;
    size_t size;
    CUmemoryPool pool; /* or NULL for the card's current one */
    CUstream stream;
    bool from_pool, per_thread;
};

static inline CUresult call_driver(const struct allocation *call)
{
    if (call->from_pool)
        return (call->per_thread ? real.cuMemAllocFromPoolAsync_ptsz
                                 : real.cuMemAllocFromPoolAsync)(call->pointer, call->size,
                                                                 call->pool, call->stream);
    return (call->per_thread ? real.cuMemAllocAsync_ptsz
                             : real.cuMemAllocAsync)(call->pointer, call->size, call->stream);
}

/* Not a bare synchronize: the stream may be waiting for something that this thread has yet to do.
 */
void stream_drain(CUstream stream)
{
    uint64_t deadline = hs_now() + DRAIN_FOR;
    CUresult state;
    while ((state = CUDA(cuStreamQuery, stream)) == CUDA_ERROR_NOT_READY && hs_now() < deadline)
        hs_sleep(200 * US);
    if (state == CUDA_SUCCESS)
        (void)CUDA(cuStreamSynchronize, stream);
}

static __attribute__((noinline)) void undo(const struct allocation *call, CUstream stream,
                                           const struct pool *pool)
{
    CUstreamCaptureMode mode = relax();
    (void)CUDA(cuMemFreeAsync, *call->pointer, stream);
    *call->pointer = 0;
    stream_drain(stream);
    (void)CUDA(cuMemPoolTrimTo, pool->handle, 0);
    pools_refresh(false);
    unrelax(mode);
}

static inline CUresult attempt(const struct allocation *call, CUstream stream, struct pool *pool,
                               struct request *request)
{
    struct card *card = pool->card;
    uint64_t idle = excess(pool->reserved, LOAD(pool->live));
    uint64_t reserved = request->cost = round_up(excess(call->size, idle), card->page);
    if (reserved) {
        books_lock();
        bool fits = memory_charge(card, HS_POOLS, reserved);
        books_unlock();
        if (!fits)
            return OVER_LIMIT;
    }
    CUresult result = call_driver(call);
    bool allocated = result == CUDA_SUCCESS && *call->pointer;
    CUstreamCaptureMode mode = relax();
    uint64_t size = pool_measure(pool, allocated ? call->size : 0);
    unrelax(mode);

    books_lock();
    uint64_t growth = excess(size, pool->reserved);
    struct pointer pointer = {*call->pointer, call->size, POINTER_POOLED, pool};
    if (UNLIKELY(!memory_settle(card, HS_POOLS, reserved, growth))) {
        memory_refund(card, HS_POOLS, reserved);
        request->cost = growth;
        result = allocated ? OVER_LIMIT : result;
    } else {
        if (UNLIKELY(size != pool->reserved)) {
            memory_refund(card, HS_POOLS, excess(pool->reserved, size));
            pool_resized(pool, size);
        }
        if (allocated && LIKELY(pointer_record(&pointer)))
            STORE(pool->live, pool->live + call->size);
        else if (allocated)
            result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    books_unlock();
    if (UNLIKELY(allocated && result != CUDA_SUCCESS))
        undo(call, stream, pool);
    return result;
}

static inline struct pool *paying_pool(const struct allocation *call, struct card *card)
{
    struct pool *pool = call->from_pool ? pool_of(call->pool, card) : pool_current(card);
    if (pool && !pool->card && pool->managed) /* its location is only a preference */
        pool->card = card;
    return pool;
}

static ALWAYS_INLINE CUresult allocate(const char *name, const struct allocation *call)
{
    CUstream stream = call->per_thread ? per_thread(call->stream) : call->stream;
    if (stream_capturing(stream)) { /* it becomes a node, and is paid for when its graph runs */
        STORE(graphs_allocate, true);
        return call_driver(call);
    }
    struct card *card = card_of_stream(stream);
    if (UNLIKELY(!card || !call->pointer || (call->from_pool && !call->pool)))
        return call_driver(call);
    struct request request = {.call = name, .size = call->size};
    CUresult result;
    do {
        gate_enter();
        pthread_mutex_lock(&caches);
        struct pool *pool = paying_pool(call, card);
        request.card = pool ? pool->card : card;
        if (LIKELY(pool && pool->card))
            result = attempt(call, stream, pool, &request);
        else
            result = pool ? call_driver(call) : CUDA_ERROR_OUT_OF_MEMORY;
        pthread_mutex_unlock(&caches);
        gate_leave();
    } while (retry(&request, &result));
    return result;
}

EXPORT CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t size, CUstream stream)
{
    UNLESS_ACTIVE(cuMemAllocAsync, pointer, size, stream);
    return allocate("cuMemAllocAsync",
                    &(struct allocation){pointer, size, NULL, stream, false, false});
}

EXPORT CUresult cuMemAllocAsync_ptsz(CUdeviceptr *pointer, size_t size, CUstream stream)
{
    UNLESS_ACTIVE(cuMemAllocAsync_ptsz, pointer, size, stream);
    return allocate("cuMemAllocAsync",
                    &(struct allocation){pointer, size, NULL, stream, false, true});
}

EXPORT CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t size, CUmemoryPool pool,
                                        CUstream stream)
{
    UNLESS_ACTIVE(cuMemAllocFromPoolAsync, pointer, size, pool, stream);
    return allocate("cuMemAllocFromPoolAsync",
                    &(struct allocation){pointer, size, pool, stream, true, false});
}

EXPORT CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *pointer, size_t size, CUmemoryPool pool,
                                             CUstream stream)
{
    UNLESS_ACTIVE(cuMemAllocFromPoolAsync_ptsz, pointer, size, pool, stream);
    return allocate("cuMemAllocFromPoolAsync",
                    &(struct allocation){pointer, size, pool, stream, true, true});
}
