#include "slice/setup.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHUNK 65536
#define PAGE 4096
#define REBUILD_WAIT (2 * SECOND)

static uint64_t read_stamp(int fd)
{
    uint64_t stamp;
    return hs_read_at(fd, &stamp, sizeof stamp, EXTENSION_OFFSET) ? stamp : 0;
}

static bool is_sound(int fd)
{
    struct card_state cards[HS_CARDS] = {0};
    if (read_stamp(fd) != EXTENSION_STAMP ||
        pread(fd, cards, sizeof cards, offsetof(struct cache, ours.cards)) < 0)
        return false;
    for (int i = 0; i < HS_CARDS; i++)
        if (cards[i].key && cards[i].key >> KEY_TAG_SHIFT != KEY_TAG)
            return false;
    return true;
}

/* A file that is being created may have its full length already. A longer one is not ours. */
static bool is_blank(int fd, const char *zeros, char *buffer)
{
    ssize_t got = 0;
    for (size_t at = 0; at <= sizeof(struct cache); at += (size_t)got) {
        got = pread(fd, buffer, CHUNK, (off_t)at);
        if (got <= 0 || memcmp(buffer, zeros, (size_t)got) != 0)
            break;
    }
    return got == 0;
}

int setup_lacks_blocks(const struct slice *slice, struct hs_error *error)
{
    return hs_fail(error,
                   "cannot give the cache file %s its disk blocks (%s): free some space, or %s",
                   slice->config.cache, strerror(errno), CACHE_MEND);
}

static int give_blocks(const struct slice *slice, struct hs_error *error)
{
    uint64_t used = 0;
    hs_read_at(slice->fd, &used, sizeof used, offsetof(struct cache, ours.slots_used));
    bool given = blocks_for_slots(slice->fd, (int)min64(used, HS_SLOTS)) == 0;
    return given ? 0 : setup_lacks_blocks(slice, error);
}

static int write_at(const struct slice *slice, const void *data, size_t size, size_t offset,
                    struct hs_error *error)
{
    if (pwrite(slice->fd, data, size, (off_t)offset) == (ssize_t)size)
        return 0;
    return hs_fail(error, "cannot write the cache file %s (%s): " CACHE_MEND, slice->config.cache,
                   strerror(errno));
}

static int write_stamp(const struct slice *slice, struct hs_error *error)
{
    const uint64_t stamp = EXTENSION_STAMP;
    return write_at(slice, &stamp, sizeof stamp, EXTENSION_OFFSET, error);
}

/* The stamp's place is not zero until the very end, or a newcomer could take the file for a new
 * one, and join it while the rest is still being wiped. */
static int wipe(const struct slice *slice, const char *zeros, struct hs_error *error)
{
    _Static_assert(EXTENSION_OFFSET % PAGE == 0, "the stamp begins a page");
    const uint64_t unfinished = EXTENSION_MAGIC; /* version 0 */
    char page[PAGE];
    if (write_at(slice, &unfinished, sizeof unfinished, EXTENSION_OFFSET, error))
        return -1;
    for (size_t at = 0; at < sizeof(struct cache); at += PAGE) {
        size_t start = at == EXTENSION_OFFSET ? at + sizeof unfinished : at;
        size_t size = min64(at + PAGE, sizeof(struct cache)) - start;
        bool blank = hs_read_at(slice->fd, page, size, start) && memcmp(page, zeros, size) == 0;
        if (!blank && write_at(slice, zeros, size, start, error)) /* a hole stays one */
            return -1;
    }
    return 0;
}

static bool maps_file(int pid, const struct slice *slice)
{
    char path[32];
    char line[HS_PATH + 128];
    char inode[32];
    snprintf(path, sizeof path, "/proc/%d/maps", pid);
    snprintf(inode, sizeof inode, " %llu ", (unsigned long long)slice->inode);
    FILE *maps = fopen(path, "re");
    bool found = false;
    while (maps && !found && fgets(line, sizeof line, maps))
        found = strstr(line, inode) && strstr(line, " rw-s ");
    if (maps)
        fclose(maps);
    return found;
}

static int check_unused(const struct slice *slice, const struct hs_snapshot *old,
                        struct hs_error *error)
{
    for (int i = 0; i < old->process_count; i++)
        if (maps_file(old->processes[i].pid, slice))
            return hs_fail(error,
                           "the cache file %s is in use by HAMi-core in pid %d: stop that "
                           "process, or restart the container",
                           slice->config.cache, old->processes[i].pid);
    return 0;
}

/* HAMi-core's limits stay in force for processes that state none. */
static int keep_limits(const struct slice *slice, const struct hs_snapshot *old,
                       struct hs_error *error)
{
    struct card_state cards[HS_CARDS] = {0};
    for (int i = 0; i < HS_CARDS; i++) {
        cards[i].memory.stated = min64(old->cards[i].limit, UINT64_MAX >> TERM_SHIFT) << TERM_SHIFT;
        cards[i].cores.stated = (uint64_t)old->cards[i].cores << TERM_SHIFT;
    }
    const uint32_t priority = old->priority > 0 ? 2 : 1;
    return write_at(slice, cards, sizeof cards, offsetof(struct cache, ours.cards), error) ||
           write_at(slice, &priority, sizeof priority, offsetof(struct cache, ours.priority),
                    error);
}

/* A mistyped path must not cost anybody a file. */
static bool looks_like_cache(int fd)
{
    struct stat status;
    int32_t magic;
    return (hs_read_at(fd, &magic, sizeof magic, 0) && magic == HAMI_MAGIC) ||
           (hs_fstat(fd, &status) == 0 &&
            (status.st_size == HAMI_FILE_SIZE || status.st_size == sizeof(struct cache)));
}

static int rebuild(const struct slice *slice, const char *zeros, struct hs_snapshot *old,
                   struct hs_error *error)
{
    if (!looks_like_cache(slice->fd))
        return hs_fail(error, "%s is not a cache file, and was left as it is: delete it, or %s",
                       slice->config.cache, CACHE_MEND);
    bool adopted = hs_read(slice->fd, old, error) == 0;
    if (adopted && old->format == HS_FORMAT_HAMIPY) { /* so its limits are noise */
        if (old->process_count)
            return hs_fail(error,
                           "the cache file %s is damaged, and in use by pid %d: stop that "
                           "process, or restart the container",
                           slice->config.cache, old->processes[0].pid);
        adopted = false;
    }
    if ((adopted && check_unused(slice, old, error)) || give_blocks(slice, error) ||
        wipe(slice, zeros, error))
        return -1;
    return (adopted && keep_limits(slice, old, error)) || write_stamp(slice, error) ? -1 : 0;
}

/* The one step that needs a lock. It is met only in a file that is damaged or HAMi-core's. */
static int rebuild_once(struct slice *slice, const char *zeros, struct hs_error *error)
{
    uint64_t deadline = hs_now() + REBUILD_WAIT;
    int failure;
    while ((failure = lock_take(slice->fd, EXTENSION_OFFSET, &slice->posix_locks)) == EAGAIN &&
           hs_now() < deadline)
        hs_sleep(MS);
    if (failure)
        return hs_fail(error, "cannot lock the cache file %s to repair it (%s): delete it, or %s",
                       slice->config.cache, strerror(failure), CACHE_MEND);
    int result = 0;
    if (!is_sound(slice->fd)) {
        struct hs_snapshot *old = malloc(sizeof *old);
        result = old ? rebuild(slice, zeros, old, error) : hs_fail(error, "out of host memory");
        free(old);
    }
    lock_drop(slice->fd, EXTENSION_OFFSET, slice->posix_locks);
    return result;
}

int setup_file(struct slice *slice, struct hs_error *error)
{
    if (is_sound(slice->fd))
        return give_blocks(slice, error);
    uint64_t stamp = read_stamp(slice->fd);
    if (stamp << 16 == EXTENSION_MAGIC << 16 && stamp >> 48 > EXTENSION_VERSION)
        return hs_fail(error,
                       "the cache file %s is from a newer hamipy (format %u): upgrade, or %s",
                       slice->config.cache, (unsigned)(stamp >> 48), CACHE_MEND);
    char *zeros = calloc(2, CHUNK);
    if (!zeros)
        return hs_fail(error, "out of host memory");
    /* The stamp is the first thing written to a blank file, so whoever finds anything else there
     * and then still no stamp knows that the file is not merely being created. */
    int result = 0;
    if (is_blank(slice->fd, zeros, zeros + CHUNK))
        result = give_blocks(slice, error) ? -1 : write_stamp(slice, error);
    else if (!is_sound(slice->fd))
        result = rebuild_once(slice, zeros, error);
    free(zeros);
    return result;
}

void setup_header(struct cache *cache)
{
    struct hami_head *head = &cache->head;
    struct hami_tail *tail = &cache->tail;
    /* Values out of these ranges crash HAMi's released monitors. */
    if (LOAD(head->device_count) > HS_CARDS)
        STORE(head->device_count, 0);
    if ((uint32_t)LOAD(tail->slot_count) > HS_SLOTS)
        STORE(tail->slot_count, slots_used(&cache->ours));
    STORE(tail->priority, LOAD(cache->ours.priority) != 1);
    STORE(tail->last_kernel_time, hs_wall_clock() / SECOND);
    STORE(cache->kept_by_us, 1);
    STORE(head->major, 1);
    STORE(head->minor, 2);
    if (LOAD(head->magic) == HAMI_MAGIC)
        return;
    /* We never take these, but HAMi-core does if the operator goes back to it. */
    sem_init(&head->lock, 1, 1);
    sem_init(&tail->post_init, 1, 1);
    for (int i = 0; i < HS_CARDS; i++) {
        uint64_t unset = 0;
        CAS(head->sm_limit[i], unset, 100);
    }
    STORE(tail->utilization_switch, 1);
    STORE(tail->recent_kernel, 2);
    STORE(head->magic, HAMI_MAGIC);
}
