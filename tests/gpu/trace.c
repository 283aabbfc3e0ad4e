/* A preload that prints the context calls which a program makes through the resolver, and answers
 * cuDeviceTotalMem with 1234 MiB. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

typedef int (*function)(void *, void *, void *, void *, void *);

#define TRACED(X)                                                                                  \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuDevicePrimaryCtxReset) X(cuCtxCreate) X(cuCtxDestroy) X(cuDeviceTotalMem)

#define WRAPPER(name)                                                                              \
    static function real_##name;                                                                   \
    static int name(void *a, void *b, void *c, void *d, void *e)                                   \
    {                                                                                              \
        int result = real_##name(a, b, c, d, e);                                                   \
        fprintf(stderr, "trace: %s = %d\n", #name, result);                                        \
        if (strcmp(#name, "cuDeviceTotalMem") == 0)                                                \
            *(size_t *)a = (size_t)1234 << 20;                                                     \
        return result;                                                                             \
    }
TRACED(WRAPPER)

static int (*real_resolver)(const char *, void **, int, unsigned long, void *);

static int resolver(const char *wanted, void **out, int version, unsigned long flags, void *status)
{
    int result = real_resolver(wanted, out, version, flags, status);
    if (result || !*out)
        return result;
    if (strcmp(wanted, "cuGetProcAddress") == 0 && version >= 12000)
        *out = resolver;
#define SUBSTITUTE(name)                                                                           \
    if (strcmp(wanted, #name) == 0)                                                                \
        real_##name = *out, *out = name;
    TRACED(SUBSTITUTE)
    return result;
}

void *dlsym(void *handle, const char *name)
{
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    real = real ? real : dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
    if (strcmp(name, "cuGetProcAddress_v2") != 0)
        return real(handle, name);
    real_resolver = real(handle, name);
    return real_resolver ? resolver : NULL;
}
