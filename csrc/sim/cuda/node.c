/* The entry points that add one node. Each is a spelling of cuGraphAddNode. */
#include "sim/cuda/graph.h"

#include <string.h>

static CUresult describe(struct work *work, CUgraph graph, const CUgraphNodeParams *in)
{
    const struct allocation *allocation;
    *work = (struct work){.type = in->type};
    switch (in->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        return describe_kernel_node(work, (const CUDA_KERNEL_NODE_PARAMS *)&in->kernel);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        return describe_copy(work, &in->memcpy.copyParams);
    case CU_GRAPH_NODE_TYPE_MEMSET:
        return describe_fill(work, (const CUDA_MEMSET_NODE_PARAMS *)&in->memset);
    case CU_GRAPH_NODE_TYPE_HOST:
        REQUIRE(in->host.fn);
        work->host.data = in->host.userData;
        return PUT(&work->host.function, in->host.fn);
    case CU_GRAPH_NODE_TYPE_GRAPH:
        REQUIRE(find_handle(in->graph.graph, A_GRAPH) && in->graph.graph != graph);
        return PUT(&work->child, in->graph.graph);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
        REQUIRE(find_handle(in->eventRecord.event, AN_EVENT));
        return PUT(&work->event, in->eventRecord.event);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
        allocation = allocation_at(in->free.dptr);
        REQUIRE(allocation && allocation->origin == GRAPHED);
        return PUT(&work->memory, allocation->graph_memory);
    case CU_GRAPH_NODE_TYPE_EMPTY:
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

#define PLACE CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies
#define PLACED out, graph, dependencies, count

static CUresult add_allocation(PLACE, size_t count, const CUmemPoolProps *pool, size_t size,
                               CUdeviceptr *address)
{
    int card;
    REQUIRE(pool->allocType == CU_MEM_ALLOCATION_TYPE_PINNED && !pool->handleTypes);
    TRY(card_at(&pool->location, &card));
    return add_allocation_node(PLACED, size, card, address);
}

static CUresult add(PLACE, size_t count, CUgraphNodeParams *in)
{
    struct work work;
    REQUIRE(in);
    if (in->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return add_allocation(PLACED, &in->alloc.poolProps, in->alloc.bytesize, &in->alloc.dptr);
    TRY(describe(&work, graph, in));
    return add_node(PLACED, &work);
}

/* An older structure is the start of its member of CUgraphNodeParams. */
static CUresult add_older(PLACE, size_t count, CUgraphNodeType type, const void *in, size_t size)
{
    CUgraphNodeParams parameters = {.type = type};
    REQUIRE(in);
    memcpy(type == CU_GRAPH_NODE_TYPE_MEMCPY ? (void *)&parameters.memcpy.copyParams
                                             : (void *)&parameters.kernel,
           in, size);
    return add(PLACED, &parameters);
}

#define ADD(type, in) add_older(PLACED, CU_GRAPH_NODE_TYPE_##type, in, sizeof *(in))
#define ADD_VALUE(kind, ...)                                                                       \
    add(PLACED, &(CUgraphNodeParams){.type = CU_GRAPH_NODE_TYPE_##kind, __VA_ARGS__})
#define UNUSED __attribute__((unused))

API(cuGraphAddNode, 12020, INIT, (PLACE, size_t count, CUgraphNodeParams *in), add(PLACED, in))
API(cuGraphAddNode_v2, 12030, INIT,
    (PLACE, const CUgraphEdgeData *edges UNUSED, size_t count, CUgraphNodeParams *in),
    add(PLACED, in))
API(cuGraphAddNode_v3, 13040, INIT,
    (PLACE, const CUgraphEdgeData *edges UNUSED, size_t count, CUgraphNodeParams *in),
    add(PLACED, in))
API(cuGraphAddKernelNode, 10000, INIT, (PLACE, size_t count, const CUDA_KERNEL_NODE_PARAMS_v1 *in),
    ADD(KERNEL, in))
API(cuGraphAddKernelNode_v2, 12000, INIT, (PLACE, size_t count, const CUDA_KERNEL_NODE_PARAMS *in),
    ADD(KERNEL, in))
API(cuGraphAddMemcpyNode, 10000, INIT,
    (PLACE, size_t count, const CUDA_MEMCPY3D *in, CUcontext context UNUSED), ADD(MEMCPY, in))
API(cuGraphAddMemsetNode, 10000, INIT,
    (PLACE, size_t count, const CUDA_MEMSET_NODE_PARAMS *in, CUcontext context UNUSED),
    ADD(MEMSET, in))
API(cuGraphAddHostNode, 10000, INIT, (PLACE, size_t count, const CUDA_HOST_NODE_PARAMS *in),
    ADD(HOST, in))
API(cuGraphAddChildGraphNode, 10000, INIT, (PLACE, size_t count, CUgraph child),
    ADD_VALUE(GRAPH, .graph.graph = child))
API(cuGraphAddEmptyNode, 10000, INIT, (PLACE, size_t count), ADD_VALUE(EMPTY, .reserved2 = 0))
API(cuGraphAddEventRecordNode, 11010, INIT, (PLACE, size_t count, CUevent event),
    ADD_VALUE(EVENT_RECORD, .eventRecord.event = event))
API(cuGraphAddEventWaitNode, 11010, INIT, (PLACE, size_t count, CUevent event),
    ADD_VALUE(WAIT_EVENT, .eventWait.event = event))
API(cuGraphAddMemFreeNode, 11040, INIT, (PLACE, size_t count, CUdeviceptr base),
    ADD_VALUE(MEM_FREE, .free.dptr = base))
API(cuGraphAddMemAllocNode, 11040, INIT, (PLACE, size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *in),
    in ? add_allocation(PLACED, &in->poolProps, in->bytesize, &in->dptr) : CUDA_ERROR_INVALID_VALUE)

static CUresult change(CUgraphNode node, const CUgraphNodeParams *in)
{
    struct work work;
    REQUIRE(find_handle(node, A_NODE) && in && in->type == node->work.type);
    if (in->type == CU_GRAPH_NODE_TYPE_GRAPH || in->type >= CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return CUDA_ERROR_NOT_SUPPORTED;
    TRY(describe(&work, node->graph, in));
    return PUT(&node->work, work);
}

API(cuGraphNodeSetParams, 12020, INIT, (CUgraphNode node, CUgraphNodeParams *in), change(node, in))
API(cuGraphNodeSetParams_v2, 13040, INIT, (CUgraphNode node, CUgraphNodeParams *in),
    change(node, in))

static CUresult get_allocation(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *out)
{
    REQUIRE(find_handle(node, A_NODE) && node->work.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC);
    const struct allocation *allocation = node->work.memory->allocation;
    const CUmemPoolProps pool = {
        .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {CU_MEM_LOCATION_TYPE_DEVICE, {device_of(allocation->card)}}};
    return PUT(out,
               ((CUDA_MEM_ALLOC_NODE_PARAMS){pool, NULL, 0, allocation->size, allocation->base}));
}

API(cuGraphMemAllocNodeGetParams, 11040, INIT, (CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *out),
    get_allocation(node, out))
API(cuGraphMemFreeNodeGetParams, 11040, INIT, (CUgraphNode node, CUdeviceptr *out),
    find_handle(node, A_NODE) && node->work.type == CU_GRAPH_NODE_TYPE_MEM_FREE
        ? PUT(out, node->work.memory->allocation->base)
        : CUDA_ERROR_INVALID_VALUE)
