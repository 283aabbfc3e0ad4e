/* The cache file is sparse, so that a finished pod leaves little on its node. On a full disk, a
 * store into a hole is a SIGBUS, and on tmpfs so is a load. A part therefore gets its blocks before
 * any process may reach it through a mapping. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "compat/locks.h"
#include "slice/slice.h"

/* So many processes can join even once the disk is full. */
#define FIRST_SLOTS 4

static size_t mirror_offset(int slot)
{
    return offsetof(struct cache, mirrors) + (size_t)slot * sizeof(struct hami_slot);
}

/* Not posix_fallocate: its emulation writes zeros under processes that are already running. Where
 * blocks cannot be reserved, the file only gets the length `whole`. */
static int give(int fd, size_t start, size_t end, size_t whole)
{
    struct stat status;
    if (fallocate(fd, 0, (off_t)start, (off_t)(end - start)) == 0)
        return 0;
    if (errno != EOPNOTSUPP || hs_fstat(fd, &status) != 0)
        return -1;
    return (size_t)status.st_size >= whole ? 0 : ftruncate(fd, (off_t)whole);
}

int blocks_for_slots(int fd, int count)
{
    const size_t whole = sizeof(struct cache);
    count = count < FIRST_SLOTS ? FIRST_SLOTS : count;
    return give(fd, 0, mirror_offset(count), whole) ||
           give(fd, offsetof(struct cache, tail), HAMI_FILE_SIZE, whole) ||
           give(fd, offsetof(struct cache, notes), slot_offset(count), whole) ||
           give(fd, whole - 1, whole, whole);
}

int blocks_for_loans(int fd, size_t count)
{
    const size_t start = sizeof(struct cache);
    return give(fd, start, start + min64(count, MOST_LOANS) * sizeof(struct loan), MAPPED_SIZE);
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
    size_t mirrors = written_length(fd, mirror_offset(0), mirror_offset(HS_SLOTS));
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
    return done && !punch(fd, mirror_offset(0), mirror_offset(HS_SLOTS)) &&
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
