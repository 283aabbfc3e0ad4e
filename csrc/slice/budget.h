/* The budget of GPU time. docs/compute.md gives the reasons. No clock is read here: `now` is
 * CLOCK_MONOTONIC, passed in. A cap is a percentage from 1 to 99, or 0 for none. */
#pragma once
#include "slice/slice.h"

/* GPU time that an idle slice may save up. */
#define BUDGET_CREDIT (50 * MS)
/* The GPU time that is bought at once in company, to get an even share of the card's turns. */
#define BUDGET_RUN (20 * MS)
/* A lone process's launch waits no longer than this, or than that run or one kernel costs. */
#define BUDGET_PATIENCE (85 * MS)
/* Nor longer than this, unless each hold has been a little longer than the one before. */
#define BUDGET_LONGEST_HOLD (5 * SECOND)

/* The most that one timed launch may add to the bills of those that were not timed. */
#define BUDGET_MOST_GUESSED (100 * MS)

/* ---- budget.c */

/* The cap under `enforce`, by the policy, the monitor's switch and the coordinator's leases. */
uint32_t budget_cap(const struct cache *cache, int card, enum hs_policy policy, uint64_t now);
/* A higher priority has paused the slice. */
bool budget_blocked(const struct cache *cache, uint64_t now);
/* Tell HAMi's monitor that the slice is launching. `wall` is in seconds. */
void budget_heartbeat(struct cache *cache, uint64_t wall, int interval);
/* Pay ahead for GPU time or, below zero, take it back. Gives the time from which it may be used. */
uint64_t budget_buy(struct card_state *card, uint32_t cap, int64_t amount, uint64_t now);
/* For GPU time that has been used, of which a part was `paid` ahead. */
void budget_bill(struct card_state *card, uint32_t cap, uint64_t busy, uint64_t paid, uint64_t now);
/* For GPU time that the cap did not hold: add up the delay that it would have caused. */
void budget_audit(struct card_state *card, uint32_t cap, uint64_t busy, uint64_t now);
/* The slice has work on the card, or waits to launch some. */
void budget_note_work(struct card_state *card, uint64_t now);
/* Count the time from `since` to `now` as throttled, once however many threads wait. */
void budget_note_wait(struct card_state *card, uint64_t since, uint64_t now);

/* ---- pace.c: which launches are timed, how deep a queue may get, and how long a hold may last */

struct pace {
    uint64_t work, launches; /* recent GPU time, and the launches behind it */
    uint64_t probe, peak;    /* of the launches picked for timing: the latest, and the longest */
};

struct pace_terms {
    uint64_t spacing; /* of the stream's recent launches */
    uint64_t marks;   /* that are pending in it */
    uint32_t cap;
    bool binding, contended, yields;
    bool watched; /* another process acts on whether we have work */
};

struct plan {
    uint64_t every, depth; /* in launches */
};

void pace_note(struct pace *pace, uint64_t work, uint64_t launches);
/* The length includes the turns of rivals. */
void pace_probe(struct pace *pace, uint64_t length, uint32_t rivals);
uint64_t pace_kernel(const struct pace *pace);
struct plan pace_plan(const struct pace *pace, const struct pace_terms *terms);
uint64_t pace_instalment(uint32_t cap, uint64_t kernel);
/* The longest hold where `kernel` may be a wait for a rank that is being held. */
uint64_t pace_longest_stall(uint32_t cap, uint64_t kernel, uint64_t last_hold);

/* ---- share.c: who had the card while several processes had work outstanding */

#define WEIGHT_EVEN 256

/* A process's rate of launches for its busy time, alone and in company. */
struct speed {
    struct speed_record {
        double time, launches, events, rivals;
    } alone, contended;
    uint64_t aged_at;
    uint32_t staleness; /* times that it has aged since it last ran alone */
};

struct rivals {
    uint32_t count;
    uint32_t light; /* the weights, with none above even */
    uint32_t heavy; /* the weights as they are */
    bool any_light;
};

void speed_note(struct speed *speed, uint32_t rivals, uint64_t busy, uint64_t launches);
/* Kernels change, so where a cap rests on the two speeds, they must both be recent. */
void speed_age(struct speed *speed, uint64_t now);
/* How much of the card the process takes in company, against WEIGHT_EVEN for a rival. */
uint32_t speed_weight(const struct speed *speed);
void rivals_add(struct rivals *rivals, uint32_t weight);
uint64_t share_of(uint64_t elapsed, uint32_t weight, const struct rivals *rivals);

/* ---- strangers.c: not paying for the turns of processes without the library */

struct reading {
    uint64_t span;
    uint64_t billed, launches;  /* in that time, before any discount */
    uint64_t occupied;          /* for how long some process with the library had work */
    uint32_t own, others, card; /* NVML's percentages */
    bool company;               /* another process with the library was there */
};

struct strangers {
    struct sightings {
        double billed, launches;
        double seen, variance; /* our time by NVML */
    } past;
    double unexplained;
    uint64_t seen_at, present_at, full_for;
    bool suspected;
    double discount;
    uint64_t discount_ends;
};

/* True if a stranger is using the card. */
bool strangers_weigh(struct strangers *strangers, const struct reading *reading, uint64_t now);
/* What is left to bill of `share`. */
uint64_t strangers_discount(const struct strangers *strangers, uint64_t share, uint32_t rivals,
                            uint64_t now);

/* ---- busy.c: the node's page for one card, where each process says whether it has work there */

enum { MARK_BUSY = 1, MARK_CAPPED = 2, MARK_HELD = 4 };
/* The flags' second byte is the rank that the coordinator has given, or 0. */
#define RANK_SHIFT 8

struct busy_page {
    char path[HS_PATH];
    int fd;
    dev_t device;
    ino_t inode;
    uint32_t owner, place, flags;
    uint64_t written_at, opened_at;
    bool alone;
};

struct company {
    struct rivals rivals;
    uint32_t flags; /* of all the others together */
    uint64_t page;  /* the same for all that share it; 0 with none */
    bool any;
    bool outranked, outranks; /* by one that has work; any other that has a rank */
};

void busy_make_folder(const char *folder);
void busy_start(struct busy_page *page, const char *folder, const char *uuid, uint64_t seed);
/* Publish our state and read the others'. False if there is no usable page. */
bool busy_exchange(struct busy_page *page, uint32_t flags, uint32_t weight, uint64_t now,
                   struct company *company);
