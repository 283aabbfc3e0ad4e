/* Memory that a context's limits cost, beyond the defaults that are part of the context. */
#include "sim/cuda/driver.h"

enum { DEFAULT_STACK = 1024, MAX_STACK = 512 * 1024 };

/* Every thread that the card can hold gets a stack, whatever the grid. */
static CUresult set_stack(CUcontext context, size_t bytes)
{
    REQUIRE(bytes <= MAX_STACK);
    int64_t threads = machine.state->machine.sms * machine.state->machine.threads_per_sm;
    int64_t each = sim_round_up((int64_t)bytes, 16);
    int64_t cost = sim_round_up(sim_max(0, each - DEFAULT_STACK) * threads, PAGE);
    if (cost > context->stack_bytes || machine.settings.limits_shrink)
        TRY(recharge(context->card, KIND_STACK, &context->stack_bytes, cost));
    context->limits[CU_LIMIT_STACK_SIZE] = each;
    return CUDA_SUCCESS;
}

CUresult reserve_stack(CUcontext context, size_t bytes_per_thread)
{
    if (bytes_per_thread <= context->limits[CU_LIMIT_STACK_SIZE])
        return CUDA_SUCCESS;
    return set_stack(context, bytes_per_thread);
}

static CUresult settle_buffers(CUcontext context)
{
    int64_t cost = sim_max(0, (int64_t)context->limits[CU_LIMIT_PRINTF_FIFO_SIZE] - MIB);
    if (context->has_device_heap)
        cost += (int64_t)context->limits[CU_LIMIT_MALLOC_HEAP_SIZE];
    cost = sim_round_up(cost, PAGE);
    if (cost < context->limit_bytes && !machine.settings.limits_shrink)
        return CUDA_SUCCESS;
    return recharge(context->card, KIND_STACK, &context->limit_bytes, cost);
}

/* The heap is made when a module that calls malloc is loaded, not when its size is set. */
CUresult reserve_device_heap(CUcontext context)
{
    if (context->has_device_heap)
        return CUDA_SUCCESS;
    context->has_device_heap = true;
    CUresult result = settle_buffers(context);
    context->has_device_heap = result == CUDA_SUCCESS;
    return result;
}

static CUresult set_limit(CUcontext context, CUlimit limit, size_t value)
{
    if ((unsigned)limit >= LIMITS)
        return CUDA_ERROR_UNSUPPORTED_LIMIT;
    if (limit == CU_LIMIT_STACK_SIZE)
        return set_stack(context, value);
    REQUIRE(value <= MAX_BYTES);
    REQUIRE(limit != CU_LIMIT_MALLOC_HEAP_SIZE || !context->has_device_heap);
    size_t before = context->limits[limit];
    context->limits[limit] = value;
    CUresult result = settle_buffers(context);
    if (result != CUDA_SUCCESS)
        context->limits[limit] = before;
    return result;
}

API(cuCtxSetLimit, 3010, CONTEXT | LIKELY_UNSAFE, (CUlimit limit, size_t value),
    set_limit(current()->base, limit, value))
API(cuCtxGetLimit, 3010, CONTEXT, (size_t *out, CUlimit limit),
    (unsigned)limit < LIMITS ? PUT(out, current()->base->limits[limit])
                             : CUDA_ERROR_UNSUPPORTED_LIMIT)
