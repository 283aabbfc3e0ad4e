/* The functions of libc that lead to the driver. Every process of a container calls them, so all
 * that is not NVIDIA's is passed on at once. */
#include <dlfcn.h>
#include <string.h>
#include <sys/ioctl.h>

#include "shim/hooks/hook.h"
#include "shim/views/views.h"

static __attribute__((noinline)) int ioctl_slowly(int fd, unsigned long request, void *argument,
                                                  const void *caller)
{
    struct ioctl ioctl = {fd, request, argument, .caller = caller};
    int before = errno;
    if (!LOAD(next.ioctl)) /* another library's constructor has run before ours */
        next_find();
    if (_IOC_TYPE(request) != RM_MAGIC || !argument)
        return next.ioctl(fd, request, argument);
    int result = kernel_request(&ioctl);
    if (result == 0 && ioctl.number == RM_CONTROL && ioctl.size == sizeof(struct rm_control))
        view_control(ioctl.call, caller);
    if (ioctl.charged && serving != HS_CONTEXT + 1) /* there may never be a context */
        watcher_start();
    if (result >= 0)
        errno = before;
    return result;
}

/* Declared without the dots, which make no difference on our processors but rule out a jump. */
EXPORT int hooked_ioctl(int fd, unsigned long request, void *argument) __asm__("ioctl");

int hooked_ioctl(int fd, unsigned long request, void *argument)
{
    if (UNLIKELY(_IOC_TYPE(request) == RM_MAGIC || !next.ioctl))
        return ioctl_slowly(fd, request, argument, __builtin_return_address(0));
    return next.ioctl(fd, request, argument);
}

/* It may be a vfork child's, or a signal handler's with a lock held. A later sweep sees to it. */
EXPORT int close(int fd)
{
    if (UNLIKELY(!next.close))
        next_find();
    if (LIKELY(!LOAD(WATCHED(fd))) || locks_held || !CAS(WATCHED(fd), (int){getpid()}, 0))
        return next.close(fd);
    int result = next.close(fd);
    KEEP_ERRNO;
    kernel_sweep();
    return result;
}

static CUresult refuse_to_start(void)
{
    LOG_ONCE(LOG_ERROR, "a second copy of libcuda is refused, since its memory would escape the "
                        "limit here: let the program use one copy");
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* The gate's door, if the process has one and the look-up leads to libcuda or to our hook. */
static void *door_for(void *handle, const char *name)
{
    if (!driver_find(LIB_CUDA, false) || stands_aside() || !LOAD(gate_wanted))
        return NULL;
    void *theirs = driver_symbol(LIB_CUDA, name);
    void *found = handle == RTLD_NEXT ? theirs : libc_dlsym(handle, name);
    bool is_drivers = theirs && (found == theirs || found == resolver_substitute("", theirs));
    return is_drivers ? gate_find(name) : NULL;
}

static __attribute__((noinline)) struct route route(void *handle, const char *name, void *caller)
{
    if (UNLIKELY(LOAD(gate.bell)) && !locks_held) {
        KEEP_ERRNO;
        libraries_gate(false);
    }
    if (handle != RTLD_DEFAULT && handle != RTLD_NEXT) {
        KEEP_ERRNO;
        bool starts = !strcmp(name, "cuInit") || !strncmp(name, "cuGetProcAddress", 16);
        libcuda_rebind(handle);
        starts = starts && libcuda_is_another(handle, caller) && !unhooked_driver_is_limited();
        if (starts && libc_dlsym(handle, name))
            return (struct route){refuse_to_start, NULL};
    }
    if (is_cuda_name(name)) {
        void *door = door_for(handle, name);
        return door ? (struct route){door, NULL}
                    : lookup_driver_name(handle, name, LIB_CUDA, stands_aside);
    }
    if (!strncmp(name, "nvml", 4))
        return lookup_driver_name(handle, name, LIB_NVML, stands_aside);
    return (struct route){NULL, next_dlsym()};
}

/* dlsym_entry.S calls this. */
EARLY struct route dlsym_route(void *handle, const char *name, void *caller)
{
    bool may_be_drivers = (name[0] == 'c' && name[1] == 'u') || (name[0] == 'n' && name[1] == 'v');
    if (may_be_drivers || LOAD(gate.bell) || (handle != RTLD_DEFAULT && handle != RTLD_NEXT))
        return route(handle, name, caller);
    return (struct route){NULL, next_dlsym()};
}
