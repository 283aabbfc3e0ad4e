/* The thread that does what no call prompts. It starts with the first context, and trims this
 * process's caches when another one needs room. While the process has work, and on the fallback
 * always, it also wakes to publish figures and to clear dead processes. */
#include <sys/prctl.h>
#include <unistd.h>

#include "shim/control/control.h"

#define CROWD 32

/* One process of the slice does it for all. */
static void sweep_if_due(struct slice *slice)
{
    uint64_t now = hs_now();
    uint64_t last = LOAD(slice->cache->ours.swept_at);
    if (now - last >= WATCH_PERIOD && CAS(slice->cache->ours.swept_at, last, now))
        slice_sweep(slice);
}

/* Every process reads a list of all the others, so a crowd's cost grows with its square. */
static bool survey_is_due(const struct card *card, uint64_t round)
{
    uint64_t every = LOAD(meter.awake) ? 1 : max64(LOAD(nvml_crowd) / CROWD, 1);
    return usage_room(card) != UINT64_MAX && (round + (uint64_t)getpid()) % every == 0;
}

/* Gives whether there is reason to look again. */
static bool look_around(void)
{
    static uint64_t round;
    round++;
    bool has_work = meter_publish();
    meter_take_readings();
    slices_rejoin();
    for (int level = 0; level < shim.slices.depth; level++)
        sweep_if_due(LOAD(shim.slices.at[level]));
    EACH_CARD (card) {
        if (survey_is_due(card, round))
            survey(card);
    }
    return has_work || on_fallback();
}

static uint32_t *room_wanted(void)
{
    return &LOAD(shim.slices.at[shim.slices.depth - 1])->cache->ours.room_wanted;
}

static void *watch(void *unused)
{
    uint32_t answered = LOAD(own_slot(shim.slices.depth - 1)->trimmed);
    prctl(PR_SET_NAME, "hamipy-watcher");
    for (uint64_t due = 0;;) {
        if (!due && (on_fallback() || LOAD(meter.awake)))
            due = hs_now() + WATCH_PERIOD;
        STORE(own_slot(shim.slices.depth - 1)->trimmed, answered);
        watcher_sleep(room_wanted(), answered, due ? excess(due, hs_now()) : UINT64_MAX);
        if (!background_enter())
            return unused;
        if (LOAD(*room_wanted()) != answered) {
            slices_rejoin(); /* whoever makes a deleted file again calls in this way too */
            answered = LOAD(*room_wanted());
            kernel_sweep();
            caches_trim();
        }
        if (due && hs_now() >= due)
            due = look_around() ? hs_now() + WATCH_PERIOD : 0;
        background_leave();
    }
}

void watcher_start(void)
{
    PER_PROCESS static bool started;
    if (SWAP(started, true))
        return;
    /* Here, not in the thread: a call for room may come before that first runs. */
    STORE(own_slot(shim.slices.depth - 1)->trimmed, LOAD(*room_wanted()));
    if (!thread_start(watch))
        log_line(LOG_WARNING, "cannot start a thread, so this process will not give back its idle "
                              "memory to others, nor show its utilization");
}
