/* The functions of libc that we stand in for. */
#include <dlfcn.h>

#include "shim/loader/driver.h"

#ifdef __aarch64__
#define OLDEST_GLIBC "GLIBC_2.17"
#else
#define OLDEST_GLIBC "GLIBC_2.2.5"
#endif

/* Marks this library, under any file name. The value is the cache file's format. */
EXPORT const int hamipy_enforcer = EXTENSION_VERSION;

static dlsym_function *own, *onward;

EARLY dlsym_function *next_dlsym(void)
{
    if (UNLIKELY(!LOAD(onward))) {
        dlsym_function *libc = (dlsym_function *)dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
        STORE(own, libc);
        STORE(onward, (dlsym_function *)libc(RTLD_NEXT, "dlsym")); /* perhaps another interposer */
    }
    return LOAD(onward);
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

struct next next;

void next_find(void)
{
    STORE(next.ioctl, libc_dlsym(RTLD_NEXT, "ioctl"));
    STORE(next.close, libc_dlsym(RTLD_NEXT, "close"));
}
