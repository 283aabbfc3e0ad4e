/* A preload that makes the kernel seem to lack what a sandboxed one may. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FIRST_SLOT 2040448

int refusals;

static int refuse(void)
{
    refusals++;
    errno = EINVAL;
    return -1;
}

#ifdef NO_OFD_LOCKS
int fcntl(int fd, int command, ...)
{
    va_list arguments;
    va_start(arguments, command);
    struct flock *lock = va_arg(arguments, struct flock *);
    va_end(arguments);
    /* The simulator's own locks lie lower, and are let through. */
    if ((command == F_OFD_SETLK || command == F_OFD_GETLK) && lock->l_start >= FIRST_SLOT)
        return refuse();
    return (int)syscall(SYS_fcntl, fd, command, lock);
}
#else
int madvise(void *start, size_t size, int advice)
{
    return advice == MADV_DONTFORK && size == 1 ? refuse()
                                                : (int)syscall(SYS_madvise, start, size, advice);
}
#endif
