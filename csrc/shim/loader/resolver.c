/* cuGetProcAddress. The driver answers first, so versions, per-thread twins and missing functions
 * come out as they would without us. */
#include <string.h>

#include "shim/loader/driver.h"

/* Whether the driver gives this answer for the hook's own version and flag, too. */
static bool is_form_of(const struct hook *hook, const void *answer)
{
    void *known = NULL;
    cuuint64_t flags = hook->twin ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
    return CUDA(cuGetProcAddress, hook->base, &known, hook->version, flags) == CUDA_SUCCESS &&
           known == answer;
}

void *resolver_substitute(const char *base, void *answer)
{
    size_t count;
    const struct hook *hooks = hooks_of(LIB_CUDA, &count);
    const struct hook *named = NULL;
    for (const struct hook *hook = hooks; hook < hooks + count; hook++)
        if (LOAD(*hook->theirs) == answer)
            return hook->ours;
    /* No driver has been seen to answer with anything but an export. Even so, never fail open. */
    for (const struct hook *hook = hooks; hook < hooks + count; hook++) {
        if (strcmp(hook->base, base) != 0)
            continue;
        if (is_form_of(hook, answer)) {
            void *missing = NULL;
            CAS(*hook->theirs, missing, answer);
            return hook->ours;
        }
        named = named ? named : hook;
    }
    if (named)
        hook_outdated(named);
    return answer;
}
