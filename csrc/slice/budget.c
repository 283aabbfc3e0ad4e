/* One timestamp for each slice and card says when it may launch again. Paying for t moves it by
 * t / cap, and whoever pays gets the time that it showed as their turn. There is no refill, and no
 * lock for a killed process to leave held. */
#include "slice/budget.h"

/* Beyond this, the timestamp is damage or is left from before a reboot. */
#define MOST_DEBT (600 * SECOND)

uint32_t budget_cap(const struct cache *cache, int card, enum hs_policy policy, uint64_t now)
{
    const struct card_state *state = &cache->ours.cards[card];
    uint64_t cap = term_value(&state->cores);
    if (!cap || policy == HS_POLICY_DISABLE)
        return 0;
    if (policy == HS_POLICY_DEFAULT) {
        uint32_t feedback = lease_value(LOAD(cache->ours.feedback_lease), now);
        if (feedback ? !(feedback & HS_FEEDBACK_SWITCH) : !LOAD(cache->tail.utilization_switch))
            return 0;
        cap = max64(cap, lease_value(LOAD(state->cores_lease), now));
    }
    return cap < 100 ? (uint32_t)cap : 0;
}

bool budget_blocked(const struct cache *cache, uint64_t now)
{
    return LOAD(cache->tail.recent_kernel) < 0 ||
           (lease_value(LOAD(cache->ours.feedback_lease), now) & HS_FEEDBACK_BLOCK);
}

void budget_heartbeat(struct cache *cache, uint64_t wall, int interval)
{
    int32_t recent = LOAD(cache->tail.recent_kernel);
    if (recent >= 0 && recent != 2) /* by swap, so that the monitor's -1 is never lost */
        CAS(cache->tail.recent_kernel, recent, 2);
    if (wall - LOAD(cache->tail.last_kernel_time) >= max64((uint64_t)interval, 1))
        STORE(cache->tail.last_kernel_time, wall);
}

/* Credit is counted back from `since`. */
static uint64_t move(struct card_state *card, uint32_t cap, int64_t amount, uint64_t since,
                     uint64_t now)
{
    uint64_t earliest = excess(since, BUDGET_CREDIT * 100 / cap);
    for (uint64_t seen = LOAD(card->resume_at);;) {
        uint64_t turn = seen > now + MOST_DEBT ? now : max64(seen, earliest);
        uint64_t next = amount < 0 ? excess(turn, (uint64_t)-amount * 100 / cap)
                                   : turn + (uint64_t)amount * 100 / cap;
        if (CAS(card->resume_at, seen, min64(next, now + MOST_DEBT / 2)))
            return turn;
    }
}

uint64_t budget_buy(struct card_state *card, uint32_t cap, int64_t amount, uint64_t now)
{
    return cap ? move(card, cap, amount, now, now) : 0;
}

void budget_bill(struct card_state *card, uint32_t cap, uint64_t busy, uint64_t paid, uint64_t now)
{
    ADD(card->busy_ns, busy);
    if (cap && busy > paid)
        move(card, cap, (int64_t)(busy - paid), excess(now, busy - paid), now);
}

/* Under the cap the program would have been later by the debt, and so would owe nothing now. */
void budget_audit(struct card_state *card, uint32_t cap, uint64_t busy, uint64_t now)
{
    move(card, cap, (int64_t)busy, excess(now, busy), now);
    uint64_t turn = LOAD(card->resume_at);
    while (turn > now && !CAS(card->resume_at, turn, now)) {
    }
    ADD(card->waived_ns, excess(turn, now));
}

void budget_note_work(struct card_state *card, uint64_t now)
{
    uint64_t pause = now - SWAP(card->active_at, now);
    if (pause + SECOND < 2 * SECOND) /* another process may have read the clock after we did */
        ADD(card->active_ns, pause);
}

void budget_note_wait(struct card_state *card, uint64_t since, uint64_t now)
{
    uint64_t counted = SWAP(card->throttled_at, now);
    ADD(card->throttled_ns, excess(now, counted <= now + SECOND ? max64(since, counted) : since));
}
