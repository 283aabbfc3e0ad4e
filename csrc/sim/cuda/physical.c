/* cuMemCreate's memory: it goes back when its last handle, mapping, binding and export are gone. */
#include "sim/cuda/memory.h"

#include <stdlib.h>

static struct physical *new_physical(size_t size, int card)
{
    struct physical *physical = new_handle(A_PHYSICAL, sizeof *physical, NULL, NULL);
    physical->store.size = size;
    physical->card = card;
    physical->handles = 1;
    return physical;
}

struct physical *find_physical(CUmemGenericAllocationHandle handle)
{
    struct physical *physical = find_handle(host_address(handle), A_PHYSICAL);
    return physical && physical->handles ? physical : NULL;
}

static void drop_if_unused(struct physical *physical)
{
    if (physical->handles || physical->users)
        return;
    int64_t size = (int64_t)physical->store.size;
    if (physical->imported)
        count_import(physical->card, -size);
    else if (!physical->sharing)
        refund(physical->card, KIND_VMM, size);
    else if (physical->card != HOST) /* the card's bytes are now the shared object's */
        SIM_ADD(sim_usage(&machine, machine.self, physical->card)->bytes[KIND_VMM], -size);
    if (physical->sharing)
        leave_sharing(physical->sharing);
    drop_bindings(&physical->bindings, 0, UINT64_MAX);
    store_release(&physical->store);
    drop_handle(physical);
}

void stop_using(struct physical *physical)
{
    physical->users--;
    drop_if_unused(physical);
}

void add_binding(struct link *bindings, struct physical *physical, uint64_t place)
{
    if (!machine.settings.binding_holds_memory)
        return;
    struct binding *binding = new_memory(sizeof *binding);
    *binding = (struct binding){.physical = physical, .place = place};
    physical->users++;
    list_append(bindings, &binding->link);
}

void drop_bindings(struct link *bindings, uint64_t place, uint64_t size)
{
    FOR_EACH (binding, bindings, struct binding, link)
        if (binding->place - place < size) {
            list_remove(&binding->link);
            stop_using(binding->physical);
            free(binding);
        }
}

static CUresult check_properties(const CUmemAllocationProp *properties, int *card)
{
    REQUIRE(properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    TRY(card_at(&properties->location, card));
    if (properties->requestedHandleTypes > CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        return CUDA_ERROR_NOT_SUPPORTED;
    return CUDA_SUCCESS;
}

static CUresult create(CUmemGenericAllocationHandle *out, size_t size,
                       const CUmemAllocationProp *properties)
{
    int card;
    REQUIRE(out && size && size % PAGE == 0);
    TRY(check_properties(properties, &card));
    if (size > MAX_BYTES)
        return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(charge(card, KIND_VMM, (int64_t)size));
    struct physical *physical = new_physical(size, card);
    physical->properties = *properties;
    return PUT(out, (uintptr_t)physical);
}

static CUresult release(CUmemGenericAllocationHandle handle)
{
    struct physical *physical = find_physical(handle);
    REQUIRE(physical);
    physical->handles--;
    drop_if_unused(physical);
    return CUDA_SUCCESS;
}

CUresult export_physical(struct physical *physical, int *fd)
{
    size_t size = physical->store.size;
    if (!physical->sharing)
        TRY(share(&physical->sharing, &physical->store,
                  (struct description){size, physical->card, .properties = physical->properties,
                                       .multicast = physical->multicast},
                  physical->card == HOST ? 0 : (int64_t)size));
    return sharing_to_fd(physical->sharing, fd);
}

static CUresult export(void *out, CUmemGenericAllocationHandle handle,
                       CUmemAllocationHandleType type)
{
    struct physical *physical = find_physical(handle);
    REQUIRE(out && physical && type && type == physical->properties.requestedHandleTypes);
    return export_physical(physical, out);
}

static CUresult import(CUmemGenericAllocationHandle *out, void *fd, CUmemAllocationHandleType type)
{
    struct sharing *sharing;
    REQUIRE(out && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    TRY(sharing_from_fd(&sharing, (int)(intptr_t)fd));
    const struct description *description = sharing->description;
    struct physical *physical = new_physical(description->size, description->card);
    physical->imported = true;
    physical->multicast = description->multicast;
    physical->sharing = sharing;
    physical->properties = description->properties;
    if (physical->card != HOST) /* the exporter's ordinal may not be ours */
        physical->properties.location =
            (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, {device_of(physical->card)}};
    count_import(physical->card, (int64_t)description->size);
    return PUT(out, (uintptr_t)physical);
}

static CUresult get_properties(CUmemAllocationProp *out, CUmemGenericAllocationHandle handle)
{
    const struct physical *physical = find_physical(handle);
    REQUIRE(physical);
    return PUT(out, physical->properties);
}

static CUresult granularity(size_t *out, const CUmemAllocationProp *properties, unsigned option)
{
    int card;
    REQUIRE(properties && option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
    TRY(card_at(&properties->location, &card));
    return PUT(out, PAGE);
}

API(cuMemCreate, 10020, INIT,
    (CUmemGenericAllocationHandle * out, size_t size, const CUmemAllocationProp *properties,
     unsigned long long flags),
    flags ? CUDA_ERROR_INVALID_VALUE : create(out, size, properties))
API(cuMemRelease, 10020, INIT, (CUmemGenericAllocationHandle handle), release(handle))
API(cuMemExportToShareableHandle, 10020, INIT,
    (void *out, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
     unsigned long long flags),
    flags ? CUDA_ERROR_INVALID_VALUE : export(out, handle, type))
API(cuMemImportFromShareableHandle, 10020, INIT,
    (CUmemGenericAllocationHandle * out, void *fd, CUmemAllocationHandleType type),
    import(out, fd, type))
API(cuMemGetAllocationPropertiesFromHandle, 10020, INIT,
    (CUmemAllocationProp * out, CUmemGenericAllocationHandle handle), get_properties(out, handle))
API(cuMemGetAllocationGranularity, 10020, INIT,
    (size_t *out, const CUmemAllocationProp *properties, CUmemAllocationGranularity_flags option),
    granularity(out, properties, option))

/* A multicast object is a handle with no memory of its own. Writes are not multicast. */
static CUresult create_multicast(CUmemGenericAllocationHandle *out, const CUmulticastObjectProp *in)
{
    REQUIRE(out && in && in->numDevices && in->size && in->size <= MAX_BYTES && !(in->size % PAGE));
    struct physical *physical = new_physical(in->size, HOST);
    physical->multicast = true;
    physical->properties.requestedHandleTypes = (CUmemAllocationHandleType)in->handleTypes;
    return PUT(out, (uintptr_t)physical);
}

static CUresult find_multicast(struct physical **out, CUmemGenericAllocationHandle handle,
                               CUdevice device, int *card)
{
    *out = find_physical(handle);
    REQUIRE(*out && (*out)->multicast);
    return card_of(device, card);
}

static CUresult add_device(CUmemGenericAllocationHandle handle, CUdevice device)
{
    struct physical *multicast;
    int card;
    return find_multicast(&multicast, handle, device, &card);
}

static CUresult bind_multicast(CUmemGenericAllocationHandle handle, size_t offset,
                               struct physical *memory, size_t start, size_t size)
{
    struct physical *multicast;
    int card;
    REQUIRE(memory && memory->card != HOST && size && (offset | start | size) % PAGE == 0);
    TRY(find_multicast(&multicast, handle, device_of(memory->card), &card));
    REQUIRE(fits(start, size, memory->store.size) && fits(offset, size, multicast->store.size));
    add_binding(&multicast->bindings, memory, card * MAX_BYTES + offset);
    return CUDA_SUCCESS;
}

static CUresult bind_address(CUmemGenericAllocationHandle handle, size_t offset,
                             CUdeviceptr address, size_t size)
{
    const struct allocation *mapping = allocation_around(address);
    REQUIRE(mapping && mapping->origin == MAPPED);
    return bind_multicast(handle, offset, mapping->physical, address - mapping->base, size);
}

static CUresult unbind_multicast(CUmemGenericAllocationHandle handle, CUdevice device,
                                 size_t offset, size_t size)
{
    struct physical *multicast;
    int card;
    TRY(find_multicast(&multicast, handle, device, &card));
    REQUIRE(fits(offset, size, multicast->store.size));
    drop_bindings(&multicast->bindings, card * MAX_BYTES + offset, size);
    return CUDA_SUCCESS;
}

#pragma GCC diagnostic ignored "-Wunused-parameter" /* the memory itself says which device */
// NOLINTBEGIN(misc-unused-parameters)

#define BIND_APIS(suffix, version, ...)                                                            \
    API(cuMulticastBindMem##suffix, version, INIT,                                                 \
        (__VA_ARGS__, size_t offset, CUmemGenericAllocationHandle memory, size_t start,            \
         size_t size, unsigned long long flags),                                                   \
        bind_multicast(handle, offset, find_physical(memory), start, size))                        \
    API(cuMulticastBindAddr##suffix, version, INIT,                                                \
        (__VA_ARGS__, size_t offset, CUdeviceptr address, size_t size, unsigned long long flags),  \
        bind_address(handle, offset, address, size))

BIND_APIS(, 12010, CUmemGenericAllocationHandle handle)
BIND_APIS(_v2, 13010, CUmemGenericAllocationHandle handle, CUdevice device)
API(cuMulticastCreate, 12010, INIT,
    (CUmemGenericAllocationHandle * out, const CUmulticastObjectProp *in),
    create_multicast(out, in))
API(cuMulticastAddDevice, 12010, INIT, (CUmemGenericAllocationHandle handle, CUdevice device),
    add_device(handle, device))
API(cuMulticastUnbind, 12010, INIT,
    (CUmemGenericAllocationHandle handle, CUdevice device, size_t offset, size_t size),
    unbind_multicast(handle, device, offset, size))
API(cuMulticastGetGranularity, 12010, INIT,
    (size_t *out, const CUmulticastObjectProp *in, CUmulticastGranularity_flags option),
    PUT(out, PAGE))
// NOLINTEND(misc-unused-parameters)
