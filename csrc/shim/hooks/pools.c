/* Memory pools. */
#include "shim/hooks/hook.h"

/* In a capture the allocation becomes a node, which is paid for when its graph runs. */
static inline CUresult begin(struct request *request, CUmemoryPool pool, CUstream stream)
{
    if (LIKELY(!on_fallback() && !(pool && LOAD(managed_pools))))
        return CUDA_SUCCESS;
    if (!stream_capturing(stream))
        return pool_begin(request, pool, stream);
    STORE(graphs_allocate, on_fallback());
    return CUDA_SUCCESS;
}

#define ALLOCATE(symbol, arguments, pool, actual_stream)                                           \
    TAKE(symbol, arguments, HS_POOLS, size, begin(&request, pool, actual_stream),                  \
         pool_fits(&request, pointer ? *pointer : 0),                                              \
         (pool_take_back(&request, *pointer, actual_stream), *pointer = 0))

EXPORT CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t size, CUstream stream)
{
    ALLOCATE(cuMemAllocAsync, (pointer, size, stream), NULL, stream);
}

EXPORT CUresult cuMemAllocAsync_ptsz(CUdeviceptr *pointer, size_t size, CUstream stream)
{
    ALLOCATE(cuMemAllocAsync_ptsz, (pointer, size, stream), NULL, per_thread(stream));
}

EXPORT CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t size, CUmemoryPool pool,
                                        CUstream stream)
{
    ALLOCATE(cuMemAllocFromPoolAsync, (pointer, size, pool, stream), pool, stream);
}

EXPORT CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *pointer, size_t size, CUmemoryPool pool,
                                             CUstream stream)
{
    ALLOCATE(cuMemAllocFromPoolAsync_ptsz, (pointer, size, pool, stream), pool, per_thread(stream));
}

#define MEET(card, type, symbol, ...)                                                              \
    UNLESS_ACTIVE(symbol, __VA_ARGS__);                                                            \
    CUresult result = CUDA(symbol, __VA_ARGS__);                                                   \
    if (result == CUDA_SUCCESS)                                                                    \
        pool_meet(*pool, card, type);                                                              \
    return result

EXPORT CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    MEET(card_at(&properties->location), properties->allocType, cuMemPoolCreate, pool, properties);
}

EXPORT CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
    MEET(card_of(device), CU_MEM_ALLOCATION_TYPE_PINNED, cuDeviceGetDefaultMemPool, pool, device);
}

EXPORT CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device)
{
    MEET(card_of(device), CU_MEM_ALLOCATION_TYPE_PINNED, cuDeviceGetMemPool, pool, device);
}

EXPORT CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location,
                                       CUmemAllocationType type)
{
    MEET(card_at(location), type, cuMemGetDefaultMemPool, pool, location, type);
}

EXPORT CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location,
                                CUmemAllocationType type)
{
    MEET(card_at(location), type, cuMemGetMemPool, pool, location, type);
}

EXPORT CUresult cuMemPoolDestroy(CUmemoryPool handle)
{
    UNLESS_ACTIVE(cuMemPoolDestroy, handle);
    struct pool *pool = pool_withdraw(handle);
    CUresult result = CUDA(cuMemPoolDestroy, handle);
    pool_destroyed(pool, handle, result);
    survey_frees();
    return result;
}

EXPORT CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep)
{
    UNLESS_ACTIVE(cuMemPoolTrimTo, pool, keep);
    CUresult result = CUDA(cuMemPoolTrimTo, pool, keep);
    pools_refresh(false);
    return result;
}
