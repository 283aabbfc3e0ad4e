/* Reserved addresses, and the physical memory that is mapped into them. */
#include "sim/cuda/memory.h"

static CUresult reserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr hint)
{
    REQUIRE(out && size && (size | hint) % PAGE == 0 && !(alignment & (alignment - 1)));
    bool possible = size <= MAX_BYTES && alignment <= MAX_BYTES;
    struct block *block = possible ? new_block(NULL, size, alignment) : NULL;
    if (!block)
        return CUDA_ERROR_OUT_OF_MEMORY;
    block->pages = (struct allocation **)new_memory(size / PAGE * sizeof(void *));
    return PUT(out, block->base);
}

static CUresult free_addresses(CUdeviceptr base, size_t size)
{
    struct block *block = find_block(base);
    REQUIRE(block && block->pages && block->base == base && block->size == size && !block->live);
    drop_block(block);
    return CUDA_SUCCESS;
}

static void set_pages(const struct allocation *mapping, struct allocation *value)
{
    struct block *block = mapping->block;
    for (size_t i = 0; i < mapping->size / PAGE; i++)
        block->pages[(mapping->base - block->base) / PAGE + i] = value;
}

static CUresult map(CUdeviceptr base, size_t size, CUmemGenericAllocationHandle handle)
{
    struct physical *physical = find_physical(handle);
    struct block *block = find_block(base);
    REQUIRE(physical && block && block->pages && size && (base | size) % PAGE == 0);
    REQUIRE(fits(base - block->base, size, block->size) && size <= physical->store.size);
    for (size_t i = 0; i < size / PAGE; i++)
        REQUIRE(!block->pages[(base - block->base) / PAGE + i]);
    struct allocation *mapping = place(block, base, size);
    mapping->origin = MAPPED;
    mapping->card = physical->card;
    mapping->physical = physical;
    physical->users++;
    set_pages(mapping, mapping);
    return CUDA_SUCCESS;
}

static struct allocation *mapping_at(CUdeviceptr base)
{
    struct allocation *mapping = allocation_at(base);
    return mapping && mapping->origin == MAPPED ? mapping : NULL;
}

/* A range may cover several adjacent mappings, but not part of one. */
static CUresult check_whole(CUdeviceptr base, size_t size)
{
    REQUIRE(size);
    for (size_t done = 0; done < size;) {
        const struct allocation *mapping = mapping_at(base + done);
        REQUIRE(mapping && mapping->size <= size - done);
        done += mapping->size;
    }
    return CUDA_SUCCESS;
}

static CUresult unmap(CUdeviceptr base, size_t size)
{
    TRY(check_whole(base, size));
    for (size_t done = 0; done < size;) {
        struct allocation *mapping = mapping_at(base + done);
        done += mapping->size;
        set_pages(mapping, NULL);
        stop_using(mapping->physical);
        displace(mapping);
    }
    return CUDA_SUCCESS;
}

/* A mapping's flags have a bit for the host and for each card that may reach it. */
static CUresult set_access(CUdeviceptr base, size_t size, const CUmemAccessDesc *list, size_t count)
{
    REQUIRE(list && count);
    TRY(check_whole(base, size));
    for (const CUmemAccessDesc *access = list; access < list + count; access++) {
        int card;
        TRY(card_at(&access->location, &card));
        for (size_t done = 0; done < size;) {
            struct allocation *mapping = mapping_at(base + done);
            mapping->flags &= ~(UINT64_C(1) << (card + 1));
            mapping->flags |= (uint64_t)(access->flags != 0) << (card + 1);
            done += mapping->size;
        }
    }
    return CUDA_SUCCESS;
}

static CUresult get_access(unsigned long long *out, const CUmemLocation *location,
                           CUdeviceptr address)
{
    const struct allocation *mapping = allocation_around(address);
    int card;
    REQUIRE(mapping && mapping->origin == MAPPED);
    TRY(card_at(location, &card));
    return PUT(out, mapping->flags >> (card + 1) & 1 ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : 0);
}

static CUresult retain(CUmemGenericAllocationHandle *out, void *address)
{
    const struct allocation *mapping = allocation_around((uintptr_t)address);
    REQUIRE(out && mapping && mapping->origin == MAPPED);
    mapping->physical->handles++;
    return PUT(out, (uintptr_t)mapping->physical);
}

/* The dma-buf keeps alive the physical memory at the start of the range. */
static CUresult export_range(void *fd, CUdeviceptr address, size_t size)
{
    struct allocation *allocation = allocation_around(address);
    REQUIRE(fd && allocation && size);
    if (allocation->origin == MAPPED)
        return export_physical(allocation->physical, fd);
    REQUIRE(allocation->origin == LINEAR);
    TRY(share_allocation(allocation));
    return sharing_to_fd(allocation->sharing, fd);
}

API(cuMemAddressReserve, 10020, INIT,
    (CUdeviceptr * out, size_t size, size_t alignment, CUdeviceptr hint, unsigned long long flags),
    flags ? CUDA_ERROR_INVALID_VALUE : reserve(out, size, alignment, hint))
API(cuMemAddressFree, 10020, INIT, (CUdeviceptr base, size_t size), free_addresses(base, size))
API(cuMemMap, 10020, INIT,
    (CUdeviceptr base, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
     unsigned long long flags),
    offset || flags ? CUDA_ERROR_INVALID_VALUE : map(base, size, handle))
API(cuMemUnmap, 10020, INIT, (CUdeviceptr base, size_t size), unmap(base, size))
API(cuMemSetAccess, 10020, INIT,
    (CUdeviceptr base, size_t size, const CUmemAccessDesc *list, size_t count),
    set_access(base, size, list, count))
API(cuMemGetAccess, 10020, INIT,
    (unsigned long long *out, const CUmemLocation *location, CUdeviceptr address),
    get_access(out, location, address))
API(cuMemRetainAllocationHandle, 11000, INIT, (CUmemGenericAllocationHandle * out, void *address),
    retain(out, address))
API(cuMemGetHandleForAddressRange, 11070, INIT,
    (void *fd, CUdeviceptr address, size_t size, CUmemRangeHandleType type,
     unsigned long long flags),
    type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || flags > 1 ? CUDA_ERROR_INVALID_VALUE
                                                             : export_range(fd, address, size))
