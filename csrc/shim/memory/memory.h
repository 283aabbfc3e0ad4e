/* What both ways of charging memory share. docs/memory.md describes them. */
#pragma once
#include "shim/base/table.h"
#include "shim/process/process.h"

static inline bool on_fallback(void)
{
    return LOAD(shim.path) == HS_MEMORY_API;
}

static inline uint64_t round_up(uint64_t size, uint64_t power_of_two)
{
    return (min64(size, INT64_MAX) + power_of_two - 1) & ~(power_of_two - 1);
}

/* ---- usage.c: this process's charge. Hold the lock, unless it says otherwise. */

/* The least and the most that the figure should have been since a reading began. */
struct range {
    uint64_t low, high, reading;
    struct range *next;
};

extern struct usage {
    uint64_t managed; /* charged, but no part of the driver's figure */
    uint64_t pending; /* charged, while a call that takes or frees it is under way */
    uint64_t driver;  /* the kernel driver's own memory, charged among the contexts */
    uint64_t imports; /* the sizes of its duplicates and imports, which others pay for */
    uint64_t doubted; /* see usage_doubt */
    uint64_t parked;  /* charged, but in host memory */
    uint64_t peak;    /* of usage_asked_for, since hamipy_own_use last began anew */
    bool measured;    /* the driver gives this process's figure */
    uint64_t waits_to_watch;

    struct range *ranges; /* one for each reading of the figure that is under way */
    uint64_t readings, newest_reading;
} usages[HS_CARDS];

static inline struct usage *usage_of(const struct card *card)
{
    return &usages[card->index];
}

#define memory_lock() lock(LOCK_MEMORY)
void memory_unlock(void);

/* Charge every slice, or none. */
bool usage_charge(struct card *card, enum hs_kind kind, uint64_t bytes);
void usage_force(struct card *card, enum hs_kind kind, uint64_t bytes);
void usage_refund(struct card *card, enum hs_kind kind, uint64_t bytes);
/* Record `bytes` just charged in each slice where only the mode `audit` has let them pass. */
void usage_audit(const struct card *card, uint64_t bytes);
/* Turn a reservation into the real cost. If that does not fit, the reservation stays. */
bool usage_settle(struct card *card, enum hs_kind kind, uint64_t reserved, uint64_t cost);
void usage_relabel(struct card *card, enum hs_kind from, enum hs_kind to, uint64_t bytes);
/* For memory that the card may or may not hold: the driver's figure will tell. */
void usage_doubt(struct card *card, enum hs_kind kind, uint64_t bytes);
/* So much of the charge is now in host memory. */
void usage_park(const struct card *card, uint64_t bytes);
/* The part of the charge that is known only from that figure. */
uint64_t usage_unseen(const struct card *card);

/* The rest are called without the lock. */
uint64_t usage_total(const struct card *card);
/* The part that the program asked for: not its contexts, nor the code and stacks that stay loaded.
 */
uint64_t usage_asked_for(const struct card *card);
void usage_note_peak(const struct card *card);
/* Keep the range up to date from now on. usage_unwatch ends that, and leaves the lock held. */
void usage_watch(const struct card *card, struct range *range);
void usage_unwatch(const struct card *card, const struct range *range);

/* Of the slice that has the least room in its mode, which is UINT64_MAX with no limit. */
struct room {
    uint64_t bytes;
    int level;
    bool is_over;
};
struct room usage_tightest(const struct card *card);
#define usage_room(card) (usage_tightest(card).bytes)
/* Another thread's survey has charged what our call added to a cache, and that was too much. */
#define usage_was_forced(card, before, now) ((now) > (before) && usage_tightest(card).is_over)

/* ---- refusal.c */

/* What an attempt gives when we, not the driver, stopped it. No caller sees it. */
#define OVER_LIMIT CUDA_ERROR_STUB_LIBRARY

/* One CUDA call that may take memory. */
struct request {
    const char *call;
    enum hs_kind kind;
    uint64_t size; /* as asked for, or 0 */
    int attempts, outer;
    uint64_t waiting_since; /* for room on a full card */
    bool forced;            /* it is charged even past the limit */

    /* Set where it is charged at the API. `cancel` follows an attempt that failed or was undone. */
    void (*cancel)(struct request *request);
    struct card *card;
    struct context *context;
    struct pool *pool;
    uint64_t reserved, unseen_before, total_before, free_before, estimate, ticket;
};

/* 1 more than the kind of memory that this thread's CUDA call takes; 0 outside our hooks. */
extern PER_THREAD int serving;
/* The name of that call; NULL on a launch's fast path too. */
extern PER_THREAD const char *serving_call;
/* This thread's latest request that found no room. The driver may yet recover from it. */
extern PER_THREAD struct refusal {
    struct card *card; /* NULL if there is none */
    uint64_t cost;
    bool by_limit;
} refusal;

static inline CUresult refuse(struct card *card, uint64_t cost)
{
    refusal = (struct refusal){card, cost, true};
    return OVER_LIMIT;
}

/* Reserve `bytes` on the request's card, as pending, and set `cancel`. */
CUresult request_reserve(struct request *request, uint64_t bytes,
                         void (*cancel)(struct request *request));
/* The reservation is no longer pending. Hold the lock. */
void request_arrived(struct request *request);
/* The `cancel` that gives the reservation back. */
void request_refund(struct request *request);
#define refusal_would_fit() (usage_room(refusal.card) >= refusal.cost)
/* Ask the slice's other processes to trim their caches. True if the refused request now fits. */
bool refusal_ask_peers(void);
/* A function goes by its name without the suffix of its version or stream. */
void refusal_name_call(struct hs_failure *failure, const char *call);
/* Log the refusal, and leave it for `hamipy why`. */
void refusal_report(const char *call, uint64_t size);

/* ---- full_card.c: the card itself has no room */

/* What a checkpoint and a restore may take besides. libcuda 595 takes 4 MiB. */
#define SCRATCH (8 * MIB)

/* This thread parks the process, so it must not wait for another to be parked. */
extern PER_THREAD bool is_parker;

/* Processes wake one at a time, and those that park share a turn. It gives what turn_end takes. */
int turn_begin(bool shared);
void turn_end(int turn);
/* Ask the coordinator to park idle slices. True, after a while, if it is worth another try.
 * `since` starts as 0. */
bool full_card_ask(const struct card *card, uint64_t bytes, uint64_t *since);
/* The same for a process that is waking, and so never gives up. With no `card`, it is the first in
 * use. */
void full_card_wait(const struct card *card, uint64_t bytes);
/* This wake-up has logged that it waits. */
extern bool full_card_said;
/* After either has waited. */
void full_card_done(void);

/* ---- figure.c: what the driver says that this process holds */

#define MOST_LISTED 2048

/* Fills in each process's pid and bytes, and gives how many there are, or -1. Unless `pid` is 0, it
 * may leave the others out. */
typedef int lister(struct card *card, unsigned int pid, nvmlProcessInfo_v2_t list[MOST_LISTED]);

/* Find our entry, with the request's new context current. Sets the card's `measured`, and gives
 * false if there are figures and none of them follows what we allocate. */
bool figure_find(const struct request *request, lister *list);
/* Charge whatever the figure has beyond the rest of the charge. */
void figure_follow(struct card *card, lister *list);
/* Around a call whose cost only the figure can tell, or without a `list` the estimate. Unless it
 * does not fit, `charge` is what the caller must one day give back. */
void figure_mark(struct request *request);
bool figure_fits(struct request *request, lister *list, uint64_t estimate, uint64_t *charge);
/* This thread's allocation is only figure_find's. */
extern PER_THREAD bool on_trial;

/* ---- pointers.c: pointers that are charged at the API */

enum pointer_type { POINTER_PLAIN, POINTER_MANAGED, POINTER_POOLED, POINTER_HANDLE };

struct pointer {
    CUdeviceptr address;
    uint64_t size;
    enum pointer_type type;
    void *owner; /* a context, or for a pooled pointer its pool */
};

/* An array or code that the fallback has measured goes in the same table. Its `size` is its charge,
 * a whole number of the ledger's units, plus its kind. */
static inline CUdeviceptr handle_key(const void *handle)
{
    return (uintptr_t)handle | UINT64_C(1) << 63;
}

/* There have been some, so a free must look its pointer up. */
extern bool pointers_in_use;
/* A free may take effect at the next synchronize. */
extern bool frees_pending;
/* Only the figure shows which synchronize completes a free in a stream. So many are each followed
 * by a look at it, and later ones are left to the watcher. */
#define WAITS_WATCHED 16
#define survey_at_next_wait(card)                                                                  \
    (on_fallback()                                ? STORE(frees_pending, true),                    \
     raise_to(&usage_of(card)->waits_to_watch, 1) : (void)0)

CUresult linear_begin(struct request *request, struct context *context);
bool linear_fits(struct request *request, CUdeviceptr address, uint64_t size,
                 enum pointer_type type);
/* Before a free. False if the pointer is none of ours. */
bool pointer_take(CUdeviceptr address, struct pointer *pointer);
/* After it. True if only a survey can tell what has gone. */
bool pointer_freed(const struct pointer *pointer, CUresult result, bool in_stream);
/* Hold the lock for these two. */
bool pointer_record(const struct pointer *pointer);
void pointers_release_context(const struct context *context);

/* ---- pools.c. A pool that is charged at the API is charged what it has reserved. */

struct pool {
    CUmemoryPool handle; /* NULL once destroyed */
    struct card *card;   /* NULL for host memory */
    uint64_t reserved;   /* and charged */
    uint64_t live;       /* bytes allocated from it */
    uint64_t readings, newest_reading;
    int users; /* calls of ours that are under way */
    bool managed;
    struct pool *next;
};

/* Some pool holds managed memory, which is charged at the API on either path. */
extern bool managed_pools;

void pool_meet(CUmemoryPool handle, struct card *card, CUmemAllocationType type);
/* Around cuMemPoolDestroy. */
struct pool *pool_withdraw(CUmemoryPool handle);
void pool_destroyed(struct pool *pool, CUmemoryPool handle, CUresult result);
/* A `handle` of NULL is the current pool of the stream's card. */
CUresult pool_begin(struct request *request, CUmemoryPool handle, CUstream stream);
bool pool_fits(struct request *request, CUdeviceptr address);
/* Undo an allocation that does not fit. */
void pool_take_back(const struct request *request, CUdeviceptr *address, CUstream stream);
/* Bring the pools' charge up to date, after giving back what is idle if it is to `trim`. */
void pools_refresh(bool trim);
/* Wait, within bounds, for a stream to reach work that we must undo. */
void stream_drain(CUstream stream);
