/* Handles, identity and memory. */
#include "sim/nvml/internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct nvmlDevice_st devices[2 * SIM_CARDS];

__attribute__((constructor)) static void number_devices(void)
{
    for (int i = 0; i < 2 * SIM_CARDS; i++)
        devices[i] = (struct nvmlDevice_st){i / 2, i % 2};
}

bool is_device(nvmlDevice_t device)
{
    uintptr_t offset = (uintptr_t)device - (uintptr_t)devices;
    return offset < 2 * machine.state->machine.cards * sizeof *device && !(offset % sizeof *device);
}

static nvmlReturn_t put_text(char *out, unsigned int size, const char *text)
{
    if (!out)
        return NVML_ERROR_INVALID_ARGUMENT;
    return snprintf(out, size, "%s", text) < (int)size ? NVML_SUCCESS
                                                       : NVML_ERROR_INSUFFICIENT_SIZE;
}

/* The driver branch that brought the simulated CUDA version, roughly. */
static nvmlReturn_t driver_version(char *out, unsigned int size, bool with_cuda)
{
    int version = (int)machine.settings.driver_version;
    int minor = version % 1000 / 10;
    int branch = version >= 13000 ? 580 + 8 * minor : (version >= 12000 ? 525 : 450) + 5 * minor;
    char text[48];
    int prefix = snprintf(text, sizeof text, "%d.", version / 1000);
    (void)snprintf(text + prefix, sizeof text - prefix, "%d.00.00", branch);
    return put_text(out, size, with_cuda ? text : text + prefix);
}

NVML_API(nvmlSystemGetDriverVersion, (char *out, unsigned size), driver_version(out, size, false))
NVML_API(nvmlSystemGetNVMLVersion, (char *out, unsigned size), driver_version(out, size, true))
NVML_API(nvmlSystemGetCudaDriverVersion, (int *out), PUT(out, (int)machine.settings.driver_version))
NVML_API(nvmlSystemGetCudaDriverVersion_v2, (int *out),
         PUT(out, (int)machine.settings.driver_version))
NVML_API(nvmlDeviceGetCount, (unsigned *out), PUT(out, machine.state->machine.cards))
NVML_API(nvmlDeviceGetCount_v2, (unsigned *out), PUT(out, machine.state->machine.cards))

static nvmlReturn_t by_index(unsigned long index, nvmlDevice_t *out)
{
    if (index >= (unsigned long)machine.state->machine.cards)
        return NVML_ERROR_INVALID_ARGUMENT;
    return PUT(out, &devices[2 * index]);
}

static nvmlReturn_t get_uuid(nvmlDevice_t device, char *out, unsigned int size)
{
    unsigned char bytes[16];
    char text[41];
    sim_uuid(device->card, device->instance, bytes, text);
    return put_text(out, size, text);
}

static nvmlReturn_t by_uuid(const char *uuid, nvmlDevice_t *out)
{
    if (!uuid)
        return NVML_ERROR_INVALID_ARGUMENT;
    int step = machine.settings.nvml == NVML_MIG ? 1 : 2;
    for (int i = 0; i < 2 * machine.state->machine.cards; i += step) {
        char text[41];
        if (get_uuid(&devices[i], text, sizeof text) == NVML_SUCCESS && strcmp(text, uuid) == 0)
            return PUT(out, &devices[i]);
    }
    return NVML_ERROR_NOT_FOUND;
}

static nvmlReturn_t by_either_uuid(const nvmlUUID_t *uuid, nvmlDevice_t *out)
{
    if (!uuid)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (uuid->version != nvmlUUID_v1)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (uuid->type == NVML_UUID_TYPE_ASCII)
        return by_uuid(uuid->value.str, out);
    if (uuid->type != NVML_UUID_TYPE_BINARY)
        return NVML_ERROR_INVALID_ARGUMENT;
    for (int i = 0; i < 2 * machine.state->machine.cards; i++) {
        unsigned char bytes[16];
        char text[41];
        sim_uuid(devices[i].card, devices[i].instance, bytes, text);
        if (memcmp(bytes, uuid->value.bytes, sizeof bytes) == 0)
            return by_uuid(text, out);
    }
    return NVML_ERROR_NOT_FOUND;
}

static nvmlReturn_t by_bus(const char *id, nvmlDevice_t *out)
{
    int bus = sim_parse_bus(id);
    if (bus < 0)
        return NVML_ERROR_INVALID_ARGUMENT;
    return bus < 1 || bus > machine.state->machine.cards ? NVML_ERROR_NOT_FOUND
                                                         : by_index(bus - 1, out);
}

NVML_API(nvmlDeviceGetHandleByIndex, (unsigned index, nvmlDevice_t *out), by_index(index, out))
NVML_API(nvmlDeviceGetHandleByIndex_v2, (unsigned index, nvmlDevice_t *out), by_index(index, out))
NVML_API(nvmlDeviceGetHandleByUUID, (const char *uuid, nvmlDevice_t *out), by_uuid(uuid, out))
NVML_API(nvmlDeviceGetHandleByUUIDV, (const nvmlUUID_t *uuid, nvmlDevice_t *out),
         by_either_uuid(uuid, out))
NVML_API(nvmlDeviceGetHandleByPciBusId, (const char *id, nvmlDevice_t *out), by_bus(id, out))
NVML_API(nvmlDeviceGetHandleByPciBusId_v2, (const char *id, nvmlDevice_t *out), by_bus(id, out))

/* Before version 3 the structure ended sooner. */
static nvmlReturn_t pci_info(nvmlDevice_t device, nvmlPciInfo_t *out, bool long_id)
{
    if (!out)
        return NVML_ERROR_INVALID_ARGUMENT;
    unsigned char bus = (unsigned char)(device->card + 1);
    nvmlPciInfo_t info = {.bus = bus, .pciDeviceId = 0x10de};
    (void)snprintf(info.busIdLegacy, sizeof info.busIdLegacy, "0000:%02X:00.0", bus);
    (void)snprintf(info.busId, sizeof info.busId, "00000000:%02X:00.0", bus);
    memcpy(out, &info, long_id ? sizeof info : offsetof(nvmlPciInfo_t, busId));
    return NVML_SUCCESS;
}

static nvmlReturn_t pci_info_ext(nvmlDevice_t device, nvmlPciInfoExt_t *out)
{
    nvmlPciInfo_t info;
    if (!out)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (out->version != nvmlPciInfoExt_v1)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    pci_info(device, &info, true);
    *out = (nvmlPciInfoExt_t){nvmlPciInfoExt_v1, .bus = info.bus, .pciDeviceId = info.pciDeviceId,
                              .baseClass = 3 /* a display controller */};
    memcpy(out->busId, info.busId, sizeof out->busId);
    return NVML_SUCCESS;
}

DEVICE_API(nvmlDeviceGetPciInfoExt, (nvmlDevice_t device, nvmlPciInfoExt_t *out),
           pci_info_ext(device, out))
DEVICE_API(nvmlDeviceGetPciInfo, (nvmlDevice_t device, nvmlPciInfo_t *out),
           pci_info(device, out, false))
DEVICE_API(nvmlDeviceGetPciInfo_v2, (nvmlDevice_t device, nvmlPciInfo_t *out),
           pci_info(device, out, false))
DEVICE_API(nvmlDeviceGetPciInfo_v3, (nvmlDevice_t device, nvmlPciInfo_t *out),
           pci_info(device, out, true))
DEVICE_API(nvmlDeviceGetName, (nvmlDevice_t device, char *out, unsigned size),
           put_text(out, size, SIM_CARD_NAME))
DEVICE_API(nvmlDeviceGetUUID, (nvmlDevice_t device, char *out, unsigned size),
           get_uuid(device, out, size))
DEVICE_API(nvmlDeviceGetIndex, (nvmlDevice_t device, unsigned *out),
           PUT(out, device->instance ? 0 : device->card))
DEVICE_API(nvmlDeviceGetMinorNumber, (nvmlDevice_t device, unsigned *out), PUT(out, device->card))
DEVICE_API(nvmlDeviceGetCudaComputeCapability, (nvmlDevice_t device, int *major, int *minor),
           minor ? (*minor = 6, PUT(major, 8)) : NVML_ERROR_INVALID_ARGUMENT)
DEVICE_API(nvmlDeviceGetComputeMode, (nvmlDevice_t device, nvmlComputeMode_t *out),
           PUT(out, NVML_COMPUTEMODE_DEFAULT))
DEVICE_API(nvmlDeviceGetPersistenceMode, (nvmlDevice_t device, nvmlEnableState_t *out),
           PUT(out, NVML_FEATURE_ENABLED))

static nvmlReturn_t mig_mode(nvmlDevice_t device, unsigned int *current, unsigned int *pending)
{
    if (!is_mig_parent(device))
        return NVML_ERROR_NOT_SUPPORTED;
    return current ? PUT(pending, *current = NVML_DEVICE_MIG_ENABLE) : NVML_ERROR_INVALID_ARGUMENT;
}

static nvmlReturn_t mig_instance(nvmlDevice_t device, unsigned int index, nvmlDevice_t *out)
{
    if (!is_mig_parent(device))
        return NVML_ERROR_NOT_SUPPORTED;
    return index ? NVML_ERROR_NOT_FOUND : PUT(out, device + 1);
}

DEVICE_API(nvmlDeviceGetMigMode, (nvmlDevice_t device, unsigned *current, unsigned *pending),
           mig_mode(device, current, pending))
DEVICE_API(nvmlDeviceIsMigDeviceHandle, (nvmlDevice_t device, unsigned *out),
           PUT(out, device->instance))
DEVICE_API(nvmlDeviceGetMaxMigDeviceCount, (nvmlDevice_t device, unsigned *out),
           PUT(out, is_mig_parent(device)))
DEVICE_API(nvmlDeviceGetMigDeviceHandleByIndex,
           (nvmlDevice_t device, unsigned index, nvmlDevice_t *out),
           mig_instance(device, index, out))
DEVICE_API(nvmlDeviceGetDeviceHandleFromMigDeviceHandle, (nvmlDevice_t device, nvmlDevice_t *out),
           device->instance ? PUT(out, device - 1) : NVML_ERROR_INVALID_ARGUMENT)
DEVICE_API(nvmlDeviceGetGpuInstanceId, (nvmlDevice_t device, unsigned *out),
           device->instance ? PUT(out, 0) : NVML_ERROR_NOT_SUPPORTED)
DEVICE_API(nvmlDeviceGetComputeInstanceId, (nvmlDevice_t device, unsigned *out),
           device->instance ? PUT(out, 0) : NVML_ERROR_NOT_SUPPORTED)

static nvmlReturn_t memory_v2(nvmlDevice_t device, nvmlMemory_v2_t *out)
{
    if (!out)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (out->version != nvmlMemory_v2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (machine.settings.nvml == NVML_GB10 || machine.settings.nvml == NVML_UNSUPPORTED)
        return NVML_ERROR_NOT_SUPPORTED;
    if (is_mig_parent(device))
        return NVML_ERROR_NO_PERMISSION;
    int64_t total = sim_total(&machine.state->machine, device->card);
    int64_t reserved = machine.state->machine.reserved;
    int64_t used = sim_min(sim_used(&machine, device->card), total - reserved);
    *out = (nvmlMemory_v2_t){nvmlMemory_v2, total, reserved, total - reserved - used, used};
    return NVML_SUCCESS;
}

/* It goes through the exported name, as the real library may, so a preload is entered twice. */
static nvmlReturn_t memory_v1(nvmlDevice_t device, nvmlMemory_t *out)
{
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
    nvmlReturn_t result = nvmlDeviceGetMemoryInfo_v2(device, &memory);
    if (result != NVML_SUCCESS)
        return result;
    return PUT(out, ((nvmlMemory_t){memory.total, memory.free, memory.used + memory.reserved}));
}

DEVICE_API(nvmlDeviceGetMemoryInfo_v2, (nvmlDevice_t device, nvmlMemory_v2_t *out),
           memory_v2(device, out))
DEVICE_API(nvmlDeviceGetMemoryInfo, (nvmlDevice_t device, nvmlMemory_t *out),
           memory_v1(device, out))
