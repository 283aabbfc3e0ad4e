/* Stream-ordered allocation. A free gives memory to the pool, and only a trim to the card. */
#include "sim/cuda/pool.h"
#include "sim/cuda/graph.h"

#include <stdlib.h>

static struct link pools;

CUmemoryPool new_pool(const CUmemPoolProps *properties, int card)
{
    bool managed = properties->allocType == CU_MEM_ALLOCATION_TYPE_MANAGED;
    CUmemoryPool pool = new_handle(A_POOL, sizeof *pool, &pools, NULL);
    pool->properties = *properties;
    pool->card = card;
    pool->kind = managed ? UNCHARGED : KIND_POOL;
    pool->heap =
        (struct heap){card, UNCHARGED, .on_host = managed || card == HOST, .managed = managed};
    pool->reuse[0] = pool->reuse[1] = pool->reuse[2] = 1;
    return pool;
}

CUresult find_pool(CUmemoryPool pool)
{
    REQUIRE(find_handle(pool, A_POOL) && !pool->destroyed);
    return CUDA_SUCCESS;
}

static CUresult grow(CUmemoryPool pool, int64_t reserved)
{
    size_t most = pool->properties.maxSize;
    if (most && most <= MAX_BYTES && reserved > sim_round_up((int64_t)most, POOL_STEP))
        return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(recharge(pool->card, pool->kind, &pool->reserved, reserved));
    pool->reserved_high = sim_max(pool->reserved_high, reserved);
    return CUDA_SUCCESS;
}

void trim_pool(CUmemoryPool pool, uint64_t keep)
{
    if (keep >= (uint64_t)pool->reserved)
        return;
    int64_t needed = sim_max(pool_needs(pool) + pool->lent, sim_round_up((int64_t)keep, POOL_STEP));
    recharge(pool->card, pool->kind, &pool->reserved, sim_min(pool->reserved, needed));
}

void reclaim_pools(int card)
{
    FOR_EACH (pool, &pools, struct CUmemPoolHandle_st, object.link)
        if (pool->card == card)
            trim_pool(pool, 0);
}

static void settle(CUmemoryPool pool)
{
    trim_pool(pool, pool->threshold);
    if (!pool->destroyed || pool_needs(pool))
        return;
    recharge(pool->card, pool->kind, &pool->reserved, 0);
    if (pool->sharing)
        leave_sharing(pool->sharing);
    heap_close(&pool->heap);
    free(pool->shared_chunks);
    drop_handle(pool);
}

void settle_pools(void)
{
    FOR_EACH (pool, &pools, struct CUmemPoolHandle_st, object.link)
        settle(pool);
}

/* Its idle memory goes at once, and the rest as its allocations are freed. */
void destroy_pool(CUmemoryPool pool)
{
    pool->destroyed = true;
    pool->threshold = 0;
    complete_frees_of_pool(pool);
    settle(pool);
}

/* A shared chunk with room, by preference one that is in use already. */
static uint32_t chunk_with_room(CUmemoryPool pool, int64_t bytes)
{
    uint32_t idle = pool->shared_count;
    for (uint32_t i = 0; i < pool->shared_count; i++) {
        if (!pool->shared_chunks[i])
            idle = i;
        else if (pool->shared_chunks[i] + bytes <= POOL_STEP && i != pool->open_chunk)
            return i;
    }
    if (idle == pool->shared_count) {
        pool->shared_chunks =
            resize_memory(pool->shared_chunks, ++pool->shared_count * sizeof *pool->shared_chunks);
        pool->shared_chunks[idle] = 0;
    }
    return idle;
}

static void use_piece(CUmemoryPool pool, struct piece piece, int sign)
{
    if (!piece.bytes)
        return;
    int64_t *chunk = &pool->shared_chunks[piece.chunk];
    pool->busy_chunks -= *chunk != 0;
    *chunk += sign * (int64_t)piece.bytes;
    pool->busy_chunks += *chunk != 0;
}

static void use_chunks(const struct allocation *allocation, int sign)
{
    CUmemoryPool pool = allocation->pool;
    pool->used += sign * (int64_t)allocation->size;
    pool->busy_chunks += sign * (sim_round_up((int64_t)allocation->size, GRAIN) / POOL_STEP);
    use_piece(pool, allocation->pieces[0], sign);
    use_piece(pool, allocation->pieces[1], sign);
}

static void choose_pieces(CUmemoryPool pool, struct allocation *allocation)
{
    int64_t rest = sim_round_up((int64_t)allocation->size, GRAIN) % POOL_STEP;
    int64_t taken = pool->shared_count ? pool->shared_chunks[pool->open_chunk] : 0;
    int64_t first = taken ? sim_min(rest, POOL_STEP - taken) : 0;
    allocation->pieces[0] = (struct piece){pool->open_chunk, first};
    if (rest == first)
        return;
    pool->open_chunk = chunk_with_room(pool, rest - first);
    allocation->pieces[1] = (struct piece){pool->open_chunk, rest - first};
}

static void free_pooled(void *self)
{
    struct allocation *allocation = self;
    if (allocation->sharing)
        allocation->pool->lent += sim_round_up((int64_t)allocation->size, POOL_STEP);
    use_chunks(allocation, -1);
    heap_free(allocation);
}

static CUresult take(CUdeviceptr *out, size_t size, CUmemoryPool pool)
{
    struct allocation *allocation;
    TRY(heap_allocate(&pool->heap, size, POOLED, &allocation));
    allocation->pool = pool;
    allocation->object.destroy = free_pooled;
    choose_pieces(pool, allocation);
    use_chunks(allocation, 1);
    int64_t needed = pool->busy_chunks * POOL_STEP;
    if (needed > pool->reserved && grow(pool, needed) != CUDA_SUCCESS) {
        free_pooled(allocation);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    pool->lent = sim_min(pool->lent, pool->reserved - needed);
    pool->used_high = sim_max(pool->used_high, pool->used);
    return PUT(out, allocation->base);
}

/* With no pool it is the current one of the stream's device, not of the current context's. */
static CUresult allocate(CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream stream)
{
    REQUIRE(out);
    TRY(use_stream(&stream));
    if (!pool)
        pool = current_pool(stream->context->card, false);
    TRY(find_pool(pool));
    REQUIRE(!pool->imported);
    if (!size)
        return PUT(out, 0);
    if (stream->capture)
        return capture_allocation(stream, out, size, pool->card);
    TRY(refuse_unsafe_call());
    return take(out, size, pool);
}

static CUresult release(CUdeviceptr base, CUstream stream)
{
    TRY(use_stream(&stream));
    if (!base)
        return CUDA_SUCCESS;
    struct allocation *allocation = allocation_at(base);
    REQUIRE(allocation);
    if (stream->capture) {
        REQUIRE(allocation->origin == GRAPHED);
        return capture_work(stream, &(struct work){CU_GRAPH_NODE_TYPE_MEM_FREE,
                                                   .memory = allocation->graph_memory});
    }
    TRY(refuse_unsafe_call());
    REQUIRE(is_freeable(allocation));
    if (allocation->origin <= POOLED)
        free_in_stream(allocation, stream);
    else
        allocation->object.destroy(allocation);
    return CUDA_SUCCESS;
}

STREAM_API(cuMemAllocAsync, 11020, INIT, (CUdeviceptr * out, size_t size, CUstream stream),
           allocate(out, size, NULL, S(stream)))
STREAM_API(cuMemAllocFromPoolAsync, 11020, INIT,
           (CUdeviceptr * out, size_t size, CUmemoryPool pool, CUstream stream),
           pool ? allocate(out, size, pool, S(stream)) : CUDA_ERROR_INVALID_VALUE)
STREAM_API(cuMemFreeAsync, 11020, INIT, (CUdeviceptr base, CUstream stream),
           release(base, S(stream)))
