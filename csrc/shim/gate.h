/* The books' lock, and the gate.
 *
 * The lock covers this process's charge and its tables of allocations, and is held for tens of
 * nanoseconds. A call that changes what the card holds is inside the gate until the books show it,
 * so with the gate shut NVML's figure and the books are of the same moment. Atomic operations are
 * most of what an allocation costs us, which is why these are not a mutex and an rwlock. */
#pragma once
#include "shim/shim.h"

extern struct gate {
    uint32_t locked;
    uint32_t inside, shut; /* under the lock */
} gate;
/* A profiler's callback can call a hook from inside a hook. */
extern PER_THREAD int gate_depth;

void books_lock_slowly(void);
void gate_wait(void);

static inline void books_lock(void)
{
    if (UNLIKELY(__atomic_exchange_n(&gate.locked, 1, __ATOMIC_ACQUIRE)))
        books_lock_slowly();
}

static inline void books_unlock(void)
{
    STORE(gate.locked, 0);
}

/* Enter the gate and take the lock. */
static inline void books_enter(void)
{
    books_lock();
    if (UNLIKELY(gate.shut) && !gate_depth)
        gate_wait();
    gate.inside++;
    gate_depth++;
}

/* Leave the gate and give up the lock. */
static inline void books_leave(void)
{
    gate.inside--;
    gate_depth--;
    books_unlock();
}

static inline void gate_enter(void)
{
    books_enter();
    books_unlock();
}

static inline void gate_leave(void)
{
    books_lock();
    books_leave();
}

/* False if a call, such as a free that waits for a long kernel, is still inside after `ns`. */
bool gate_shut(uint64_t ns);
void gate_open(void);
/* One step of a wait. It keeps errno. */
void pause_briefly(void);
/* pthread_mutex_lock, for at most `ns`. */
bool lock_within(pthread_mutex_t *mutex, uint64_t ns);
