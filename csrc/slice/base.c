#include "slice/base.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int hs_fail(struct hs_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    for (char *c = error->text; *c; c++) /* outside text must not break the line */
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = '?';
    return -1;
}

void hs_copy_text(char *to, const char *from, size_t size)
{
    size_t length = strnlen(from, size - 1);
    memcpy(to, from, length);
    memset(to + length, 0, size - length);
}

int hs_above_streams(int fd)
{
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int failure = moved < 0 ? errno : 0;
    close(fd);
    errno = failure;
    return moved;
}

int hs_fstat(int fd, struct stat *status)
{
    return (int)syscall(SYS_fstat, fd, status);
}

void hs_close(int fd)
{
    syscall(SYS_close, fd);
}

bool hs_read_at(int fd, void *buffer, size_t size, size_t offset)
{
    return pread(fd, buffer, size, (off_t)offset) == (ssize_t)size;
}

static uint64_t read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

uint64_t hs_now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

uint64_t hs_wall_clock(void)
{
    return read_clock(CLOCK_REALTIME);
}

static struct timespec span(uint64_t ns)
{
    return (struct timespec){(time_t)(ns / SECOND), (long)(ns % SECOND)};
}

void hs_sleep(uint64_t ns)
{
    struct timespec time = span(ns);
    syscall(SYS_nanosleep, &time, NULL); /* unlike libc's, not a cancellation point */
}

void hs_futex_wait(uint32_t *word, uint32_t value, uint64_t ns)
{
    struct timespec time = span(ns);
    syscall(SYS_futex, word, FUTEX_WAIT, value, &time, NULL, 0);
}

void hs_futex_wake(uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
