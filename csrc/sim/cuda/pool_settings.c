/* Which pools there are, their attributes, and sharing them. */
#include "sim/cuda/pool.h"

/* By location, the host first, and by whether they are managed. */
static struct {
    CUmemoryPool standard, chosen;
} places[SIM_CARDS + 1][2];

static CUmemoryPool default_pool(int card, bool managed)
{
    CUmemoryPool *pool = &places[card + 1][managed].standard;
    if (!*pool) {
        CUmemPoolProps properties = {.allocType = managed ? CU_MEM_ALLOCATION_TYPE_MANAGED
                                                          : CU_MEM_ALLOCATION_TYPE_PINNED,
                                     .location = {CU_MEM_LOCATION_TYPE_HOST, {0}}};
        if (card != HOST)
            properties.location = (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, {device_of(card)}};
        *pool = new_pool(&properties, card);
        (*pool)->is_default = true;
    }
    return *pool;
}

CUmemoryPool current_pool(int card, bool managed)
{
    CUmemoryPool chosen = places[card + 1][managed].chosen;
    return chosen ? chosen : default_pool(card, managed);
}

static CUresult locate(const CUmemLocation *location, CUmemAllocationType type, int *card)
{
    bool managed = type == CU_MEM_ALLOCATION_TYPE_MANAGED;
    REQUIRE(location && (managed || type == CU_MEM_ALLOCATION_TYPE_PINNED));
    REQUIRE(!managed || machine.settings.driver_version >= 13000);
    if (managed && location->type == CU_MEM_LOCATION_TYPE_NONE)
        return PUT(card, HOST);
    return card_at(location, card);
}

static CUresult get_pool(CUmemoryPool *out, const CUmemLocation *location, CUmemAllocationType type,
                         CUmemoryPool (*which)(int, bool))
{
    int card;
    TRY(locate(location, type, &card));
    return PUT(out, which(card, type == CU_MEM_ALLOCATION_TYPE_MANAGED));
}

static CUresult set_pool(const CUmemLocation *location, CUmemAllocationType type, CUmemoryPool pool)
{
    int card;
    TRY(locate(location, type, &card));
    TRY(find_pool(pool));
    REQUIRE(pool->card == card && pool->properties.allocType == type && !pool->imported);
    places[card + 1][pool->heap.managed].chosen = pool;
    return CUDA_SUCCESS;
}

static CUresult create(CUmemoryPool *out, const CUmemPoolProps *in)
{
    int card;
    REQUIRE(out && in);
    TRY(locate(&in->location, in->allocType, &card));
    REQUIRE(in->allocType == CU_MEM_ALLOCATION_TYPE_PINNED || !(in->maxSize || in->handleTypes));
    if (in->handleTypes > CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        return CUDA_ERROR_NOT_SUPPORTED;
    return PUT(out, new_pool(in, card));
}

static CUresult destroy(CUmemoryPool pool)
{
    REQUIRE(!pool->is_default);
    if (places[pool->card + 1][pool->heap.managed].chosen == pool)
        places[pool->card + 1][pool->heap.managed].chosen = NULL;
    destroy_pool(pool);
    return CUDA_SUCCESS;
}

static CUresult get_property(CUmemoryPool pool, CUmemPool_attribute attribute, void *out)
{
    const CUmemPoolProps *properties = &pool->properties;
    REQUIRE(machine.settings.driver_version > 13000);
    switch (attribute) {
    case CU_MEMPOOL_ATTR_ALLOCATION_TYPE:
        return PUT((CUmemAllocationType *)out, properties->allocType);
    case CU_MEMPOOL_ATTR_EXPORT_HANDLE_TYPES:
        return PUT((CUmemAllocationHandleType *)out, properties->handleTypes);
    case CU_MEMPOOL_ATTR_LOCATION_ID:
        return PUT((int *)out,
                   pool->card == HOST ? properties->location.id : device_of(pool->card));
    case CU_MEMPOOL_ATTR_LOCATION_TYPE:
        return PUT((CUmemLocationType *)out, properties->location.type);
    case CU_MEMPOOL_ATTR_MAX_POOL_SIZE:
        return PUT((cuuint64_t *)out, properties->maxSize);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

static CUresult get_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *out)
{
    const cuuint64_t figures[] = {pool->threshold, pool->reserved, pool->reserved_high, pool->used,
                                  pool->used_high};
    REQUIRE(attribute);
    if (attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        return PUT((int *)out, pool->reuse[attribute - 1]);
    if (attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        return PUT((cuuint64_t *)out, figures[attribute - CU_MEMPOOL_ATTR_RELEASE_THRESHOLD]);
    return get_property(pool, attribute, out);
}

static CUresult set_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, const void *value)
{
    REQUIRE(attribute && value);
    if (attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        return PUT(&pool->reuse[attribute - 1], *(const int *)value);
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        return PUT(&pool->threshold, *(const cuuint64_t *)value);
    REQUIRE(!*(const cuuint64_t *)value);
    if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)
        return PUT(&pool->reserved_high, pool->reserved);
    REQUIRE(attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH);
    return PUT(&pool->used_high, pool->used);
}

static CUresult set_access(CUmemoryPool pool, const CUmemAccessDesc *list, size_t count)
{
    REQUIRE(list);
    for (size_t i = 0; i < count; i++) {
        int card;
        TRY(card_at(&list[i].location, &card));
        pool->peers &= ~(UINT64_C(1) << (card + 1));
        pool->peers |= (uint64_t)(list[i].flags != 0) << (card + 1);
    }
    return CUDA_SUCCESS;
}

static CUresult get_access(CUmemAccess_flags *out, CUmemoryPool pool, const CUmemLocation *location)
{
    int card;
    TRY(card_at(location, &card));
    bool reaches = card == pool->card || pool->peers >> (card + 1) & 1;
    return PUT(out, reaches ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE);
}

static CUresult export(void *fd, CUmemoryPool pool, CUmemAllocationHandleType type)
{
    REQUIRE(fd && type && type == pool->properties.handleTypes);
    if (!pool->sharing)
        TRY(share(&pool->sharing, &(struct store){0}, (struct description){.card = pool->card}, 0));
    return sharing_to_fd(pool->sharing, fd);
}

static CUresult import(CUmemoryPool *out, void *fd, CUmemAllocationHandleType type)
{
    struct sharing *sharing;
    REQUIRE(out && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    TRY(sharing_from_fd(&sharing, (int)(intptr_t)fd));
    int card = sharing->description->card;
    *out = new_pool(&default_pool(card, false)->properties, card);
    (*out)->imported = true;
    (*out)->sharing = sharing;
    return CUDA_SUCCESS;
}

static CUresult export_pointer(CUmemPoolPtrExportData *out, CUdeviceptr base)
{
    struct allocation *allocation = allocation_at(base);
    REQUIRE(allocation && allocation->origin == POOLED && allocation->pool->properties.handleTypes);
    return export_allocation(allocation, out);
}

static CUresult import_pointer(CUdeviceptr *out, CUmemoryPool pool, const void *token)
{
    struct allocation *allocation;
    REQUIRE(out && pool->imported);
    TRY(import_allocation(token, &allocation));
    return PUT(out, allocation->base);
}

#define DEVICE_MEMORY                                                                              \
    &(CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, {device}}, CU_MEM_ALLOCATION_TYPE_PINNED
#define ON_POOL(...) (find_pool(pool) ? CUDA_ERROR_INVALID_VALUE : (__VA_ARGS__))

API(cuDeviceGetDefaultMemPool, 11020, INIT, (CUmemoryPool * out, CUdevice device),
    get_pool(out, DEVICE_MEMORY, default_pool))
API(cuDeviceGetMemPool, 11020, INIT, (CUmemoryPool * out, CUdevice device),
    get_pool(out, DEVICE_MEMORY, current_pool))
API(cuDeviceSetMemPool, 11020, UNSAFE, (CUdevice device, CUmemoryPool pool),
    set_pool(DEVICE_MEMORY, pool))
API(cuMemGetDefaultMemPool, 13000, INIT,
    (CUmemoryPool * out, CUmemLocation *location, CUmemAllocationType type),
    get_pool(out, location, type, default_pool))
API(cuMemGetMemPool, 13000, INIT,
    (CUmemoryPool * out, CUmemLocation *location, CUmemAllocationType type),
    get_pool(out, location, type, current_pool))
API(cuMemSetMemPool, 13000, UNSAFE,
    (CUmemLocation * location, CUmemAllocationType type, CUmemoryPool pool),
    set_pool(location, type, pool))
API(cuMemPoolCreate, 11020, UNSAFE, (CUmemoryPool * out, const CUmemPoolProps *in), create(out, in))
API(cuMemPoolDestroy, 11020, UNSAFE, (CUmemoryPool pool), ON_POOL(destroy(pool)))
API(cuMemPoolTrimTo, 11020, UNSAFE, (CUmemoryPool pool, size_t keep),
    ON_POOL(trim_pool(pool, keep), CUDA_SUCCESS))
API(cuMemPoolGetAttribute, 11020, UNSAFE,
    (CUmemoryPool pool, CUmemPool_attribute attribute, void *out),
    ON_POOL(get_attribute(pool, attribute, out)))
API(cuMemPoolSetAttribute, 11020, UNSAFE,
    (CUmemoryPool pool, CUmemPool_attribute attribute, void *value),
    ON_POOL(set_attribute(pool, attribute, value)))
API(cuMemPoolSetAccess, 11020, INIT, (CUmemoryPool pool, const CUmemAccessDesc *list, size_t count),
    ON_POOL(set_access(pool, list, count)))
API(cuMemPoolGetAccess, 11020, INIT,
    (CUmemAccess_flags * out, CUmemoryPool pool, CUmemLocation *location),
    ON_POOL(get_access(out, pool, location)))
API(cuMemPoolExportToShareableHandle, 11020, INIT,
    (void *fd, CUmemoryPool pool, CUmemAllocationHandleType type, unsigned long long flags),
    flags ? CUDA_ERROR_INVALID_VALUE : ON_POOL(export(fd, pool, type)))
API(cuMemPoolImportFromShareableHandle, 11020, INIT,
    (CUmemoryPool * out, void *fd, CUmemAllocationHandleType type, unsigned long long flags),
    flags ? CUDA_ERROR_INVALID_VALUE : import(out, fd, type))
API(cuMemPoolExportPointer, 11020, INIT, (CUmemPoolPtrExportData * out, CUdeviceptr base),
    export_pointer(out, base))
API(cuMemPoolImportPointer, 11020, INIT,
    (CUdeviceptr * out, CUmemoryPool pool, CUmemPoolPtrExportData *token),
    ON_POOL(import_pointer(out, pool, token)))
