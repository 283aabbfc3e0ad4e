/* The library's locks, all private to the process. docs/contributing.md says what each guards.
 * A debug build (-DHAMIPY_DEBUG) checks their order, and that none is held over a driver call. */
#pragma once
#include <pthread.h>

#include "slice/base.h"

#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))
/* State that a forked child starts without. It must begin as all zeros. */
#define PER_PROCESS __attribute__((section("hamipy_process")))

/* A thread that holds one may take only those after it. */
enum lock { LOCK_SLICES, LOCK_MEMORY, LOCK_METER, LOCKS };

extern pthread_mutex_t locks[LOCKS];
/* A bit for each lock that this thread holds. */
extern PER_THREAD unsigned int locks_held;

__attribute__((noreturn)) void lock_rule_broken(const char *step);

static inline void assert_none_from(enum lock first, const char *step)
{
#ifdef HAMIPY_DEBUG
    if (locks_held >> first)
        lock_rule_broken(step);
#endif
    (void)first, (void)step;
}

#define assert_no_lock(call) assert_none_from(LOCK_SLICES, call)

static inline void lock(enum lock which)
{
    assert_none_from(which, "a lock out of order");
    locks_held |= 1U << which;
    pthread_mutex_lock(&locks[which]);
}

static inline void unlock(enum lock which)
{
    pthread_mutex_unlock(&locks[which]);
    locks_held &= ~(1U << which);
}
