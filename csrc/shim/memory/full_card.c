/* Waiting for room on a card that is full, which a coordinator may make by parking idle slices. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "shim/memory/memory.h"
#include "slice/budget.h"

#define LOOK_AGAIN (50 * MS)
/* For the turn, whose holder may be stopped, and for the coordinator's first answer. */
#define PATIENCE (2 * SECOND)
#define LONGEST_WAIT (120 * SECOND)

PER_THREAD bool is_parker;
bool full_card_said;

int turn_begin(bool shared)
{
    busy_make_folder(slices_shared_folder());
    int turn = open(slices_shared_folder(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    uint64_t deadline = hs_now() + PATIENCE;
    while (flock(turn, (shared ? LOCK_SH : LOCK_EX) | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
           hs_now() < deadline)
        hs_sleep(MS);
    return turn;
}

void turn_end(int turn)
{
    flock(turn, LOCK_UN); /* a forked child may have a copy */
    hs_close(turn);
}

static void want(const struct card *card, uint64_t bytes)
{
    uint32_t mib = (uint32_t)min64(round_up(bytes, MIB) / MIB, (1U << LEASE_SHIFT) - 1);
    for (int level = 0; level < shim.slices.depth; level++)
        STORE(card_state(card, level)->room_lease, lease_of(mib, 2 * PATIENCE));
}

/* A coordinator that parks keeps this file's time of change fresh, and its time of access too while
 * it knows of a slice that has opted in. */
static bool has_coordinator(void)
{
    char path[HS_PATH];
    struct stat status;
    snprintf(path, sizeof path, "%s/hamipy.parking", slices_shared_folder());
    int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    bool is_fresh =
        hs_fstat(fd, &status) == 0 &&
        hs_wall_clock() - (uint64_t)(gate_wanted ? status.st_mtime : status.st_atime) * SECOND <
            2 * PATIENCE;
    hs_close(fd);
    return is_fresh;
}

bool full_card_ask(const struct card *card, uint64_t bytes, uint64_t *since)
{
    if (!*since && (is_parker || bytes > usage_room(card) || !has_coordinator()))
        return false;
    *since = *since ? *since : hs_now();
    uint64_t until = 0;
    for (int level = 0; level < shim.slices.depth; level++)
        until = max64(until, LOAD(LOAD(shim.slices.at[level])->cache->ours.parking.help_until));
    if (hs_now() > (until > *since ? min64(until, *since + LONGEST_WAIT) : *since + PATIENCE))
        return false;
    want(card, max64(bytes, 1));
    hs_sleep(LOOK_AGAIN);
    turn_end(turn_begin(false)); /* so as not to take the room of one that is on the move */
    return true;
}

void full_card_wait(const struct card *card, uint64_t bytes)
{
    for (const struct card *each = shim.cards; !card; each++)
        card = usage_total(each) || each->index + 1 == LOAD(shim.card_count) ? each : NULL;
    bytes = max64(bytes, SCRATCH);
    if (!SWAP(full_card_said, true))
        log_line(LOG_WARNING,
                 "this process is parked, and waits until %llu MiB of device %d (%s) are free",
                 (unsigned long long)(bytes / MIB), card->device, card->uuid);
    want(card, bytes);
    hs_sleep(LOOK_AGAIN);
}

void full_card_done(void)
{
    EACH_CARD (card) {
        want(card, 0);
    }
}
