/* Holding a launch: while a higher priority runs, while the slice is in debt, and while the stream
 * has two windows of work queued. But for the first, every wait ends by the clock alone. */
#include "shim/compute/meter.h"

/* A held launch waits for a little credit too, so that work comes in runs. In company the runs are
 * longer, since the others learn of each one a tick late. */
#define RESPITE (10 * MS)
#define RESPITE_CONTENDED (60 * MS)
/* The debt, in GPU time, up to which a launch may go for a sibling's sake. */
#define LEEWAY (40 * MS)
#define NAP (10 * MS)
/* A sleep overruns by about this much, in which a queue of short kernels would run dry. */
#define LONGEST_SPIN (150 * US)
#define STARVED (50 * MS)
#define BY_HAND_WAIT (10 * SECOND)

struct hold {
    struct lane *lane;
    struct card *card;
    struct card_meter *state;
    uint64_t serial;
    CUevent fence; /* the one before the newest; NULL once it has passed */
    uint64_t began, now, fence_waited;
    uint64_t kernel; /* as it stood when the hold began */
    bool indebted;
};

static int64_t debt_of(const struct hold *hold)
{
    int64_t debt = meter_debt(hold->card, hold->now);
    return debt > 0 && hold->now < hold->state->debt_counts_from && !hold->indebted ? 0 : debt;
}

/* Gives false if the lane was taken away meanwhile. */
static bool nap(struct hold *hold, uint64_t ns)
{
    unlock(LOCK_METER);
    if (ns > LONGEST_SPIN)
        hs_sleep(ns);
    while (ns <= LONGEST_SPIN && hs_now() - hold->now < ns) {
    }
    lock(LOCK_METER);
    hold->now = hs_now();
    return hold->lane->serial == hold->serial;
}

static bool wait_while_blocked(struct hold *hold)
{
    while (meter_blocked(hold->now)) {
        meter_note_activity(hold->card, hold->now);
        if (!nap(hold, NAP))
            return false;
    }
    return true;
}

/* Over the latest two windows, which is all that can have been queued. */
static uint64_t slice_time_per_launch(const struct hold *hold)
{
    const struct lane *lane = hold->lane;
    const struct fence_mark *older = &lane->marks[!lane->newest];
    uint64_t busy = LOAD(card_state(hold->card, shim.slices.depth - 1)->busy_ns);
    return excess(busy, older->slice_busy) /
           max64(excess(LOAD(lane->launches), older->finished), 1);
}

static bool is_overdue(const struct hold *hold, uint32_t cap, const struct siblings *siblings)
{
    bool peers = siblings->launching || excess(hold->now, hold->state->others_held_at) < SECOND;
    uint64_t kernel = peers ? hold->kernel : slice_time_per_launch(hold);
    return hold->now - hold->began >= pace_longest_hold(cap, kernel, hold->lane->last_hold, peers);
}

/* We have run dry and a sibling has not: its kernel may be waiting for this very launch. Going now
 * brings the ranks level, so that they are held together and nobody spins. */
static bool sibling_may_be_waiting(const struct hold *hold, uint32_t cap, int64_t debt,
                                   const struct siblings *siblings)
{
    return siblings->busy && !hold->state->busy && hold->state->sampled_at > hold->began &&
           debt < (int64_t)(LEEWAY * 100 / cap);
}

static CUresult query_relaxed(CUevent event)
{
    RELAX_CAPTURES;
    return CUDA(cuEventQuery, event);
}

static bool fence_has_passed(struct hold *hold)
{
    if (hold->fence) {
        CUresult state;
        if (LOAD(captures))
            UNLOCKED(hold->lane, false, state = query_relaxed(hold->fence));
        else /* as a visitor, for which a capture waits before it begins */
            UNLOCKED(hold->lane, true, state = CUDA(cuEventQuery, hold->fence));
        meter.failed |= state != CUDA_SUCCESS && state != CUDA_ERROR_NOT_READY;
        if (state != CUDA_ERROR_NOT_READY)
            hold->fence = NULL;
    }
    return !hold->fence;
}

static bool wait_for_turn(struct hold *hold)
{
    struct card_meter *state = hold->state;
    for (uint32_t cap; (cap = meter_cap(hold->card, hold->now));) {
        uint64_t before = hold->now;
        int64_t debt = debt_of(hold);
        bool contended = excess(before, state->contended_at) < SECOND;
        hold->indebted |= debt > 0;
        int64_t owed =
            hold->indebted ? debt + (int64_t)(contended ? RESPITE_CONTENDED : RESPITE) : 0;
        if (owed <= 0 && fence_has_passed(hold))
            break;
        struct siblings siblings = meter_siblings(hold->card, before);
        if (is_overdue(hold, cap, &siblings) ||
            (owed > 0 && sibling_may_be_waiting(hold, cap, debt, &siblings)))
            break;
        uint64_t window = pace_kernel(&hold->lane->pace) * hold->lane->pace.window;
        uint64_t sleep = owed > 0 ? min64((uint64_t)owed, siblings.launching ? MS : NAP / 2)
                                  : min64(max64(window / 2, hold->fence_waited / 4 + 20 * US), MS);
        if (!nap(hold, sleep))
            return false;
        hold->lane->active_at = hold->now;
        if (owed <= 0) {
            hold->fence_waited += hold->now - before;
            state->fence_waited_at = hold->now;
            continue;
        }
        state->held_at = hold->now;
        meter_note_activity(hold->card, hold->now);
        for (int level = 0; level < shim.slices.depth; level++)
            budget_note_wait(card_state(hold->card, level), before, hold->now);
    }
    return true;
}

static struct fence_mark mark_now(const struct hold *hold, uint64_t finished)
{
    const struct card_state *outermost = card_state(hold->card, shim.slices.depth - 1);
    return (struct fence_mark){LOAD(hold->lane->launches), finished, hold->lane->busy_ns,
                               LOAD(outermost->busy_ns)};
}

/* A thread that spins at a real-time priority can starve the sampler, and must not go free. */
static void bill_if_unsampled(const struct hold *hold)
{
    struct card_meter *state = hold->state;
    uint64_t now = hs_now(); /* other threads have had the lock since the hold began */
    if (!state->unsampled_fences++)
        state->unsampled_since = now;
    if (state->unsampled_fences < 4 || now - state->unsampled_since < STARVED || meter.failed)
        return;
    meter_bill(hold->card, min64(now - state->unsampled_since, 4 * STARVED), now);
    STORE(state->sampled_at, now);
    state->unsampled_fences = 0;
}

static void choose_window(const struct hold *hold, uint32_t cap, const struct fence_mark *last,
                          const struct fence_mark *mark)
{
    struct lane *lane = hold->lane;
    int64_t debt = debt_of(hold);
    struct pace_step step = {.work = mark->lane_busy - last->lane_busy,
                             .launches = excess(mark->launches, last->launches),
                             .waited = hold->now - hold->began,
                             .credit =
                                 debt < 0 ? min64(-(uint64_t)debt, 10 * SECOND) * cap / 100 : 0,
                             .cap = cap,
                             .binding = excess(hold->now, hold->state->held_at) < SECOND,
                             .contended = excess(hold->now, hold->state->contended_at) < SECOND};
    pace_advance(&lane->pace, &step);
    if (mark->launches < 2) /* until a kernel has been seen to end, nothing is known */
        lane->pace.window = 1;
    lane->window_ends = mark->launches + lane->pace.window;
}

/* Record a fence, and wait for the one before it and for the budget. */
static bool pass_fence(struct hold *hold, uint32_t cap)
{
    struct lane *lane = hold->lane;
    int last = lane->newest;
    if (!lane->fenced[0] && !lane->fenced[1])
        lane->marks[0] = lane->marks[1] = mark_now(hold, LOAD(lane->launches));
    hold->fence = lane->fenced[last] ? lane->fences[last] : NULL;
    lane->fenced[!last] = lane_record(lane, &lane->fences[!last], false);
    meter.failed |= !lane->fenced[!last];
    bill_if_unsampled(hold);
    hold->kernel = slice_time_per_launch(hold);
    if (!wait_for_turn(hold))
        return false;
    uint64_t finished = lane->marks[last].launches;
    if (!lane->busy && hold->state->sampled_at > hold->began)
        finished = LOAD(lane->launches);
    else if (!fence_has_passed(hold)) /* the hold was overdue */
        finished = lane->marks[last].finished;
    struct fence_mark mark = mark_now(hold, finished);
    choose_window(hold, cap, &lane->marks[last], &mark);
    lane->marks[!last] = mark;
    lane->newest = !last;
    lane->last_hold = hold->now - hold->began;
    return true;
}

static void open_lane(struct launch *launch, struct hold *hold)
{
    struct lane *lane = hold->lane;
    uint32_t cap = meter_cap(hold->card, hold->now);
    bool due = LOAD(lane->launches) >= lane->window_ends || debt_of(hold) > 0;
    if (cap && due && !(pass_fence(hold, cap) && lane->serial == hold->serial))
        return;
    STORE(meter.program_cpu, sched_getcpu() + 1);
    sampler_watch(lane, hold->now);
    __atomic_store_n(&lane->launches, LOAD(lane->launches) + 1, __ATOMIC_RELAXED);
    launch->by_hand = cap && meter.failed;
    lane->tailed &= LOAD(captures) != 0;
    if (launch->by_hand || LOAD(captures)) {
        *launch = (struct launch){lane, lane->serial, hold->now, launch->by_hand};
        STORE(lane->until, 0);
    } else if (cap) {
        STORE(lane->until, debt_of(hold) > 0 ? 0 : lane->window_ends);
    } else {
        STORE(lane->until, UINT64_MAX);
    }
}

void launch_begin(struct launch *launch, CUstream stream)
{
    *launch = (struct launch){0};
    if (stream_capturing(stream))
        return; /* nothing runs; the replay is billed */
    KEEP_ERRNO;
    struct lane *lane = lane_acquire(stream);
    if (lane) {
        struct hold hold = {
            .lane = lane, .card = lane->context->card, .serial = lane->serial, .now = hs_now()};
        hold.state = &meter.cards[hold.card->index];
        if (wait_while_blocked(&hold)) {
            hold.began = hold.now;
            open_lane(launch, &hold);
        }
        unlock(LOCK_METER);
    }
}

/* The meter has failed, and a capped slice must not go free: wait for each launch, and bill all
 * of that time. */
static void bill_by_hand(const struct launch *launch, CUstream stream, const struct card *card)
{
    LOG_ONCE(
        LOG_ERROR,
        "cannot sample GPU time, so the core limit now waits for each launch, which is slower");
    for (int level = 0; level < shim.slices.depth; level++)
        STORE(own_slot(level)->meter_failed, 1);
    RELAX_CAPTURES;
    CUresult state;
    while ((state = CUDA(cuStreamQuery, stream)) == CUDA_ERROR_NOT_READY &&
           hs_now() - launch->began < BY_HAND_WAIT)
        hs_sleep(min64((hs_now() - launch->began) / 8, MS));
    if (state != CUDA_SUCCESS && state != CUDA_ERROR_NOT_READY)
        (void)CUDA(cuStreamSynchronize, stream);
    uint64_t now = hs_now();
    meter_bill(card, now - launch->began, now);
    meter_note_activity(card, now);
}

CUresult launch_end(const struct launch *launch, CUresult result)
{
    struct lane *lane = launch->lane;
    if (!lane || result != CUDA_SUCCESS)
        return result;
    lock(LOCK_METER);
    const struct card *card = lane->serial == launch->serial ? lane->context->card : NULL;
    CUstream stream = lane->stream;
    if (card && !launch->by_hand) {
        lane->tailed = lane_record(lane, &lane->tail, false);
        meter.failed |= !lane->tailed;
    }
    unlock(LOCK_METER);
    if (card && launch->by_hand)
        bill_by_hand(launch, stream, card);
    return result;
}
