/* Who is in the slice: taking a slot, and clearing those of the dead. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "slice/setup.h"

static void zero_words(void *start, size_t size)
{
    for (uint32_t *word = start; size; word++, size -= sizeof *word)
        if (__atomic_load_n(word, __ATOMIC_RELAXED))
            STORE(*word, 0);
}

static void read_clients(const struct slot *slot, uint32_t clients[SLOT_CLIENTS])
{
    for (int i = 0; i < SLOT_CLIENTS; i++)
        clients[i] = LOAD(slot->clients[i]);
}

/* Call with the slot's lock held. The state goes last, so a clearing cut short is done again. */
static void clear_slot(struct cache *cache, int index)
{
    struct slot *slot = &cache->slots[index];
    uint32_t clients[SLOT_CLIENTS];
    STORE(slot->state, SLOT_LEAVING);
    read_clients(slot, clients);
    loans_holder_died(cache, index);
    loans_owner_died(cache, clients);
    for (int card = 0; card < HS_CARDS; card++) {
        ledger_cancel(cache, card, index, ledger_held(cache, card, index));
        zero_words(slot->on[card].by_kind,
                   sizeof(struct slot_card) - offsetof(struct slot_card, by_kind));
    }
    zero_words(&cache->mirrors[index], sizeof(struct hami_slot));
    zero_words(&slot->pid, offsetof(struct slot, on) - offsetof(struct slot, pid));
    STORE(slot->state, SLOT_FREE);
}

static void reap_if_dead(struct slice *slice, int fd, int index)
{
    struct cache *cache = slice->cache;
    uint64_t held[HS_CARDS];
    uint32_t clients[SLOT_CLIENTS];
    if (index == slice->slot || lock_is_held(fd, slot_offset(index)))
        return;
    /* The charge goes first and without the lock, or a reaper that is stopped while it holds the
     * lock would keep the charge alive. The second look proves that `held` is the dead one's. */
    for (int card = 0; card < HS_CARDS; card++)
        held[card] = ledger_held(cache, card, index);
    read_clients(&cache->slots[index], clients);
    if (lock_is_held(fd, slot_offset(index)))
        return;
    loans_owner_died(cache, clients);
    for (int card = 0; card < HS_CARDS; card++)
        ledger_cancel(cache, card, index, held[card]);
    if (lock_take(fd, slot_offset(index), &slice->posix_locks) == 0) {
        clear_slot(cache, index);
        lock_drop(fd, slot_offset(index), slice->posix_locks);
    }
}

static bool has_remains(struct cache *cache, int index)
{
    bool remains = LOAD(cache->mirrors[index].pid) || LOAD(cache->mirrors[index].status);
    for (int card = 0; card < HS_CARDS; card++)
        remains |= LOAD(cache->mirrors[index].memory[card].total) ||
                   held_bytes(&cache->slots[index].on[card]);
    return remains;
}

/* A thorough sweep also finds what HAMi-core or damage left in slots that we take for free. */
static void sweep(struct slice *slice, bool thorough)
{
    struct cache *cache = slice->cache;
    pthread_mutex_lock(&slice->guard);
    int fd = slice_descriptor(slice);
    int count = fd >= 0 && thorough ? blocks_slots_written(fd) : 0;
    if (count <= slots_used(&cache->ours) || blocks_for_slots(fd, count) != 0)
        count = slots_used(&cache->ours);
    for (int i = 0; fd >= 0 && i < count; i++)
        if (LOAD(cache->slots[i].state) != SLOT_FREE || (thorough && has_remains(cache, i)))
            reap_if_dead(slice, fd, i);
    pthread_mutex_unlock(&slice->guard);
    loans_sweep(cache, thorough);
}

void slice_sweep(struct slice *slice)
{
    sweep(slice, false);
}

bool slice_has_members(struct slice *slice)
{
    bool found = false;
    pthread_mutex_lock(&slice->guard);
    int fd = slice_descriptor(slice);
    for (int i = 0; !found && i < slots_used(&slice->cache->ours); i++)
        found = i != slice->slot && LOAD(slice->cache->slots[i].state) == SLOT_JOINED &&
                lock_is_held(fd, slot_offset(i));
    pthread_mutex_unlock(&slice->guard);
    return found;
}

/* A mapping keeps the descriptor's lock once the descriptor is closed, so the lock outlives a
 * program that closes everything, and MADV_DONTFORK keeps it from children. Sandboxed kernels
 * may differ, so the result is checked. Closes `fd`. */
static bool hold_by_mapping(struct slice *slice, int fd, int index)
{
    void *page = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);
    bool mapped = page != MAP_FAILED && madvise(page, 1, MADV_DONTFORK) == 0;
    close(fd);
    if (mapped && lock_is_held(slice->fd, slot_offset(index))) {
        slice->life_page = page;
        return true;
    }
    if (page != MAP_FAILED)
        munmap(page, 1);
    return false;
}

void slice_bequeath(struct slice *slice)
{
    if (!SWAP(slice->bequeathed, true) && slice->life_page)
        madvise(slice->life_page, 1, MADV_DOFORK);
}

/* Gives the slot, or minus an errno. */
static int lock_free_slot(struct slice *slice, int fd)
{
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < HS_SLOTS; i++) {
            if (pass == 0 && i < slots_used(&slice->cache->ours) &&
                LOAD(slice->cache->slots[i].state) != SLOT_FREE)
                continue;
            int failure = lock_take(fd, slot_offset(i), &slice->posix_locks);
            if (failure != EAGAIN)
                return failure ? -failure : i;
        }
    }
    return -EAGAIN;
}

static int take_slot(struct slice *slice)
{
    for (bool by_mapping = true;; by_mapping = false) {
        int fd = slice_reopen(slice);
        int index = fd < 0 ? -errno : lock_free_slot(slice, fd);
        if (index < 0) {
            if (fd >= 0)
                close(fd);
            return index;
        }
        if (!by_mapping || slice->posix_locks) {
            slice->life_fd = fd;
            return index;
        }
        if (hold_by_mapping(slice, fd, index))
            return index;
    }
}

static uint64_t pid_namespace(void)
{
    struct stat status;
    int fd = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    uint64_t inode = hs_fstat(fd, &status) == 0 ? status.st_ino : 0;
    close(fd);
    return inode;
}

static void introduce(struct slice *slice)
{
    struct cache *cache = slice->cache;
    struct slot *slot = &cache->slots[slice->slot];
    raise_to(&cache->ours.slots_used, (uint64_t)slice->slot + 1);
    clear_slot(cache, slice->slot);
    STORE(slot->state, SLOT_JOINING);
    hs_copy_text(slot->name, program_invocation_short_name, HS_NAME);
    STORE(slot->pid_namespace, pid_namespace());
    STORE(slot->policy, slice->config.policy);
    STORE(slot->pid, getpid());
    int32_t count = LOAD(cache->tail.slot_count);
    while (count <= slice->slot && !CAS(cache->tail.slot_count, count, slice->slot + 1)) {
    }
    STORE(cache->mirrors[slice->slot].pid, getpid());
    STORE(cache->mirrors[slice->slot].status, HAMI_RUNNING);
}

int slice_claim_slot(struct slice *slice, struct hs_error *error)
{
    sweep(slice, !slice_has_members(slice));
    pthread_mutex_lock(&slice->guard);
    int index = take_slot(slice);
    bool lacks_blocks = index >= slots_used(&slice->cache->ours) &&
                        blocks_for_slots(slice_descriptor(slice), index + 1) != 0 &&
                        setup_lacks_blocks(slice, error);
    slice->slot = index < 0 || lacks_blocks ? NO_SLOT : index;
    pthread_mutex_unlock(&slice->guard);
    if (lacks_blocks)
        return -1;
    if (index == -EAGAIN)
        return hs_fail(error,
                       "the slice of %s already has its %d processes: end some, or use fewer",
                       slice->config.cache, HS_SLOTS);
    if (index < 0)
        return hs_fail(error,
                       "cannot take a slot in the cache file %s (%s): it needs a free descriptor "
                       "and a file system with locks",
                       slice->config.cache, strerror(-index));
    introduce(slice);
    for (int card = 0; card < HS_CARDS; card++)
        ledger_audit(slice->cache, card);
    return 0;
}

int slice_enter(struct slice *slice, int count, const char (*uuids)[HS_UUID], const int *numbers,
                int *entries, struct hs_error *error)
{
    for (int i = 0; i < count; i++) {
        entries[i] = terms_find_card(slice->cache, uuids[i], numbers[i], error);
        if (entries[i] < 0)
            return -1;
        terms_state(slice, entries[i], numbers[i], true);
    }
    terms_state_slice(slice);
    if (slice->slot == NO_SLOT)
        return 0;
    /* Newcomers do not count each other as members, or a crowd could never raise a limit. So one
     * of them may have raised ours just now; stating it again as a member settles that. */
    SWAP(slice->cache->slots[slice->slot].state, SLOT_JOINED);
    for (int i = 0; i < count; i++)
        terms_state(slice, entries[i], numbers[i], false);
    return 0;
}

void slice_leave(struct slice *slice)
{
    if (slice->slot == NO_SLOT)
        return;
    STORE(slice->cache->slots[slice->slot].state, SLOT_LEAVING);
    zero_words(&slice->cache->mirrors[slice->slot], sizeof(struct hami_slot));
}
