/* Comparing the charge with NVML's figure for this process. */
#include "shim/memory/fallback/fallback.h"

PER_PROCESS unsigned int nvml_crowd;

/* _v2, because some drivers' _v3 has entries of another size. */
int nvml_list(struct card *card, unsigned int pid, nvmlProcessInfo_v2_t list[MOST_LISTED])
{
    nvmlDevice_t device = card_in_nvml(card);
    unsigned int count = MOST_LISTED;
    if (!device)
        return -1;
    inside_nvml++;
    nvmlReturn_t result = NVML(nvmlDeviceGetComputeRunningProcesses_v2, device, &count, list);
    /* A program that shuts NVML down once too often has ended our use of it as well. */
    if (result == NVML_ERROR_UNINITIALIZED && NVML(nvmlInit_v2, ) == NVML_SUCCESS &&
        NVML(nvmlDeviceGetHandleByUUID, card->uuid, &device) == NVML_SUCCESS)
        result = NVML(nvmlDeviceGetComputeRunningProcesses_v2, device, &count, list);
    inside_nvml--;
    (void)pid;
    STORE(nvml_crowd, result == NVML_SUCCESS ? count : 0);
    return result == NVML_SUCCESS ? (int)min64(count, MOST_LISTED) : -1;
}

void survey(struct card *card)
{
    if (!on_fallback())
        return;
    KEEP_ERRNO;
    pools_refresh(false);
    graphs_refresh();
    if (LOAD(usage_of(card)->measured)) {
        figure_follow(card, nvml_list);
    } else {
        memory_lock();
        usage_refund(card, HS_UNANNOUNCED, SWAP(usage_of(card)->doubted, 0));
        memory_unlock();
    }
    usage_note_peak(card);
}

void survey_frees(bool waited)
{
    pools_refresh(false);
    EACH_CARD (card) {
        uint64_t left = LOAD(usage_of(card)->waits_to_watch);
        if (left && CAS(usage_of(card)->waits_to_watch, left, left - waited))
            survey(card);
    }
}
