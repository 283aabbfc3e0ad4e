/* Open files of the device nodes, and the end of what a closed one owned. */
#include "state/state.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Opens the slot's FIFO if no process has it, and drops what its last opener left. */
static int claim(uint32_t slot, int flags)
{
    struct file *file = &state->files[slot];
    char name[32], path[PATH_MAX];
    snprintf(name, sizeof name, "file-%u", slot);
    state_path(path, name);
    if (!file->inode)
        mkfifo(path, 0666);
    int fd = raw_open(path, O_RDWR | O_NONBLOCK | flags);
    if (fd < 0)
        return -1;
    if (flock(fd, LOCK_EX | LOCK_NB)) {
        close(fd);
        errno = EWOULDBLOCK;
        return -1;
    }
    for (struct object *object = NULL; file->owns && (object = object_after(object));)
        if (object->file == slot)
            object_free(object);
    IN_ORDER();
    file->owns = false;
    file->node = NODE_NONE;
    return fd;
}

static void reap_files(bool all)
{
    for (uint32_t slot = 1; slot < COUNT(state->files) && state->files[slot].inode; slot++) {
        const struct file *file = &state->files[slot];
        int fd = file->owns || (all && file->node) ? claim(slot, O_CLOEXEC) : -1;
        if (fd < 0)
            continue;
        flock(fd, LOCK_UN); /* another thread's fork may have copied the descriptor */
        close(fd);
    }
}

/* Nothing tells us of a close, so this is called before any answer that could depend on one. */
void reap(void)
{
    reap_files(false);
}

/* Fails with EWOULDBLOCK if no slot is known to be free. */
static int open_free_slot(enum node node, int flags)
{
    for (uint32_t slot = 1; slot < COUNT(state->files); slot++) {
        struct file *file = &state->files[slot];
        if (file->node)
            continue;
        int fd = claim(slot, flags & O_CLOEXEC);
        if (fd < 0 && errno == EWOULDBLOCK)
            continue;
        struct stat status;
        if (fd < 0 || fstat(fd, &status))
            return -1;
        file->inode = status.st_ino;
        file->map_memory = file->export_count = 0;
        memset(file->export_metadata, 0, sizeof file->export_metadata);
        file->node = node;
        return fd;
    }
    errno = EWOULDBLOCK;
    return -1;
}

int file_open(enum node node, int flags)
{
    process_self();
    int fd = open_free_slot(node, flags);
    if (fd < 0 && errno == EWOULDBLOCK) {
        reap_files(true);
        fd = open_free_slot(node, flags);
    }
    if (fd < 0 && errno == EWOULDBLOCK)
        die_full("open device files", COUNT(state->files) - 1);
    LOG(LOG_IOCTLS, "open node %d: fd %d", node, fd);
    return fd;
}

/* The descriptor's slot, or 0 if it is not a device's. It needs no lock. */
uint32_t file_of(int fd)
{
    struct stat status;
    int saved = errno;
    bool ours = state && fd >= 0 && !syscall(SYS_fstat, fd, &status) && S_ISFIFO(status.st_mode) &&
                status.st_dev == folder_device;
    errno = saved;
    for (uint32_t slot = 1; ours && slot < COUNT(state->files); slot++)
        if (state->files[slot].inode == status.st_ino)
            return slot;
    return 0;
}
