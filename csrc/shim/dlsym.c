/* What dlsym answers. The driver answers first: a hook stands in only for the very function that
 * it wraps, and everything else goes to the next dlsym untouched. */
#include <dlfcn.h>
#include <string.h>

#include "shim/driver.h"

#ifdef __aarch64__
#define OLDEST_GLIBC "GLIBC_2.17"
#else
#define OLDEST_GLIBC "GLIBC_2.2.5"
#endif

/* A sanitizer's runtime calls dlsym before it can handle instrumented code or libc's functions. */
#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

typedef void *dlsym_function(void *handle, const char *name);

struct route {
    void *answer;
    dlsym_function *jump;
};

/* Marks this library, under any file name. The value is the cache file's format. */
EXPORT const int hamipy_enforcer = EXTENSION_VERSION;

static dlsym_function *own, *next;

EARLY static dlsym_function *next_dlsym(void)
{
    if (UNLIKELY(!LOAD(next))) {
        dlsym_function *libc = (dlsym_function *)dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
        STORE(own, libc);
        STORE(next, (dlsym_function *)libc(RTLD_NEXT, "dlsym")); /* perhaps another interposer */
    }
    return LOAD(next);
}

void *libc_dlsym(void *handle, const char *name)
{
    next_dlsym();
    void *volatile address = LOAD(own)(handle, name); /* no tail call: the scope must be ours */
    return address;
}

bool is_second_copy(void)
{
    /* Not RTLD_DEFAULT: we are linked -Bsymbolic, so that would search this copy first. */
    const void *first = libc_dlsym(dlopen(NULL, RTLD_LAZY), "hamipy_enforcer");
    return first && first != &hamipy_enforcer;
}

static void check_newer_form(enum library library, const struct hook *hooks, size_t count,
                             const char *name)
{
    const char *suffix = strstr(name, "_v");
    for (size_t i = 0; suffix && i < count; i++) {
        if (strlen(hooks[i].base) != (size_t)(suffix - name) ||
            strncmp(hooks[i].base, name, (size_t)(suffix - name)) != 0)
            continue;
        if (driver_find(library, false) && driver_symbol(library, name))
            hook_outdated(&hooks[i]);
        return;
    }
}

/* The real dlsym is always the last call to the loader, so dlerror tells of it alone. */
static __attribute__((noinline)) struct route route_driver_name(void *handle, const char *name,
                                                                enum library library)
{
    const struct route onward = {NULL, next_dlsym()};
    size_t count;
    const struct hook *hooks = hooks_of(library, &count);
    const struct hook *hook = hooks;
    while (hook < hooks + count && strcmp(hook->symbol, name) != 0)
        hook++;
    if (hook == hooks + count) {
        if (!is_second_copy())
            check_newer_form(library, hooks, count, name);
        return onward;
    }
    bool second = is_second_copy();
    void *theirs = driver_find(library, false) ? LOAD(*hook->theirs) : NULL;
    void *found = libc_dlsym(handle == RTLD_NEXT ? RTLD_DEFAULT : handle, name);
    if (theirs && !second && found && (found == theirs || handle == RTLD_NEXT))
        return (struct route){hook->ours, NULL};
    if (!theirs && (found == hook->ours || (second && handle == RTLD_NEXT))) {
        /* Our export must not make a function seem to exist that the driver lacks. */
        void *volatile later = onward.jump(RTLD_NEXT, name);
        return (struct route){later, NULL};
    }
    return onward;
}

EARLY struct route dlsym_route(void *handle, const char *name)
{
    if (name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z')
        return route_driver_name(handle, name, LIB_CUDA);
    if (name[0] == 'n' && name[1] == 'v' && name[2] == 'm' && name[3] == 'l')
        return route_driver_name(handle, name, LIB_NVML);
    return (struct route){NULL, next_dlsym()};
}
