/* Graph memory: a cache of the driver's for each card, which grows when a graph with allocation
 * nodes is uploaded or launched, and shrinks only when it is trimmed. */
#include "shim/memory/fallback/fallback.h"

PER_PROCESS bool graphs_allocate;
PER_PROCESS int graphs_launching;

bool graphs_settle(const struct request *request)
{
    EACH_CARD (card) {
        cuuint64_t reserved;
        RELAX_CAPTURES;
        CUresult result = CUDA(cuDeviceGetGraphMemAttribute, card->device,
                               CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &reserved);
        memory_lock();
        uint64_t growth = result ? 0 : excess(reserved, card->charged[HS_GRAPHS]);
        bool fits = result || usage_settle(card, HS_GRAPHS, card->charged[HS_GRAPHS], reserved);
        if (!fits && !request)
            usage_force(card, HS_GRAPHS, growth);
        if (request && request->card == card && !result)
            fits &= !usage_was_forced(card, request->total_before, reserved);
        memory_unlock();
        if (!fits && request)
            return !refuse(card, growth);
    }
    return true;
}

void graphs_refresh(void)
{
    if (LOAD(graphs_allocate))
        graphs_settle(NULL);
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
        request->total_before = request->card ? LOAD(request->card->charged[HS_GRAPHS]) : 0;
        request->cancel = cancel;
    }
    return CUDA_SUCCESS;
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
    ADD(graphs_launching, request->cancel != NULL);
    CUresult result = request->cancel ? CUDA(cuGraphUpload, graph, stream) : CUDA_ERROR_NOT_READY;
    if (result != CUDA_SUCCESS || graphs_settle(request))
        return result == CUDA_ERROR_OUT_OF_MEMORY ? result : CUDA_SUCCESS;
    RELAX_CAPTURES;
    graph_take_back(request, stream);
    return OVER_LIMIT;
}
