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

/* The heap is made at the first launch that needs it. The printf buffer is host memory. */
CUresult reserve_device_heap(CUcontext context)
{
    int64_t cost = sim_round_up((int64_t)context->limits[CU_LIMIT_MALLOC_HEAP_SIZE], PAGE);
    if (recharge(context->card, KIND_STACK, &context->heap_bytes, cost))
        return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    context->has_device_heap = true;
    return CUDA_SUCCESS;
}

static CUresult set_limit(CUcontext context, CUlimit limit, size_t value)
{
    if ((unsigned)limit >= LIMITS)
        return CUDA_ERROR_UNSUPPORTED_LIMIT;
    if (limit == CU_LIMIT_STACK_SIZE)
        return set_stack(context, value);
    REQUIRE(value <= MAX_BYTES);
    REQUIRE(limit != CU_LIMIT_MALLOC_HEAP_SIZE || !context->has_device_heap);
    context->limits[limit] = value;
    return CUDA_SUCCESS;
}

API(cuCtxSetLimit, 3010, CONTEXT | UNSAFE, (CUlimit limit, size_t value),
    set_limit(current()->base, limit, value))
API(cuCtxGetLimit, 3010, CONTEXT, (size_t *out, CUlimit limit),
    (unsigned)limit < LIMITS ? PUT(out, current()->base->limits[limit])
                             : CUDA_ERROR_UNSUPPORTED_LIMIT)
