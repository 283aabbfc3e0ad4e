/* Our own threads: starting them, letting the watcher sleep, and stopping them at exit. */
#include <signal.h>
#include <stdlib.h>

#include "shim/process/process.h"

PER_PROCESS static bool exit_watched, exiting;
PER_PROCESS static int working;
/* The word on which the watcher sleeps with no end. */
PER_PROCESS static uint32_t *sleeping_on;

bool background_enter(void)
{
    for (;; hs_futex_wait(&gate.state, GATE_SHUT, 3600 * SECOND)) {
        ADD(working, 1);
        enum gate_state state = __atomic_load_n(&gate.state, __ATOMIC_SEQ_CST);
        bool is_over = __atomic_load_n(&exiting, __ATOMIC_SEQ_CST) || state == GATE_BROKEN;
        if (!is_over && state == GATE_OPEN)
            return true;
        background_leave();
        if (is_over)
            return false;
    }
}

bool background_is_busy(void)
{
    return __atomic_load_n(&working, __ATOMIC_SEQ_CST);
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
    while (background_is_busy() && hs_now() < deadline)
        hs_sleep(100 * US);
}

/* A signal handler that calls exit may have interrupted a lock's holder. The next sweep then does
 * this for us. */
__attribute__((destructor)) static void leave_slices(void)
{
    if (!LOAD(shim.joined) || locks_held)
        return;
    lock(LOCK_MEMORY);
    for (int level = 0; level < shim.slices.depth; level++)
        slice_leave(shim.slices.at[level]);
    unlock(LOCK_MEMORY);
}

bool thread_start(void *(*run)(void *))
{
    sigset_t all;
    sigset_t before;
    pthread_t thread;
    if (!SWAP(exit_watched, true))
        atexit(at_exit);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool running = pthread_create(&thread, NULL, run, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (running)
        pthread_detach(thread);
    return running;
}

void watcher_sleep(uint32_t *room_wanted, uint32_t answered, uint64_t ns)
{
    STORE(sleeping_on, ns == UINT64_MAX ? room_wanted : NULL);
    hs_futex_wait(room_wanted, answered, ns);
    STORE(sleeping_on, NULL);
}

/* It can come just too soon, so the caller repeats it for as long as there is work. */
void watcher_wake(void)
{
    uint32_t *word = LOAD(sleeping_on);
    if (word)
        hs_futex_wake(word);
}
