/* Every tenant of the node can write this page, so it is read with pread, each mark is checked and
 * expires, and nothing is locked. Losing the page only makes the bills too high. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "slice/budget.h"

#define MARKS 128
#define MARK_LIFE (40 * MS)
#define REFRESH (10 * MS)
#define FLAGS (O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY)

struct mark {
    uint64_t time;
    uint32_t owner;
    uint16_t weight, flags;
    uint64_t check;
};

static uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 31) * UINT64_C(0x9e3779b97f4a7c15);
    return (value ^ value >> 29) * UINT64_C(0xd6e8feb86659fd93);
}

/* The place is part of it, so that a mark copied over the page does not become a crowd. */
static uint64_t check_of(const struct mark *mark, uint32_t place)
{
    uint64_t rest = (uint64_t)mark->owner << 32 | (uint64_t)mark->weight << 16 | mark->flags;
    return mix(mix(mark->time + place + 1) ^ rest);
}

static bool is_live(const struct mark *mark, uint32_t place, uint64_t now)
{
    return now - mark->time + MARK_LIFE < 2 * MARK_LIFE && mark->check == check_of(mark, place);
}

void busy_make_folder(const char *folder)
{
    if (mkdir(folder, 0777) == 0)
        chmod(folder, 01777);
}

void busy_start(struct busy_page *page, const char *folder, const char *uuid, uint64_t seed)
{
    *page = (struct busy_page){.fd = -1, .owner = (uint32_t)(mix(seed) >> 32)};
    page->place = page->owner % MARKS;
    busy_make_folder(folder);
    snprintf(page->path, sizeof page->path, "%s/hamipy-%s.busy", folder, uuid);
}

/* The program may have closed the descriptor, and have a file of its own under that number. */
static bool still_open(const struct busy_page *page, struct stat *status)
{
    return page->fd >= 0 && hs_fstat(page->fd, status) == 0 && status->st_dev == page->device &&
           status->st_ino == page->inode;
}

static bool reopen(struct busy_page *page)
{
    struct stat status;
    int opened = open(page->path, FLAGS);
    if (opened < 0 && errno == ENOENT &&
        (opened = open(page->path, FLAGS | O_CREAT | O_EXCL, 0666)) >= 0)
        fchmod(opened, 0666);
    if (opened < 0 && errno == EEXIST) /* a neighbour started at the same moment */
        opened = open(page->path, FLAGS);
    int fd = hs_above_streams(opened);
    if (fd >= 0 && hs_fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink == 1) {
        page->fd = fd;
        page->device = status.st_dev;
        page->inode = status.st_ino;
        return true;
    }
    if (fd >= 0)
        close(fd);
    return false;
}

static bool keep_open(struct busy_page *page, uint64_t now)
{
    struct stat status;
    bool ours = still_open(page, &status);
    if (ours && status.st_nlink == 1)
        return true;
    if (ours)
        close(page->fd);
    page->fd = -1;
    if (page->opened_at && now - page->opened_at < SECOND / 4)
        return false;
    page->opened_at = now;
    return reopen(page);
}

bool busy_exchange(struct busy_page *page, uint32_t flags, uint32_t weight, uint64_t now,
                   struct company *company)
{
    struct mark marks[MARKS];
    bool due = flags != page->flags || now - page->written_at >= REFRESH;
    uint32_t rank = flags >> RANK_SHIFT;
    *company = (struct company){0};
    bool quiet =
        page->alone && !rank && now - page->written_at < REFRESH; /* nobody to tell or hear */
    page->alone = quiet;
    if (!quiet && !keep_open(page, now))
        return false;
    company->page = mix(mix(page->device) ^ page->inode) | 1;
    if (quiet)
        return true;
    ssize_t got = pread(page->fd, marks, sizeof marks, 0);
    uint32_t count = got > 0 ? (uint32_t)((size_t)got / sizeof *marks) : 0;
    bool taken[MARKS] = {0};
    page->alone = true;
    for (uint32_t place = 0; place < count; place++) {
        const struct mark *mark = &marks[place];
        if (!is_live(mark, place, now) || mark->owner == page->owner)
            continue;
        taken[place] = true;
        uint32_t theirs = mark->flags >> RANK_SHIFT;
        page->alone = false;
        company->any = true;
        company->flags |= mark->flags;
        company->outranked |= (mark->flags & MARK_BUSY) && theirs && theirs < rank;
        company->outranks |= rank && theirs > rank;
        if (mark->flags & MARK_BUSY)
            rivals_add(&company->rivals, mark->weight);
    }
    for (int tried = 0; taken[page->place] && tried < MARKS; tried++) {
        page->place = (page->place + (page->owner >> 8 | 1)) % MARKS;
        due = true;
    }
    if (due) {
        struct mark own = {now, page->owner, (uint16_t)weight, (uint16_t)flags, 0};
        own.check = check_of(&own, page->place);
        page->flags = flags;
        page->written_at = now;
        return pwrite(page->fd, &own, sizeof own, (off_t)(page->place * sizeof own)) > 0;
    }
    return true;
}
