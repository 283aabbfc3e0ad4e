/* Graph memory: a cache of the driver's for each card, which grows when a graph with allocation
 * nodes is uploaded or launched, and shrinks only when it is trimmed. */
#include "shim/memory/fallback/fallback.h"

PER_PROCESS bool graphs_allocate;

/* Charge each card what its cache has reserved. Gives the first on which that does not fit, unless
 * it is to `force` the charge. */
static struct card *settle(bool force, uint64_t *growth)
{
    EACH_CARD (card) {
        cuuint64_t reserved;
        if (!LOAD(graphs_allocate) || card->device < 0)
            continue;
        CUstreamCaptureMode mode = relax();
        CUresult result = CUDA(cuDeviceGetGraphMemAttribute, card->device,
                               CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &reserved);
        unrelax(mode);
        if (result != CUDA_SUCCESS)
            continue;
        memory_lock();
        *growth = excess(reserved, card->charged[HS_GRAPHS]);
        bool fits = usage_settle(card, HS_GRAPHS, card->charged[HS_GRAPHS], reserved);
        if (!fits && force)
            usage_force(card, HS_GRAPHS, *growth);
        memory_unlock();
        if (!fits && !force)
            return card;
    }
    return NULL;
}

void graphs_refresh(void)
{
    settle(true, &(uint64_t){0});
}

static void cancel(struct request *request)
{
    (void)request;
    graphs_refresh();
}

CUresult graph_begin(struct request *request, CUstream stream)
{
    if (LOAD(graphs_allocate) && !stream_capturing(stream)) {
        request->card = card_of_stream(stream);
        request->cancel = cancel;
    }
    return CUDA_SUCCESS;
}

bool graph_fits(struct request *request)
{
    uint64_t growth;
    struct card *card = settle(false, &growth);
    (void)request;
    return !card || !refuse(card, growth);
}

/* The upload is waited for, since a trim would spare it. The trim also takes other graphs' idle
 * memory, which a second try will need again. */
void graph_take_back(struct request *request, CUstream stream)
{
    uint64_t room = usage_room(refusal.card);
    stream_drain(stream);
    (void)CUDA(cuDeviceGraphMemTrim, refusal.card->device);
    graphs_refresh();
    if (request->attempts)
        refusal.cost += excess(usage_room(refusal.card), room);
}

/* Any other error than a lack of memory is the launch's own to report. */
CUresult graph_upload(struct request *request, CUgraphExec graph, CUstream stream)
{
    graph_begin(request, stream);
    CUresult result = request->cancel ? CUDA(cuGraphUpload, graph, stream) : CUDA_ERROR_NOT_READY;
    if (result != CUDA_SUCCESS || graph_fits(request))
        return result == CUDA_ERROR_OUT_OF_MEMORY ? result : CUDA_SUCCESS;
    CUstreamCaptureMode mode = relax();
    graph_take_back(request, stream);
    unrelax(mode);
    return OVER_LIMIT;
}
