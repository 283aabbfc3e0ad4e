#include <time.h>

#include "shim/memory.h"

PER_PROCESS static pthread_rwlock_t gate;
/* A profiler's callback can call a hook from inside a hook. */
static PER_THREAD int depth;

void gate_start(void)
{
    /* With readers first, a stream of allocations would keep the gate open for ever. */
    gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

void gate_enter(void)
{
    if (LIKELY(depth++ == 0))
        pthread_rwlock_rdlock(&gate);
}

void gate_leave(void)
{
    if (LIKELY(--depth == 0))
        pthread_rwlock_unlock(&gate);
}

struct timespec deadline_in(uint64_t ns)
{
    uint64_t when = hs_wall_clock() + ns;
    return (struct timespec){(time_t)(when / SECOND), (long)(when % SECOND)};
}

bool gate_shut(uint64_t ns)
{
    struct timespec deadline = deadline_in(ns);
    if (depth || pthread_rwlock_timedwrlock(&gate, &deadline) != 0)
        return false;
    depth++;
    return true;
}

void gate_open(void)
{
    gate_leave();
}
