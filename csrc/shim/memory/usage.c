/* This process's charge, kept equal in every slice that it belongs to. */
#include "shim/memory/memory.h"

PER_PROCESS struct usage usages[HS_CARDS];

uint64_t usage_total(const struct card *card)
{
    uint64_t total = 0;
    for (int kind = 0; kind < HS_KINDS; kind++)
        total += LOAD(card->charged[kind]);
    return total;
}

uint64_t usage_asked_for(const struct card *card)
{
    const uint64_t *own = card->charged;
    uint64_t bytes = LOAD(own[HS_ALLOCATIONS]) + LOAD(own[HS_POOLS]) + LOAD(own[HS_GRAPHS]);
    for (int level = 0; level < shim.slices.depth; level++)
        if (UNLIKELY(mode_at(level, HS_MEMORY) == HS_AUDIT)) /* see request_is_exempt */
            return bytes + LOAD(own[HS_UNANNOUNCED]);
    return bytes;
}

uint64_t usage_unseen(const struct card *card)
{
    return on_fallback() ? card->charged[HS_UNANNOUNCED] : usage_of(card)->driver;
}

void usage_watch(const struct card *card, struct range *range)
{
    memory_lock();
    *range = (struct range){UINT64_MAX, 0, ++usage_of(card)->readings, usage_of(card)->ranges};
    usage_of(card)->ranges = range;
    memory_unlock();
}

void usage_unwatch(const struct card *card, const struct range *range)
{
    struct range **link = &usage_of(card)->ranges;
    memory_lock();
    while (*link != range)
        link = &(*link)->next;
    *link = range->next;
}

void memory_unlock(void)
{
    EACH_CARD (card) {
        struct usage *usage = usage_of(card);
        for (struct range *range = usage->ranges; UNLIKELY(range); range = range->next) {
            uint64_t expected = excess(usage_total(card), usage->managed + usage_unseen(card));
            range->high = max64(range->high, expected);
            range->low = min64(range->low, excess(expected, usage->pending));
        }
    }
    unlock(LOCK_MEMORY);
}

static __attribute__((noinline)) void audit(const struct card *card, int level, uint64_t bytes)
{
    struct slice *slice = shim.slices.at[level];
    uint64_t limit = ledger_limit(&slice->cache->ours, card->entry[level]);
    bool denied = LOAD(card_state(card, level)->denied);
    if (!denied && (!limit || ledger_used(card_state(card, level)) <= limit))
        return;
    struct hs_failure failure = {.card = (uint32_t)card->entry[level],
                                 .cause = denied ? HS_CARD_DENIED : HS_SLICE_FULL,
                                 .request = bytes,
                                 .cost = bytes};
    const char *unnamed = serving ? "a launch" : "a request to the kernel driver";
    refusal_name_call(&failure, serving_call ? serving_call : unnamed);
    evidence_waive(slice, &failure);
}

void usage_audit(const struct card *card, uint64_t bytes)
{
    for (int level = 0; level < shim.slices.depth; level++)
        if (UNLIKELY(mode_at(level, HS_MEMORY) == HS_AUDIT))
            audit(card, level, bytes);
}

bool usage_charge(struct card *card, enum hs_kind kind, uint64_t bytes)
{
    if (!bytes)
        return true;
    bytes = round_up(bytes, 1U << UNIT_SHIFT);
    for (int level = 0; level < shim.slices.depth; level++) {
        if (LIKELY(ledger_charge(shim.slices.at[level], card->entry[level], kind, bytes)))
            continue;
        while (level-- > 0)
            ledger_refund(shim.slices.at[level], card->entry[level], kind, bytes);
        return false;
    }
    STORE(card->charged[kind], card->charged[kind] + bytes);
    usage_audit(card, bytes);
    return true;
}

/* Not at a reservation: the driver may yet refuse it. */
void usage_note_peak(const struct card *card)
{
    for (int level = 0; level < shim.slices.depth; level++)
        raise_to(&card_state(card, level)->peak, ledger_used(card_state(card, level)));
    raise_to(&usage_of(card)->peak, usage_asked_for(card));
}

void usage_force(struct card *card, enum hs_kind kind, uint64_t bytes)
{
    bytes = round_up(bytes, 1U << UNIT_SHIFT);
    for (int level = 0; level < shim.slices.depth; level++)
        ledger_force(shim.slices.at[level], card->entry[level], kind, bytes);
    STORE(card->charged[kind], card->charged[kind] + bytes);
}

void usage_refund(struct card *card, enum hs_kind kind, uint64_t bytes)
{
    bytes = min64(round_up(bytes, 1U << UNIT_SHIFT), card->charged[kind]);
    for (int level = 0; bytes && level < shim.slices.depth; level++)
        ledger_refund(shim.slices.at[level], card->entry[level], kind, bytes);
    STORE(card->charged[kind], card->charged[kind] - bytes);
}

bool usage_settle(struct card *card, enum hs_kind kind, uint64_t reserved, uint64_t cost)
{
    if (cost > reserved && !usage_charge(card, kind, cost - reserved))
        return false;
    if (cost < reserved)
        usage_refund(card, kind, reserved - cost);
    if (cost)
        usage_note_peak(card);
    return true;
}

void usage_relabel(struct card *card, enum hs_kind from, enum hs_kind to, uint64_t bytes)
{
    bytes = min64(round_up(bytes, 1U << UNIT_SHIFT), card->charged[from]);
    for (int level = 0; level < shim.slices.depth; level++)
        ledger_relabel(shim.slices.at[level], card->entry[level], from, to, bytes);
    STORE(card->charged[from], card->charged[from] - bytes);
    STORE(card->charged[to], card->charged[to] + bytes);
}

void usage_doubt(struct card *card, enum hs_kind kind, uint64_t bytes)
{
    bytes = min64(bytes, card->charged[kind]);
    for (struct range *range = usage_of(card)->ranges; range; range = range->next)
        range->low = excess(range->low, bytes); /* an earlier reading cannot tell */
    *(on_fallback() ? &usage_of(card)->doubted : &usage_of(card)->driver) += bytes;
    usage_relabel(card, kind, on_fallback() ? HS_UNANNOUNCED : HS_CONTEXT, bytes);
}

void usage_park(const struct card *card, uint64_t bytes)
{
    STORE(usage_of(card)->parked, bytes);
    for (int level = 0; level < shim.slices.depth; level++)
        ledger_park(shim.slices.at[level], card->entry[level], bytes);
}

struct room usage_tightest(const struct card *card)
{
    struct room least = {.bytes = UINT64_MAX};
    for (int level = 0; level < shim.slices.depth; level++) {
        const struct card_state *state = card_state(card, level);
        const struct cache *cache = LOAD(shim.slices.at[level])->cache;
        enum hs_mode mode = mode_of(&cache->ours, HS_MEMORY);
        uint64_t limit = mode == HS_OFF ? 0 : ledger_limit(&cache->ours, card->entry[level]);
        uint64_t used = excess(ledger_used(state), ledger_exempt(cache, card->entry[level]));
        if (mode == HS_ENFORCE && (LOAD(state->denied) || (limit && used > limit)))
            return (struct room){0, level, true};
        if (limit && excess(limit, used) < least.bytes)
            least = (struct room){excess(limit, used), level, false};
    }
    return least;
}
