#include "shim/base/lock.h"

#include <stdlib.h>

#include "shim/base/log.h"

PER_PROCESS pthread_mutex_t locks[LOCKS];
PER_THREAD unsigned int locks_held;

void lock_rule_broken(const char *step)
{
    log_line(LOG_ERROR, "lock rule broken: %s, with locks %#x held", step, locks_held);
    abort();
}
