/* A process with no work never wakes, and so cannot notice that its cache file was deleted. Whoever
 * makes the file again looks for such processes, or the slice would have two budgets. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "slice/slice.h"

#define MOST_WAIT SECOND

static bool has_users(int fd, const struct cache *old)
{
    for (int i = 0; i < slots_used(&old->ours); i++)
        for (int card = 0; LOAD(old->slots[i].state) == SLOT_JOINED && card < HS_CARDS; card++)
            if (held_bytes(&old->slots[i].on[card]) && lock_is_held(fd, slot_offset(i)))
                return true;
    return false;
}

/* A call for room wakes them, and each leaves the old file once its charge is in the new one. */
static bool call_members(int folder, const char *name)
{
    struct hs_error error;
    int fd = openat(folder, name, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return false;
    const struct format *format = format_of(fd, &error);
    struct cache *old = format && format->name == HS_FORMAT_HAMIPY
                            ? mmap(NULL, sizeof *old, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                            : MAP_FAILED;
    if (old != MAP_FAILED) {
        room_call(old);
        uint64_t deadline = hs_now() + MOST_WAIT;
        while (has_users(fd, old) && hs_now() < deadline)
            hs_sleep(MS);
        munmap(old, sizeof *old);
    }
    close(fd);
    return old != MAP_FAILED;
}

static bool search_process(const char *pid, const char *wanted)
{
    char text[HS_PATH + 16];
    snprintf(text, sizeof text, "/proc/%s/fd", pid);
    DIR *descriptors = opendir(text);
    int folder = descriptors ? dirfd(descriptors) : -1;
    bool found = false;
    for (const struct dirent *entry; folder >= 0 && !found && (entry = readdir(descriptors));) {
        ssize_t length = readlinkat(folder, entry->d_name, text, sizeof text);
        found = length == (ssize_t)strlen(wanted) && memcmp(text, wanted, (size_t)length) == 0 &&
                call_members(folder, entry->d_name);
    }
    if (descriptors)
        closedir(descriptors);
    return found;
}

void deleted_call_members(const char *path)
{
    char wanted[HS_PATH + 16];
    char *resolved = realpath(path, NULL);
    snprintf(wanted, sizeof wanted, "%s (deleted)", resolved ? resolved : path);
    free(resolved);
    DIR *processes = opendir("/proc");
    for (const struct dirent *entry; processes && (entry = readdir(processes));)
        if (entry->d_name[0] >= '1' && entry->d_name[0] <= '9' &&
            search_process(entry->d_name, wanted))
            break;
    if (processes)
        closedir(processes);
}

/* A file that went with its folder was cleaned away, and is not made again. */
bool deleted_is_to_be_remade(const struct slice *slice)
{
    char folder[HS_PATH];
    hs_copy_text(folder, slice->config.cache, sizeof folder);
    char *slash = strrchr(folder, '/');
    if (slash)
        slash[1] = '\0';
    return slice_orphaned(slice) && access(folder, W_OK) == 0;
}
