/* Telling whether an open file still is, in any process. A lock that is taken through a descriptor
 * lasts until the last copy of that descriptor is closed, wherever the copies have gone. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "slice/slice.h"

#define NVIDIA_MAJOR 195

static uint64_t identity_of(int fd)
{
    struct stat status;
    return hs_fstat(fd, &status) == 0 ? status.st_ino ^ (uint64_t)status.st_dev << 32 : 0;
}

void tether_tie(struct tether *tether, int fd)
{
    static uint64_t serial;
    char link[32];
    bool posix_locks = false;
    *tether = (struct tether){.file = identity_of(fd)};
    /* Even, so that two locks are never adjacent, and merged. */
    tether->offset = (hs_now() * UINT64_C(0x9e3779b97f4a7c15) + (ADD(serial, 1) << 32)) >> 3 << 1;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, tether->path, sizeof tether->path);
    if (length <= 0 || length == sizeof tether->path ||
        lock_take(fd, tether->offset, &posix_locks) != 0 || posix_locks)
        tether->path[0] = '\0';
}

/* The path comes from the cache file, and to open a device can be to act on it. */
static bool is_safe_to_open(int fd)
{
    struct stat status;
    return hs_fstat(fd, &status) == 0 && !S_ISBLK(status.st_mode) &&
           (!S_ISCHR(status.st_mode) || major(status.st_rdev) == NVIDIA_MAJOR);
}

enum tether_state tether_state(const struct tether *tether)
{
    char path[sizeof tether->path];
    hs_copy_text(path, tether->path, sizeof path);
    /* O_PATH first: in another container the path leads to another file, which is left alone. */
    int fd = open(path, O_PATH | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? TETHER_UNSEEN : TETHER_OPEN;
    bool same = identity_of(fd) == tether->file && is_safe_to_open(fd);
    hs_close(fd);
    if (!same)
        return TETHER_UNSEEN;
    fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    bool held = fd < 0 || lock_is_held(fd, tether->offset);
    if (fd >= 0)
        hs_close(fd);
    return held ? TETHER_OPEN : TETHER_CLOSED;
}

/* A lock is no obstacle to the open file that took it, and to that one alone. */
bool tether_leads_to(const struct tether *tether, int fd)
{
    return identity_of(fd) == tether->file && !lock_is_held(fd, tether->offset) &&
           tether_state(tether) == TETHER_OPEN;
}
