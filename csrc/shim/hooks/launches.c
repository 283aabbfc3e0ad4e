/* Calls that put work on the card. */
#include "shim/hooks/hook.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

/* A launch can take memory, for a stack, the device heap, code or a graph's allocations. If that is
 * refused on the fast path, the slow one tries again and reports it. A thread has a lane only once
 * the library is at work. The hold comes before `prepare`: what that checks may be gone after it.
 */
#define LAUNCH_OF(kind, is_plain, prepare, symbol, actual_stream, parameters, ...)                 \
    static __attribute__((noinline)) CUresult slowly_##symbol parameters                           \
    {                                                                                              \
        UNLESS_ACTIVE(symbol, __VA_ARGS__);                                                        \
        struct request request = request_begin(#symbol, kind, 0);                                  \
        CUresult result;                                                                           \
        do {                                                                                       \
            struct launch launch = {0};                                                            \
            if (!lane_passes(actual_stream, true)) {                                               \
                context_in_use();                                                                  \
                launch_begin(&launch, actual_stream);                                              \
            }                                                                                      \
            result = (is_plain) ? CUDA_SUCCESS : (prepare);                                        \
            result = launch_end(&launch, result ? result : CUDA(symbol, __VA_ARGS__));             \
            if (request.cancel) /* it may have taken more than its upload did */                   \
                graphs_refresh();                                                                  \
        } while (request_again(&request, &result));                                                \
        return result;                                                                             \
    }                                                                                              \
    EXPORT CUresult symbol parameters                                                              \
    {                                                                                              \
        if (UNLIKELY(!(is_plain) || serving || !lane_passes(actual_stream, false)))                \
            return slowly_##symbol(__VA_ARGS__);                                                   \
        serving = (kind) + 1;                                                                      \
        CUresult result = CUDA(symbol, __VA_ARGS__);                                               \
        serving = 0;                                                                               \
        return LIKELY(!result) || !refusal.card ? result : slowly_##symbol(__VA_ARGS__);           \
    }
#define LAUNCH(...) LAUNCH_OF(HS_UNANNOUNCED, true, CUDA_SUCCESS, __VA_ARGS__)
#define LAUNCH_GRAPH(symbol, actual_stream)                                                        \
    LAUNCH_OF(HS_GRAPHS, !LOAD(graphs_allocate), graph_upload(&request, graph, actual_stream),     \
              symbol, actual_stream, (CUgraphExec graph, CUstream stream), graph, stream)

#define SHAPE_PARAMETERS                                                                           \
    CUfunction function, unsigned int grid_x, unsigned int grid_y, unsigned int grid_z,            \
        unsigned int block_x, unsigned int block_y, unsigned int block_z, unsigned int shared,     \
        CUstream stream, void **arguments
#define SHAPE function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, arguments
#define EX_PARAMETERS                                                                              \
    const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra
#define EX_STREAM (config ? config->hStream : NULL)

// clang-format off
LAUNCH(cuLaunchKernel, legacy(stream), (SHAPE_PARAMETERS, void **extra), SHAPE, extra)
LAUNCH(cuLaunchKernel_ptsz, per_thread(stream), (SHAPE_PARAMETERS, void **extra), SHAPE, extra)
LAUNCH(cuLaunchCooperativeKernel, legacy(stream), (SHAPE_PARAMETERS), SHAPE)
LAUNCH(cuLaunchCooperativeKernel_ptsz, per_thread(stream), (SHAPE_PARAMETERS), SHAPE)
LAUNCH(cuLaunchKernelEx, legacy(EX_STREAM), (EX_PARAMETERS), config, function, arguments, extra)
LAUNCH(cuLaunchKernelEx_ptsz, per_thread(EX_STREAM), (EX_PARAMETERS), config, function, arguments, extra)
LAUNCH(cuLaunch, CU_STREAM_LEGACY, (CUfunction function), function)
LAUNCH(cuLaunchGrid, CU_STREAM_LEGACY, (CUfunction function, int x, int y), function, x, y)
LAUNCH(cuLaunchGridAsync, legacy(stream), (CUfunction function, int x, int y, CUstream stream), function, x, y, stream)
LAUNCH_GRAPH(cuGraphLaunch, legacy(stream))
LAUNCH_GRAPH(cuGraphLaunch_ptsz, per_thread(stream))
// clang-format on

EXPORT CUresult cuLaunchCooperativeKernelMultiDevice(CUDA_LAUNCH_PARAMS *list, unsigned int count,
                                                     unsigned int flags)
{
    UNLESS_ACTIVE(cuLaunchCooperativeKernelMultiDevice, list, count, flags);
    struct launch launches[HS_CARDS];
    unsigned int metered = list ? (unsigned)min64(count, HS_CARDS) : 0;
    for (unsigned int i = 0; i < metered; i++)
        launch_begin(&launches[i], legacy(list[i].hStream));
    CUresult result = CUDA(cuLaunchCooperativeKernelMultiDevice, list, count, flags);
    for (unsigned int i = 0; i < metered; i++)
        launch_end(&launches[i], result);
    return result;
}
