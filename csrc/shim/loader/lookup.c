/* What dlsym answers. The driver answers first: a hook stands in only for the very function that
 * it wraps, and everything else goes to the next dlsym untouched. */
#include <dlfcn.h>
#include <string.h>

#include "shim/loader/driver.h"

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
struct route lookup_driver_name(void *handle, const char *name, enum library library,
                                bool (*stands_aside)(void))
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
    void *theirs = driver_find(library, false) ? LOAD(*hook->theirs) : NULL;
    bool aside = theirs ? stands_aside() : is_second_copy();
    void *found = libc_dlsym(handle == RTLD_NEXT ? RTLD_DEFAULT : handle, name);
    if (theirs && aside && found == hook->ours)
        return (struct route){theirs, NULL};
    if (theirs && !aside && found && (found == theirs || handle == RTLD_NEXT))
        return (struct route){hook->ours, NULL};
    if (!theirs && (found == hook->ours || (aside && handle == RTLD_NEXT))) {
        /* Our export must not make a function seem to exist that the driver lacks. */
        void *volatile later = onward.jump(RTLD_NEXT, name);
        return (struct route){later, NULL};
    }
    return onward;
}
