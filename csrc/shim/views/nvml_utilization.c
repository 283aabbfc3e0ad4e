/* NVML's utilization calls report the slice's own share of the card's time. */
#include "shim/views/views.h"

/* What the driver answers to a size query, whatever the load. */
#define SAMPLES_ANNOUNCED 100

static unsigned int percent_of(const struct slice *slice, int slot, int entry)
{
    return (unsigned)min64(LOAD(slice->cache->mirrors[slot].utilization[entry].sm), 100);
}

EXPORT nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates)
{
    nvmlReturn_t result;
    int entry;
    NVML_ITSELF(result, nvmlDeviceGetUtilizationRates, device, rates);
    const struct slice *slice = result == NVML_SUCCESS ? nvml_listed_slice(device, &entry) : NULL;
    if (!slice)
        return result;
    uint64_t own = 0;
    for (int slot = 0; slot < slots_used(&slice->cache->ours); slot++)
        own += percent_of(slice, slot, entry);
    own = min64(own, 100);
    /* Memory traffic is not metered, so the slice is given its part of the card's. */
    rates->memory =
        (unsigned)min64(rates->memory * min64(own, rates->gpu) / max64(rates->gpu, 1), 100);
    rates->gpu = (unsigned)own;
    return result;
}

/* As the driver does: one sample for each process with any use, and NOT_FOUND for none. */
static nvmlReturn_t fill(const struct slice *slice, int entry, void *samples, bool detailed,
                         unsigned int *count, unsigned long long since)
{
    unsigned long long now = hs_wall_clock() / US;
    unsigned int room = samples ? *count : 0;
    unsigned int found = 0;
    for (int slot = 0; since < now && slot < slots_used(&slice->cache->ours); slot++) {
        unsigned int pid = (unsigned)LOAD(slice->cache->slots[slot].pid);
        unsigned int percent = percent_of(slice, slot, entry);
        if (!pid || !percent || found++ >= room)
            continue;
        if (detailed)
            ((nvmlProcessUtilizationInfo_v1_t *)samples)[found - 1] =
                (nvmlProcessUtilizationInfo_v1_t){.timeStamp = now, .pid = pid, .smUtil = percent};
        else
            ((nvmlProcessUtilizationSample_t *)samples)[found - 1] =
                (nvmlProcessUtilizationSample_t){.pid = pid, .timeStamp = now, .smUtil = percent};
    }
    if (!samples || found > room) {
        *count = (unsigned)max64(found, SAMPLES_ANNOUNCED);
        return NVML_ERROR_INSUFFICIENT_SIZE;
    }
    *count = found;
    return found ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

EXPORT nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                                    nvmlProcessUtilizationSample_t *samples,
                                                    unsigned int *count, unsigned long long since)
{
    nvmlReturn_t result;
    int entry;
    const struct slice *slice = count ? nvml_listed_slice(device, &entry) : NULL;
    if (slice)
        return fill(slice, entry, samples, false, count, since);
    NVML_ITSELF(result, nvmlDeviceGetProcessUtilization, device, samples, count, since);
    return result;
}

EXPORT nvmlReturn_t nvmlDeviceGetProcessesUtilizationInfo(nvmlDevice_t device,
                                                          nvmlProcessesUtilizationInfo_t *info)
{
    nvmlReturn_t result;
    int entry;
    bool known = info && info->version == nvmlProcessesUtilizationInfo_v1;
    const struct slice *slice = known ? nvml_listed_slice(device, &entry) : NULL;
    if (slice)
        return fill(slice, entry, info->procUtilArray, true, &info->processSamplesCount,
                    info->lastSeenTimeStamp);
    NVML_ITSELF(result, nvmlDeviceGetProcessesUtilizationInfo, device, info);
    return result;
}
