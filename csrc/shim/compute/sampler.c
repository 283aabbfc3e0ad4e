/* The thread that bills GPU time. It sleeps for good while no stream has had work for a while. */
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "shim/compute/meter.h"

/* The mean time between looks: with a cap; with a capped neighbour, whose bills depend on ours;
 * and only for the utilization figure. */
#define TICK_CAPPED (1500 * US)
#define TICK_WATCHED (2 * MS)
#define TICK_FREE (8 * MS)
/* The last of these grows to this while every look finds work, unless a capped process has been
 * on the card lately: one that comes is billed for our turns until we next look. */
#define TICK_STEADY (128 * MS)
#define CAPPED_REMEMBERED (600 * SECOND)
/* A stopped process must not wake to a bill for all of its sleep. */
#define LONGEST_TICK (100 * MS)
#define JUST_BEGUN (150 * US)
#define IDLE_AFTER (200 * MS)

struct look {
    bool watched, busy;
    uint64_t launches, waiting_since;
    uint32_t cap;
};

/* Only its own thread can name a per-thread stream, but a query of the legacy one covers it. */
static CUresult query_stream(const struct lane *lane)
{
    static PER_THREAD CUcontext current;
    static PER_THREAD uint64_t epoch;
    if (current != lane->handle || epoch != LOAD(context_epoch)) {
        epoch = LOAD(context_epoch);
        current = CUDA(cuCtxSetCurrent, lane->handle) == CUDA_SUCCESS ? lane->handle : NULL;
    }
    return CUDA(cuStreamQuery, lane->thread ? CU_STREAM_LEGACY : lane->stream);
}

static bool has_work(struct lane *lane)
{
    CUresult state = CUDA_SUCCESS;
    CUevent tail = lane->tail;
    if (lane->context->pauses)
        return lane->busy;
    if (!LOAD(captures) && !lane->gone)
        UNLOCKED(lane, true, state = query_stream(lane));
    else if (lane->tailed)
        UNLOCKED(lane, true, state = CUDA(cuEventQuery, tail));
    if (state != CUDA_SUCCESS && state != CUDA_ERROR_NOT_READY)
        meter.failed = true;
    return state == CUDA_ERROR_NOT_READY;
}

/* In two steps: a launch that has just passed the fast path may not have reached the driver. */
static void retire_if_idle(struct lane *lane, uint64_t now)
{
    if (lane->gone || (lane->thread && excess(now, lane->active_at) > 2 * IDLE_AFTER))
        lane_free(lane, true); /* no call tells us when a thread, and so its stream, ends */
    else if (excess(now, lane->active_at) > 2 * IDLE_AFTER)
        lane->watched = false;
    else if (excess(now, lane->active_at) > IDLE_AFTER)
        STORE(lane->until, 0);
}

/* Looking disturbs the program: on its own CPU we stop it, and elsewhere we may hold it up in the
 * driver, so that a short kernel has time to end. A program that had just begun to wait for the
 * card when we woke, and that we stopped or that has returned since, was busy then. */
static bool interrupted_a_wait(const struct look *look)
{
    return look->waiting_since && (LOAD(meter.program_cpu) == sched_getcpu() + 1 ||
                                   LOAD(meter.waiting_since) != look->waiting_since);
}

/* Better still is to wake elsewhere, within the CPUs that the process has been given. */
static void keep_out_of_the_way(void)
{
    cpu_set_t allowed;
    int here = sched_getcpu();
    if (LOAD(meter.program_cpu) != here + 1 || here < 0 || here >= CPU_SETSIZE ||
        sched_getaffinity(getpid(), sizeof allowed, &allowed) != 0)
        return;
    CPU_CLR(here, &allowed);
    if (CPU_COUNT(&allowed))
        sched_setaffinity(0, sizeof allowed, &allowed);
}

static void look_at(struct lane *lane, uint64_t now, struct look *look)
{
    uint64_t launches = __atomic_load_n(&lane->launches, __ATOMIC_RELAXED);
    lane->busy = has_work(lane) || (launches != lane->sampled_launches && interrupted_a_wait(look));
    look->watched = true;
    look->busy |= lane->busy;
    look->launches += excess(launches, lane->sampled_launches);
    if (lane->busy || launches != lane->sampled_launches)
        lane->active_at = now;
    lane->sampled_launches = launches;
    if (!lane->busy && lane->watched && !lane->context->pauses)
        retire_if_idle(lane, now);
}

static struct rivals find_rivals(const struct card *card, const struct look *look, uint32_t weight,
                                 uint64_t now)
{
    struct card_meter *state = &meter.cards[card->index];
    struct company company = {0};
    uint32_t flags = (look->busy ? MARK_BUSY : 0) | (look->cap ? MARK_CAPPED : 0) |
                     (excess(now, state->held_at) < 20 * MS ? MARK_HELD : 0);
    if (!state->page || !busy_exchange(state->page, flags, weight, now, &company))
        for (uint32_t left = meter_siblings(card, now).busy_here; left; left--)
            rivals_add(&company.rivals, WEIGHT_EVEN);
    if (company.flags & MARK_CAPPED)
        state->watched_at = now;
    if (company.flags & MARK_HELD)
        state->others_held_at = now;
    if (company.rivals.count)
        state->contended_at = now;
    return company.rivals;
}

/* Launches tell a process's speed only while they keep step with its work: not while a queue first
 * fills, nor while our own fences set their rhythm. */
static bool launches_show_speed(const struct card_meter *state, uint64_t now)
{
    return excess(now, state->woke_at) > 50 * MS && excess(now, state->fence_waited_at) > SECOND;
}

static uint64_t bill_card(const struct card *card, const struct look *look, uint64_t now)
{
    struct card_meter *state = &meter.cards[card->index];
    uint64_t longest = look->cap ? LONGEST_TICK : TICK_STEADY * 2;
    uint64_t passed = min64(excess(now, state->sampled_at), longest);
    uint64_t elapsed = look->busy ? passed : 0;
    bool steady = launches_show_speed(state, now);
    uint32_t weight = steady ? speed_weight(&state->speed) : WEIGHT_EVEN;
    struct rivals rivals = find_rivals(card, look, weight, now);
    if (steady)
        speed_note(&state->speed, rivals.count, elapsed, look->launches);
    else
        state->speed = (struct speed){0};
    uint64_t share = share_of(elapsed, weight, &rivals);
    state->reading.billed += share;
    state->reading.launches += look->launches;
    state->reading.occupied += look->busy || rivals.count ? passed : 0;
    share = strangers_discount(&state->strangers, share, rivals.count);
    if (share && !(meter.failed && look->cap)) /* or else the launches bill themselves */
        meter_bill(card, share, now);
    if (look->busy || look->launches)
        meter_note_activity(card, now);
    STORE(own_slot(0)->on[card->entry[0]].busy_at, look->busy ? now : 0);
    if (!look->busy || !state->busy)
        state->busy_since = now;
    state->busy = look->busy;
    STORE(state->sampled_at, max64(now, state->sampled_at)); /* a launch may have billed since */
    state->unsampled_fences = 0;
    return share;
}

static uint64_t uncapped_tick(const struct card_meter *state, uint64_t now)
{
    uint64_t unwatched = state->watched_at ? excess(now, state->watched_at) : UINT64_MAX;
    if (unwatched < CAPPED_REMEMBERED)
        return unwatched < SECOND ? TICK_WATCHED : TICK_FREE;
    return max64(min64(excess(now, state->busy_since) / 16, TICK_STEADY), TICK_FREE);
}

/* Gives the mean time until the next look, or 0 if there is nothing to look at. */
static uint64_t sample_card(const struct card *card, uint64_t now, uint64_t waiting_since)
{
    struct look look = {.cap = meter_cap(card, now), .waiting_since = waiting_since};
    for (struct lane *lane = meter.lanes; lane; lane = lane->next)
        if (lane->watched && lane->context->card == card)
            look_at(lane, now, &look);
    meter.cards[card->index].awake = look.watched;
    if (!look.watched)
        return 0;
    bool solvent = meter_debt(card, now) <= 0;
    uint64_t share = bill_card(card, &look, now);
    bool indebted = meter_debt(card, now) > 0;
    /* A run that began between two looks and ended at one would be billed half a tick too much. */
    if (solvent && indebted)
        meter.cards[card->index].debt_counts_from = now + TICK_CAPPED / 2;
    bool stop = meter.failed || meter_blocked(now) || indebted;
    for (struct lane *lane = meter.lanes; lane; lane = lane->next) {
        if (!lane->watched || lane->context->card != card)
            continue;
        lane->busy_ns += lane->busy ? share : 0;
        if (stop || (look.cap && LOAD(lane->until) == UINT64_MAX) || LOAD(captures))
            STORE(lane->until, 0);
    }
    return look.cap ? TICK_CAPPED : uncapped_tick(&meter.cards[card->index], now);
}

static uint64_t sample(void)
{
    uint64_t tick = UINT64_MAX;
    uint64_t waiting_since = LOAD(meter.waiting_since);
    if (excess(hs_now(), waiting_since) > JUST_BEGUN)
        waiting_since = 0;
    lock(LOCK_METER);
    uint64_t now = hs_now();
    EACH_CARD (card) {
        uint64_t wanted = sample_card(card, now, waiting_since);
        tick = wanted ? min64(tick, wanted) : tick;
    }
    STORE(meter.awake, tick != UINT64_MAX);
    unlock(LOCK_METER);
    return tick;
}

static void *run(void *unused)
{
    prctl(PR_SET_NAME, "hamipy-sampler");
    prctl(PR_SET_TIMERSLACK, 1UL); /* or we would wake together with the program's timers */
    RELAX_CAPTURES;
    uint64_t random = hs_now();
    for (uint64_t tick = TICK_CAPPED;;) {
        if (tick == UINT64_MAX) {
            hs_futex_wait(&meter.awake, 0, 3600 * SECOND);
            tick = TICK_CAPPED;
        }
        /* At random, or the looks could fall into step with the program. */
        random = random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        hs_sleep(tick / 2 + (random >> 33) % tick);
        if (!background_enter())
            return unused;
        tick = sample();
        background_leave();
        if (tick != UINT64_MAX)
            watcher_wake();
        keep_out_of_the_way();
    }
}

void sampler_watch(struct lane *lane, uint64_t now)
{
    const struct card *card = lane->context->card;
    struct card_meter *state = &meter.cards[card->index];
    lane->watched = true;
    lane->active_at = now;
    if (state->awake)
        return;
    state->awake = true;
    STORE(state->sampled_at, now);
    state->woke_at = state->busy_since = now;
    if (!state->page && (state->page = malloc(sizeof *state->page))) {
        const char *folder = secure_getenv("HAMIPY_BUSY_DIR");
        busy_start(state->page, folder && *folder ? folder : "/tmp/vgpulock", card->uuid,
                   now ^ (uint64_t)getpid() << 40);
    }
    meter_note_activity(card, now);
    if (!SWAP(meter.awake, 1))
        hs_futex_wake(&meter.awake);
    if (!meter.started)
        meter.started = thread_start(run);
    meter.failed |= !meter.started;
}
