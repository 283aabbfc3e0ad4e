#include "shim/loader/driver.h"

#include <dlfcn.h>

struct driver real;

#define ROW(symbol, base, version, twin)                                                           \
    {#symbol, #base, (void *)(symbol), (void **)&real.symbol, version, twin},
static const struct hook cuda_hooks[] = {CUDA_HOOKS(ROW)};
static const struct hook nvml_hooks[] = {NVML_HOOKS(ROW)};

static void *handles[2];
static bool found[2];

const struct hook *hooks_of(enum library library, size_t *count)
{
    *count = library == LIB_CUDA ? COUNT(cuda_hooks) : COUNT(nvml_hooks);
    return library == LIB_CUDA ? cuda_hooks : nvml_hooks;
}

void *driver_symbol(enum library library, const char *name)
{
    void *address = libc_dlsym(LOAD(handles[library]), name);
    if (!address)
        dlerror(); /* ours to clear, or the program would take it for its own */
    return address;
}

#define FIND_CALL(symbol) STORE(*(void **)&real.symbol, driver_symbol(library, #symbol));

/* No lock: a constructor can get here with the loader's own held. Racers store the same values. */
bool driver_find(enum library library, bool may_load)
{
    if (LIKELY(LOAD(found[library])))
        return true;
    KEEP_ERRNO;
    /* Never closed, so the pointers stay good. */
    void *handle = dlopen(library == LIB_CUDA ? "libcuda.so.1" : "libnvidia-ml.so.1",
                          RTLD_LAZY | (may_load ? 0 : RTLD_NOLOAD));
    if (handle) {
        size_t count;
        const struct hook *hooks = hooks_of(library, &count);
        STORE(handles[library], handle);
        for (size_t i = 0; i < count; i++)
            STORE(*hooks[i].theirs, driver_symbol(library, hooks[i].symbol));
        if (library == LIB_CUDA) {
            CUDA_CALLS(FIND_CALL)
        } else {
            NVML_CALLS(FIND_CALL)
        }
        STORE(found[library], true);
    } else {
        dlerror();
    }
    return handle != NULL;
}

void hook_outdated(const struct hook *hook)
{
    static bool warned[COUNT(cuda_hooks) + COUNT(nvml_hooks)];
    size_t index = hook->version ? (size_t)(hook - cuda_hooks)
                                 : COUNT(cuda_hooks) + (size_t)(hook - nvml_hooks);
    if (!SWAP(warned[index], true))
        log_line(LOG_WARNING,
                 "the driver has a newer form of %s than this library knows, and calls to it are "
                 "not limited: upgrade hamipy",
                 hook->base);
}
