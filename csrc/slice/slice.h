/* One process's hold on a slice. */
#pragma once
#include <pthread.h>

#include "slice/layout.h"

#define NO_SLOT (-1)

struct slice {
    struct cache *cache;
    struct hs_config config;
    int slot; /* or NO_SLOT, for a process that only looks */

    pthread_mutex_t guard; /* of the rest */
    int fd;                /* the program may close it, so slice_descriptor checks it */
    dev_t device;
    ino_t inode;
    bool posix_locks; /* the kernel has no open-file-description locks */
    int life_fd;      /* holds our slot's lock where a mapping cannot; otherwise -1 */
    void *life_page;
    struct slice *older; /* in the list of those that the process has open */
    bool created;        /* this process made the file */
    bool bequeathed;     /* see slice_bequeath */
};

/* ---- file.c */

/* Map the cache file, creating, adopting or repairing it. */
int slice_attach(struct slice *slice, const struct hs_config *config, struct hs_error *error);
void slice_detach(struct slice *slice);
/* In the child of a fork: drop the descriptors, which would keep the parent's locks alive. */
void slice_forget(struct slice *slice);
/* A new descriptor of the mapped file, or -1. */
int slice_reopen(const struct slice *slice);
/* The standing descriptor, or -1. Call with the guard held. */
int slice_descriptor(struct slice *slice);
/* Whether the path no longer leads to the mapped file. */
bool slice_orphaned(const struct slice *slice);
void slice_take_orders(struct slice *slice, const struct hs_orders *orders);
/* Whether a process that joined now would find the slice wholly `off`. It makes no file. */
bool slice_would_be_off(const struct hs_config *config);

/* ---- blocks.c */

/* Give disk blocks to the first so many, and to all that is not a slot. On failure, errno says why.
 */
int blocks_for_slots(int fd, int count);
int blocks_for_loans(int fd, size_t count);
/* Call it before anything else touches a new mapping. */
int blocks_pin(int fd, struct cache *cache);
/* How many slots there are up to the last that is not all zeros. */
int blocks_slots_written(int fd);

/* ---- room.c */

/* Gives the call's number. */
uint32_t room_call(struct cache *cache);
/* What the other processes could give back of this card at the very most. */
uint64_t room_at_most(const struct slice *slice, int entry);
/* Whether one of them that can answer has yet to. */
bool room_is_awaited(const struct slice *slice, int entry, uint32_t call);

/* ---- deleted.c */

/* Wake the processes that still use a deleted file of this path, so that they join the new one. */
void deleted_call_members(const char *path);
bool deleted_is_to_be_remade(const struct slice *slice);

/* ---- lock.c: locks on single bytes */

/* Gives 0 or an errno; EAGAIN if another process holds it. */
int lock_take(int fd, size_t offset, bool *posix_locks);
void lock_drop(int fd, size_t offset, bool posix_locks);
/* True, too, if that cannot be told. */
bool lock_is_held(int fd, size_t offset);

/* ---- member.c */

int slice_claim_slot(struct slice *slice, struct hs_error *error);
/* Enter our limits for these cards and find their entries. `numbers` are their NVML indices. */
int slice_enter(struct slice *slice, int count, const char (*uuids)[HS_UUID], const int *numbers,
                int *entries, struct hs_error *error);
/* Withdraw from HAMi's monitors at exit. The charge lasts until the process is really gone. */
void slice_leave(struct slice *slice);
/* Let forked children keep the slot and its charge, as they keep the kernel driver's files. */
void slice_bequeath(struct slice *slice);
/* Stop counting dead processes. */
void slice_sweep(struct slice *slice);
bool slice_has_members(struct slice *slice);

/* ---- terms.c */

int terms_find_card(struct cache *cache, const char *uuid, int number, struct hs_error *error);
/* The card's entry, or -1 if it has none. */
int terms_entry_of(const struct cache *cache, const char *uuid);
/* A card's memory limit and its use, as the mode shows them to a program. With an `entry` of -1 it
 * is the limit that would be stated. */
uint64_t terms_memory_of(const struct slice *slice, int entry, const char *uuid, int number,
                         uint64_t *used);
void terms_state(struct slice *slice, int card, int number, bool may_raise);
void terms_state_slice(struct slice *slice);
/* Keep a limit of a deleted file in force in its successor. */
void terms_carry(const struct term *from, struct term *to);

#define TERM_SHIFT 16

/* The limit in force; 0 is none. */
static inline uint64_t term_value(const struct term *term)
{
    uint64_t resized = LOAD(term->resized);
    return UNLIKELY(resized) ? resized - 1 : LOAD(term->stated) >> TERM_SHIFT;
}

/* A lease is a 28-bit value under its expiry, in hundredths of a second of CLOCK_MONOTONIC. */
#define LEASE_SHIFT 28
#define LEASE_TICK (10 * MS)

static inline uint64_t lease_of(uint32_t value, uint64_t ns)
{
    return value ? (hs_now() + ns) / LEASE_TICK << LEASE_SHIFT | value : 0;
}

static inline uint32_t lease_value(uint64_t lease, uint64_t now)
{
    uint64_t left = (lease >> LEASE_SHIFT) - now / LEASE_TICK;
    return left <= HS_LEASE_MAX_MS * MS / LEASE_TICK ? lease & ((1U << LEASE_SHIFT) - 1) : 0;
}

/* ---- ledger.c. One thread of a process at a time may change its charge. */

/* False, with nothing changed, if it would pass the limit and the mode does not let it. */
bool ledger_charge(struct slice *slice, int card, enum hs_kind kind, uint64_t bytes);
/* For memory that the card has lost already. */
void ledger_force(struct slice *slice, int card, enum hs_kind kind, uint64_t bytes);
void ledger_refund(struct slice *slice, int card, enum hs_kind kind, uint64_t bytes);
void ledger_relabel(struct slice *slice, int card, enum hs_kind from, enum hs_kind to,
                    uint64_t bytes);
/* So much of the charge is in host memory. It counts against the limit, but not for monitors. */
void ledger_park(struct slice *slice, int card, uint64_t bytes);
/* Cancel a dead process's charge, if its `held` word is still the one read before it was found
 * dead. Any thread may call this and ledger_held. */
void ledger_cancel(struct cache *cache, int card, int slot, uint64_t held);
uint64_t ledger_held(struct cache *cache, int card, int slot);
/* Make the total the sum of the slots again, which it is unless the file was damaged. */
void ledger_audit(struct cache *cache, int card);
/* How far the card's limit may be passed. */
uint64_t ledger_grace(const struct extension_head *ours, int card);
/* The limit with that grace; 0 is none. */
uint64_t ledger_limit(const struct extension_head *ours, int card);
/* The part of the total that the mode does not hold to the limit. */
uint64_t ledger_exempt(const struct cache *cache, int card);

static inline uint64_t ledger_used(const struct card_state *card)
{
    uint64_t units = (uint32_t)LOAD(card->ledger);
    return (units + (uint32_t)LOAD(card->orphans)) << UNIT_SHIFT;
}

/* ---- tether.c */

enum tether_state { TETHER_OPEN, TETHER_CLOSED, TETHER_UNSEEN };

void tether_tie(struct tether *tether, int fd);
enum tether_state tether_state(const struct tether *tether);
/* Whether `fd` is a copy of the descriptor that was tied. */
bool tether_leads_to(const struct tether *tether, int fd);

/* ---- loans.c */

/* A hold on video memory: a client and its handle, with an `fd` of -1; or a place in an exported
 * descriptor. */
struct holding {
    uint64_t name;
    int fd;
};

/* Note that `to` holds what `from` does. Unless `from` is a loan itself, it is the owner of `bytes`
 * on `card`, or of nothing that concerns us if that is 0. False if there is no room to note it. */
bool loans_share(struct slice *slice, struct holding from, struct holding to, int card,
                 uint64_t bytes);
/* A hold has ended. Call it before an owner's charge is refunded. */
void loans_release(struct cache *cache, struct holding hold);
/* Call it before the dead process's charge is cancelled. */
void loans_owner_died(struct cache *cache, const uint32_t clients[SLOT_CLIENTS]);
/* Call it with the slot's lock held. */
void loans_holder_died(struct cache *cache, int slot);
/* End the loans of closed descriptors; in a `deserted` slice also of those that we cannot see. */
void loans_sweep(struct cache *cache, bool deserted);

/* What a reader from outside has found in the slots. */
struct census {
    uint64_t loans_used;
    bool alive[HS_SLOTS];
    uint32_t dead_clients[64];
    size_t dead_count;
};

/* Add the memory that only loans keep alive. It opens no file that the loans name. */
void loans_read(int fd, const struct census *census, uint64_t units[HS_CARDS]);

/* ---- evidence.c */

/* The caller fills in call, card, cause, request and cost; the rest is added. */
void evidence_record(struct slice *slice, struct hs_failure *failure);
/* The same for a request that `enforce` would have refused, once it has been charged. */
void evidence_waive(struct slice *slice, struct hs_failure *failure);

/* ---- format.c: where each of HAMi-core's layouts keeps things */

struct format {
    enum hs_format name;
    size_t devices; /* the count; UUIDs and limits follow */
    size_t slots, slot_size;
    size_t memory, memory_size, utilization, utilization_size, status; /* within a slot */
    size_t tail;
};

const struct format *format_of(int fd, struct hs_error *error);
