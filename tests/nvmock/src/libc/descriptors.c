/* The system calls on a device's descriptor. Each runs with this process's GPU thread held still,
 * and then under the state's lock. */
#include "gpu/gpu.h"
#include "libc/libc.h"
#include "rm/rm.h"
#include "uvm.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static __thread int cancel_state;

static void enter(void)
{
    enum { PATIENCE = 60 };
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    engine_lock();
    if (!state) {
        log_start();
        state_attach(machine_folder());
    }
    while (!state_lock(PATIENCE))
        say("still waiting for the machine: a process may be stopped inside an ioctl");
}

static void leave(void)
{
    state_unlock();
    engine_unlock();
    pthread_setcancelstate(cancel_state, NULL);
}

int device_open(enum node node, int flags)
{
    enter();
    int fd = file_open(node, flags);
    leave();
    return fd;
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    uint32_t file = file_of(fd);
    if (!file)
        return (int)syscall(SYS_ioctl, fd, request, argument);
    int saved = errno;
    enter();
    int error = state->files[file].node == NODE_UVM
                    ? uvm_ioctl(file, (uint32_t)request, argument)
                    : rm_ioctl(file, _IOC_NR(request), _IOC_SIZE(request), argument);
    rm_publish();
    leave();
    errno = error ? error : saved;
    return error ? -1 : 0;
}

EXPORT void *mmap(void *at, size_t length, int prot, int flags, int fd, off_t offset)
{
    uint32_t slot = file_of(fd);
    if (!slot)
        return (void *)syscall(SYS_mmap, at, length, prot, flags, fd, offset);
    enter();
    const struct file *file = &state->files[slot];
    void *mapped = MAP_FAILED;
    if (file->node == NODE_UVM)
        mapped = uvm_mmap(at, length, prot, flags);
    else if (file->map_memory)
        mapped = memory_map(file->map_memory, file->map_offset, at, length, prot, flags);
    else
        errno = EINVAL;
    LOG(LOG_IOCTLS, "mmap fd %d at %p length %#zx: %p", fd, at, length, mapped);
    leave();
    return mapped;
}

EXPORT void *mmap64(void *at, size_t length, int prot, int flags, int fd, off64_t offset)
    __attribute__((alias("mmap")));

/* glibc declares the list as write-only, so GCC takes what the caller put there for unset. */
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

/* In the real driver, a poll() that reports an event also clears it. */
EXPORT int poll(struct pollfd *fds, nfds_t count, int timeout)
{
    int ready = NEXT(poll, "2.2.5")(fds, count, timeout);
    for (nfds_t i = 0; ready > 0 && i < count; i++) {
        char pending[4096];
        if (!(fds[i].revents & POLLIN) || !file_of(fds[i].fd))
            continue;
        (void)!read(fds[i].fd, pending, sizeof pending);
        fds[i].revents = (short)(fds[i].events & (POLLIN | POLLPRI));
    }
    return ready;
}
