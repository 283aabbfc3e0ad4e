/* Metering GPU time. A sampler thread looks at random moments whether the process has work
 * outstanding, and bills it; launches are held while the slice is in debt. docs/compute.md. */
#pragma once
#include <sched.h>

#include "shim/process/process.h"
#include "slice/budget.h"

/* One stream that has had launches. Lanes are reused and never freed. */
struct lane {
    /* A launch takes the fast path while launches < until. Threads that share a stream may lose a
     * count, which is harmless. */
    uint64_t launches, until;

    CUstream stream; /* never 0 */
    CUcontext handle;
    struct context *context; /* NULL while the lane is free */
    const void *thread;      /* whose per-thread stream it is */
    uint64_t serial;

    /* Calls of ours under way, and those of them that the stream's own user did not prompt. */
    int users, visitors;
    bool watched, busy;
    bool gone;   /* the stream was destroyed */
    bool tailed; /* `tail` was recorded after its latest launch */
    CUevent tail, fences[2];
    bool fenced[2];
    int newest;
    uint64_t sampled_launches, active_at, busy_ns;

    /* The counts at the latest two fences. */
    struct fence_mark {
        uint64_t launches, finished, lane_busy, slice_busy;
    } marks[2];
    struct pace pace;
    uint64_t window_ends, last_hold;
    struct lane *next;
};

struct card_meter {
    struct busy_page *page;
    struct speed speed;
    bool awake, busy;
    uint64_t sampled_at, woke_at, held_at, fence_waited_at, contended_at, others_held_at;
    uint64_t debt_counts_from;
    uint64_t unsampled_since, unsampled_fences;
    uint64_t watched_at; /* a capped process was last seen on the card */
    uint64_t busy_since; /* at every look */

    struct strangers strangers;
    struct reading reading; /* what the sampler has added to it since `read_at` */
    uint64_t read_at;       /* the watcher's alone, as is the next */
    unsigned long long samples_since;
};

/* Under LOCK_METER. */
extern struct meter {
    struct lane *lanes;
    struct card_meter cards[HS_CARDS];
    uint64_t serial;
    uint32_t awake; /* a futex */
    bool started, failed;
    /* Written with no lock: where a launching thread last ran, plus 1, and since when one has been
     * waiting for the card. See sampler.c. */
    int program_cpu;
    uint64_t waiting_since;
} meter;

/* ---- lanes.c. Hold the lock, unless it says otherwise. */

struct known_lane {
    CUstream stream;
    CUcontext handle; /* set where the stream's meaning depends on the current context */
    uint64_t epoch;
    struct lane *lane;
};

#define KNOWN_LANES 8
extern PER_THREAD struct known_lane known_lanes[KNOWN_LANES];

static inline struct known_lane *known_lane(CUstream stream)
{
    return &known_lanes[(uintptr_t)stream * UINT64_C(0x9e3779b97f4a7c15) >> 61];
}

bool is_current(CUcontext handle);

/* The whole of a launch's fast path: no lock and no clock. Where the current context matters, it
 * passes only if it `may_ask` the driver. */
static inline bool lane_passes(CUstream stream, bool may_ask)
{
    const struct known_lane *known = known_lane(stream);
    struct lane *lane = known->lane;
    if (UNLIKELY(known->stream != stream || known->epoch != LOAD(context_epoch)))
        return false;
    uint64_t launches = __atomic_load_n(&lane->launches, __ATOMIC_RELAXED);
    if (UNLIKELY(launches >= LOAD(lane->until) ||
                 (known->handle && !(may_ask && is_current(known->handle)))))
        return false;
    __atomic_store_n(&lane->launches, launches + 1, __ATOMIC_RELAXED);
    return true;
}

/* Driver calls on a lane, with the lock given up meanwhile. */
#define UNLOCKED(lane, is_visit, ...)                                                              \
    do {                                                                                           \
        (lane)->users++, (lane)->visitors += (is_visit);                                           \
        unlock(LOCK_METER);                                                                        \
        __VA_ARGS__;                                                                               \
        lock(LOCK_METER);                                                                          \
        (lane)->users--, (lane)->visitors -= (is_visit);                                           \
    } while (0)

/* Takes the lock, and gives the stream's lane with it held; or NULL, without. */
struct lane *lane_acquire(CUstream stream);
/* Record one of the lane's events in its stream, from a thread that may use that stream. */
bool lane_record(struct lane *lane, CUevent *event, bool is_visit);
void lane_free(struct lane *lane, bool events_exist);

/* These take the lock themselves. */
void meter_capture_begins(void);
void meter_stream_ends(CUstream stream);
/* Around a call that may end a context: the sampler keeps off until meter_resume, which forgets
 * its lanes if it has `ended`. */
void meter_pause(struct context *context);
void meter_resume(struct context *context, bool ended);
/* Before a call that destroys streams that we cannot name. */
void meter_drop_lanes(void);

/* ---- sampler.c */

/* Hold the lock. */
void sampler_watch(struct lane *lane, uint64_t now);

/* Around a synchronize. */
static inline void meter_wait_begins(void)
{
    if (!LOAD(meter.awake))
        return;
    STORE(meter.program_cpu, sched_getcpu() + 1);
    STORE(meter.waiting_since, hs_now());
}

static inline void meter_wait_ends(void)
{
    if (LOAD(meter.waiting_since))
        STORE(meter.waiting_since, 0);
}

/* ---- billing.c */

/* The tightest cap of this process's slices. */
uint32_t meter_cap(const struct card *card, uint64_t now);
/* The largest debt; INT64_MIN with no cap. */
int64_t meter_debt(const struct card *card, uint64_t now);
bool meter_blocked(uint64_t now);
void meter_bill(const struct card *card, uint64_t busy, uint64_t now);
void meter_note_activity(const struct card *card, uint64_t now);

struct siblings {
    uint32_t busy_here;
    bool busy, launching; /* on any card: another process, or this one on another card */
};

struct siblings meter_siblings(const struct card *card, uint64_t now);
/* From the watcher: turn the time billed into the figures that monitors read. False once
 * they have fallen to zero and there is no work. */
bool meter_publish(void);

/* ---- readings.c */

/* From the watcher. */
void meter_take_readings(void);

/* ---- throttle.c: a launch's slow path */

struct launch {
    struct lane *lane; /* NULL if nothing is to follow the launch */
    uint64_t serial, began;
    bool by_hand;
};

void launch_begin(struct launch *launch, CUstream stream);
CUresult launch_end(const struct launch *launch, CUresult result);
