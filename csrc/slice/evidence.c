/* The ring of the latest out-of-memory errors, which outlives the processes that met them. */
#include <string.h>

#include "slice/slice.h"

static void rank_holder(struct hs_failure *failure, const struct slot *slot, uint64_t bytes)
{
    struct hs_holder holder = {.pid = LOAD(slot->pid), .bytes = bytes};
    hs_copy_text(holder.name, slot->name, HS_NAME);
    for (int i = 0; i < HS_HOLDERS; i++) {
        if (holder.bytes <= failure->holders[i].bytes)
            continue;
        struct hs_holder displaced = failure->holders[i];
        failure->holders[i] = holder;
        holder = displaced;
    }
}

static void describe_use(const struct cache *cache, struct hs_failure *failure)
{
    uint64_t orphans = (uint32_t)LOAD(cache->ours.cards[failure->card].orphans);
    failure->by_kind[HS_ALLOCATIONS] = orphans << UNIT_SHIFT;
    for (int i = 0; i < slots_used(&cache->ours); i++) {
        const struct slot_card *use = &cache->slots[i].on[failure->card];
        if (!held_bytes(use))
            continue;
        for (int kind = 0; kind < HS_KINDS; kind++)
            failure->by_kind[kind] += (uint64_t)LOAD(use->by_kind[kind]) << UNIT_SHIFT;
        rank_holder(failure, &cache->slots[i], held_bytes(use));
    }
}

static void describe(const struct slice *slice, struct hs_failure *failure)
{
    const struct card_state *card = &slice->cache->ours.cards[failure->card];
    const struct slot *self = &slice->cache->slots[slice->slot];
    failure->time_ns = hs_wall_clock();
    failure->pid = self->pid;
    hs_copy_text(failure->name, self->name, HS_NAME);
    failure->limit = term_value(&card->memory);
    failure->used = ledger_used(card);
    describe_use(slice->cache, failure);
}

/* The number goes last, so that readers pass over an entry that is half written. */
static void publish(struct hs_failure *failure, struct hs_failure *place, uint64_t number)
{
    uint64_t words[sizeof *failure / sizeof(uint64_t)];
    uint64_t *entry = (uint64_t *)place;
    failure->number = 0;
    memcpy(words, failure, sizeof words);
    for (size_t i = 0; i < COUNT(words); i++)
        STORE(entry[i], words[i]);
    STORE(entry[0], number);
}

void evidence_waive(struct slice *slice, struct hs_failure *failure)
{
    struct card_state *card = &slice->cache->ours.cards[failure->card];
    struct hs_failure *kept = &slice->cache->notes.waived;
    uint64_t number = ADD(card->waived, 1);
    if (LOAD(kept->number) && ledger_used(card) <= LOAD(kept->used) + LOAD(kept->cost))
        return;
    describe(slice, failure);
    failure->used = excess(failure->used, failure->cost);
    publish(failure, kept, number);
}

void evidence_record(struct slice *slice, struct hs_failure *failure)
{
    struct extension_head *ours = &slice->cache->ours;
    struct card_state *card = &ours->cards[failure->card];
    describe(slice, failure);
    if (failure->cause != HS_CARD_FULL)
        ADD(card->refusals, 1);
    if (failure->cause == HS_SLICE_FULL)
        raise_to(&card->wanted, failure->used + min64(failure->cost, INT64_MAX));
    uint64_t number = ADD(ours->failure_count, 1);
    publish(failure, &ours->failures[number % HS_FAILURES], number);
}
