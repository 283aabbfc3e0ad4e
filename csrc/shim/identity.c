/* Finding this process in NVML's lists, where its pid may be the host's, a thread's, or by chance
 * that of a neighbour. Our entry is the one that follows a small allocation up and down again. */
#include <stdlib.h>
#include <unistd.h>

#include "shim/memory.h"

#define MOST_ROUNDS 10
#define MOST_LISTED 65536

struct listing {
    nvmlProcessInfo_v2_t *entries;
    unsigned int count;
    nvmlProcessInfo_v2_t few[32];
};

PER_PROCESS static unsigned int own_pid;

static void listing_free(struct listing *listing)
{
    if (listing->entries != listing->few)
        free(listing->entries);
    listing->entries = listing->few;
    listing->count = 0;
}

static void listing_make_room(struct listing *listing, unsigned int expected)
{
    bool few = expected < COUNT(listing->few);
    listing->count = few ? COUNT(listing->few) : expected + 64; /* the list may grow meanwhile */
    listing->entries = few ? listing->few : calloc(listing->count, sizeof *listing->entries);
}

/* _v2, because some drivers' _v3 has entries of another size. */
static bool listing_take(struct listing *listing, struct card *card, bool graphics)
{
    __auto_type list = graphics ? real.nvmlDeviceGetGraphicsRunningProcesses_v2
                                : real.nvmlDeviceGetComputeRunningProcesses_v2;
    nvmlReturn_t result = NVML_ERROR_NOT_SUPPORTED;
    nvmlDevice_t device = card->nvml;
    listing_make_room(listing, graphics ? 0 : LOAD(card->crowd));
    inside_nvml++;
    for (int try = 0; list && card->nvml && listing->entries && try < 4; try++) {
        result = list(device, &listing->count, listing->entries);
        /* A program that shuts NVML down once too often has ended our use of it as well. */
        if (result == NVML_ERROR_UNINITIALIZED && real.nvmlInit_v2() == NVML_SUCCESS &&
            NVML(nvmlDeviceGetHandleByUUID, card->uuid, &device) == NVML_SUCCESS)
            continue;
        if (result != NVML_ERROR_INSUFFICIENT_SIZE || listing->count > MOST_LISTED)
            break;
        unsigned int needed = listing->count;
        listing_free(listing);
        listing_make_room(listing, needed);
    }
    inside_nvml--;
    if (result != NVML_SUCCESS)
        listing_free(listing);
    else if (!graphics)
        STORE(card->crowd, listing->count);
    return result == NVML_SUCCESS;
}

/* 0 if the pid is not listed, or is listed without a figure. */
static uint64_t listed_bytes(const struct listing *listing, unsigned int pid)
{
    for (unsigned int i = 0; i < listing->count; i++)
        if (listing->entries[i].pid == pid && listing->entries[i].usedGpuMemory <= INT64_MAX)
            return listing->entries[i].usedGpuMemory;
    return 0;
}

unsigned int identity_pid(void)
{
    return LOAD(own_pid);
}

bool identity_read(struct card *card, uint64_t *bytes)
{
    struct listing listing;
    if (!LOAD(own_pid) || !listing_take(&listing, card, false))
        return false;
    *bytes = listed_bytes(&listing, LOAD(own_pid));
    listing_free(&listing);
    /* A process that also draws is in both lists, with its whole figure in each. */
    if (listing_take(&listing, card, true))
        *bytes = max64(*bytes, listed_bytes(&listing, LOAD(own_pid)));
    listing_free(&listing);
    return true;
}

/* Zero the pid of each candidate that does not follow an allocation of `size`. */
static bool run_round(struct card *card, struct listing *candidates, uint64_t size)
{
    struct listing seen[3] = {0};
    CUdeviceptr pointer;
    bool shut = gate_shut(100 * MS); /* holds off this process's other allocations */
    bool done =
        listing_take(&seen[0], card, false) && CUDA(cuMemAlloc_v2, &pointer, size) == CUDA_SUCCESS;
    if (done) {
        done = listing_take(&seen[1], card, false);
        (void)CUDA(cuMemFree_v2, pointer);
        done = done && listing_take(&seen[2], card, false);
    }
    if (shut)
        gate_open();
    for (unsigned int i = 0; i < candidates->count; i++) {
        unsigned int pid = candidates->entries[i].pid;
        uint64_t before = listed_bytes(&seen[0], pid);
        if (listed_bytes(&seen[1], pid) != before + size || listed_bytes(&seen[2], pid) != before)
            candidates->entries[i].pid = 0;
    }
    for (size_t i = 0; i < COUNT(seen); i++)
        listing_free(&seen[i]);
    return done;
}

static unsigned int survivors(const struct listing *candidates, unsigned int *pid)
{
    unsigned int count = 0;
    for (unsigned int i = 0; i < candidates->count; i++) {
        if (candidates->entries[i].pid && candidates->entries[i].usedGpuMemory) {
            *pid = candidates->entries[i].pid;
            count++;
        }
    }
    return count;
}

static unsigned int search(struct card *card)
{
    struct listing candidates = {0};
    uint64_t random = hs_now() ^ (uint64_t)getpid() << 32;
    unsigned int pid = 0;
    int rounds_passed = 0;
    bool found = false;
    for (int round = 0; !found && round < MOST_ROUNDS; round++) {
        if (!survivors(&candidates, &pid)) { /* lazy loading can spoil a round */
            listing_free(&candidates);
            rounds_passed = 0;
            if (!listing_take(&candidates, card, false) || !survivors(&candidates, &pid))
                break;
        }
        random = random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        if (!run_round(card, &candidates, round_up((1 + (random >> 61)) * 2 * MIB, card->page)))
            continue;
        /* One round could be a neighbour's luck, if something of ours spoiled it. */
        found = survivors(&candidates, &pid) == 1 && ++rounds_passed >= 2;
    }
    listing_free(&candidates);
    return found ? pid : 0;
}

bool identity_find(struct card *card)
{
    uint64_t bytes = 0;
    if (identity_read(card, &bytes) && bytes)
        return true;
    CUstreamCaptureMode mode = relax();
    unsigned int pid = search(card);
    unrelax(mode);
    if (!pid) {
        log_line(LOG_INFO, "NVML does not measure this process on device %d: using estimates",
                 card->device);
        return false;
    }
    log_line(LOG_DEBUG, "NVML lists this process as pid %u", pid);
    STORE(own_pid, pid);
    for (int level = 0; level < shim.slices.depth; level++) {
        const struct slice *slice = LOAD(shim.slices.at[level]);
        STORE(slice->cache->mirrors[slice->slot].host_pid, (int32_t)pid);
    }
    return true;
}
