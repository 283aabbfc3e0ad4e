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

/* The entry with a figure whose pid is one of our threads', or 0. It could be a neighbour's. */
static unsigned int likely_pid(const struct listing *listing)
{
    for (int i = 0; i < listing->count; i++) {
        unsigned int pid = listing->entries[i].pid;
        if (bytes_of(listing, pid) && syscall(SYS_tgkill, getpid(), pid, 0) == 0)
            return pid;
    }
    return 0;
}

static bool take(struct listing *listing, struct card *card, lister *list, unsigned int pid)
{
    return (listing->count = list(card, pid, listing->entries)) >= 0;
}

/* Other threads go on meanwhile, so a reading gives only a range, within which nothing changes. */
bool figure_follow(struct card *card, lister *list)
{
    struct usage *usage = usage_of(card);
    struct listing *listing = malloc(sizeof *listing);
    unsigned int pid = LOAD(shim.listed_pid);
    memory_lock();
    uint64_t reading = usage_watch(card);
    memory_unlock();
    bool known = listing && take(listing, card, list, pid);
    uint64_t figure = known ? bytes_of(listing, pid ? pid : likely_pid(listing)) : 0;
    free(listing);
    memory_lock();
    known &= figure || !card->charged[HS_CONTEXT] || card->charged[HS_CONTEXT] == usage->driver;
    if (known && reading > usage->newest_reading) {
        enum hs_kind kind = on_fallback() ? HS_UNANNOUNCED : HS_CONTEXT;
        uint64_t unseen = usage_unseen(card);
        uint64_t more = round_up(excess(figure, usage->high + unseen), 1U << UNIT_SHIFT);
        uint64_t less = excess(unseen, excess(figure, usage->low)) >> UNIT_SHIFT << UNIT_SHIFT;
        if (more)
            usage_force(card, kind, more);
        usage_refund(card, kind, less);
        usage->driver += on_fallback() ? 0 : more - less;
        usage->doubted = 0;
        usage->newest_reading = reading;
    }
    usage->readers--;
    memory_unlock();
    return known;
}

struct search {
    struct listing candidates, before, with, after;
};

static bool within(uint64_t a, uint64_t b, uint64_t slack)
{
    return excess(a, b) <= slack && excess(b, a) <= slack;
}

/* Zero the pid of each candidate that does not follow an allocation of `size`. Gives how many are
 * left, or -1 if the round could not be run. */
static int run_round(struct search *search, struct card *card, lister *list, uint64_t size)
{
    struct usage *usage = usage_of(card);
    CUdeviceptr pointer;
    memory_lock();
    usage_watch(card);
    memory_unlock();
    bool done =
        take(&search->before, card, list, 0) && CUDA(cuMemAlloc_v2, &pointer, size) == CUDA_SUCCESS;
    if (done) {
        done = take(&search->with, card, list, 0);
        (void)CUDA(cuMemFree_v2, pointer);
        done = done && take(&search->after, card, list, 0);
    }
    memory_lock();
    uint64_t moved = usage->high - usage->low;
    usage->readers--;
    memory_unlock();
    /* At the kernel driver we should have seen it too. All else is other threads' doing. */
    uint64_t seen = on_fallback() ? 0 : size;
    int left = 0;
    for (int i = 0; done && i < search->candidates.count; i++) {
        unsigned int *pid = &search->candidates.entries[i].pid;
        uint64_t before = bytes_of(&search->before, *pid);
        if (!before || moved < seen ||
            !within(bytes_of(&search->with, *pid), before + size, moved - seen) ||
            !within(bytes_of(&search->after, *pid), before, moved - seen))
            *pid = 0;
        left += *pid != 0;
    }
    return done ? left : -1;
}

static unsigned int first_listed(const struct listing *listing)
{
    for (int i = 0; i < listing->count; i++)
        if (bytes_of(listing, listing->entries[i].pid))
            return listing->entries[i].pid;
    return 0;
}

/* A round can be spoilt, as by lazy loading, so the search may begin again. */
static unsigned int search_for(struct search *search, struct card *card, lister *list,
                               bool *refuted)
{
    uint64_t random = hs_now() ^ (uint64_t)getpid() << 32;
    unsigned int known = LOAD(shim.listed_pid);
    int left = 0;
    int passed = 0;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        if (!left &&
            (!take(&search->candidates, card, list, 0) || !first_listed(&search->candidates)))
            return 0;
        if (bytes_of(&search->candidates, known))
            return known;
        random = random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        uint64_t size = round_up((round ? 1 + (random >> 61) : 1) * 2 * MIB, card->page);
        passed = left ? passed : 0;
        left = run_round(search, card, list, size);
        *refuted = left == 0;
        if (likely_pid(&search->candidates)) /* also where the slice has no room for a round */
            return likely_pid(&search->candidates);
        if (left == 1 && ++passed >= 2) /* one round could be a neighbour's luck */
            return first_listed(&search->candidates);
    }
    return 0;
}

bool figure_find(struct card *card, lister *list)
{
    struct search *search = malloc(sizeof *search);
    bool refuted = false;
    CUstreamCaptureMode mode = relax();
    on_trial = true;
    unsigned int pid = search ? search_for(search, card, list, &refuted) : 0;
    on_trial = false;
    unrelax(mode);
    free(search);
    STORE(usage_of(card)->measured, pid != 0);
    if (!pid) {
        log_line(LOG_INFO, "the driver does not measure this process on device %d: using estimates",
                 card->device);
        return !refuted;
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
        *charge = on_fallback() ? cost : 0;
        usage_relabel(card, HS_UNANNOUNCED, request->kind, *charge);
    }
    uint64_t growth = max64(cost, excess(usage_total(card), request->total_before));
    bool fits = request->forced || !growth || !usage_is_over(card);
    if (!fits)
        usage_of(card)->pending += request->reserved = *charge;
    memory_unlock();
    if (fits)
        usage_note_peak(card);
    return fits || !refuse(card, growth);
}
