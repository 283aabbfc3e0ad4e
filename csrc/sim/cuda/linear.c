/* cuMemAlloc and its relatives, and the free that every kind of pointer may reach. */
#include "sim/cuda/pool.h"

CUresult allocate_in(struct heap *heap, size_t size, enum origin origin, CUdeviceptr *out)
{
    struct allocation *allocation;
    REQUIRE(out);
    TRY(heap_allocate(heap, size, origin, &allocation));
    allocation->context = current()->base;
    list_append(&allocation->context->objects, &allocation->object.link);
    *out = allocation->base;
    return CUDA_SUCCESS;
}

static CUresult allocate(CUdeviceptr *out, size_t size)
{
    return allocate_in(&current()->base->linear, size, LINEAR, out);
}

static CUresult allocate_pitched(struct heap *heap, CUdeviceptr *out, size_t *pitch, size_t width,
                                 size_t height, unsigned element)
{
    size_t size;
    REQUIRE(pitch && width <= MAX_BYTES && (element == 4 || element == 8 || element == 16));
    size_t rounded = sim_round_up((int64_t)width, machine.settings.pitch);
    if (__builtin_mul_overflow(rounded, height, &size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(allocate_in(heap, size, LINEAR, out));
    *pitch = rounded;
    return CUDA_SUCCESS;
}

static CUresult release(CUdeviceptr base)
{
    if (!base)
        return CUDA_SUCCESS;
    struct allocation *allocation = allocation_at(base);
    if (allocation && allocation->context && !reached(context_mark(allocation->context))) {
        wait_for(context_mark(allocation->context));
        allocation = allocation_at(base);
    }
    REQUIRE(allocation && is_freeable(allocation));
    bool pooled = allocation->origin == POOLED;
    allocation->object.destroy(allocation);
    if (pooled)
        settle_pools();
    return CUDA_SUCCESS;
}

static CUresult get_info(size_t *available, size_t *total)
{
    int64_t usable = usable_bytes(current()->card);
    PUT_IF_WANTED(available, sim_max(0, usable - sim_used(&machine, current()->card)));
    PUT_IF_WANTED(total, usable);
    return CUDA_SUCCESS;
}

API(cuMemAlloc_v2, 3020, CONTEXT | UNSAFE, (CUdeviceptr * out, size_t size), allocate(out, size))
API(cuMemAllocPitch_v2, 3020, CONTEXT | UNSAFE,
    (CUdeviceptr * out, size_t *pitch, size_t width, size_t height, unsigned element),
    allocate_pitched(&current()->base->linear, out, pitch, width, height, element))
API(cuMemFree_v2, 3020, UNSAFE, (CUdeviceptr base), release(base))
API(cuMemGetInfo_v2, 3020, CONTEXT, (size_t *available, size_t *total), get_info(available, total))

/* An invented variant with another signature, as a driver newer than any enforcer might have. */
API(cuMemAlloc_v3, 99000, CONTEXT | UNSAFE, (size_t size, unsigned flags, CUdeviceptr *out),
    flags ? CUDA_ERROR_INVALID_VALUE : allocate(out, size))

static CUresult allocate_32(CUdeviceptr_v1 *out, unsigned size)
{
    CUdeviceptr base;
    REQUIRE(out);
    TRY(allocate_in(&current()->base->low, size, LINEAR, &base));
    return PUT(out, (CUdeviceptr_v1)base);
}

static CUresult allocate_pitched_32(CUdeviceptr_v1 *out, unsigned *pitch, unsigned width,
                                    unsigned height, unsigned element)
{
    CUdeviceptr base;
    size_t rounded;
    REQUIRE(out && pitch);
    TRY(allocate_pitched(&current()->base->low, &base, &rounded, width, height, element));
    *pitch = (unsigned)rounded;
    return PUT(out, (CUdeviceptr_v1)base);
}

static CUresult get_info_32(unsigned *available, unsigned *total)
{
    size_t wide[2];
    TRY(get_info(&wide[0], &wide[1]));
    PUT_IF_WANTED(available, sim_min((int64_t)wide[0], UINT32_MAX));
    PUT_IF_WANTED(total, sim_min((int64_t)wide[1], UINT32_MAX));
    return CUDA_SUCCESS;
}

API(cuMemAlloc, 2000, CONTEXT | UNSAFE, (CUdeviceptr_v1 * out, unsigned size),
    IF_32_BIT_WORKS(allocate_32(out, size)))
API(cuMemAllocPitch, 2000, CONTEXT | UNSAFE,
    (CUdeviceptr_v1 * out, unsigned *pitch, unsigned width, unsigned height, unsigned element),
    IF_32_BIT_WORKS(allocate_pitched_32(out, pitch, width, height, element)))
API(cuMemFree, 2000, CONTEXT | UNSAFE, (CUdeviceptr_v1 base), IF_32_BIT_WORKS(release(base)))
API(cuMemGetInfo, 2000, CONTEXT, (unsigned *available, unsigned *total),
    IF_32_BIT_WORKS(get_info_32(available, total)))
