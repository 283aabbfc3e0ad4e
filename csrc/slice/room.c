/* Calls for room. A process that is refused raises a word in the cache file, on which the others'
 * watchers sleep. Each gives back its idle memory, and writes the call's number in its slot. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "slice/slice.h"

uint32_t room_call(struct cache *cache)
{
    uint32_t call = ADD(cache->ours.room_wanted, 1);
    hs_futex_wake(&cache->ours.room_wanted);
    return call;
}

/* False, too, for a process that we cannot see. */
static bool is_stopped(const struct slot *peer, const struct slot *self)
{
    char text[128];
    if (LOAD(peer->pid_namespace) != LOAD(self->pid_namespace))
        return false;
    snprintf(text, sizeof text, "/proc/%d/stat", LOAD(peer->pid));
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';
    const char *name_end = strrchr(text, ')');
    return name_end && (strncmp(name_end, ") T", 3) == 0 || strncmp(name_end, ") t", 3) == 0);
}

/* What a process could give back at the very most. On the fallback, unannounced memory may have
 * gone already. */
static uint64_t idle_at_most(const struct cache *cache, int slot, int entry)
{
    const struct slot *peer = &cache->slots[slot];
    const uint32_t *by_kind = peer->on[entry].by_kind;
    uint64_t units = (uint64_t)LOAD(by_kind[HS_POOLS]) + LOAD(by_kind[HS_GRAPHS]);
    if (LOAD(peer->memory_path) != HS_MEMORY_KERNEL)
        units += LOAD(by_kind[HS_UNANNOUNCED]);
    return LOAD(cache->mirrors[slot].memory[entry].parked) ? 0 : units << UNIT_SHIFT;
}

bool room_is_awaited(const struct slice *slice, int entry, uint32_t call)
{
    for (int i = 0; i < slots_used(&slice->cache->ours); i++) {
        const struct slot *peer = &slice->cache->slots[i];
        if (i != slice->slot && (int32_t)(call - LOAD(peer->trimmed)) > 0 &&
            idle_at_most(slice->cache, i, entry) &&
            !is_stopped(peer, &slice->cache->slots[slice->slot]))
            return true;
    }
    return false;
}

uint64_t room_at_most(const struct slice *slice, int entry)
{
    uint64_t idle = 0;
    for (int i = 0; i < slots_used(&slice->cache->ours); i++)
        idle += i == slice->slot ? 0 : idle_at_most(slice->cache, i, entry);
    return idle;
}
