/* This process's GPU time, in each of the slices that it belongs to, and what others learn of it.
 */
#include <stdlib.h>
#include <unistd.h>

#include "shim/compute/meter.h"

#define SIBLING_MARK_LIFE (40 * MS)
#define SIBLING_MEMORY (10 * SECOND)
#define FRESH (100 * US)

/* 0 unless the slice's cores are in this mode. */
static uint32_t cap_under(enum hs_mode mode, const struct card *card, int level, uint64_t now)
{
    const struct slice *slice = LOAD(shim.slices.at[level]);
    return mode_at(level, HS_CORES) == mode
               ? budget_cap(slice->cache, card->entry[level], slice->config.policy, now)
               : 0;
}

static uint32_t cap_at(const struct card *card, int level, uint64_t now)
{
    return cap_under(HS_ENFORCE, card, level, now);
}

struct terms meter_terms(const struct card *card, uint64_t now)
{
    struct terms terms = {0};
    for (int level = 0; level < shim.slices.depth; level++) {
        const struct cache *cache = LOAD(shim.slices.at[level])->cache;
        uint32_t cap = cap_at(card, level, now);
        uint32_t feedback = lease_value(LOAD(cache->ours.feedback_lease), now);
        terms.cap = cap && (!terms.cap || cap < terms.cap) ? cap : terms.cap;
        terms.rank = (uint32_t)max64(terms.rank, feedback / HS_FEEDBACK_RANK & 255);
        if (mode_at(level, HS_CORES) == HS_OFF)
            continue;
        terms.blocked |= budget_blocked(cache, now);
        terms.yields |= (feedback & HS_FEEDBACK_YIELD) != 0;
    }
    return terms;
}

uint64_t meter_buy(struct card_meter *state, int64_t amount, uint64_t now)
{
    uint64_t turn = 0;
    state->prepaid += (uint64_t)amount;
    for (int level = 0; level < shim.slices.depth; level++)
        turn = max64(turn, budget_buy(card_state(state->card, level),
                                      cap_at(state->card, level, now), amount, now));
    return turn;
}

void meter_bill(struct card_meter *state, uint64_t busy, uint64_t launches, uint64_t now)
{
    const struct card *card = state->card;
    uint64_t paid = min64(busy, state->prepaid);
    state->prepaid -= paid;
    pace_note(&state->pace, busy, launches);
    if (launches) {
        STORE(card_state(card, 0)->moved_at, now);
        STORE(card_state(card, 0)->kernel, pace_kernel(&state->pace));
    }
    for (int level = 0; busy && level < shim.slices.depth; level++) {
        budget_bill(card_state(card, level), cap_at(card, level, now), busy, paid, now);
        uint32_t audited = cap_under(HS_AUDIT, card, level, now);
        if (audited)
            budget_audit(card_state(card, level), audited, busy, now);
        ADD(own_slot(level)->on[card->entry[level]].busy_ns, busy);
    }
}

static void note_activity(const struct card *card, uint64_t page, uint64_t now)
{
    uint64_t wall = hs_wall_clock() / SECOND;
    for (int level = 0; level < shim.slices.depth; level++) {
        const struct slice *slice = LOAD(shim.slices.at[level]);
        budget_heartbeat(slice->cache, wall, slice->config.kernel_interval);
        STORE(card_state(card, level)->page, page);
        STORE(card_state(card, level)->page_at, now);
        budget_note_work(card_state(card, level), now);
        STORE(own_slot(level)->on[card->entry[level]].launched_at, now);
    }
}

struct siblings meter_siblings(const struct card *card, uint64_t now)
{
    struct siblings siblings = {0};
    const struct slice *slice = LOAD(shim.slices.at[0]);
    int cards = (int)min64(LOAD(slice->cache->head.device_count), HS_CARDS);
    const struct card_state *shared = card_state(card, 0);
    bool quiet =
        !within(LOAD(shared->moved_at), now, 2 * MS + min64(LOAD(shared->kernel), 20 * MS));
    for (int i = 0; i < slots_used(&slice->cache->ours); i++) {
        for (int entry = 0; entry < cards; entry++) {
            const struct slot_card *use = &slice->cache->slots[i].on[entry];
            bool here = entry == card->entry[0];
            if (i == slice->slot && here)
                continue;
            bool busy = within(LOAD(use->busy_at), now, SIBLING_MARK_LIFE);
            bool launching = within(LOAD(use->launched_at), now, SIBLING_MEMORY);
            siblings.busy_here += busy && here;
            siblings.launching_here += launching && here;
            siblings.busy |= (uint64_t)busy << (i * cards + entry) % 64;
            siblings.launching |= launching;
            siblings.waiting |= busy && (!here || quiet);
        }
    }
    return siblings;
}

static struct company exchange(struct card_meter *state, uint32_t flags, uint32_t weight,
                               uint64_t now)
{
    struct company company = {0};
    if (!state->page && (state->page = malloc(sizeof *state->page)))
        busy_start(state->page, slices_shared_folder(), state->card->uuid,
                   now ^ (uint64_t)getpid() << 40);
    if (!state->page || !busy_exchange(state->page, flags, weight, now, &company))
        for (uint32_t left = meter_siblings(state->card, now).busy_here; left; left--)
            rivals_add(&company.rivals, WEIGHT_EVEN);
    return company;
}

void meter_announce(struct card_meter *state, bool busy, uint64_t now)
{
    const struct card *card = state->card;
    struct terms terms = meter_terms(card, now);
    uint32_t flags = (busy ? MARK_BUSY : 0) | (terms.cap ? MARK_CAPPED : 0) |
                     (within(state->held_at, now, 200 * MS) ? MARK_HELD : 0) |
                     terms.rank << RANK_SHIFT;
    if (busy && !state->busy)
        STORE(card_state(card, 0)->moved_at, now);
    state->busy = busy;
    STORE(own_slot(0)->on[card->entry[0]].busy_at, busy ? now : 0);
    if (state->exchanging || (flags == state->flags && within(state->exchanged_at, now, FRESH)))
        return;
    uint32_t weight = speed_weight(&state->speed);
    struct company company;
    state->exchanging = true;
    UNLOCKED(company = exchange(state, flags, weight, now));
    state->exchanging = false;
    if (state->active_at > state->exchanged_at)
        note_activity(card, company.page, now);
    state->flags = flags;
    state->company = company;
    state->exchanged_at = now;
    state->company_at = company.any || company.rivals.count ? now : state->company_at;
    state->contended_at = company.rivals.count ? now : state->contended_at;
    state->others_capped_at = company.flags & MARK_CAPPED ? now : state->others_capped_at;
    state->others_held_at = company.flags & MARK_HELD ? now : state->others_held_at;
}

/* The time up to which the card's work has been billed. */
static uint64_t billed_until(const struct card *card, uint64_t now)
{
    uint64_t looked_at = LOAD(meter.cards[card->index].looked_at);
    return excess(now, looked_at) < WATCH_PERIOD / 2 ? looked_at : now;
}

/* Monitors add the figures up, and those of different processes cover different moments. */
static uint64_t left_by_siblings(const struct slice *slice, int entry, uint64_t now)
{
    uint64_t left = 100;
    for (int i = 0; i < slots_used(&slice->cache->ours); i++) {
        uint64_t *figure = &slice->cache->mirrors[i].utilization[entry].sm;
        if (LOAD(*figure) && !has_worked_lately(&slice->cache->slots[i].on[entry], now))
            STORE(*figure, 0);
        left = excess(left, i == slice->slot ? 0 : LOAD(*figure));
    }
    return left;
}

/* Over the watcher's latest two periods. */
bool meter_publish(void)
{
    PER_PROCESS static struct tally {
        uint64_t at, busy;
    } tallies[HS_CARDS][2];
    uint64_t now = hs_now();
    bool in_use = LOAD(meter.next_look);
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
                  min64(percent, left_by_siblings(slice, card->entry[level], now)));
        }
    }
    for (int i = 0; !in_use && i < HS_CARDS; i++) /* the watcher's sleep is no part of a period */
        tallies[i][0].at = tallies[i][1].at = 0;
    return in_use;
}
