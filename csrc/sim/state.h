/* The simulated machine: one sparse file that every process maps.
 *
 * It holds no mutex, so a process may be killed or stopped at any instruction. Each process draws
 * a serial number, and is alive for as long as the kernel keeps its lock on that byte of the file.
 */
#ifndef SIM_STATE_H
#define SIM_STATE_H

#include "sim/settings.h"

#include <stdatomic.h>
#include <time.h>

#define SIM_EXPORT __attribute__((visibility("default")))
#define SIM_NEVER INT64_MAX
#define SIM_CARD_NAME "Simulated GPU (hamipy)"

enum {
    SIM_LAYOUT = 3,
    SIM_SLOTS = 1280,    /* CUDA processes alive at once */
    SIM_RECORDS = 4096,  /* processes remembered, dead or alive */
    SIM_OBJECTS = 8192,  /* shared allocations and outside holdings, for each card */
    SIM_RULES = 64,      /* injected failures and delays */
    SIM_FUNCTIONS = 512, /* counted entry points of one library */
    SIM_NAME_SIZE = 56,
    SIM_RUNNERS = 256, /* processes with work queued on one card at once */
    SIM_RING = 2048,   /* launches remembered for a process, a card or a rank */
    SIM_SEGMENTS = 16384,
    SIM_SAMPLES = 128,
    SIM_GROUPS = 16,
    SIM_RANKS = 16,
};

enum sim_library { SIM_CUDA, SIM_NVML, SIM_LIBRARIES };

#define SIM_KINDS(X)                                                                               \
    X(CONTEXT) X(LINEAR) X(MANAGED) X(ARRAY) X(VMM) X(POOL) X(GRAPH) X(MODULE) X(STACK) X(GRAPHICS)
#define SIM_KIND(name) KIND_##name,
enum sim_kind { SIM_KINDS(SIM_KIND) KIND_COUNT };

/* One process on one card. */
struct sim_usage {
    _Atomic int64_t bytes[KIND_COUNT];
    _Atomic int64_t imported, peak, contexts;
    _Atomic int64_t progress, waited; /* as of when it last left the run queue */
    _Atomic int64_t launched, dropped;
};

struct sim_record {
    _Atomic uint64_t claim, serial; /* `serial` is set once the rest is filled in */
    _Atomic uint64_t dead;          /* equals `serial` once `died_at` is valid */
    _Atomic int64_t died_at, exited_at;
    uint64_t pid_namespace;
    int32_t pid, tid, host_pid, container, library, slot;
    _Atomic int64_t stale_uses, invalidated_captures;
    struct sim_usage usage[SIM_FIRST_CARDS]; /* see sim_usage */
    _Atomic uint64_t calls[SIM_FUNCTIONS];
};

enum sim_object_type { OBJECT_SHARED, OBJECT_GRAPHICS, OBJECT_NEIGHBOUR };

/* Memory that does not simply end with one process. */
struct sim_object {
    _Atomic uint64_t id;   /* a serial number, or 0 when the entry is free */
    _Atomic uint64_t held; /* tagged bytes, as in `sim_card.held` */
    _Atomic uint64_t creator;
    int32_t type, pid;
};

/* A process with work queued. Its work is laid out on its own axis of GPU time, on which it has
 * come as far as `progress` and wants to reach `demand`. */
struct sim_runner {
    uint64_t serial;
    int64_t progress, demand, waited;
    uint32_t slot, next_hold, holds;
};

/* A card's schedule as of `now`. The first runner has the card. */
struct sim_plan {
    int64_t now, switch_end, turn_end, busy;
    int64_t next_sample, sample_busy;
    uint64_t last, sampled, segments;
    uint32_t count, in_turn;
    struct sim_runner runners[SIM_RUNNERS];
};

/* A point at which a runner stalls: for its peers, on the card, or until a time, off it. */
struct sim_hold {
    int64_t at, until;
    uint64_t round;
    uint32_t group, ranks;
};

struct sim_launch {
    int64_t end, kernels;
};

/* Written only by the process that has the slot. */
struct sim_lane {
    _Atomic uint64_t owner, launches;
    struct sim_plan plans[2];
    struct sim_launch recent[SIM_RING];
    struct sim_hold holds[SIM_RING];
};

struct sim_segment {
    uint64_t serial;
    int64_t start, progress;
};

struct sim_sample {
    _Atomic int64_t end, busy;
    _Atomic uint64_t serial;
};

struct sim_card {
    /* Bytes, under 16 bits of the owner's serial: a late reaper cannot wipe the next owner's. */
    _Atomic uint64_t held[SIM_SLOTS];
    _Atomic uint64_t ticket; /* counts claims, so that two at once notice each other */
    _Atomic uint32_t objects_used;
    _Atomic uint64_t head; /* names the lane and the plan that are current */
    _Atomic int64_t next_roll_call;
    struct sim_sample samples[SIM_SAMPLES];
    struct sim_segment segments[SIM_SEGMENTS];
    struct sim_object objects[SIM_OBJECTS];
    struct sim_lane lanes[SIM_SLOTS];
};

struct sim_rank {
    _Atomic uint64_t arrivals;
    _Atomic int64_t arrived_at[SIM_RING];
};

struct sim_rule {
    char pattern[SIM_NAME_SIZE];
    int32_t pid, code, late;
    int64_t delay, after, times;
    _Atomic int64_t seen;
};

struct sim_state {
    uint64_t magic, size;
    struct sim_machine_settings machine;
    struct sim_process_settings defaults;
    _Atomic uint64_t rules_claimed, rules_active, rules_epoch;
    _Alignas(64) _Atomic uint32_t slots_used;
    _Alignas(64) _Atomic uint64_t serials;
    _Atomic uint64_t slots[SIM_SLOTS];
    struct sim_rule rules[SIM_RULES];
    char names[SIM_LIBRARIES][SIM_FUNCTIONS][SIM_NAME_SIZE];
    struct sim_record records[SIM_RECORDS];
    struct sim_rank ranks[SIM_GROUPS][SIM_RANKS];
    struct sim_card cards[];
};

/* One process's view of the machine. */
struct sim {
    struct sim_state *state;
    struct sim_process_settings settings;
    struct sim_record *self;
    uint64_t device, inode;
    int fd;
    char path[4096];
};

/* state.c */
bool sim_open(struct sim *sim, const char *path, char **env, char *error);
void sim_close(struct sim *sim);
int sim_reopen(const struct sim *sim);
bool sim_lock(int fd, uint64_t serial, short type);
bool sim_locked(struct sim *sim, uint64_t serial);
void sim_uuid(int card, bool mig, unsigned char bytes[16], char text[41]);
int sim_parse_bus(const char *id);

/* process.c */
bool sim_join(struct sim *sim, enum sim_library library, char *error);
bool sim_alive(struct sim *sim, uint64_t serial);
bool sim_holds_memory(struct sim *sim, uint64_t serial);
uint64_t sim_pid_namespace(void);
int sim_visible_pid(const struct sim_record *record);

/* ledger.c */
void sim_reap_slot(struct sim *sim, int slot);
int64_t sim_used(struct sim *sim, int card);
bool sim_take(struct sim *sim, int card, int64_t bytes);
void sim_give(struct sim *sim, int card, int64_t bytes);
int sim_add_object(struct sim *sim, int card, uint64_t id, const struct sim_object *object);
void sim_drop_object(struct sim *sim, struct sim_object *object, uint64_t id);
int64_t sim_object_bytes(const struct sim_object *object);
int64_t sim_outside_graphics(const struct sim *sim, int card, uint64_t serial);
void sim_contents_path(const struct sim *sim, uint64_t id, char *path, size_t size);

static inline uint64_t sim_new_serial(const struct sim *sim)
{
    return atomic_fetch_add(&sim->state->serials, 1) + 1;
}

static inline int sim_made_up_pid(uint64_t serial)
{
    return (int)(3000000 + serial % 1000000);
}

/* Null once the record has gone to a later process. */
static inline struct sim_record *sim_record(const struct sim *sim, uint64_t serial)
{
    struct sim_record *record = &sim->state->records[serial % SIM_RECORDS];
    return serial && record->serial == serial ? record : NULL;
}

/* The use of later cards is kept after the last card, in one array for each card. */
static inline struct sim_usage *sim_usage(const struct sim *sim, const struct sim_record *record,
                                          int card)
{
    struct sim_state *state = sim->state;
    ptrdiff_t index = record - state->records;
    if (card < SIM_FIRST_CARDS)
        return &state->records[index].usage[card];
    struct sim_usage *later = (struct sim_usage *)&state->cards[state->machine.cards];
    return &later[(ptrdiff_t)(card - SIM_FIRST_CARDS) * SIM_RECORDS + index];
}

static inline int64_t sim_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 * MILLISECOND + now.tv_nsec;
}

static inline int64_t sim_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t sim_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t sim_round_up(int64_t value, int64_t step)
{
    return (value + step - 1) / step * step;
}

/* For a word that only one thread writes at a time, where a locked instruction would be waste. */
#define SIM_ADD(word, amount)                                                                      \
    atomic_store_explicit(&(word), atomic_load_explicit(&(word), memory_order_relaxed) + (amount), \
                          memory_order_release)

/* Raises a word that anybody may write to at least `value`. */
#define SIM_RAISE(word, value)                                                                     \
    for (__typeof__((word) + 0) seen = (word);                                                     \
         seen < (value) && !atomic_compare_exchange_weak(&(word), &seen, (value));) {              \
    }

#endif
