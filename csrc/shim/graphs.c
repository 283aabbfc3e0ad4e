/* Graph memory: a cache of the driver's for each card, which grows when a graph with allocation
 * nodes is uploaded or launched, and shrinks only when it is trimmed. */
#include "shim/memory.h"

/* The driver can block a launch until another thread acts, so waits for one are rationed: this much
 * at a stretch, and one part in RATION of the time. */
#define LONGEST_WAIT (500 * MS)
#define RATION 100

/* Some graph has an allocation node. Until then, graphs cost nothing to follow. */
PER_PROCESS bool graphs_allocate;
/* Graphs between their upload and the return of their launch. To the driver their memory is still
 * idle, so a trim would take it and another graph would share it. It rises under the caches' lock.
 */
PER_PROCESS static int launching;

bool graphs_await_launches(void)
{
    PER_PROCESS static uint64_t ration_spent_until;
    while (LOAD(launching)) {
        uint64_t began = hs_now();
        if (ration_spent_until > began + LONGEST_WAIT * RATION)
            return false;
        pthread_mutex_unlock(&caches);
        pause_briefly();
        uint64_t waited = min64(hs_now() - began, MS); /* more is the scheduler's doing */
        pthread_mutex_lock(&caches);
        ration_spent_until = max64(ration_spent_until, began) + waited * RATION;
    }
    return true;
}

static uint64_t reserved_on(const struct card *card)
{
    cuuint64_t reserved;
    if (!LOAD(graphs_allocate) ||
        CUDA(cuDeviceGetGraphMemAttribute, card->device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT,
             &reserved) != CUDA_SUCCESS)
        return card->charged[HS_GRAPHS];
    return round_up(reserved, 1U << UNIT_SHIFT);
}

bool graphs_refresh(bool trim)
{
    bool changed = false;
    EACH_CARD (card) {
        if (trim && LOAD(graphs_allocate))
            (void)CUDA(cuDeviceGraphMemTrim, card->device);
        uint64_t reserved = reserved_on(card);
        uint64_t charged = card->charged[HS_GRAPHS];
        if (reserved == charged)
            continue;
        books_lock();
        if (reserved > charged)
            memory_force(card, HS_GRAPHS, reserved - charged);
        else
            memory_refund(card, HS_GRAPHS, charged - reserved);
        books_unlock();
        changed = true;
    }
    return changed;
}

static bool charge_growth(struct request *request)
{
    EACH_CARD (card) {
        uint64_t reserved = reserved_on(card);
        if (reserved == card->charged[HS_GRAPHS])
            continue;
        books_lock();
        request->card = card;
        request->size = request->cost = excess(reserved, card->charged[HS_GRAPHS]);
        bool fits = memory_settle(card, HS_GRAPHS, card->charged[HS_GRAPHS], reserved);
        books_unlock();
        if (!fits)
            return false;
    }
    return true;
}

static void growth_begin(void)
{
    gate_enter();
    pthread_mutex_lock(&caches);
    graphs_await_launches();
}

/* After a call that may have grown the cache. If that does not fit, it is undone: `created` is
 * destroyed, and a queued upload in `stream` is waited for, since a trim would spare it. */
static CUresult growth_end(struct request *request, CUresult result, CUgraphExec *created,
                           CUstream stream)
{
    CUstreamCaptureMode mode = relax();
    if (result == CUDA_SUCCESS && !charge_growth(request)) {
        uint64_t needed = request->card->charged[HS_GRAPHS] + request->cost;
        stream_drain(stream);
        if (created) {
            (void)CUDA(cuGraphExecDestroy, *created);
            *created = NULL;
        }
        graphs_refresh(true);
        /* The trim also took other graphs' idle memory, so a second try may need less. */
        if (request->attempts)
            request->cost = excess(needed, request->card->charged[HS_GRAPHS]);
        result = OVER_LIMIT;
    }
    unrelax(mode);
    pthread_mutex_unlock(&caches);
    gate_leave();
    return result;
}

static CUresult upload(CUgraphExec graph, CUstream stream)
{
    struct request request = {.call = "cuGraphUpload", .card = card_of_stream(stream)};
    CUresult result;
    do {
        growth_begin();
        result = growth_end(&request, CUDA(cuGraphUpload, graph, stream), NULL, stream);
    } while (retry(&request, &result));
    return result;
}

CUresult graphs_launch(struct request *request, const struct graph_launch *call)
{
    growth_begin();
    ADD(launching, 1);
    CUresult uploaded = CUDA(cuGraphUpload, call->graph, call->actual_stream);
    CUresult result = growth_end(request, uploaded, NULL, call->actual_stream);
    /* Any other error is the launch's own to report. */
    if (result != OVER_LIMIT && result != CUDA_ERROR_OUT_OF_MEMORY) {
        result = call->launch(call->graph, call->stream);
        caches_refresh(false); /* it may have taken more than its upload did */
    }
    ADD(launching, -1);
    return result;
}

EXPORT CUresult cuGraphUpload(CUgraphExec graph, CUstream stream)
{
    UNLESS_ACTIVE(cuGraphUpload, graph, stream);
    if (!LOAD(graphs_allocate) || stream_capturing(stream))
        return real.cuGraphUpload(graph, stream);
    return upload(graph, stream);
}

EXPORT CUresult cuGraphUpload_ptsz(CUgraphExec graph, CUstream stream)
{
    UNLESS_ACTIVE(cuGraphUpload_ptsz, graph, stream);
    if (!LOAD(graphs_allocate) || stream_capturing(per_thread(stream)))
        return real.cuGraphUpload_ptsz(graph, stream);
    return upload(graph, per_thread(stream));
}

/* Instantiation takes graph memory only if it is asked to upload. */
#define INSTANTIATE(symbol, upload_stream)                                                         \
    UNLESS_ACTIVE(symbol, created, graph, options);                                                \
    if (!LOAD(graphs_allocate) || !options ||                                                      \
        !(options->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD))                                    \
        return real.symbol(created, graph, options);                                               \
    struct request request = {.call = "cuGraphInstantiate"};                                       \
    CUresult result;                                                                               \
    do {                                                                                           \
        growth_begin();                                                                            \
        result =                                                                                   \
            growth_end(&request, real.symbol(created, graph, options), created, upload_stream);    \
    } while (retry(&request, &result));                                                            \
    return result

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
    pthread_mutex_lock(&caches);
    graphs_await_launches();
    CUresult result = real.cuDeviceGraphMemTrim(device);
    pthread_mutex_unlock(&caches);
    caches_refresh(false);
    return result;
}

EXPORT CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                       size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *options)
{
    UNLESS_ACTIVE(cuGraphAddMemAllocNode, node, graph, after, count, options);
    STORE(graphs_allocate, true);
    return real.cuGraphAddMemAllocNode(node, graph, after, count, options);
}

static void note_node(const CUgraphNodeParams *options)
{
    if (options && options->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        STORE(graphs_allocate, true);
}

EXPORT CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                               size_t count, CUgraphNodeParams *options)
{
    UNLESS_ACTIVE(cuGraphAddNode, node, graph, after, count, options);
    note_node(options);
    return real.cuGraphAddNode(node, graph, after, count, options);
}

EXPORT CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                  const CUgraphEdgeData *edges, size_t count,
                                  CUgraphNodeParams *options)
{
    UNLESS_ACTIVE(cuGraphAddNode_v2, node, graph, after, edges, count, options);
    note_node(options);
    return real.cuGraphAddNode_v2(node, graph, after, edges, count, options);
}

EXPORT CUresult cuGraphAddNode_v3(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                  const CUgraphEdgeData *edges, size_t count,
                                  CUgraphNodeParams *options)
{
    UNLESS_ACTIVE(cuGraphAddNode_v3, node, graph, after, edges, count, options);
    note_node(options);
    return real.cuGraphAddNode_v3(node, graph, after, edges, count, options);
}
