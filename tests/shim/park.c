/* A preload that stops its process before the Nth of the calls that change or lock a file. */
#undef _GNU_SOURCE /* or signal.h would declare the functions below, with their true types */
#include <signal.h>
#include <sys/syscall.h>

long syscall(long number, ...);

static __thread int remaining;

void park_before(int calls)
{
    remaining = calls;
}

#define PARKS(name, number)                                                                        \
    long name(long a, long b, long c, long d)                                                      \
    {                                                                                              \
        if (remaining && !--remaining)                                                             \
            raise(SIGSTOP);                                                                        \
        return syscall(number, a, b, c, d);                                                        \
    }

PARKS(fallocate, SYS_fallocate)
PARKS(fchmod, SYS_fchmod)
PARKS(fcntl, SYS_fcntl)
PARKS(madvise, SYS_madvise)
PARKS(pwrite, SYS_pwrite64)
