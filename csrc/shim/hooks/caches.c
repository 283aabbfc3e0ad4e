/* libcuda's caches: memory pools, and the memory of graphs that allocate. */
#include "shim/hooks/hook.h"

/* In a capture the allocation becomes a node, which is paid for when its graph runs. */
static inline CUresult begin(struct request *request, CUmemoryPool pool, CUstream stream)
{
    if (pool)
        request_is_exempt();
    if (LIKELY(!on_fallback() && !(pool && LOAD(managed_pools))))
        return CUDA_SUCCESS;
    if (!stream_capturing(stream))
        return pool_begin(request, pool, stream);
    STORE(graphs_allocate, on_fallback());
    return CUDA_SUCCESS;
}

// clang-format off
#define FROM(symbol, parameters, arguments, pool, actual) \
    TAKE(symbol, parameters, arguments, HS_POOLS, size, begin(&request, pool, actual(stream)), \
         pool_fits(&request, at ? *at : 0), pool_take_back(&request, at, actual(stream)))
#define FROM_CURRENT(symbol, actual) \
    FROM(symbol, (CUdeviceptr *at, size_t size, CUstream stream), (at, size, stream), NULL, actual)
#define FROM_POOL(symbol, actual) \
    FROM(symbol, (CUdeviceptr *at, size_t size, CUmemoryPool pool, CUstream stream), \
         (at, size, pool, stream), pool, actual)
#define OF_DEVICE(symbol) \
    AFTER(symbol, (CUmemoryPool *pool, CUdevice device), (pool, device), \
          pool_meet(*pool, card_of(device), CU_MEM_ALLOCATION_TYPE_PINNED))
#define OF_PLACE(symbol) \
    AFTER(symbol, (CUmemoryPool *pool, CUmemLocation *place, CUmemAllocationType type), \
          (pool, place, type), pool_meet(*pool, card_at(place), type))

FROM_CURRENT(cuMemAllocAsync, legacy)
FROM_CURRENT(cuMemAllocAsync_ptsz, per_thread)
FROM_POOL(cuMemAllocFromPoolAsync, legacy)
FROM_POOL(cuMemAllocFromPoolAsync_ptsz, per_thread)
OF_DEVICE(cuDeviceGetDefaultMemPool)
OF_DEVICE(cuDeviceGetMemPool)
OF_PLACE(cuMemGetDefaultMemPool)
OF_PLACE(cuMemGetMemPool)
AFTER(cuMemPoolCreate, (CUmemoryPool *pool, const CUmemPoolProps *given), (pool, given),
      pool_meet(*pool, card_at(&given->location), given->allocType))
AROUND(cuMemPoolDestroy, (CUmemoryPool handle), (handle), struct pool *pool = pool_withdraw(handle),
       pool_destroyed(pool, handle, result); survey_frees(false))
AFTER(cuMemPoolTrimTo, (CUmemoryPool pool, size_t keep), (pool, keep), pools_refresh(false))

#define UPLOAD(symbol, actual) \
    TAKE(symbol, (CUgraphExec graph, CUstream stream), (graph, stream), HS_GRAPHS, 0, \
         graph_begin(&request, actual(stream)), graphs_settle(&request), \
         graph_take_back(&request, actual(stream)))
/* Instantiation takes graph memory only if it is asked to upload. */
#define UPLOADS (given && given->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)
#define INSTANTIATE(symbol, actual) \
    TAKE(symbol, (CUgraphExec *made, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *given), \
         (made, graph, given), UPLOADS ? HS_GRAPHS : HS_UNANNOUNCED, 0, \
         UPLOADS ? graph_begin(&request, actual(given->hUploadStream)) : CUDA_SUCCESS, \
         graphs_settle(&request), \
         (DESTROY(cuGraphExecDestroy, made), graph_take_back(&request, actual(given->hUploadStream))))

UPLOAD(cuGraphUpload, legacy)
UPLOAD(cuGraphUpload_ptsz, per_thread)
INSTANTIATE(cuGraphInstantiateWithParams, legacy)
INSTANTIATE(cuGraphInstantiateWithParams_ptsz, per_thread)
AFTER(cuDeviceGraphMemTrim, (CUdevice device), (device), graphs_refresh())

#define ADD_NODE(symbol, allocates, parameters, ...) \
    AFTER(symbol, (CUgraphNode *node, CUgraph graph, const CUgraphNode *after, UNWRAP parameters), \
          (node, graph, after, __VA_ARGS__), \
          if (on_fallback() && (allocates)) STORE(graphs_allocate, true))
#define ALLOCATES (given->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
#define WITH_EDGES (const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *given)

ADD_NODE(cuGraphAddMemAllocNode, true, (size_t n, CUDA_MEM_ALLOC_NODE_PARAMS *given), n, given)
ADD_NODE(cuGraphAddNode, ALLOCATES, (size_t count, CUgraphNodeParams *given), count, given)
ADD_NODE(cuGraphAddNode_v2, ALLOCATES, WITH_EDGES, edges, count, given)
ADD_NODE(cuGraphAddNode_v3, ALLOCATES, WITH_EDGES, edges, count, given)
