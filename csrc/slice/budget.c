/* One timestamp for each slice and card says when it may launch again. A bill of t moves it by
 * t / cap. There is no refill, and no lock for a killed process to leave held. */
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

void budget_bill(struct card_state *card, uint32_t cap, uint64_t busy, uint64_t now)
{
    ADD(card->busy_ns, busy);
    if (!cap)
        return;
    uint64_t earliest = excess(now, busy + BUDGET_CREDIT * 100 / cap);
    uint64_t seen = LOAD(card->resume_at);
    while (!CAS(card->resume_at, seen,
                min64(max64(seen, earliest) + busy * 100 / cap, now + MOST_DEBT / 2))) {
    }
}

int64_t budget_debt(struct card_state *card, uint64_t now)
{
    uint64_t resume_at = LOAD(card->resume_at);
    if (resume_at <= now + MOST_DEBT)
        return (int64_t)(resume_at - now);
    CAS(card->resume_at, resume_at, now);
    return 0;
}

void budget_note_wait(struct card_state *card, uint64_t since, uint64_t now)
{
    uint64_t counted = SWAP(card->throttled_at, now);
    ADD(card->throttled_ns, excess(now, counted <= now + SECOND ? max64(since, counted) : since));
}
