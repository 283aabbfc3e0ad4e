/* A request that finds no room: asking the other processes for some, and leaving evidence. */
#include <stdio.h>
#include <string.h>

#include "shim/memory/memory.h"

#define PEER_WAIT SECOND
#define SHORT_PEER_WAIT (20 * MS)
#define QUIET_FOR SECOND

PER_THREAD int serving;
PER_THREAD const char *serving_call;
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

/* Their watchers listen in the outermost slice, to which all of them belong. A trim, or a busy
 * host, is worth a long wait; a peer that is frozen unseen costs that only once. */
bool refusal_ask_peers(void)
{
    PER_PROCESS static bool unanswered;
    const struct slice *slice = LOAD(shim.slices.at[shim.slices.depth - 1]);
    int entry = refusal.card->entry[shim.slices.depth - 1];
    if (room_at_most(slice, entry) < excess(refusal.cost, usage_room(refusal.card)))
        return false;
    uint32_t call = room_call(slice->cache);
    uint64_t deadline = hs_now() + (LOAD(unanswered) ? SHORT_PEER_WAIT : PEER_WAIT);
    while (!refusal_would_fit() && room_is_awaited(slice, entry, call) && hs_now() < deadline) {
        hs_sleep(500 * US);
        slices_sweep(); /* the dead will never answer */
    }
    STORE(unanswered, hs_now() >= deadline);
    return refusal_would_fit();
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
            (unsigned long long)failure->limit, failure->call, (double)failure->cost / MIB,
            (double)failure->used / MIB, (double)failure->limit / MIB, more);
}

void refusal_name_call(struct hs_failure *failure, const char *call)
{
    hs_copy_text(failure->call, call, min64(strcspn(call, "_") + 1, sizeof failure->call));
}

void refusal_report(const char *call, uint64_t size)
{
    const struct card *card = refusal.card;
    int tightest = refusal.by_limit ? usage_tightest(card).level : 0;
    struct hs_failure common = {.request = size ? size : refusal.cost,
                                .cost = refusal.cost,
                                .cause = refusal.by_limit ? HS_SLICE_FULL : HS_CARD_FULL};
    if (refusal.by_limit && LOAD(card_state(card, tightest)->denied))
        common.cause = HS_CARD_DENIED;
    refusal_name_call(&common, call);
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
