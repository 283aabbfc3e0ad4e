/* Stream-ordered allocation. A free gives memory to the pool, and only a trim to the card. */
#include "sim/cuda/pool.h"
#include "sim/cuda/graph.h"

#include <stdlib.h>

#define STEP (machine.settings.pool_step)

/* A plain pointer that was given to cuMemFreeAsync. */
struct late_free {
    struct link link;
    struct mark after;
    CUdeviceptr base;
    uint64_t id;
};

static struct link pools, late_frees;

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

static CUresult settle_charge(CUmemoryPool pool)
{
    pool->growing = true; /* a full card must not take back what this pool is about to use */
    CUresult result = recharge(pool->card, pool->kind, &pool->charged, pool->reserved);
    pool->growing = false;
    pool->reserved_high = sim_max(pool->reserved_high, pool->charged);
    return result;
}

static CUresult grow(CUmemoryPool pool, int64_t reserved)
{
    int64_t before = pool->reserved;
    size_t most = pool->properties.maxSize;
    if (most && most <= MAX_BYTES && reserved > sim_round_up((int64_t)most, STEP))
        return CUDA_ERROR_OUT_OF_MEMORY;
    pool->reserved = reserved;
    if (machine.settings.pool_grows_late && pool->card != HOST &&
        reserved - pool->charged <= usable_bytes(pool->card) - sim_used(&machine, pool->card))
        return CUDA_SUCCESS;
    CUresult result = settle_charge(pool);
    if (result != CUDA_SUCCESS)
        pool->reserved = before;
    return result;
}

void grow_pools(void)
{
    FOR_EACH (pool, &pools, struct CUmemPoolHandle_st, object.link)
        settle_charge(pool);
}

/* A pool that can be exported never shrinks. */
void trim_pool(CUmemoryPool pool, uint64_t keep)
{
    if (keep >= (uint64_t)pool->reserved || pool->properties.handleTypes || pool->growing)
        return;
    if (pool->floor && !machine.settings.pool_trim_needs_sync && reached(pool->freed))
        pool->floor = 0;
    int64_t needed = sim_max(pool->busy_chunks * STEP, pool->floor);
    pool->reserved = sim_min(pool->reserved, sim_max(needed, sim_round_up((int64_t)keep, STEP)));
    if (pool->charged > pool->reserved)
        settle_charge(pool);
}

void reclaim_pools(int card)
{
    FOR_EACH (pool, &pools, struct CUmemPoolHandle_st, object.link)
        if (pool->card == card)
            trim_pool(pool, 0);
}

/* What every synchronize does. */
void settle_pools(void)
{
    FOR_EACH (late, &late_frees, struct late_free, link) {
        if (!reached(late->after))
            continue;
        struct allocation *allocation = allocation_at(late->base);
        if (allocation && allocation->id == late->id)
            allocation->object.destroy(allocation);
        list_remove(&late->link);
        free(late);
    }
    FOR_EACH (pool, &pools, struct CUmemPoolHandle_st, object.link) {
        if (pool->floor && reached(pool->freed))
            pool->floor = 0;
        trim_pool(pool, pool->threshold);
        settle_charge(pool);
    }
}

/* The pool's memory lasts until its last allocation is freed. */
void destroy_pool(CUmemoryPool pool)
{
    pool->destroyed = true;
    if (pool->used)
        return;
    recharge(pool->card, pool->kind, &pool->charged, 0);
    if (pool->sharing)
        leave_sharing(pool->sharing);
    heap_close(&pool->heap);
    free(pool->shared_chunks);
    drop_handle(pool);
}

/* A shared chunk with room, by preference one that is in use already. */
static uint32_t chunk_with_room(CUmemoryPool pool, int64_t bytes)
{
    uint32_t idle = pool->shared_count;
    for (uint32_t i = 0; i < pool->shared_count; i++) {
        if (!pool->shared_chunks[i])
            idle = i;
        else if (pool->shared_chunks[i] + bytes <= STEP && i != pool->open_chunk)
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
    pool->busy_chunks += sign * (sim_round_up((int64_t)allocation->size, GRAIN) / STEP);
    use_piece(pool, allocation->pieces[0], sign);
    use_piece(pool, allocation->pieces[1], sign);
}

static void choose_pieces(CUmemoryPool pool, struct allocation *allocation)
{
    int64_t rest = sim_round_up((int64_t)allocation->size, GRAIN) % STEP;
    int64_t taken = pool->shared_count ? pool->shared_chunks[pool->open_chunk] : 0;
    int64_t first = taken ? sim_min(rest, STEP - taken) : 0;
    allocation->pieces[0] = (struct piece){pool->open_chunk, first};
    if (rest == first)
        return;
    pool->open_chunk = chunk_with_room(pool, rest - first);
    allocation->pieces[1] = (struct piece){pool->open_chunk, rest - first};
}

static void free_pooled(void *self)
{
    CUmemoryPool pool = ((struct allocation *)self)->pool;
    use_chunks(self, -1);
    heap_free(self);
    if (pool->destroyed)
        destroy_pool(pool);
}

static CUresult take(CUdeviceptr *out, size_t size, CUmemoryPool pool)
{
    struct allocation *allocation;
    TRY(heap_allocate(&pool->heap, size, POOLED, &allocation));
    allocation->pool = pool;
    allocation->object.destroy = free_pooled;
    choose_pieces(pool, allocation);
    use_chunks(allocation, 1);
    int64_t needed = pool->busy_chunks * STEP;
    if (needed > pool->reserved && grow(pool, needed) != CUDA_SUCCESS) {
        free_pooled(allocation);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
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
    TRY(refuse_unsafe_call(LIKELY_UNSAFE));
    return take(out, size, pool);
}

static void free_later(struct allocation *allocation, struct mark after)
{
    struct late_free *late = new_memory(sizeof *late);
    *late = (struct late_free){.after = after, .base = allocation->base, .id = allocation->id};
    list_append(&late_frees, &late->link);
    allocation->freed = true;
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
    TRY(refuse_unsafe_call(LIKELY_UNSAFE));
    REQUIRE(is_freeable(allocation));
    struct mark after = tail_of(stream);
    if (allocation->origin == POOLED &&
        (machine.settings.pool_trim_needs_sync || !reached(after))) {
        CUmemoryPool pool = allocation->pool;
        pool->floor = sim_max(pool->floor, pool->busy_chunks * STEP);
        if (pool->freed.card != after.card || pool->freed.progress < after.progress)
            pool->freed = after;
    }
    if (allocation->origin <= MANAGED && machine.settings.async_free == FREE_AT_SYNCHRONIZE)
        free_later(allocation, after);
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
