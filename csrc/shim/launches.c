/* Calls that put work on the card. */
#include "shim/memory.h"
#include "shim/meter.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static inline CUstream legacy(CUstream stream)
{
    return stream ? stream : CU_STREAM_LEGACY;
}

/* The slow path is a function of its own, so that the fast one needs no frame and ends in a jump.
 * A thread has a lane only once the library is at work. */
#define LAUNCH(symbol, actual_stream, parameters, ...)                                             \
    static __attribute__((noinline)) CUresult slowly_##symbol parameters                           \
    {                                                                                              \
        UNLESS_ACTIVE(symbol, __VA_ARGS__);                                                        \
        if (lane_passes(actual_stream, true))                                                      \
            return real.symbol(__VA_ARGS__);                                                       \
        struct launch launch;                                                                      \
        launch_begin(&launch, actual_stream);                                                      \
        return launch_end(&launch, real.symbol(__VA_ARGS__));                                      \
    }                                                                                              \
    HOOK_OF(symbol) parameters                                                                     \
    {                                                                                              \
        return LIKELY(real.symbol && lane_passes(actual_stream, false))                            \
                   ? real.symbol(__VA_ARGS__)                                                      \
                   : slowly_##symbol(__VA_ARGS__);                                                 \
    }

#define SHAPE_PARAMETERS                                                                           \
    CUfunction function, unsigned int grid_x, unsigned int grid_y, unsigned int grid_z,            \
        unsigned int block_x, unsigned int block_y, unsigned int block_z, unsigned int shared,     \
        CUstream stream, void **arguments
#define SHAPE function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, arguments
#define EX_PARAMETERS                                                                              \
    const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra
#define EX_STREAM (config ? config->hStream : NULL)

// clang-format off
#define HOOK_OF(symbol) EXPORT CUresult symbol
LAUNCH(cuLaunchKernel, legacy(stream), (SHAPE_PARAMETERS, void **extra), SHAPE, extra)
LAUNCH(cuLaunchKernel_ptsz, per_thread(stream), (SHAPE_PARAMETERS, void **extra), SHAPE, extra)
LAUNCH(cuLaunchCooperativeKernel, legacy(stream), (SHAPE_PARAMETERS), SHAPE)
LAUNCH(cuLaunchCooperativeKernel_ptsz, per_thread(stream), (SHAPE_PARAMETERS), SHAPE)
LAUNCH(cuLaunchKernelEx, legacy(EX_STREAM), (EX_PARAMETERS), config, function, arguments, extra)
LAUNCH(cuLaunchKernelEx_ptsz, per_thread(EX_STREAM), (EX_PARAMETERS), config, function, arguments, extra)
LAUNCH(cuLaunch, CU_STREAM_LEGACY, (CUfunction function), function)
LAUNCH(cuLaunchGrid, CU_STREAM_LEGACY, (CUfunction function, int x, int y), function, x, y)
LAUNCH(cuLaunchGridAsync, legacy(stream), (CUfunction function, int x, int y, CUstream stream), function, x, y, stream)
#undef HOOK_OF

#define HOOK_OF(symbol) static inline CUresult metered_##symbol
LAUNCH(cuGraphLaunch, legacy(stream), (CUgraphExec graph, CUstream stream), graph, stream)
LAUNCH(cuGraphLaunch_ptsz, per_thread(stream), (CUgraphExec graph, CUstream stream), graph, stream)
// clang-format on

static inline bool may_take_memory(CUstream stream)
{
    return UNLIKELY(LOAD(graphs_allocate)) && !stream_capturing(stream);
}

/* The hold comes first: memory that is checked before it may be gone after. */
static __attribute__((noinline)) CUresult launch_with_memory(struct graph_launch call)
{
    struct request request = {.call = "cuGraphLaunch", .card = card_of_stream(call.actual_stream)};
    CUresult result;
    do {
        struct launch launch = {0};
        if (!lane_passes(call.actual_stream, true))
            launch_begin(&launch, call.actual_stream);
        result = launch_end(&launch, graphs_launch(&request, &call));
    } while (retry(&request, &result));
    return result;
}

EXPORT CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream)
{
    if (!may_take_memory(stream) || !real.cuGraphLaunch)
        return metered_cuGraphLaunch(graph, stream);
    return launch_with_memory(
        (struct graph_launch){real.cuGraphLaunch, graph, stream, legacy(stream)});
}

EXPORT CUresult cuGraphLaunch_ptsz(CUgraphExec graph, CUstream stream)
{
    if (!may_take_memory(per_thread(stream)) || !real.cuGraphLaunch_ptsz)
        return metered_cuGraphLaunch_ptsz(graph, stream);
    return launch_with_memory(
        (struct graph_launch){real.cuGraphLaunch_ptsz, graph, stream, per_thread(stream)});
}

EXPORT CUresult cuLaunchCooperativeKernelMultiDevice(CUDA_LAUNCH_PARAMS *list, unsigned int count,
                                                     unsigned int flags)
{
    UNLESS_ACTIVE(cuLaunchCooperativeKernelMultiDevice, list, count, flags);
    struct launch launches[HS_CARDS];
    unsigned int metered = list ? (unsigned)min64(count, HS_CARDS) : 0;
    for (unsigned int i = 0; i < metered; i++)
        launch_begin(&launches[i], legacy(list[i].hStream));
    CUresult result = real.cuLaunchCooperativeKernelMultiDevice(list, count, flags);
    for (unsigned int i = 0; i < metered; i++)
        launch_end(&launches[i], result);
    return result;
}
