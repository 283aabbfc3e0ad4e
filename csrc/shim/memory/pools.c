/* Memory pools. We know them all, so as to trim them for another process. Managed ones, and on the
 * fallback all, are charged here: reuse costs nothing, and growth is known only afterwards. */
#include <stdlib.h>

#include "shim/memory/memory.h"

/* libcuda's step is undocumented, so it is relied on only where a pool cannot be asked. */
#define USUAL_GROWTH (32 * MIB)
#define DRAIN_FOR (2 * SECOND)

PER_PROCESS bool managed_pools;
/* Records are reused and never freed, so the list can be walked with the lock given up. */
PER_PROCESS static struct pool *pools;

static struct pool *find(CUmemoryPool handle)
{
    struct pool *pool = pools;
    while (pool && pool->handle != handle)
        pool = pool->next;
    return pool;
}

/* NULL if the host is out of memory. A pool that we have not met is taken to be `card`'s. */
static struct pool *find_or_add(CUmemoryPool handle, struct card *card)
{
    struct pool *pool = find(handle);
    if (LIKELY(pool))
        return pool;
    for (pool = pools; pool && (pool->handle || pool->users || pool->live || pool->reserved);)
        pool = pool->next;
    if (pool) {
        *pool = (struct pool){.handle = handle, .card = card, .next = pool->next};
    } else if ((pool = malloc(sizeof *pool))) {
        *pool = (struct pool){.handle = handle, .card = card, .next = pools};
        STORE(pools, pool);
    }
    return pool;
}

static bool is_charged_here(const struct pool *pool)
{
    return pool->card && (pool->managed || on_fallback());
}

void pool_meet(CUmemoryPool handle, struct card *card, CUmemAllocationType type)
{
    memory_lock();
    struct pool *pool = find_or_add(handle, card);
    if (pool && type == CU_MEM_ALLOCATION_TYPE_MANAGED)
        STORE(managed_pools, pool->managed = true);
    memory_unlock();
}

static void resized(struct pool *pool, uint64_t reserved)
{
    usage_of(pool->card)->managed += pool->managed ? reserved - pool->reserved : 0;
    pool->reserved = reserved;
}

static CUresult ask(CUmemoryPool handle, bool trim, cuuint64_t *reserved)
{
    RELAX_CAPTURES;
    if (trim)
        (void)CUDA(cuMemPoolTrimTo, handle, 0);
    return CUDA(cuMemPoolGetAttribute, handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, reserved);
}

/* What the pool has reserved or, if it will not say, an estimate with `more` allocated. It gives up
 * the lock meanwhile; of two readings at once, the one that began later counts. */
static uint64_t measure(struct pool *pool, uint64_t more, bool trim)
{
    CUmemoryPool handle = pool->handle;
    cuuint64_t reserved;
    uint64_t reading = ++pool->readings;
    if (!handle)
        return pool->reserved;
    pool->users++;
    memory_unlock();
    CUresult result = ask(handle, trim, &reserved);
    memory_lock();
    pool->users--;
    if (reading < pool->newest_reading)
        return pool->reserved;
    pool->newest_reading = reading;
    return result == CUDA_SUCCESS
               ? round_up(reserved, 1U << UNIT_SHIFT)
               : max64(pool->reserved, round_up(pool->live + more, USUAL_GROWTH));
}

/* A destroyed pool cannot be asked. Unless the driver's figure tells, its memory lasts until its
 * last allocation is freed. */
static void refresh(struct pool *pool, bool trim)
{
    if (!pool->card || (!is_charged_here(pool) && !trim))
        return;
    uint64_t reserved = measure(pool, 0, trim);
    bool in_figure = !pool->managed && LOAD(usage_of(pool->card)->measured);
    if (!is_charged_here(pool))
        return;
    if (pool->handle || pool->users) {
        usage_force(pool->card, HS_POOLS, excess(reserved, pool->reserved));
        usage_refund(pool->card, HS_POOLS, excess(pool->reserved, reserved));
        resized(pool, reserved);
    } else if (in_figure || !pool->live) {
        (in_figure ? usage_doubt : usage_refund)(pool->card, HS_POOLS, pool->reserved);
        resized(pool, 0);
    }
}

void pools_refresh(bool trim)
{
    CUmemoryPool handle;
    EACH_CARD (card) { /* at the kernel driver, nothing else makes us meet the default pool */
        if (trim && !on_fallback() && LOAD(card->charged[HS_POOLS]) &&
            CUDA(cuDeviceGetDefaultMemPool, &handle, card->device) == CUDA_SUCCESS)
            pool_meet(handle, card, CU_MEM_ALLOCATION_TYPE_PINNED);
    }
    if (!LOAD(pools))
        return;
    memory_lock();
    for (struct pool *pool = pools; pool; pool = pool->next)
        refresh(pool, trim);
    memory_unlock();
}

/* It waits for our own calls on this pool, and then counts as one. */
struct pool *pool_withdraw(CUmemoryPool handle)
{
    memory_lock();
    struct pool *pool = handle ? find(handle) : NULL;
    if (pool)
        pool->handle = NULL;
    for (int own = pool ? ++pool->users : 0; own > 1; own = pool->users) {
        memory_unlock();
        hs_sleep(20 * US);
        memory_lock();
    }
    memory_unlock();
    return pool;
}

void pool_destroyed(struct pool *pool, CUmemoryPool handle, CUresult result)
{
    if (!pool)
        return;
    memory_lock();
    pool->users--;
    pool->handle = result == CUDA_SUCCESS ? NULL : handle;
    if (pool->card)
        STORE(usage_of(pool->card)->waits_to_watch, WAITS_WATCHED);
    memory_unlock();
}

static void cancel(struct request *request)
{
    request_refund(request);
    pools_refresh(false);
}

CUresult pool_begin(struct request *request, CUmemoryPool handle, CUstream stream)
{
    struct card *card = card_of_stream(stream);
    if (card && !handle) {
        RELAX_CAPTURES;
        (void)CUDA(cuDeviceGetMemPool, &handle, card->device);
    }
    if (!card)
        return CUDA_SUCCESS;
    memory_lock();
    struct pool *pool = request->pool = handle ? find_or_add(handle, card) : NULL;
    if (pool && !pool->card && pool->managed) /* its location is only a preference */
        pool->card = card;
    request->card = pool && is_charged_here(pool) ? pool->card : NULL;
    request->total_before = pool ? pool->reserved : 0;
    uint64_t idle = pool ? excess(pool->reserved, pool->live) : 0;
    memory_unlock();
    if (!request->card)
        return pool ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
    return request_reserve(request, round_up(excess(request->size, idle), card->page), cancel);
}

bool pool_fits(struct request *request, CUdeviceptr address)
{
    struct pool *pool = request->pool;
    memory_lock();
    uint64_t reserved = measure(pool, request->size, false);
    uint64_t growth = excess(reserved, pool->reserved);
    bool fits = !usage_was_forced(pool->card, request->total_before, pool->reserved) &&
                usage_settle(pool->card, HS_POOLS, request->reserved, growth);
    if (growth > request->reserved) /* another thread's survey may have charged that too */
        survey_at_next_wait(pool->card);
    if (LIKELY(fits)) {
        request_arrived(request);
        usage_refund(pool->card, HS_POOLS, excess(pool->reserved, reserved));
        resized(pool, reserved);
        fits = !address ||
               pointer_record(&(struct pointer){address, request->size, POINTER_POOLED, pool});
        pool->live += fits && address ? request->size : 0;
    }
    memory_unlock();
    return fits || !refuse(pool->card, growth);
}

/* Not a bare synchronize: the stream may be waiting for what this thread has yet to do. */
void stream_drain(CUstream stream)
{
    uint64_t deadline = hs_now() + DRAIN_FOR;
    CUresult state;
    while ((state = CUDA(cuStreamQuery, stream)) == CUDA_ERROR_NOT_READY && hs_now() < deadline)
        hs_sleep(200 * US);
    if (state == CUDA_SUCCESS)
        (void)CUDA(cuStreamSynchronize, stream);
}

void pool_take_back(const struct request *request, CUdeviceptr *address, CUstream stream)
{
    (void)CUDA(cuMemFreeAsync, *address, stream);
    *address = 0;
    stream_drain(stream);
    memory_lock();
    refresh(request->pool, true);
    memory_unlock();
}
