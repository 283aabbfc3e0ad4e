/* Kernels. The name decides how long one takes; its code is never run. */
#include "sim/cuda/module.h"

#include <string.h>

#define LONGEST_KERNEL (3600000 * MILLISECOND)

static CUresult read_parameters(const CUDA_KERNEL_NODE_PARAMS *in, uint64_t *values, size_t count)
{
    const char *buffer = NULL;
    for (void **extra = in->extra; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2)
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
    REQUIRE(!in->kernelParams != !buffer);
    for (size_t i = 0; i < count; i++) {
        const void *value = buffer ? buffer + i * sizeof *values : in->kernelParams[i];
        REQUIRE(value);
        memcpy(&values[i], value, sizeof *values);
    }
    return CUDA_SUCCESS;
}

static CUresult check_shape(const CUDA_KERNEL_NODE_PARAMS *in)
{
    REQUIRE(in->gridDimX - 1 < INT32_MAX && in->gridDimY - 1 < 65535 && in->gridDimZ - 1 < 65535);
    REQUIRE(in->blockDimX - 1 < 1024 && in->blockDimY - 1 < 1024 && in->blockDimZ - 1 < 64);
    REQUIRE(in->blockDimX * in->blockDimY * in->blockDimZ <= 1024 && in->sharedMemBytes <= 101376);
    return CUDA_SUCCESS;
}

static CUresult describe_kernel(struct work *work, CUcontext context,
                                const CUDA_KERNEL_NODE_PARAMS *in)
{
    uint64_t values[4] = {machine.settings.kernel}; /* nanoseconds, group, rank, ranks */
    CUfunction function = in->func ? in->func : (CUfunction)in->kern;
    TRY(find_function(&function, context));
    TRY(check_shape(in));
    bool meets = function->behaviour == MEET;
    if (function->behaviour != BRIEF)
        TRY(read_parameters(in, values, meets ? 4 : 1));
    REQUIRE(values[0] <= LONGEST_KERNEL);
    REQUIRE(!meets || (values[1] < SIM_GROUPS && values[2] < values[3] && values[3] <= SIM_RANKS));
    work->type = CU_GRAPH_NODE_TYPE_KERNEL;
    work->kernel.function = function;
    work->kernel.duration = sim_max((int64_t)values[0], meets);
    work->kernel.meeting = (struct meeting){0, values[1], values[2], values[3]};
    return CUDA_SUCCESS;
}

CUresult describe_kernel_node(struct work *work, const CUDA_KERNEL_NODE_PARAMS *in)
{
    return describe_kernel(work, find_handle(in->ctx, A_CONTEXT) ? in->ctx : current(), in);
}

CUresult prepare_kernel(CUfunction function)
{
    TRY(load_function(function));
    if (function->module->calls_malloc)
        TRY(reserve_device_heap(function->module->context));
    return reserve_stack(function->module->context, function->stack);
}

static CUresult launch(const CUDA_KERNEL_NODE_PARAMS *in, CUstream stream, bool cooperative)
{
    struct work work;
    TRY(use_stream(&stream));
    TRY(describe_kernel(&work, stream->context, in));
    if (work.kernel.function->module->context != stream->context->base)
        return CUDA_ERROR_INVALID_HANDLE;
    if (cooperative) {
        const struct sim_machine_settings *card = &machine.state->machine;
        int64_t threads = (int64_t)in->blockDimX * in->blockDimY * in->blockDimZ;
        if ((uint64_t)in->gridDimX * in->gridDimY * in->gridDimZ >
            (uint64_t)(card->sms * sim_min(16, card->threads_per_sm / threads)))
            return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    }
    return stream->capture ? capture_work(stream, &work) : perform(stream, &work);
}

#define SHAPE                                                                                      \
    unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y, unsigned z,         \
        unsigned shared
#define KERNEL(extra)                                                                              \
    (&(CUDA_KERNEL_NODE_PARAMS){function, grid_x, grid_y, grid_z, x, y, z, shared, parameters,     \
                                extra, NULL, NULL})
#define KERNEL_IN(function, from, parameters, extra)                                               \
    (&(CUDA_KERNEL_NODE_PARAMS){function, (from)->gridDimX, (from)->gridDimY, (from)->gridDimZ,    \
                                (from)->blockDimX, (from)->blockDimY, (from)->blockDimZ,           \
                                (from)->sharedMemBytes, parameters, extra, NULL, NULL})

static CUresult launch_ex(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra, CUstream default_stream)
{
    bool cooperative = false;
    REQUIRE(config && (config->attrs || !config->numAttrs));
    for (unsigned i = 0; i < config->numAttrs; i++)
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
            cooperative = config->attrs[i].value.cooperative;
    return launch(KERNEL_IN(function, config, parameters, extra), S(config->hStream), cooperative);
}

static CUresult launch_on_each(CUDA_LAUNCH_PARAMS *list, unsigned count, unsigned flags)
{
    REQUIRE(list && count && flags < 4);
    for (CUDA_LAUNCH_PARAMS *one = list; one < list + count; one++)
        REQUIRE((uintptr_t)one->hStream > (uintptr_t)CU_STREAM_PER_THREAD);
    for (CUDA_LAUNCH_PARAMS *one = list; one < list + count; one++)
        TRY(launch(KERNEL_IN(one->function, one, one->kernelParams, NULL), one->hStream, true));
    return CUDA_SUCCESS;
}

static CUresult launch_grid(CUfunction function, int width, int height, CUstream stream)
{
    TRY(find_function(&function, current()));
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, function->parameters, CU_LAUNCH_PARAM_END};
    return launch(&(CUDA_KERNEL_NODE_PARAMS){function, width, height, 1, 1, 1, 1, .extra = extra},
                  stream, false);
}

STREAM_API(cuLaunchKernel, 4000, INIT,
           (CUfunction function, SHAPE, CUstream stream, void **parameters, void **extra),
           launch(KERNEL(extra), S(stream), false))
STREAM_API(cuLaunchCooperativeKernel, 9000, INIT,
           (CUfunction function, SHAPE, CUstream stream, void **parameters),
           launch(KERNEL(NULL), S(stream), true))
STREAM_API(cuLaunchKernelEx, 11060, INIT,
           (const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra),
           launch_ex(config, function, parameters, extra, default_stream))
API(cuLaunchCooperativeKernelMultiDevice, 9000, INIT,
    (CUDA_LAUNCH_PARAMS * list, unsigned count, unsigned flags), launch_on_each(list, count, flags))
API(cuLaunch, 2000, CONTEXT, (CUfunction function), launch_grid(function, 1, 1, default_stream))
API(cuLaunchGrid, 2000, CONTEXT, (CUfunction function, int width, int height),
    launch_grid(function, width, height, default_stream))
API(cuLaunchGridAsync, 2000, CONTEXT, (CUfunction function, int width, int height, CUstream stream),
    launch_grid(function, width, height, S(stream)))
