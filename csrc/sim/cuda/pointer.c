/* What the driver tells about an address. */
#include "sim/cuda/memory.h"

struct facts {
    CUdeviceptr base;
    size_t size;
    const struct allocation *allocation; /* a blank one for registered or unknown memory */
    bool on_host, reachable;
};

static bool look_up(CUdeviceptr address, struct facts *facts)
{
    static const struct allocation blank = {.origin = GAP, .card = HOST};
    const struct allocation *allocation = allocation_around(address);
    if (!allocation) {
        *facts = (struct facts){.allocation = &blank};
        facts->on_host = facts->reachable = registered_range(address, &facts->base, &facts->size);
        return facts->on_host;
    }
    *facts = (struct facts){allocation->base, allocation->size, allocation,
                            allocation->origin == PINNED ||
                                (allocation->card == HOST && !is_managed(allocation)),
                            allocation->block->heap && allocation->block->heap->on_host};
    return true;
}

static unsigned memory_type(const struct facts *facts)
{
    if (!facts->size)
        return 0;
    return facts->on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

static CUresult put_attribute(void *out, CUpointer_attribute attribute, CUdeviceptr address,
                              const struct facts *facts)
{
    const struct allocation *allocation = facts->allocation;
    const struct block *block = allocation->block;
    bool mapped = allocation->origin == MAPPED;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return PUT((CUcontext *)out, allocation->context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return PUT((unsigned *)out, memory_type(facts));
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return PUT((CUdeviceptr *)out, facts->size ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return PUT((CUdeviceptr *)out, facts->reachable ? address : 0);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return PUT((unsigned long long *)out, allocation->id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return PUT((unsigned *)out, is_managed(allocation));
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return PUT((int *)out, facts->on_host ? 0 : device_of(allocation->card));
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return PUT((unsigned *)out, allocation->origin == LINEAR);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return PUT((CUdeviceptr *)out, mapped ? block->base : facts->base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return PUT((size_t *)out, mapped ? block->size : facts->size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return PUT((unsigned *)out, facts->size != 0);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return PUT((CUmemoryPool *)out, allocation->origin == POOLED ? allocation->pool : NULL);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return PUT((size_t *)out, block && !mapped ? block->size : facts->size);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return PUT((CUdeviceptr *)out, block && !mapped ? block->base : facts->base);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return PUT((unsigned *)out,
                   mapped ? allocation->physical->properties.requestedHandleTypes : 0);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return PUT((unsigned *)out, 0);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

static CUresult get_one(void *out, CUpointer_attribute attribute, CUdeviceptr address)
{
    struct facts facts;
    REQUIRE(look_up(address, &facts));
    REQUIRE(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || facts.reachable);
    return put_attribute(out, attribute, address, &facts);
}

/* Unlike the single query, this gives blanks for an unknown address. */
static CUresult get_many(unsigned count, const CUpointer_attribute *attributes, void **out,
                         CUdeviceptr address)
{
    struct facts facts;
    REQUIRE(count && attributes && out);
    look_up(address, &facts);
    for (unsigned i = 0; i < count; i++)
        TRY(put_attribute(out[i], attributes[i], address, &facts));
    return CUDA_SUCCESS;
}

static CUresult get_range(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    struct facts facts;
    if (!look_up(address, &facts))
        return CUDA_ERROR_NOT_FOUND;
    PUT_IF_WANTED(base, facts.base);
    PUT_IF_WANTED(size, facts.size);
    return CUDA_SUCCESS;
}

static CUresult get_range_32(CUdeviceptr_v1 *base, unsigned *size, CUdeviceptr address)
{
    CUdeviceptr wide_base;
    size_t wide_size;
    TRY(get_range(&wide_base, &wide_size, address));
    PUT_IF_WANTED(base, (CUdeviceptr_v1)wide_base);
    PUT_IF_WANTED(size, (unsigned)wide_size);
    return CUDA_SUCCESS;
}

API(cuPointerGetAttribute, 4000, INIT,
    (void *out, CUpointer_attribute attribute, CUdeviceptr address),
    get_one(out, attribute, address))
API(cuPointerGetAttributes, 7000, INIT,
    (unsigned count, CUpointer_attribute *attributes, void **out, CUdeviceptr address),
    get_many(count, attributes, out, address))
API(cuMemGetAddressRange, 2000, CONTEXT,
    (CUdeviceptr_v1 * base, unsigned *size, CUdeviceptr_v1 address),
    IF_32_BIT_WORKS(get_range_32(base, size, address)))
API(cuMemGetAddressRange_v2, 3020, CONTEXT, (CUdeviceptr * base, size_t *size, CUdeviceptr address),
    get_range(base, size, address))
