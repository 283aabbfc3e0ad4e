/* Which pools there are, and whose. A pool is charged what it has reserved. */
#include "shim/pools.h"

#include <stdlib.h>

PER_PROCESS pthread_mutex_t caches;
PER_PROCESS static struct pool *pools;
PER_PROCESS static struct pool *current[HS_CARDS];

struct pool *pool_of(CUmemoryPool handle, struct card *card)
{
    struct pool *pool = pools;
    while (pool && pool->handle != handle)
        pool = pool->next;
    if (!pool && (pool = malloc(sizeof *pool))) {
        *pool = (struct pool){.handle = handle, .card = card, .next = pools};
        STORE(pools, pool);
    }
    return pool;
}

struct pool *pool_current(struct card *card)
{
    CUmemoryPool handle;
    if (UNLIKELY(!current[card->device]) &&
        CUDA(cuDeviceGetMemPool, &handle, card->device) == CUDA_SUCCESS)
        current[card->device] = pool_of(handle, card);
    return current[card->device];
}

static void forget_current(void)
{
    for (int i = 0; i < HS_CARDS; i++)
        current[i] = NULL;
}

uint64_t pool_measure(const struct pool *pool, uint64_t more)
{
    cuuint64_t reserved;
    if (CUDA(cuMemPoolGetAttribute, pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
             &reserved) != CUDA_SUCCESS)
        return max64(pool->reserved, round_up(LOAD(pool->live) + more, USUAL_GROWTH));
    return round_up(reserved, 1U << UNIT_SHIFT);
}

void pool_resized(struct pool *pool, uint64_t reserved)
{
    if (pool->managed)
        managed_changed(pool->card, excess(reserved, pool->reserved),
                        excess(pool->reserved, reserved));
    pool->reserved = reserved;
}

void pool_release(struct pool *pool, uint64_t size)
{
    STORE(pool->live, pool->live - size);
    if (LIKELY(LOAD(pool->handle)))
        return;
    /* Only NVML can tell what a destroyed pool gives back. */
    STORE(pool->card->waits_to_watch, WAITS_WATCHED);
    if (LOAD(pool->card->measured) && !pool->managed)
        pool->card->doubted += round_up(size, USUAL_GROWTH);
}

/* A destroyed pool cannot be asked; its memory lasts until its last allocation is freed. */
static uint64_t footprint(const struct pool *pool, bool trim)
{
    if (!pool->handle)
        return LOAD(pool->live) ? pool->reserved : 0;
    if (trim)
        (void)CUDA(cuMemPoolTrimTo, pool->handle, 0);
    return pool_measure(pool, 0);
}

bool pools_refresh(bool trim)
{
    bool changed = false;
    for (struct pool **link = &pools, *pool; (pool = *link);) {
        uint64_t reserved = pool->card ? footprint(pool, trim) : 0;
        if (pool->card && reserved != pool->reserved) {
            books_lock();
            if (reserved > pool->reserved)
                memory_force(pool->card, HS_POOLS, reserved - pool->reserved);
            else if (pool->handle || pool->managed)
                memory_refund(pool->card, HS_POOLS, pool->reserved - reserved);
            else
                memory_doubt(pool->card, HS_POOLS, pool->reserved);
            pool_resized(pool, reserved);
            books_unlock();
            changed = true;
        }
        if (pool->handle || LOAD(pool->live)) {
            link = &pool->next;
        } else {
            STORE(*link, pool->next);
            books_lock(); /* the free that emptied it may still be inside */
            free(pool);
            books_unlock();
        }
    }
    return changed;
}

uint64_t caches_refresh(bool trim)
{
    PER_PROCESS static uint64_t version;
    if (!LOAD(pools) && !LOAD(graphs_allocate))
        return LOAD(version);
    /* The holder may be waiting for a stream; it refreshes the books itself before it leaves. */
    if (!lock_within(&caches, 50 * MS))
        return ADD(version, 1);
    bool trim_graphs = trim && graphs_await_launches();
    CUstreamCaptureMode mode = relax();
    bool changed = pools_refresh(trim);
    changed |= graphs_refresh(trim_graphs);
    unrelax(mode);
    uint64_t seen = ADD(version, changed);
    pthread_mutex_unlock(&caches);
    return seen;
}

static CUresult meet(CUresult result, const CUmemoryPool *handle, const CUmemLocation *location,
                     CUmemAllocationType type)
{
    if (result != CUDA_SUCCESS)
        return result;
    pthread_mutex_lock(&caches);
    struct pool *pool = pool_of(*handle, card_at(location));
    if (pool)
        pool->managed = type == CU_MEM_ALLOCATION_TYPE_MANAGED;
    pthread_mutex_unlock(&caches);
    return result;
}

static CUresult meet_devices(CUresult result, const CUmemoryPool *handle, CUdevice device)
{
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
    return meet(result, handle, &location, CU_MEM_ALLOCATION_TYPE_PINNED);
}

EXPORT CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    UNLESS_ACTIVE(cuMemPoolCreate, pool, properties);
    CUresult result = real.cuMemPoolCreate(pool, properties);
    if (result != CUDA_SUCCESS)
        return result;
    return meet(result, pool, &properties->location, properties->allocType);
}

EXPORT CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
    UNLESS_ACTIVE(cuDeviceGetDefaultMemPool, pool, device);
    return meet_devices(real.cuDeviceGetDefaultMemPool(pool, device), pool, device);
}

EXPORT CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device)
{
    UNLESS_ACTIVE(cuDeviceGetMemPool, pool, device);
    return meet_devices(real.cuDeviceGetMemPool(pool, device), pool, device);
}

EXPORT CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location,
                                       CUmemAllocationType type)
{
    UNLESS_ACTIVE(cuMemGetDefaultMemPool, pool, location, type);
    return meet(real.cuMemGetDefaultMemPool(pool, location, type), pool, location, type);
}

EXPORT CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location,
                                CUmemAllocationType type)
{
    UNLESS_ACTIVE(cuMemGetMemPool, pool, location, type);
    return meet(real.cuMemGetMemPool(pool, location, type), pool, location, type);
}

static CUresult current_changed(CUresult result)
{
    forget_current();
    pthread_mutex_unlock(&caches);
    return result;
}

EXPORT CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool)
{
    UNLESS_ACTIVE(cuDeviceSetMemPool, device, pool);
    pthread_mutex_lock(&caches);
    return current_changed(real.cuDeviceSetMemPool(device, pool));
}

EXPORT CUresult cuMemSetMemPool(CUmemLocation *location, CUmemAllocationType type,
                                CUmemoryPool pool)
{
    UNLESS_ACTIVE(cuMemSetMemPool, location, type, pool);
    pthread_mutex_lock(&caches);
    return current_changed(real.cuMemSetMemPool(location, type, pool));
}

EXPORT CUresult cuMemPoolDestroy(CUmemoryPool handle)
{
    UNLESS_ACTIVE(cuMemPoolDestroy, handle);
    gate_enter();
    pthread_mutex_lock(&caches);
    CUresult result = real.cuMemPoolDestroy(handle);
    struct pool *pool = result == CUDA_SUCCESS ? pool_of(handle, NULL) : NULL;
    if (pool) {
        STORE(pool->handle, NULL);
        books_lock();
        if (pool->card && LOAD(pool->card->measured) && !pool->managed) {
            uint64_t staying = min64(round_up(pool->live, pool->card->page), pool->reserved);
            memory_relabel(pool->card, HS_POOLS, HS_UNANNOUNCED, staying);
            memory_doubt(pool->card, HS_POOLS, pool->reserved - staying);
            pool_resized(pool, 0);
        }
        if (pool->card)
            STORE(pool->card->waits_to_watch, WAITS_WATCHED);
        books_unlock();
    }
    current_changed(result);
    gate_leave();
    caches_refresh(false);
    survey_all();
    return result;
}

EXPORT CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep)
{
    UNLESS_ACTIVE(cuMemPoolTrimTo, pool, keep);
    CUresult result = real.cuMemPoolTrimTo(pool, keep);
    caches_refresh(false);
    return result;
}
