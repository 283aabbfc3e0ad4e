/* The thread that does what no call prompts: it charges unannounced memory, clears dead processes
 * for the monitors, and trims this process's caches when another one needs room. It starts with the
 * first context. */
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "shim/memory.h"
#include "shim/meter.h"

#define CROWD 32

PER_PROCESS static bool started;
PER_PROCESS static bool exiting;
PER_PROCESS static int working;

bool background_enter(void)
{
    ADD(working, 1);
    if (!__atomic_load_n(&exiting, __ATOMIC_SEQ_CST))
        return true;
    background_leave();
    return false;
}

void background_leave(void)
{
    ADD(working, -1);
}

/* Registered after the driver's own handlers, so it runs before them. */
static void at_exit(void)
{
    uint64_t deadline = hs_now() + 500 * MS;
    __atomic_store_n(&exiting, true, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&working, __ATOMIC_SEQ_CST) && hs_now() < deadline)
        hs_sleep(100 * US);
}

/* A process that never made a context has no handler, but has a slot. */
__attribute__((destructor)) static void leave_slices(void)
{
    if (LOAD(shim.state) != SHIM_ACTIVE)
        return;
    /* A signal handler that calls exit may have interrupted the lock's holder. The next sweep then
     * does this for us. */
    for (uint64_t deadline = hs_now() + 100 * MS; SWAP(gate.locked, 1); hs_sleep(20 * US))
        if (hs_now() > deadline)
            return;
    for (int level = 0; level < shim.slices.depth; level++)
        slice_leave(shim.slices.at[level]);
    books_unlock();
}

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
    uint64_t every = LOAD(meter.awake) ? 1 : max64(LOAD(card->crowd) / CROWD, 1);
    return (round + (uint64_t)getpid()) % every == 0;
}

static void look_around(void)
{
    static uint64_t round;
    round++;
    meter_publish();
    meter_take_readings();
    slices_rejoin();
    for (int level = 0; level < shim.slices.depth; level++)
        sweep_if_due(shim.slices.at[level]);
    caches_refresh(false);
    EACH_CARD (card) {
        if (survey_is_due(card, round))
            survey_lightly(card);
    }
}

static void *watch(void *unused)
{
    int outermost = shim.slices.depth - 1;
    uint32_t answered = LOAD(own_slot(outermost)->trimmed);
    prctl(PR_SET_NAME, "hamipy-watcher");
    for (uint64_t due = hs_now() + WATCH_PERIOD;;) {
        uint32_t *wanted = &shim.slices.at[outermost]->cache->ours.room_wanted;
        STORE(own_slot(outermost)->trimmed, answered);
        hs_futex_wait(wanted, answered, excess(due, hs_now()));
        if (!background_enter())
            return unused;
        if (LOAD(*wanted) != answered) {
            answered = LOAD(*wanted);
            trim_caches();
        }
        if (hs_now() >= due) {
            look_around();
            due = hs_now() + WATCH_PERIOD;
        }
        background_leave();
    }
}

bool thread_start(void *(*run)(void *))
{
    sigset_t all;
    sigset_t before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool running = pthread_create(&thread, NULL, run, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (running)
        pthread_detach(thread);
    return running;
}

void watcher_start(void)
{
    if (SWAP(started, true))
        return;
    atexit(at_exit);
    /* Here, not in the thread: a call for room may come before that first runs. */
    int outermost = shim.slices.depth - 1;
    STORE(own_slot(outermost)->trimmed, LOAD(shim.slices.at[outermost]->cache->ours.room_wanted));
    if (!thread_start(watch))
        log_line(LOG_WARNING, "cannot start a thread, so memory that no call announces is charged "
                              "only when memory is viewed or runs out");
}
