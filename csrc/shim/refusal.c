/* The slow path of every allocation: make room, or refuse and leave evidence. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "shim/memory.h"

#define MOST_ATTEMPTS 4
#define PEER_WAIT SECOND
#define SHORT_PEER_WAIT (20 * MS)
#define QUIET_FOR SECOND

void trim_caches(void)
{
    caches_refresh(true);
    survey_all();
}

/* False, too, for a process that we cannot see. */
static bool is_stopped(const struct slot *peer, const struct slot *self)
{
    char text[128];
    if (LOAD(peer->pid_namespace) != LOAD(self->pid_namespace))
        return false;
    snprintf(text, sizeof text, "/proc/%d/stat", LOAD(peer->pid));
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';
    const char *name_end = strrchr(text, ')');
    return name_end && (strncmp(name_end, ") T", 3) == 0 || strncmp(name_end, ") t", 3) == 0);
}

static bool peer_has_yet_to_trim(const struct slice *slice, int entry, uint32_t call)
{
    for (int i = 0; i < slots_used(&slice->cache->ours); i++) {
        const struct slot *peer = &slice->cache->slots[i];
        const uint32_t *by_kind = peer->on[entry].by_kind;
        if (i != slice->slot && (int32_t)(call - LOAD(peer->trimmed)) > 0 &&
            (LOAD(by_kind[HS_POOLS]) || LOAD(by_kind[HS_GRAPHS]) ||
             LOAD(by_kind[HS_UNANNOUNCED])) &&
            !is_stopped(peer, &slice->cache->slots[slice->slot]))
            return true;
    }
    return false;
}

/* What the other processes could give back at the very most. */
static uint64_t peer_caches(const struct slice *slice, int entry)
{
    uint64_t units = 0;
    for (int i = 0; i < slots_used(&slice->cache->ours); i++)
        for (int kind = HS_POOLS; i != slice->slot && kind <= HS_UNANNOUNCED; kind++)
            units += LOAD(slice->cache->slots[i].on[entry].by_kind[kind]);
    return units << UNIT_SHIFT;
}

static void forget_the_dead(void)
{
    for (int level = 0; level < shim.slices.depth; level++)
        slice_sweep(LOAD(shim.slices.at[level]));
}

/* Their watchers listen in the outermost slice, to which all of them belong. A trim, or a busy
 * host, is worth a long wait; a peer that is frozen unseen costs that only once. */
static void ask_peers_to_trim(const struct request *request)
{
    PER_PROCESS static bool unanswered;
    int level = shim.slices.depth - 1;
    const struct slice *slice = LOAD(shim.slices.at[level]);
    int entry = request->card->entry[level];
    if (peer_caches(slice, entry) < excess(request->cost, memory_room(request->card)))
        return;
    uint32_t call = ADD(slice->cache->ours.room_wanted, 1);
    uint64_t deadline = hs_now() + (LOAD(unanswered) ? SHORT_PEER_WAIT : PEER_WAIT);
    hs_futex_wake(&slice->cache->ours.room_wanted);
    while (memory_room(request->card) < request->cost && peer_has_yet_to_trim(slice, entry, call) &&
           hs_now() < deadline) {
        hs_sleep(500 * US);
        forget_the_dead(); /* who will never answer */
    }
    STORE(unanswered, hs_now() >= deadline);
}

static bool make_room(const struct request *request)
{
    forget_the_dead();
    if (memory_room(request->card) < request->cost)
        trim_caches();
    if (memory_room(request->card) < request->cost)
        ask_peers_to_trim(request);
    return memory_room(request->card) >= request->cost;
}

static double in_mib(uint64_t bytes)
{
    return (double)bytes / (double)MIB;
}

static void announce(const struct request *request, const struct hs_failure *failure)
{
    PER_PROCESS static uint64_t quiet_until;
    PER_PROCESS static uint64_t unsaid;
    uint64_t now = hs_now();
    uint64_t until = LOAD(quiet_until);
    if (now < until || !CAS(quiet_until, until, now + QUIET_FOR)) {
        ADD(unsaid, 1);
        return;
    }
    char more[64] = "";
    uint64_t skipped = SWAP(unsaid, 0);
    if (skipped)
        snprintf(more, sizeof more, " (%llu more since the last line)",
                 (unsigned long long)skipped);
    if (failure->cause == HS_CARD_DENIED)
        log_line(LOG_ERROR, "Device %d refused %s: %s is not one of this slice's cards%s",
                 request->card->device, request->call, request->card->uuid, more);
    else
        log_line(
            LOG_ERROR,
            "Device %d OOM %llu / %llu: %s needs %.10g MiB, with %.10g MiB in use of a limit of "
            "%.10g MiB%s",
            request->card->device,
            (unsigned long long)failure->used + min64(failure->cost, INT64_MAX),
            (unsigned long long)failure->limit, request->call, in_mib(failure->cost),
            in_mib(failure->used), in_mib(failure->limit), more);
}

/* The slice with the least room is the one that refused. */
static int tightest_level(const struct card *card)
{
    int tightest = 0;
    uint64_t least = UINT64_MAX;
    for (int level = 0; level < shim.slices.depth; level++) {
        const struct card_state *state = card_state(card, level);
        uint64_t limit = ledger_limit(state);
        uint64_t room = limit ? excess(limit, ledger_used(state)) : UINT64_MAX;
        if (LOAD(state->denied))
            return level;
        if (room < least) {
            least = room;
            tightest = level;
        }
    }
    return tightest;
}

static void record(const struct request *request, bool by_limit)
{
    int tightest = by_limit ? tightest_level(request->card) : 0;
    struct hs_failure common = {.request = request->size,
                                .cost = max64(request->cost, by_limit ? 0 : request->size),
                                .cause = by_limit ? HS_SLICE_FULL : HS_CARD_FULL};
    if (LOAD(card_state(request->card, tightest)->denied))
        common.cause = HS_CARD_DENIED;
    hs_copy_text(common.call, request->call, sizeof common.call);
    /* The inner slices keep it too: that is where their users will look. */
    for (int level = 0; level <= tightest; level++) {
        struct hs_failure failure = common;
        failure.card = (uint32_t)request->card->entry[level];
        evidence_record(LOAD(shim.slices.at[level]), &failure);
        if (by_limit && level == tightest)
            announce(request, &failure);
    }
}

bool request_failed(struct request *request, CUresult *result)
{
    if (*result != OVER_LIMIT && *result != CUDA_ERROR_OUT_OF_MEMORY)
        return false;
    int saved = errno;
    bool by_limit = *result == OVER_LIMIT;
    bool again = by_limit && ++request->attempts < MOST_ATTEMPTS && make_room(request);
    if (!again && request->card) {
        record(request, by_limit);
        log_line(LOG_DEBUG, "%s of %llu bytes failed: the %s is full", request->call,
                 (unsigned long long)request->size, by_limit ? "slice" : "card");
    }
    *result = CUDA_ERROR_OUT_OF_MEMORY;
    errno = saved;
    return again;
}
