/* A request that finds no room: asking the other processes for some, and leaving evidence. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "shim/memory/memory.h"

#define PEER_WAIT SECOND
#define SHORT_PEER_WAIT (20 * MS)
#define QUIET_FOR SECOND

PER_THREAD int serving;
PER_THREAD struct refusal refusal;

CUresult request_reserve(struct request *request, uint64_t bytes,
                         void (*cancel)(struct request *request))
{
    bytes = round_up(bytes, 1U << UNIT_SHIFT);
    request->reserved = 0;
    request->cancel = cancel;
    if (!bytes)
        return CUDA_SUCCESS;
    memory_lock();
    request->reserved = usage_charge(request->card, request->kind, bytes) ? bytes : 0;
    usage_of(request->card)->pending += request->reserved;
    memory_unlock();
    return LIKELY(request->reserved) ? CUDA_SUCCESS : refuse(request->card, bytes);
}

void request_arrived(struct request *request)
{
    usage_of(request->card)->pending -= request->reserved;
    request->reserved = 0;
}

void request_refund(struct request *request)
{
    memory_lock();
    usage_refund(request->card, request->kind, request->reserved);
    request_arrived(request);
    memory_unlock();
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

/* What a process could give back at the very most. On the fallback, unannounced memory may have
 * gone already. */
static uint64_t idle_at_most(const struct slot *peer, int entry)
{
    const uint32_t *by_kind = peer->on[entry].by_kind;
    uint64_t units = (uint64_t)LOAD(by_kind[HS_POOLS]) + LOAD(by_kind[HS_GRAPHS]);
    if (LOAD(peer->memory_path) != HS_MEMORY_KERNEL)
        units += LOAD(by_kind[HS_UNANNOUNCED]);
    return units << UNIT_SHIFT;
}

static bool peer_has_yet_to_trim(const struct slice *slice, int entry, uint32_t call)
{
    for (int i = 0; i < slots_used(&slice->cache->ours); i++) {
        const struct slot *peer = &slice->cache->slots[i];
        if (i != slice->slot && (int32_t)(call - LOAD(peer->trimmed)) > 0 &&
            idle_at_most(peer, entry) && !is_stopped(peer, &slice->cache->slots[slice->slot]))
            return true;
    }
    return false;
}

/* Their watchers listen in the outermost slice, to which all of them belong. A trim, or a busy
 * host, is worth a long wait; a peer that is frozen unseen costs that only once. */
bool refusal_ask_peers(void)
{
    PER_PROCESS static bool unanswered;
    const struct slice *slice = LOAD(shim.slices.at[shim.slices.depth - 1]);
    int entry = refusal.card->entry[shim.slices.depth - 1];
    uint64_t idle = 0;
    for (int i = 0; i < slots_used(&slice->cache->ours); i++)
        idle += i == slice->slot ? 0 : idle_at_most(&slice->cache->slots[i], entry);
    if (idle < excess(refusal.cost, usage_room(refusal.card)))
        return false;
    uint32_t call = ADD(slice->cache->ours.room_wanted, 1);
    uint64_t deadline = hs_now() + (LOAD(unanswered) ? SHORT_PEER_WAIT : PEER_WAIT);
    hs_futex_wake(&slice->cache->ours.room_wanted);
    while (usage_room(refusal.card) < refusal.cost && peer_has_yet_to_trim(slice, entry, call) &&
           hs_now() < deadline) {
        hs_sleep(500 * US);
        slices_sweep(); /* the dead will never answer */
    }
    STORE(unanswered, hs_now() >= deadline);
    return usage_room(refusal.card) >= refusal.cost;
}

static double in_mib(uint64_t bytes)
{
    return (double)bytes / (double)MIB;
}

static void announce(const struct card *card, const struct hs_failure *failure)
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
    int device = card->device >= 0 ? card->device : card->number;
    if (failure->cause == HS_CARD_DENIED)
        log_line(LOG_ERROR, "Device %d refused %s: %s is not one of this slice's cards%s", device,
                 failure->call, card->uuid, more);
    else
        log_line(
            LOG_ERROR,
            "Device %d OOM %llu / %llu: %s needs %.10g MiB, with %.10g MiB in use of a limit of "
            "%.10g MiB%s",
            device, (unsigned long long)failure->used + min64(failure->cost, INT64_MAX),
            (unsigned long long)failure->limit, failure->call, in_mib(failure->cost),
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

void refusal_report(const char *call, uint64_t size)
{
    const struct card *card = refusal.card;
    int tightest = refusal.by_limit ? tightest_level(card) : 0;
    struct hs_failure common = {.request = size ? size : refusal.cost,
                                .cost = refusal.cost,
                                .cause = refusal.by_limit ? HS_SLICE_FULL : HS_CARD_FULL};
    if (LOAD(card_state(card, tightest)->denied))
        common.cause = HS_CARD_DENIED;
    /* A function goes by its name without the suffix of its version or stream. */
    hs_copy_text(common.call, call, min64(strcspn(call, "_") + 1, sizeof common.call));
    /* The inner slices keep it too: that is where their users will look. */
    for (int level = 0; level <= tightest; level++) {
        struct hs_failure failure = common;
        failure.card = (uint32_t)card->entry[level];
        evidence_record(LOAD(shim.slices.at[level]), &failure);
        if (refusal.by_limit && level == tightest)
            announce(card, &failure);
    }
    log_line(LOG_DEBUG, "%s of %llu bytes failed: the %s is full", common.call,
             (unsigned long long)common.request, refusal.by_limit ? "slice" : "card");
    refusal.card = NULL;
}
