/* The cache file is HAMi's 1.2 structure, and then hamipy's extension, in the machine's byte order.
 * csrc/slice/layout.h has every field. All zeros is a valid extension, so that a new file needs no
 * lock to be set up. Once memory has been shared, up to 16,384 records of 128 bytes follow.
 *
 * The library enforces the extension's figures, and copies them into HAMi's fields. `context_size`
 * is contexts, `data_size` is allocations, pools and graphs, and `module_size` is all else. `total`
 * leaves out what is parked. `priority` is 0 or 1, since released monitors crash on other values.
 * `recent_kernel` and `utilization_switch` are written by a monitor, and obeyed. */
#pragma once
#include <semaphore.h>

#include "slice/base.h"

#define HAMI_MAGIC 19920718
#define HAMI_RUNNING 1
#define HAMI_FILE_SIZE 2008953

struct hami_memory {
    uint64_t context, module, data, offset, total;
    uint64_t parked, spare[2]; /* the first is spare to HAMi */
};

struct hami_utilization {
    uint64_t decoder, encoder, sm, spare[3];
};

struct hami_slot {
    int32_t pid, host_pid;
    struct hami_memory memory[HS_CARDS];
    uint64_t monitor_used[HS_CARDS];
    struct hami_utilization utilization[HS_CARDS];
    int32_t status;
    uint32_t stage; /* of parking, plus the order's round; it is padding to HAMi */
    uint64_t seqlock, spare[2];
};

struct hami_head {
    int32_t magic;
    uint32_t major, minor;
    int32_t sm_init;
    uint64_t owner_pid;
    sem_t lock;
    uint64_t device_count;
    char uuids[HS_CARDS][HS_UUID];
    uint64_t limit[HS_CARDS];
    uint64_t sm_limit[HS_CARDS];
};

struct hami_tail {
    int32_t slot_count, utilization_switch, recent_kernel, priority;
    uint64_t last_kernel_time;
    sem_t post_init;
};

#define EXTENSION_MAGIC UINT64_C(0x00007970696d6168) /* "hamipy" */
#define EXTENSION_VERSION 1
#define EXTENSION_OFFSET 2031616

/* The ledger counts in units of 4 KiB, so that a total and the name of an update fit one word. */
#define UNIT_SHIFT 12

/* One limit. See terms.c. */
struct term {
    uint64_t stated;  /* by the environment: the value, above a 16-bit count of statements */
    uint64_t resized; /* by `hamipy set`: the value plus 1, or 0 */
    uint64_t ceiling; /* by the operator file */
};

/* Every card's key begins so, which tells a claimed entry from a damaged one. */
#define KEY_TAG UINT64_C(0xca4d)
#define KEY_TAG_SHIFT 48

struct card_state {
    uint64_t ledger; /* see ledger.c */
    uint64_t peak;
    struct term memory;
    uint64_t denied;
    uint64_t key; /* a hash of the UUID; whoever stores it claims the entry */
    uint64_t grace_lease;

    uint64_t wanted; /* the most that a refused request would have needed */
    uint64_t refusals, queries;
    uint64_t smallest_context;
    uint64_t orphans;       /* see loans.c */
    uint64_t driver_memory; /* the least that the kernel driver itself has taken for a context */
    uint64_t waived;        /* requests that `enforce` would have refused */
    uint64_t free_queries;  /* those of `queries` that asked for the free memory */

    uint64_t resume_at; /* see budget.c */
    struct term cores;
    uint64_t cores_lease;
    uint64_t busy_ns, throttled_ns, active_at, throttled_at;
    uint64_t kernel;        /* the length of a recent one, for a process that has yet to run any */
    uint64_t page, page_at; /* the busy page in use, and active_at as of then; see view_card */
    uint64_t moved_at;      /* when work was last seen to begin or to end */
    uint64_t waived_ns;     /* the delay that `enforce` would have added */
    uint64_t active_ns;     /* the time in which it has had work, but for pauses of over a second */
    uint64_t room_lease;    /* the MiB that a process waits for, since the card is full */
};

struct slot_card {
    uint64_t held, intent; /* see ledger.c */
    uint32_t by_kind[HS_KINDS];
    uint32_t estimated;
    uint64_t busy_ns;
    uint64_t busy_at; /* when it was last seen with work outstanding; 0 once it is seen idle */
    uint64_t launched_at;
};

#define SLOT_CLIENTS 4

enum slot_state { SLOT_FREE, SLOT_JOINING, SLOT_JOINED, SLOT_LEAVING };

/* In a slot's `memory_path`, for a process that began in the mode `off`. */
#define STARTED_OFF (HS_MEMORY_API + 1)

struct slot {
    uint32_t state;
    int32_t pid;
    uint64_t pid_namespace;
    char name[HS_NAME];
    uint32_t policy, meter_failed;
    uint32_t trimmed; /* the latest call for room that this process has answered */
    uint32_t memory_path;
    uint32_t
        clients[SLOT_CLIENTS]; /* the kernel driver's names for it, where it has video memory */
    struct slot_card on[HS_CARDS];
};

struct extension_head {
    uint64_t magic; /* with the version in its top 16 bits */
    uint64_t slots_used;
    uint64_t failure_count;
    uint64_t swept_at;
    uint64_t feedback_lease;
    uint32_t room_wanted; /* a futex: raised to ask the other processes to trim their caches */
    uint32_t policy;
    uint32_t priority; /* plus 1; HAMi's field can hold only 0 or 1 */
    struct hs_orders orders;
    uint32_t chosen[HS_LIMITS]; /* modes from `hamipy set` or `hamipy run` */
    uint32_t park_order;        /* a futex */
    struct hs_parking parking;
    uint64_t loans_used, loan_serial;
    struct card_state cards[HS_CARDS];
    struct hs_failure failures[HS_FAILURES];
};

/* For readers alone. They lie just before the stamp, where release 0.1.0 keeps nothing. */
struct notes {
    char park_refusal[HS_REASON];
    char library[HS_NAME];
    struct hs_failure waived;
};

struct cache {
    /* HAMi's header: the UUID, memory limit and core limit of up to 16 cards, in NVML's order. */
    struct hami_head head;
    /* HAMi's 1024 process slots. They never move, and a free one is all zeros. */
    struct hami_slot mirrors[HS_SLOTS];
    /* HAMi's trailer: the count of slots, the monitor's switches, priority and the last launch. */
    struct hami_tail tail;
    /* The last byte of HAMi-core's file. hamipy sets it and HAMi-core clears it. */
    char kept_by_us;
    char gap[EXTENSION_OFFSET - HAMI_FILE_SIZE - sizeof(struct notes)];
    /* For readers: why parking was refused, the library's version, and what `audit` let pass. */
    struct notes notes;
    /* The stamp `hamipy` and version 1, the modes, each card's state and the latest 16 failures. */
    struct extension_head ours;
    /* hamipy's 1024 process slots: each one's name, and its use by card and kind. */
    struct slot slots[HS_SLOTS];
};

/* See tether.c. */
struct tether {
    uint64_t offset, file;
    char path[80]; /* empty if the file cannot be followed */
};

/* See loans.c. The loans follow struct cache, and the file grows to hold them. */
struct loan {
    uint64_t holder, block, name;
    uint32_t units, card;
    struct tether tether;
};

#define MOST_LOANS 16384
#define MAPPED_SIZE (sizeof(struct cache) + MOST_LOANS * sizeof(struct loan))

#define EXTENSION_STAMP (EXTENSION_MAGIC | (uint64_t)EXTENSION_VERSION << 48)

/* A process lives as long as it holds a lock on the first byte of its slot. */
static inline size_t slot_offset(int slot)
{
    return offsetof(struct cache, slots) + (size_t)slot * sizeof(struct slot);
}

static inline int slots_used(const struct extension_head *ours)
{
    return (int)min64(LOAD(ours->slots_used), HS_SLOTS);
}

/* The mode in force. Damage counts as `enforce`. */
static inline enum hs_mode mode_of(const struct extension_head *ours, enum hs_limit limit)
{
    uint32_t chosen = LOAD(ours->chosen[limit]);
    uint32_t mode = chosen ? chosen : LOAD(ours->orders.modes[limit]);
    return mode == HS_AUDIT || mode == HS_OFF ? (enum hs_mode)mode : HS_ENFORCE;
}

static inline bool is_off(const struct extension_head *ours)
{
    return mode_of(ours, HS_MEMORY) == HS_OFF && mode_of(ours, HS_CORES) == HS_OFF;
}

static inline uint64_t held_bytes(const struct slot_card *use)
{
    return (uint64_t)(uint32_t)LOAD(use->held) << UNIT_SHIFT;
}

/* A stopped process cannot take down its figure of GPU time, so nobody may believe it for long.
 * A figure with no time is taken as it stands. */
static inline bool has_worked_lately(const struct slot_card *use, uint64_t now)
{
    uint64_t launched_at = LOAD(use->launched_at);
    return !launched_at || excess(now, launched_at) < 1500 * MS;
}

_Static_assert(sizeof(struct hami_slot) == 1960, "HAMi's slot");
_Static_assert(offsetof(struct cache, mirrors) == 1856, "HAMi's header");
_Static_assert(offsetof(struct cache, tail) == 2008896, "HAMi's trailer");
_Static_assert(offsetof(struct cache, ours) == EXTENSION_OFFSET, "the extension");
_Static_assert(sizeof(struct card_state) == 256 && sizeof(struct slot) == 1088, "version 1");
_Static_assert(sizeof(struct hs_failure) == 288 && sizeof(struct cache) == 3154560, "version 1");
