/* This process's GPU time, in each of the slices that it belongs to. */
#include "shim/compute/meter.h"

#define SIBLING_MARK_LIFE (40 * MS)
#define SIBLING_MEMORY (10 * SECOND)

static uint32_t cap_at(const struct card *card, int level, uint64_t now)
{
    const struct slice *slice = LOAD(shim.slices.at[level]);
    return budget_cap(slice->cache, card->entry[level], slice->config.policy, now);
}

uint32_t meter_cap(const struct card *card, uint64_t now)
{
    uint32_t tightest = 0;
    for (int level = 0; level < shim.slices.depth; level++) {
        uint32_t cap = cap_at(card, level, now);
        tightest = cap && (!tightest || cap < tightest) ? cap : tightest;
    }
    return tightest;
}

int64_t meter_debt(const struct card *card, uint64_t now)
{
    int64_t largest = INT64_MIN;
    for (int level = 0; level < shim.slices.depth; level++) {
        int64_t debt =
            cap_at(card, level, now) ? budget_debt(card_state(card, level), now) : INT64_MIN;
        largest = debt > largest ? debt : largest;
    }
    return largest;
}

bool meter_blocked(uint64_t now)
{
    for (int level = 0; level < shim.slices.depth; level++)
        if (budget_blocked(LOAD(shim.slices.at[level])->cache, now))
            return true;
    return false;
}

void meter_bill(const struct card *card, uint64_t busy, uint64_t now)
{
    for (int level = 0; level < shim.slices.depth; level++) {
        budget_bill(card_state(card, level), cap_at(card, level, now), busy, now);
        ADD(own_slot(level)->on[card->entry[level]].busy_ns, busy);
    }
}

void meter_note_activity(const struct card *card, uint64_t now)
{
    uint64_t wall = hs_wall_clock() / SECOND;
    for (int level = 0; level < shim.slices.depth; level++) {
        const struct slice *slice = LOAD(shim.slices.at[level]);
        budget_heartbeat(slice->cache, wall, slice->config.kernel_interval);
        STORE(card_state(card, level)->active_at, now);
        STORE(own_slot(level)->on[card->entry[level]].launched_at, now);
    }
}

static bool within(uint64_t time, uint64_t now, uint64_t span)
{
    return time && now - time + span < 2 * span;
}

struct siblings meter_siblings(const struct card *card, uint64_t now)
{
    struct siblings siblings = {0};
    const struct slice *slice = LOAD(shim.slices.at[0]);
    int cards = (int)min64(LOAD(slice->cache->head.device_count), HS_CARDS);
    for (int i = 0; i < slots_used(&slice->cache->ours); i++) {
        for (int entry = 0; entry < cards; entry++) {
            const struct slot_card *use = &slice->cache->slots[i].on[entry];
            if (i == slice->slot && entry == card->entry[0])
                continue;
            bool busy = within(LOAD(use->busy_at), now, SIBLING_MARK_LIFE);
            siblings.busy_here += busy && entry == card->entry[0];
            siblings.busy |= busy;
            siblings.launching |= within(LOAD(use->launched_at), now, SIBLING_MEMORY);
        }
    }
    return siblings;
}

/* The time up to which the card's work has been billed. */
static uint64_t billed_until(const struct card *card, uint64_t now)
{
    uint64_t sampled_at = LOAD(meter.cards[card->index].sampled_at);
    return excess(now, sampled_at) < WATCH_PERIOD / 2 ? sampled_at : now;
}

/* Over the watcher's latest two periods. */
bool meter_publish(void)
{
    PER_PROCESS static struct tally {
        uint64_t at, busy;
    } tallies[HS_CARDS][2];
    uint64_t now = hs_now();
    bool in_use = LOAD(meter.awake);
    EACH_CARD (card) {
        struct tally *past = tallies[card->index];
        struct tally latest = {billed_until(card, now),
                               LOAD(own_slot(0)->on[card->entry[0]].busy_ns)};
        uint64_t span =
            past[0].at ? max64(latest.at - past[0].at, 1) : (past[1].at ? 2 : 1) * WATCH_PERIOD;
        uint64_t percent = (excess(latest.busy, past[0].busy) * 100 + span / 2) / span;
        in_use |= latest.busy != past[0].busy;
        past[0] = past[1];
        past[1] = latest;
        for (int level = 0; level < shim.slices.depth; level++) {
            const struct slice *slice = LOAD(shim.slices.at[level]);
            STORE(slice->cache->mirrors[slice->slot].utilization[card->entry[level]].sm,
                  min64(percent, 100));
        }
    }
    for (int i = 0; !in_use && i < HS_CARDS; i++) /* the watcher's sleep is no part of a period */
        tallies[i][0].at = tallies[i][1].at = 0;
    return in_use;
}
