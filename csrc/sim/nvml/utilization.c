/* Utilization, as coarse and late as the real one: whole past periods, one process in each. */
#include "sim/nvml/internal.h"
#include "sim/schedule.h"

enum { KEPT = 72, ANNOUNCED = 100 };

struct period {
    unsigned long long stamp; /* its end, in wall-clock microseconds */
    unsigned int percent;
    uint64_t serial;
};

/* Fills in the periods that ended after `since`, newest first, and returns their number. */
static int read_periods(int card, unsigned long long since, struct period periods[KEPT])
{
    static _Atomic int64_t wall_offset; /* fixed, so that a sample's stamp never changes */
    struct sim_plan plan;
    sim_read_plan(&machine, card, &plan);
    sim_roll_call(&machine, &plan);
    if (!wall_offset) {
        struct timespec wall;
        clock_gettime(CLOCK_REALTIME, &wall);
        wall_offset = wall.tv_sec * 1000 * MILLISECOND + wall.tv_nsec - sim_now();
    }
    const struct sim_sample *samples = machine.state->cards[card].samples;
    int64_t length = machine.state->machine.sample;
    int count = 0;
    for (int64_t index = plan.now / length; count < KEPT && index > 0; index--) {
        const struct sim_sample *last = &samples[index % SIM_SAMPLES];
        const struct sim_sample *before = &samples[(index - 1) % SIM_SAMPLES];
        unsigned long long stamp = (index * length + wall_offset) / MICROSECOND;
        if (stamp <= since || last->end != index * length || before->end != last->end - length)
            break;
        int64_t busy = sim_max(0, sim_min(last->busy - before->busy, length));
        unsigned int percent = (unsigned int)((100 * busy + length / 2) / length);
        if (machine.settings.nvml_bad_samples && index % 3 == 0)
            percent += 1U << 30;
        periods[count++] = (struct period){stamp, percent, last->serial};
    }
    return count;
}

static bool supported(void)
{
    return machine.settings.nvml != NVML_MIG && machine.settings.nvml != NVML_UNSUPPORTED;
}

static nvmlReturn_t rates(nvmlDevice_t device, nvmlUtilization_t *out)
{
    struct period periods[KEPT];
    if (!supported())
        return NVML_ERROR_NOT_SUPPORTED;
    unsigned int percent = read_periods(device->card, 0, periods) ? periods[0].percent : 0;
    return PUT(out, ((nvmlUtilization_t){percent, 0}));
}

/* Where a sample's process cannot be translated, its host pid is left in place. */
static unsigned int sampled_pid(uint64_t serial)
{
    const struct sim_record *record = sim_record(&machine, serial);
    if (!record)
        return 0;
    unsigned int pid = machine.settings.nvml_pids == PIDS_CONTAINER ? listed_pid(record) : 0;
    return pid ? pid : (unsigned int)record->host_pid;
}

/* One entry a process, with its mean over all the periods since the given time. */
static unsigned int average(int card, unsigned long long since,
                            nvmlProcessUtilizationSample_t means[KEPT])
{
    struct period periods[KEPT];
    int count = read_periods(card, since, periods);
    unsigned int found = 0;
    for (int first = 0; first < count; first++) {
        uint64_t serial = periods[first].serial;
        unsigned long long sum = 0;
        if (!periods[first].percent)
            continue;
        for (int i = first; i < count; i++)
            if (periods[i].serial == serial) {
                sum += periods[i].percent;
                periods[i].percent = 0;
            }
        means[found] = (nvmlProcessUtilizationSample_t){.pid = sampled_pid(serial),
                                                        .timeStamp = periods[first].stamp,
                                                        .smUtil = (sum + count - 1) / count};
        found += means[found].pid != 0;
    }
    return found;
}

static nvmlReturn_t by_process(nvmlDevice_t device, nvmlProcessUtilizationSample_t *out,
                               unsigned int *count, unsigned long long since)
{
    nvmlProcessUtilizationSample_t means[KEPT];
    if (!count)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (!supported())
        return NVML_ERROR_NOT_SUPPORTED;
    unsigned int found = average(device->card, since, means);
    if (!out || *count < found) {
        *count = ANNOUNCED;
        return NVML_ERROR_INSUFFICIENT_SIZE;
    }
    for (unsigned int i = 0; i < found; i++)
        out[i] = means[i];
    *count = found;
    return found ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

static nvmlReturn_t by_process_info(nvmlDevice_t device, nvmlProcessesUtilizationInfo_t *info)
{
    nvmlProcessUtilizationSample_t means[KEPT];
    if (!info)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (info->version != nvmlProcessesUtilizationInfo_v1)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    nvmlProcessUtilizationInfo_v1_t *out = info->procUtilArray;
    nvmlReturn_t result =
        by_process(device, out ? means : NULL, &info->processSamplesCount, info->lastSeenTimeStamp);
    for (unsigned int i = 0; result == NVML_SUCCESS && i < info->processSamplesCount; i++)
        out[i] = (nvmlProcessUtilizationInfo_v1_t){
            .timeStamp = means[i].timeStamp, .pid = means[i].pid, .smUtil = means[i].smUtil};
    return result;
}

static nvmlReturn_t get_samples(nvmlDevice_t device, unsigned long long since,
                                nvmlValueType_t *type, unsigned int *count, nvmlSample_t *out)
{
    struct period periods[KEPT];
    if (!type || !count)
        return NVML_ERROR_INVALID_ARGUMENT;
    *type = NVML_VALUE_TYPE_UNSIGNED_INT;
    if (!out)
        return PUT(count, KEPT);
    *count = sim_min(*count, read_periods(device->card, since, periods));
    for (unsigned int i = 0; i < *count; i++)
        out[*count - 1 - i] = (nvmlSample_t){periods[i].stamp, {.uiVal = periods[i].percent}};
    return *count ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

DEVICE_API(nvmlDeviceGetUtilizationRates, (nvmlDevice_t device, nvmlUtilization_t *out),
           rates(device, out))
DEVICE_API(nvmlDeviceGetProcessUtilization,
           (nvmlDevice_t device, nvmlProcessUtilizationSample_t *out, unsigned *count,
            unsigned long long since),
           by_process(device, out, count, since))
DEVICE_API(nvmlDeviceGetProcessesUtilizationInfo,
           (nvmlDevice_t device, nvmlProcessesUtilizationInfo_t *info),
           by_process_info(device, info))
DEVICE_API(nvmlDeviceGetSamples,
           (nvmlDevice_t device, nvmlSamplingType_t kind, unsigned long long since,
            nvmlValueType_t *type, unsigned *count, nvmlSample_t *out),
           kind == NVML_GPU_UTILIZATION_SAMPLES && supported()
               ? get_samples(device, since, type, count, out)
               : NVML_ERROR_NOT_SUPPORTED)
