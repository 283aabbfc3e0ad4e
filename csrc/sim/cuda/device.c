#include "sim/cuda/driver.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int visible[SIM_CARDS];
static int visible_count;

static int card_with_prefix(const char *prefix, size_t length)
{
    int found = -1;
    for (int card = 0; card < machine.state->machine.cards; card++) {
        unsigned char bytes[16];
        char uuid[41];
        sim_uuid(card, *prefix == 'M' && machine.settings.nvml == NVML_MIG, bytes, uuid);
        if (length <= 4 || strncasecmp(uuid, prefix, length) != 0)
            continue;
        if (found >= 0)
            return -1;
        found = card;
    }
    return found;
}

static int card_in_order(long index)
{
    const char *order = getenv("CUDA_DEVICE_ORDER");
    if (index >= machine.state->machine.cards)
        return -1;
    bool by_bus = order && strcmp(order, "PCI_BUS_ID") == 0;
    return (int)(by_bus || index >= SIM_FIRST_CARDS ? index
                                                    : machine.state->machine.cuda_order[index]);
}

/* The first entry that names no card ends the list; one named twice spoils it. */
CUresult choose_devices(void)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (visible_count = 0; !list && visible_count < machine.state->machine.cards; visible_count++)
        visible[visible_count] = card_in_order(visible_count);
    while (list && *list) {
        list += strspn(list, " ");
        size_t length = strcspn(list, ",");
        int card = isdigit((unsigned char)*list) ? card_in_order(strtol(list, NULL, 10))
                                                 : card_with_prefix(list, length);
        if (card < 0)
            break;
        if (device_of(card) >= 0)
            return CUDA_ERROR_INVALID_DEVICE;
        visible[visible_count++] = card;
        list += length + (list[length] == ',');
    }
    return visible_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult card_of(CUdevice device, int *card)
{
    if (device < 0 || device >= visible_count)
        return CUDA_ERROR_INVALID_DEVICE;
    *card = visible[device];
    return CUDA_SUCCESS;
}

CUdevice device_of(int card)
{
    for (int device = 0; device < visible_count; device++)
        if (visible[device] == card)
            return device;
    return CU_DEVICE_INVALID;
}

CUresult card_at(const CUmemLocation *location, int *card)
{
    REQUIRE(location);
    switch (location->type) {
    case CU_MEM_LOCATION_TYPE_DEVICE:
        return card_of(location->id, card);
    case CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN:
        REQUIRE(machine.settings.driver_version > 13000);
        return card_of(location->localized.deviceId, card);
    case CU_MEM_LOCATION_TYPE_HOST:
    case CU_MEM_LOCATION_TYPE_HOST_NUMA:
    case CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT:
        return PUT(card, HOST);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

int64_t usable_bytes(int card)
{
    return sim_total(&machine.state->machine, card) - machine.state->machine.reserved;
}

static CUresult exists(CUdevice device)
{
    int card;
    return card_of(device, &card);
}

#define IF_DEVICE(device, ...) (exists(device) ? CUDA_ERROR_INVALID_DEVICE : (__VA_ARGS__))

static CUresult get_uuid(CUuuid *out, CUdevice device, bool instance)
{
    char text[41];
    REQUIRE(out);
    TRY(exists(device));
    sim_uuid(visible[device], instance && machine.settings.nvml == NVML_MIG,
             (unsigned char *)out->bytes, text);
    return CUDA_SUCCESS;
}

static CUresult get_text(char *out, int size, CUdevice device, bool bus)
{
    REQUIRE(out && size > 0);
    TRY(exists(device));
    (void)(bus ? snprintf(out, size, "0000:%02X:00.0", visible[device] + 1)
               : snprintf(out, size, SIM_CARD_NAME));
    return CUDA_SUCCESS;
}

static CUresult by_bus(CUdevice *out, const char *id)
{
    int bus = sim_parse_bus(id);
    REQUIRE(bus >= 0);
    return IF_DEVICE(device_of(bus - 1), PUT(out, device_of(bus - 1)));
}

API(cuDeviceGetCount, 2000, UNLOCKED, (int *out), PUT(out, visible_count))
API(cuDeviceGet, 2000, UNLOCKED, (CUdevice * out, int device), IF_DEVICE(device, PUT(out, device)))
API(cuDeviceGetName, 2000, UNLOCKED, (char *out, int size, CUdevice device),
    get_text(out, size, device, false))
API(cuDeviceGetPCIBusId, 4010, UNLOCKED, (char *out, int size, CUdevice device),
    get_text(out, size, device, true))
API(cuDeviceGetByPCIBusId, 4010, UNLOCKED, (CUdevice * out, const char *id), by_bus(out, id))
API(cuDeviceGetUuid, 9020, UNLOCKED, (CUuuid * out, CUdevice device), get_uuid(out, device, false))
API(cuDeviceGetUuid_v2, 11040, UNLOCKED, (CUuuid * out, CUdevice device),
    get_uuid(out, device, true))
API(cuDeviceTotalMem, 2000, UNLOCKED, (unsigned *out, CUdevice device),
    IF_DEVICE(device, PUT(out, sim_min(usable_bytes(visible[device]), UINT32_MAX))))
API(cuDeviceTotalMem_v2, 3020, UNLOCKED, (size_t *out, CUdevice device),
    IF_DEVICE(device, PUT(out, usable_bytes(visible[device]))))
API(cuDeviceComputeCapability, 2000, UNLOCKED, (int *major, int *minor, CUdevice device),
    IF_DEVICE(device, minor ? (*minor = 6, PUT(major, 8)) : CUDA_ERROR_INVALID_VALUE))
API(cuDeviceCanAccessPeer, 4000, UNLOCKED, (int *out, CUdevice device, CUdevice peer),
    IF_DEVICE(device, IF_DEVICE(peer, PUT(out, device != peer))))

#define A(name) [CU_DEVICE_ATTRIBUTE_##name]

static const int attributes[CU_DEVICE_ATTRIBUTE_MAX] = {
    A(MAX_THREADS_PER_BLOCK) = 1024,
    A(MAX_BLOCK_DIM_X) = 1024,
    A(MAX_BLOCK_DIM_Y) = 1024,
    A(MAX_BLOCK_DIM_Z) = 64,
    A(MAX_GRID_DIM_X) = INT32_MAX,
    A(MAX_GRID_DIM_Y) = 65535,
    A(MAX_GRID_DIM_Z) = 65535,
    A(MAX_SHARED_MEMORY_PER_BLOCK) = 49152,
    A(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) = 101376,
    A(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) = 102400,
    A(MAX_BLOCKS_PER_MULTIPROCESSOR) = 16,
    A(MAX_REGISTERS_PER_BLOCK) = 65536,
    A(MAX_REGISTERS_PER_MULTIPROCESSOR) = 65536,
    A(TOTAL_CONSTANT_MEMORY) = 65536,
    A(WARP_SIZE) = 32,
    A(MAX_PITCH) = INT32_MAX,
    A(CLOCK_RATE) = 1000000,
    A(MEMORY_CLOCK_RATE) = 1000000,
    A(GLOBAL_MEMORY_BUS_WIDTH) = 384,
    A(L2_CACHE_SIZE) = 6 << 20,
    A(TEXTURE_ALIGNMENT) = 512,
    A(TEXTURE_PITCH_ALIGNMENT) = 32,
    A(COMPUTE_CAPABILITY_MAJOR) = 8,
    A(COMPUTE_CAPABILITY_MINOR) = 6,
    A(SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO) = 64,
    A(ASYNC_ENGINE_COUNT) = 2,
    A(GPU_OVERLAP) = 1,
    A(CONCURRENT_KERNELS) = 1,
    A(CAN_MAP_HOST_MEMORY) = 1,
    A(HOST_REGISTER_SUPPORTED) = 1,
    A(UNIFIED_ADDRESSING) = 1,
    A(MANAGED_MEMORY) = 1,
    A(CONCURRENT_MANAGED_ACCESS) = 1,
    A(STREAM_PRIORITIES_SUPPORTED) = 1,
    A(COMPUTE_PREEMPTION_SUPPORTED) = 1,
    A(COOPERATIVE_LAUNCH) = 1,
    A(COOPERATIVE_MULTI_DEVICE_LAUNCH) = 1,
    A(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) = 1,
    A(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) = 1,
    A(SPARSE_CUDA_ARRAY_SUPPORTED) = 1,
    A(DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED) = 1,
    A(MEMORY_POOLS_SUPPORTED) = 1,
    A(MEMPOOL_SUPPORTED_HANDLE_TYPES) = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
    A(MULTICAST_SUPPORTED) = 1,
    A(DMA_BUF_SUPPORTED) = 1,
    A(HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) = 1,
    A(HOST_NUMA_MEMORY_POOLS_SUPPORTED) = 1,
    A(HOST_MEMORY_POOLS_SUPPORTED) = 1,
};

static CUresult get_attribute(int *out, CUdevice_attribute attribute, CUdevice device)
{
    TRY(exists(device));
    REQUIRE((size_t)attribute < COUNT(attributes) && attribute);
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return PUT(out, (int)machine.state->machine.sms);
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
        return PUT(out, (int)machine.state->machine.threads_per_sm);
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return PUT(out, visible[device] + 1);
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
        return PUT(out, machine.settings.nvml == NVML_GB10);
    default:
        return PUT(out, attributes[attribute]);
    }
}

API(cuDeviceGetAttribute, 2000, UNLOCKED, (int *out, CUdevice_attribute attribute, CUdevice device),
    get_attribute(out, attribute, device))
