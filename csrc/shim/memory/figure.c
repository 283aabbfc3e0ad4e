/* The driver's own figure for this process. It lists the process under its pid, a thread's id or
 * the host's pid, so our entry is the one that follows a small allocation up and down again. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim/memory/memory.h"

#define MOST_ROUNDS 10

PER_THREAD bool on_trial;

struct listing {
    int count;
    nvmlProcessInfo_v2_t entries[MOST_LISTED];
};

/* 0 if the pid is not listed, or is listed without a figure. */
static uint64_t bytes_of(const struct listing *listing, unsigned int pid)
{
    for (int i = 0; pid && i < listing->count; i++)
        if (listing->entries[i].pid == pid && listing->entries[i].usedGpuMemory <= INT64_MAX)
            return listing->entries[i].usedGpuMemory;
    return 0;
}

/* The first entry with a figure, or 0. If it is to be `ours`, its pid is one of our threads',
 * though it could still be a neighbour's. */
static unsigned int first_pid(const struct listing *listing, bool ours)
{
    for (int i = 0; i < listing->count; i++) {
        unsigned int pid = listing->entries[i].pid;
        if (bytes_of(listing, pid) && (!ours || syscall(SYS_tgkill, getpid(), pid, 0) == 0))
            return pid;
    }
    return 0;
}

static bool take(struct listing *listing, struct card *card, lister *list, unsigned int pid)
{
    return (listing->count = list(card, pid, listing->entries)) >= 0;
}

/* Other threads go on meanwhile, so a reading gives only a range, within which nothing changes. */
void figure_follow(struct card *card, lister *list)
{
    struct usage *usage = usage_of(card);
    struct listing *listing = malloc(sizeof *listing);
    unsigned int pid = LOAD(shim.listed_pid);
    struct range range;
    usage_watch(card, &range);
    bool known = listing && take(listing, card, list, pid);
    uint64_t figure = known ? bytes_of(listing, pid ? pid : first_pid(listing, true)) : 0;
    free(listing);
    usage_unwatch(card, &range);
    known &= figure || !card->charged[HS_CONTEXT] || card->charged[HS_CONTEXT] == usage->driver;
    if (known && range.reading > usage->newest_reading) {
        enum hs_kind kind = on_fallback() ? HS_UNANNOUNCED : HS_CONTEXT;
        uint64_t unseen = usage_unseen(card);
        uint64_t more = round_up(excess(figure, range.high + unseen), 1U << UNIT_SHIFT);
        uint64_t less = excess(unseen, excess(figure, range.low)) >> UNIT_SHIFT << UNIT_SHIFT;
        if (more)
            usage_force(card, kind, more);
        usage_refund(card, kind, less);
        usage->driver += on_fallback() ? 0 : more - less;
        usage->doubted = 0;
        usage->newest_reading = range.reading;
    }
    memory_unlock();
}

static bool within(uint64_t a, uint64_t b, uint64_t slack)
{
    return excess(a, b) <= slack && excess(b, a) <= slack;
}

/* List the processes before, with and after an allocation of `size`, and zero the pid of each in
 * the first list that does not follow it. Gives how many are left, or -1 if the round could not
 * run. */
static int run_round(struct listing seen[3], const struct request *request, lister *list,
                     uint64_t size)
{
    struct card *card = request->card;
    CUdeviceptr pointer;
    struct range range;
    usage_watch(card, &range);
    bool done = take(&seen[0], card, list, 0) && first_pid(&seen[0], false) &&
                CUDA(cuMemAlloc_v2, &pointer, size) == CUDA_SUCCESS;
    if (done) {
        done = take(&seen[1], card, list, 0);
        done = CUDA(cuMemFree_v2, pointer) == CUDA_SUCCESS && done && take(&seen[2], card, list, 0);
    }
    usage_unwatch(card, &range);
    memory_unlock();
    uint64_t moved = excess(range.high - range.low, request->reserved);
    /* At the kernel driver we should have seen it too. All else is other threads' doing. */
    uint64_t ours = on_fallback() ? 0 : size;
    int left = 0;
    for (int i = 0; done && i < seen[0].count; i++) {
        unsigned int *pid = &seen[0].entries[i].pid;
        uint64_t before = bytes_of(&seen[0], *pid);
        if (!before || moved < ours ||
            !within(bytes_of(&seen[1], *pid), before + size, moved - ours) ||
            !within(bytes_of(&seen[2], *pid), before, moved - ours))
            *pid = 0;
        left += *pid != 0;
    }
    return done ? left : -1;
}

/* A round can be spoilt, as by lazy loading. Another pid than our own must win two, since one could
 * be a neighbour's luck. Where the slice has no room for a round, our own is believed. */
bool figure_find(const struct request *request, lister *list)
{
    struct card *card = request->card;
    struct listing *seen = malloc(3 * sizeof *seen);
    uint64_t random = hs_now() ^ (uint64_t)getpid() << 32;
    unsigned int pid = 0;
    unsigned int winner = LOAD(shim.listed_pid);
    int left = 0;
    RELAX_CAPTURES;
    on_trial = true;
    for (int round = 0;
         seen && !pid && round < MOST_ROUNDS && (left >= 0 || first_pid(seen, false)); round++) {
        random = random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        left = run_round(seen, request, list,
                         round_up((1 + (round ? random >> 61 : 0)) * 2 * MIB, card->page));
        pid = bytes_of(seen, winner) ? winner : first_pid(seen, true);
        winner = left == 1 ? first_pid(seen, false) : winner;
    }
    on_trial = false;
    free(seen);
    STORE(usage_of(card)->measured, pid != 0);
    if (!pid) {
        log_line(LOG_INFO, "the driver does not measure this process on device %d: using estimates",
                 card->device);
        return left != 0;
    }
    log_line(LOG_DEBUG, "NVML lists this process as pid %u", pid);
    STORE(shim.listed_pid, pid);
    for (int level = 0; level < shim.slices.depth; level++) {
        const struct slice *slice = LOAD(shim.slices.at[level]);
        STORE(slice->cache->mirrors[slice->slot].host_pid, (int32_t)pid);
    }
    return true;
}

void figure_mark(struct request *request)
{
    memory_lock();
    request->unseen_before = usage_unseen(request->card);
    request->total_before = usage_total(request->card);
    memory_unlock();
}

bool figure_fits(struct request *request, lister *list, uint64_t estimate, uint64_t *charge)
{
    struct card *card = request->card;
    uint64_t reserved = request->reserved;
    uint64_t cost = round_up(list ? max64(estimate, reserved) : estimate, 1U << UNIT_SHIFT);
    memory_lock();
    usage_force(card, request->kind, excess(cost, reserved));
    usage_refund(card, request->kind, excess(reserved, cost));
    request_arrived(request);
    *charge = cost;
    if (list) {
        usage_doubt(card, request->kind, cost);
        memory_unlock();
        figure_follow(card, list);
        memory_lock();
        cost = excess(usage_unseen(card), request->unseen_before);
        /* Other threads' calls may be in it too, so what is beyond its size stays unannounced. */
        *charge = on_fallback() ? min64(cost, request->estimate ? request->estimate : cost) : 0;
        usage_relabel(card, HS_UNANNOUNCED, request->kind, *charge);
        survey_at_next_wait(card);
    }
    uint64_t growth = max64(cost, excess(usage_total(card), request->total_before));
    bool fits = request->forced || (!list && !cost) || !usage_tightest(card).is_over;
    if (!fits)
        usage_of(card)->pending += request->reserved = *charge;
    else if (cost > reserved && !request->forced)
        usage_audit(card, cost);
    memory_unlock();
    if (fits)
        usage_note_peak(card);
    return fits || !refuse(card, growth);
}
