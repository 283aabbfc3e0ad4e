/* Calls that put work on the card. */
#include "shim/memory.h"

#define LAUNCH_GRAPH(symbol, actual_stream)                                                        \
    UNLESS_ACTIVE(symbol, graph, stream);                                                          \
    if (UNLIKELY(LOAD(cards_with_graph_memory)) && !stream_capturing(actual_stream) &&             \
        graphs_admit(graph, actual_stream) != CUDA_SUCCESS)                                        \
        return CUDA_ERROR_OUT_OF_MEMORY;                                                           \
    return real.symbol(graph, stream)

EXPORT CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream)
{
    LAUNCH_GRAPH(cuGraphLaunch, stream);
}

EXPORT CUresult cuGraphLaunch_ptsz(CUgraphExec graph, CUstream stream)
{
    LAUNCH_GRAPH(cuGraphLaunch_ptsz, per_thread(stream));
}
