/* Graphs that allocate. launches.c has their launch. */
#include "shim/hooks/hook.h"

#define UPLOAD(symbol, actual_stream)                                                              \
    TAKE(symbol, (graph, stream), HS_GRAPHS, 0, graph_begin(&request, actual_stream),              \
         graph_fits(&request), graph_take_back(&request, actual_stream))

EXPORT CUresult cuGraphUpload(CUgraphExec graph, CUstream stream)
{
    UPLOAD(cuGraphUpload, stream);
}

EXPORT CUresult cuGraphUpload_ptsz(CUgraphExec graph, CUstream stream)
{
    UPLOAD(cuGraphUpload_ptsz, per_thread(stream));
}

/* Instantiation takes graph memory only if it is asked to upload. */
#define INSTANTIATE(symbol, upload_stream)                                                         \
    bool uploads = options && options->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;                 \
    TAKE(symbol, (created, graph, options), uploads ? HS_GRAPHS : HS_UNANNOUNCED, 0,               \
         uploads ? graph_begin(&request, upload_stream) : CUDA_SUCCESS, graph_fits(&request),      \
         (DESTROY(cuGraphExecDestroy, created), graph_take_back(&request, upload_stream)))

EXPORT CUresult cuGraphInstantiateWithParams(CUgraphExec *created, CUgraph graph,
                                             CUDA_GRAPH_INSTANTIATE_PARAMS *options)
{
    INSTANTIATE(cuGraphInstantiateWithParams, options->hUploadStream);
}

EXPORT CUresult cuGraphInstantiateWithParams_ptsz(CUgraphExec *created, CUgraph graph,
                                                  CUDA_GRAPH_INSTANTIATE_PARAMS *options)
{
    INSTANTIATE(cuGraphInstantiateWithParams_ptsz, per_thread(options->hUploadStream));
}

EXPORT CUresult cuDeviceGraphMemTrim(CUdevice device)
{
    UNLESS_ACTIVE(cuDeviceGraphMemTrim, device);
    CUresult result = CUDA(cuDeviceGraphMemTrim, device);
    graphs_refresh();
    return result;
}

#define ADD_NODE(allocates, symbol, ...)                                                           \
    UNLESS_ACTIVE(symbol, __VA_ARGS__);                                                            \
    if (on_fallback() && (allocates))                                                              \
        STORE(graphs_allocate, true);                                                              \
    return CUDA(symbol, __VA_ARGS__)
#define ALLOCATES (options && options->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)

EXPORT CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                       size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *options)
{
    ADD_NODE(true, cuGraphAddMemAllocNode, node, graph, after, count, options);
}

EXPORT CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                               size_t count, CUgraphNodeParams *options)
{
    ADD_NODE(ALLOCATES, cuGraphAddNode, node, graph, after, count, options);
}

EXPORT CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                  const CUgraphEdgeData *edges, size_t count,
                                  CUgraphNodeParams *options)
{
    ADD_NODE(ALLOCATES, cuGraphAddNode_v2, node, graph, after, edges, count, options);
}

EXPORT CUresult cuGraphAddNode_v3(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                  const CUgraphEdgeData *edges, size_t count,
                                  CUgraphNodeParams *options)
{
    ADD_NODE(ALLOCATES, cuGraphAddNode_v3, node, graph, after, edges, count, options);
}
