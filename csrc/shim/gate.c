#include "shim/gate.h"

#include <errno.h>
#include <time.h>

#define SPINS 200
#define PAUSE (20 * US)

PER_PROCESS struct gate gate;
PER_THREAD int gate_depth;

void pause_briefly(void)
{
    int saved = errno;
    hs_sleep(PAUSE);
    errno = saved;
}

/* It sleeps rather than yields: the holder may have been preempted, and have a lower priority. */
void books_lock_slowly(void)
{
    for (int spins = 0; LOAD(gate.locked) || SWAP(gate.locked, 1); spins += spins < SPINS)
        if (spins == SPINS)
            pause_briefly();
}

static void pause_unlocked(void)
{
    books_unlock();
    pause_briefly();
    books_lock();
}

void gate_wait(void)
{
    while (gate.shut)
        pause_unlocked();
}

bool gate_shut(uint64_t ns)
{
    if (gate_depth)
        return false;
    uint64_t deadline = hs_now() + ns;
    books_lock();
    while (gate.shut && hs_now() < deadline)
        pause_unlocked();
    bool shut = !gate.shut;
    if (shut) {
        gate.shut = 1; /* at once, or a stream of allocations would keep it open for ever */
        while (gate.inside && hs_now() < deadline)
            pause_unlocked();
        gate.shut = shut = !gate.inside;
    }
    books_unlock();
    gate_depth += shut;
    return shut;
}

void gate_open(void)
{
    books_lock();
    gate.shut = 0;
    books_unlock();
    gate_depth--;
}

bool lock_within(pthread_mutex_t *mutex, uint64_t ns)
{
    uint64_t when = hs_wall_clock() + ns;
    struct timespec deadline = {(time_t)(when / SECOND), (long)(when % SECOND)};
    return pthread_mutex_timedlock(mutex, &deadline) == 0;
}
