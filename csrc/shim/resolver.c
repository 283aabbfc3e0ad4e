/* cuGetProcAddress. The driver answers first, so versions, per-thread twins and missing functions
 * come out as they would without us. */
#include <dlfcn.h>
#include <string.h>

#include "shim/driver.h"

static bool is_better(const struct hook *hook, const struct hook *best, bool per_thread)
{
    if (hook->twin && !per_thread)
        return false;
    return !best || (hook->twin != best->twin ? hook->twin : hook->version > best->version);
}

/* Whether a pointer that is none of the exports we know belongs to a later ABI. */
static bool is_newer_form(const char *base, void *answer, int version, cuuint64_t flags)
{
    Dl_info symbol;
    size_t length = strlen(base);
    if (dladdr(answer, &symbol) && symbol.dli_saddr == answer && symbol.dli_sname &&
        strncmp(symbol.dli_sname, base, length) == 0 &&
        strncmp(symbol.dli_sname + length, "_v", 2) == 0 &&
        driver_symbol(LIB_CUDA, symbol.dli_sname) == answer)
        return true;
    void *known = NULL;
    return version > CUDA_VERSION &&
           CUDA(cuGetProcAddress, base, &known, CUDA_VERSION, flags) == CUDA_SUCCESS &&
           known != answer;
}

static void *substitute(const char *base, void *answer, int version, cuuint64_t flags)
{
    size_t count;
    const struct hook *hooks = hooks_of(LIB_CUDA, &count);
    const struct hook *first = NULL;
    const struct hook *best = NULL;
    bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    for (const struct hook *hook = hooks; hook < hooks + count; hook++)
        if (LOAD(*hook->theirs) == answer)
            return hook->ours;
    for (const struct hook *hook = hooks; hook < hooks + count; hook++) {
        if (strcmp(hook->base, base) != 0)
            continue;
        first = first ? first : hook;
        if (hook->version <= version && is_better(hook, best, per_thread))
            best = hook;
    }
    if (!best)
        return answer;
    if (is_newer_form(base, answer, version, flags)) {
        hook_outdated(first);
        return answer;
    }
    /* Nothing promises that the resolver's pointers are the exported ones. Never fail open. */
    void *missing = NULL;
    CAS(*best->theirs, missing, answer);
    return best->ours;
}

EXPORT CUresult cuGetProcAddress(const char *symbol, void **function, int version, cuuint64_t flags)
{
    driver_find(LIB_CUDA, true);
    CUresult result = CUDA(cuGetProcAddress, symbol, function, version, flags);
    if (result == CUDA_SUCCESS && function && *function)
        *function = substitute(symbol, *function, version, flags);
    return result;
}

EXPORT CUresult cuGetProcAddress_v2(const char *symbol, void **function, int version,
                                    cuuint64_t flags, CUdriverProcAddressQueryResult *status)
{
    driver_find(LIB_CUDA, true);
    CUresult result = CUDA(cuGetProcAddress_v2, symbol, function, version, flags, status);
    if (result == CUDA_SUCCESS && function && *function)
        *function = substitute(symbol, *function, version, flags);
    return result;
}
