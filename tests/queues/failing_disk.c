/* A preload that fails writes under $HAMIPY_HOME. $FAULTS is a file of four numbers that all
 * processes share: the writes so far, the first and the last to fail, and the error. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static struct {
    int count, first, last, error;
} *faults;

__attribute__((constructor)) static void attach(void)
{
    FILE *file = fopen(getenv("FAULTS"), "r+");
    faults = mmap(NULL, sizeof *faults, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
    fclose(file);
}

static int fails(const char *path)
{
    const char *home = getenv("HAMIPY_HOME");
    if (!faults || !home || strncmp(path, home, strlen(home)) != 0)
        return 0;
    int number = __atomic_add_fetch(&faults->count, 1, __ATOMIC_SEQ_CST);
    return number >= faults->first && number <= faults->last ? errno = faults->error : 0;
}

static int fails_on(int fd)
{
    char link[32], path[PATH_MAX] = "";
    struct stat status;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (fstat(fd, &status) || !S_ISREG(status.st_mode) || readlink(link, path, sizeof path - 1) < 0)
        return 0;
    return fails(path);
}

static int fails_to_make(const char *path)
{
    return access(path, F_OK) ? fails(path) : 0;
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

ssize_t write(int fd, const void *data, size_t size)
{
    return fails_on(fd) ? -1 : REAL(write)(fd, data, size);
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at)
{
    return fails_on(fd) ? -1 : REAL(pwrite64)(fd, data, size, at);
}

/* Nothing here outlives a power cut, so the disk need not be waited for. */
int fdatasync(int fd)
{
    return fails_on(fd) ? -1 : 0;
}

int fsync(int fd)
{
    return fdatasync(fd);
}

int posix_fallocate64(int fd, off64_t at, off64_t size)
{
    return fails_on(fd) ? errno : REAL(posix_fallocate64)(fd, at, size);
}

int posix_fallocate(int fd, off_t at, off_t size)
{
    return posix_fallocate64(fd, at, size);
}

int mkdir(const char *path, mode_t mode)
{
    return fails_to_make(path) ? -1 : REAL(mkdir)(path, mode);
}

int mkfifo(const char *path, mode_t mode)
{
    return fails_to_make(path) ? -1 : REAL(mkfifo)(path, mode);
}

int open64(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return flags & O_CREAT && fails_to_make(path) ? -1 : REAL(open64)(path, flags, mode);
}
