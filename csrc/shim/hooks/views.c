/* CUDA's and NVML's figures for a card's memory, processes and load. */
#include "shim/views/views.h"
#include "shim/hooks/hook.h"

// clang-format off
#define FREE_AND_TOTAL(symbol, number, most) \
    AROUND(symbol, (number free_bytes[], number total[]), (free_bytes, total), \
           int outer = serving; serving = HS_UNANNOUNCED + 1, serving = outer; \
           struct memory_view view = {total ? *total : UINT64_MAX, free_bytes ? *free_bytes : 0, 0}; \
           if (!result && view_current(context_in_use(), most, &view)) { \
               *(total ? total : &(number){0}) = min64(view.total, most); \
               *(free_bytes ? free_bytes : &(number){0}) = min64(view.free, most); \
           })
#define TOTAL(symbol, number) \
    AFTER(symbol, (number total[], CUdevice device), (total, device), \
          *total = view_total(card_of(device), *total))

FREE_AND_TOTAL(cuMemGetInfo_v2, size_t, SIZE_MAX)
FREE_AND_TOTAL(cuMemGetInfo, unsigned, UINT32_MAX)
TOTAL(cuDeviceTotalMem_v2, size_t)
TOTAL(cuDeviceTotalMem, unsigned)

/* `ours` answers if the call is `understood` and the card is a slice's; it may ask `theirs` itself.
 * NVML calls its own exports, and those inner calls must see no slice. */
#define NVML_HOOK(symbol, parameters, arguments, understood, ours) \
    EXPORT nvmlReturn_t symbol(nvmlDevice_t device, UNWRAP parameters) \
    { \
        struct view view; \
        char uuid[HS_UUID]; \
        if (!driver_find(LIB_NVML, true)) \
            return NVML_ERROR_LIBRARY_NOT_FOUND; \
        bool is_ours = !inside_nvml++ && real.symbol && (understood) && \
            !NVML(nvmlDeviceGetUUID, device, uuid, sizeof uuid) && view_open(uuid, true, &view); \
        nvmlReturn_t result = is_ours ? (ours) : THEIRS(symbol, arguments); \
        inside_nvml--; \
        return result; \
    }
#define THEIRS(symbol, arguments) NVML(symbol, device, UNWRAP arguments)
#define LIST(symbol, type, is_compute, size) \
    NVML_HOOK(symbol, (unsigned *count, type entries[]), (count, entries), count, \
              show_processes(&view, is_compute, count, entries, size))
#define LISTS(symbol, is_compute) \
    LIST(symbol, nvmlProcessInfo_v1_t, is_compute, sizeof *entries) \
    LIST(symbol##_v2, nvmlProcessInfo_v2_t, is_compute, sizeof *entries) \
    LIST(symbol##_v3, nvmlProcessInfo_t, is_compute, v3_entry_size())
#define ENGINE(symbol, member) \
    NVML_HOOK(symbol, (unsigned *percent, unsigned *period), (percent, period), true, \
              show_engine(&view, device, THEIRS(symbol, (percent, period)), percent, \
                          offsetof(nvmlProcessUtilizationSample_t, member)))

NVML_HOOK(nvmlDeviceGetMemoryInfo, (nvmlMemory_t *memory), (memory), memory,
          show_memory_v1(&view, device, memory))
NVML_HOOK(nvmlDeviceGetMemoryInfo_v2, (nvmlMemory_v2_t *memory), (memory), memory,
          show_memory(&view, THEIRS(nvmlDeviceGetMemoryInfo_v2, (memory)), memory))
LISTS(nvmlDeviceGetComputeRunningProcesses, true)
LISTS(nvmlDeviceGetGraphicsRunningProcesses, false)
LISTS(nvmlDeviceGetMPSComputeRunningProcesses, false)
LIST(nvmlDeviceGetAccountingPids, unsigned, true, sizeof *entries)
NVML_HOOK(nvmlDeviceGetRunningProcessDetailList, (nvmlProcessDetailList_t *list), (list),
          list && list->version == nvmlProcessDetailList_v1 && list->mode < NVML_PROCESS_MODE_MAX,
          show_processes(&view, list->mode == NVML_PROCESS_MODE_COMPUTE ||
                                list->mode == NVML_PROCESS_MODE_ALL,
                         &list->numProcArrayEntries, list->procArray, sizeof *list->procArray))
NVML_HOOK(nvmlDeviceGetUtilizationRates, (nvmlUtilization_t *rates), (rates), rates,
          show_rates(&view, device, rates))
NVML_HOOK(nvmlDeviceGetSamples, (nvmlSamplingType_t type, unsigned long long since,
          nvmlValueType_t *kind, unsigned *count, nvmlSample_t *samples),
          (type, since, kind, count, samples), kind && count && is_load(type),
          show_samples(&view, device, type, kind, count, samples))
NVML_HOOK(nvmlDeviceGetProcessUtilization,
          (nvmlProcessUtilizationSample_t *samples, unsigned *count, unsigned long long since),
          (samples, count, since), count, show_loads(&view, samples, false, count, since))
NVML_HOOK(nvmlDeviceGetProcessesUtilizationInfo, (nvmlProcessesUtilizationInfo_t *info), (info),
          info && info->version == nvmlProcessesUtilizationInfo_v1,
          show_loads(&view, info->procUtilArray, true, &info->processSamplesCount,
                     info->lastSeenTimeStamp))
ENGINE(nvmlDeviceGetEncoderUtilization, encUtil)
ENGINE(nvmlDeviceGetDecoderUtilization, decUtil)
