/* NVML's process lists, built from the ledger: the slice's processes under their own pids. All of
 * them count as compute processes. */
#include "shim/views/views.h"

#define NO_INSTANCE 0xFFFFFFFFU

enum entry_form { ENTRY_V1, ENTRY_V2, ENTRY_DETAIL };

static void put_entry(void *entries, unsigned int index, enum entry_form form, unsigned int pid,
                      uint64_t bytes)
{
    if (form == ENTRY_V1)
        ((nvmlProcessInfo_v1_t *)entries)[index] = (nvmlProcessInfo_v1_t){pid, bytes};
    else if (form == ENTRY_V2)
        ((nvmlProcessInfo_v2_t *)entries)[index] =
            (nvmlProcessInfo_v2_t){pid, bytes, NO_INSTANCE, NO_INSTANCE};
    else
        ((nvmlProcessDetail_v1_t *)entries)[index] =
            (nvmlProcessDetail_v1_t){pid, bytes, NO_INSTANCE, NO_INSTANCE, 0};
}

/* The count always comes back as what is needed: PyTorch loops until it is enough. */
static nvmlReturn_t fill(const struct slice *slice, int entry, bool compute, unsigned int *count,
                         void *entries, enum entry_form form)
{
    unsigned int room = *count;
    if (room && !entries)
        return NVML_ERROR_INVALID_ARGUMENT;
    *count = 0;
    for (int i = 0; compute && i < slots_used(&slice->cache->ours); i++) {
        const struct slot *slot = &slice->cache->slots[i];
        uint64_t bytes = held_bytes(&slot->on[entry]);
        int32_t pid = LOAD(slot->pid);
        if (bytes && pid && (*count)++ < room)
            put_entry(entries, *count - 1, form, (unsigned)pid, bytes);
    }
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define LIST(symbol, type, compute, form)                                                          \
    EXPORT nvmlReturn_t symbol(nvmlDevice_t device, unsigned int *count, type entries)             \
    {                                                                                              \
        nvmlReturn_t result;                                                                       \
        int entry;                                                                                 \
        const struct slice *slice = count ? nvml_listed_slice(device, &entry) : NULL;              \
        if (slice)                                                                                 \
            return fill(slice, entry, compute, count, entries, form);                              \
        NVML_ITSELF(result, symbol, device, count, entries);                                       \
        return result;                                                                             \
    }

LIST(nvmlDeviceGetComputeRunningProcesses, nvmlProcessInfo_v1_t *, true, ENTRY_V1)
LIST(nvmlDeviceGetComputeRunningProcesses_v2, nvmlProcessInfo_v2_t *, true, ENTRY_V2)
LIST(nvmlDeviceGetComputeRunningProcesses_v3, nvmlProcessInfo_t *, true, ENTRY_V2)
LIST(nvmlDeviceGetGraphicsRunningProcesses, nvmlProcessInfo_v1_t *, false, ENTRY_V1)
LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, nvmlProcessInfo_v2_t *, false, ENTRY_V2)
LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, nvmlProcessInfo_t *, false, ENTRY_V2)
LIST(nvmlDeviceGetMPSComputeRunningProcesses, nvmlProcessInfo_v1_t *, false, ENTRY_V1)
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v2, nvmlProcessInfo_v2_t *, false, ENTRY_V2)
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, nvmlProcessInfo_t *, false, ENTRY_V2)

EXPORT nvmlReturn_t nvmlDeviceGetRunningProcessDetailList(nvmlDevice_t device,
                                                          nvmlProcessDetailList_t *list)
{
    nvmlReturn_t result;
    int entry;
    bool known =
        list && list->version == nvmlProcessDetailList_v1 && list->mode < NVML_PROCESS_MODE_MAX;
    const struct slice *slice = known ? nvml_listed_slice(device, &entry) : NULL;
    if (slice)
        return fill(slice, entry,
                    list->mode == NVML_PROCESS_MODE_COMPUTE || list->mode == NVML_PROCESS_MODE_ALL,
                    &list->numProcArrayEntries, list->procArray, ENTRY_DETAIL);
    NVML_ITSELF(result, nvmlDeviceGetRunningProcessDetailList, device, list);
    return result;
}
