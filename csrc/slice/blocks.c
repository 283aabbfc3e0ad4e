/* The cache file is sparse, so that a finished pod leaves little on its node. On a full disk, a
 * store into a hole is a SIGBUS, and on tmpfs so is a load. So either a slice keeps to a few parts
 * of the file, which have their blocks, or the whole file has them. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "compat/locks.h"
#include "slice/slice.h"

#define FIRST_SLOTS 10
#define BLOCK 4096
#define MIRROR(slot) (offsetof(struct cache, mirrors) + (size_t)(slot) * sizeof(struct hami_slot))
#define SLOT(index) (offsetof(struct cache, slots) + (size_t)(index) * sizeof(struct slot))
#define POPULATE_WRITE 23 /* of madvise, from Linux 5.14 */

/* The rest of the last one's block holds the first loans. */
static const struct part {
    size_t start, end;
} first_parts[] = {
    {0, MIRROR(FIRST_SLOTS)},
    {offsetof(struct cache, tail), HAMI_FILE_SIZE},
    {offsetof(struct cache, notes), SLOT(FIRST_SLOTS)},
    {sizeof(struct cache) - 1, sizeof(struct cache)},
};

static bool has_at_least(int fd, size_t length, size_t on_disk)
{
    struct stat status;
    return hs_fstat(fd, &status) == 0 && (size_t)status.st_size >= length &&
           (size_t)status.st_blocks * 512 >= on_disk;
}

/* Not posix_fallocate: its emulation writes zeros under processes that are already running. Where
 * blocks cannot be reserved, the file only gets its length. */
static int give(int fd, struct part part)
{
    size_t length = part.end > sizeof(struct cache) ? MAPPED_SIZE : sizeof(struct cache);
    if (fallocate(fd, 0, (off_t)part.start, (off_t)(part.end - part.start)) == 0)
        return 0;
    if (errno != EOPNOTSUPP)
        return -1;
    return has_at_least(fd, length, 0) ? 0 : ftruncate(fd, (off_t)length);
}

/* A full XFS refuses to give even the blocks that a file has already. */
static int give_all(int fd, size_t length)
{
    return has_at_least(fd, length, length) ? 0 : give(fd, (struct part){0, length});
}

int blocks_for_slots(int fd, int count)
{
    size_t on_disk = 0;
    int failure = 0;
    if (count > FIRST_SLOTS)
        return give_all(fd, sizeof(struct cache));
    for (const struct part *part = first_parts; part < first_parts + COUNT(first_parts); part++) {
        on_disk += ((part->end - 1) / BLOCK - part->start / BLOCK + 1) * BLOCK;
        failure = give(fd, *part) ? errno : failure;
    }
    errno = failure;
    return !failure || has_at_least(fd, sizeof(struct cache), on_disk) ? 0 : -1;
}

int blocks_for_loans(int fd, size_t count)
{
    const size_t start = sizeof(struct cache);
    const size_t end = start + min64(count, MOST_LOANS) * sizeof(struct loan);
    if (end > (start / BLOCK + 1) * BLOCK)
        return give_all(fd, MAPPED_SIZE);
    return has_at_least(fd, end, 0) ? 0 : give(fd, (struct part){start, end});
}

/* ext4 and XFS cache a file in units of up to 2 MiB, and a store needs blocks for all of its unit.
 * A page that is locked stays in the unit that it has now, however others read the file. */
int blocks_pin(int fd, struct cache *cache)
{
    bool pinned = madvise(cache, MAPPED_SIZE, MADV_RANDOM) == 0;
    for (const struct part *part = first_parts; part < first_parts + COUNT(first_parts); part++) {
        size_t start = part->start & -(size_t)getpagesize();
        char *address = (char *)cache + start;
        pinned = pinned && mlock(address, part->end - start) == 0 &&
                 (madvise(address, part->end - start, POPULATE_WRITE) == 0 || errno == EINVAL);
    }
    return pinned ? 0 : give_all(fd, sizeof(struct cache));
}

/* Where the last byte from `start` to `end` that is not zero ends, counted from `start`. */
static size_t written_length(int fd, size_t start, size_t end)
{
    uint64_t words[1024];
    size_t length = 0;
    for (off_t at = (off_t)start; (size_t)at < end; at += (off_t)sizeof words) {
        off_t data = lseek(fd, at, SEEK_DATA);
        at = data > at ? data : at;
        ssize_t got = pread(fd, words, min64(sizeof words, excess(end, (size_t)at)), at);
        for (ssize_t i = 0; i < got / (ssize_t)sizeof *words; i++)
            length = words[i] ? (size_t)at - start + (size_t)(i + 1) * sizeof *words : length;
    }
    return length;
}

int blocks_slots_written(int fd)
{
    size_t mirrors = written_length(fd, MIRROR(0), MIRROR(HS_SLOTS));
    size_t slots = written_length(fd, slot_offset(0), slot_offset(HS_SLOTS));
    return (int)max64((mirrors + sizeof(struct hami_slot) - 1) / sizeof(struct hami_slot),
                      (slots + sizeof(struct slot) - 1) / sizeof(struct slot));
}

static int punch(int fd, size_t start, size_t end)
{
    return fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)start,
                     (off_t)(end - start));
}

static bool zero_word(int fd, size_t offset, size_t size)
{
    return pwrite(fd, &(uint64_t){0}, size, (off_t)offset) == (ssize_t)size;
}

static bool forget_processes(int fd)
{
    bool done = zero_word(fd, offsetof(struct cache, ours.slots_used), sizeof(uint64_t)) &&
                zero_word(fd, offsetof(struct cache, ours.loans_used), sizeof(uint64_t)) &&
                zero_word(fd, offsetof(struct cache, tail.slot_count), sizeof(int32_t));
    for (size_t card = 0; card < HS_CARDS; card++) {
        size_t state = offsetof(struct cache, ours.cards) + card * sizeof(struct card_state);
        done &= zero_word(fd, state + offsetof(struct card_state, ledger), sizeof(uint64_t)) &&
                zero_word(fd, state + offsetof(struct card_state, orphans), sizeof(uint64_t));
    }
    return done && !punch(fd, MIRROR(0), MIRROR(HS_SLOTS)) &&
           !punch(fd, HAMI_FILE_SIZE, offsetof(struct cache, notes)) &&
           !punch(fd, slot_offset(0), MAPPED_SIZE + MIB);
}

bool hs_trim(int fd)
{
    struct hs_error error;
    const struct format *format = format_of(fd, &error);
    struct flock slots = {.l_type = F_WRLCK, .l_start = (off_t)slot_offset(0)};
    if (!format || format->name != HS_FORMAT_HAMIPY || fcntl(fd, F_OFD_SETLK, &slots) != 0)
        return false;
    bool done = forget_processes(fd);
    slots.l_type = F_UNLCK;
    fcntl(fd, F_OFD_SETLK, &slots);
    return done;
}
