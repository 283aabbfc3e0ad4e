/* The budget of GPU time. docs/compute.md gives the reasons. No clock is read here: `now` is
 * CLOCK_MONOTONIC, passed in. A cap is a percentage from 1 to 99, or 0 for none. */
#pragma once
#include "slice/slice.h"

/* GPU time that an idle slice may save up. */
#define BUDGET_CREDIT (50 * MS)
/* No launch waits longer than this, unless the slice's kernels are long. */
#define BUDGET_PATIENCE (225 * MS)

/* ---- budget.c */

/* The cap in force, by the policy, the monitor's switch and the coordinator's leases. */
uint32_t budget_cap(const struct cache *cache, int card, enum hs_policy policy, uint64_t now);
/* A higher priority has paused the slice. */
bool budget_blocked(const struct cache *cache, uint64_t now);
/* Tell HAMi's monitor that the slice is launching. `wall` is in seconds. */
void budget_heartbeat(struct cache *cache, uint64_t wall, int interval);
void budget_bill(struct card_state *card, uint32_t cap, uint64_t busy, uint64_t now);
/* How long until the slice may launch; below zero, how long ago it could have. */
int64_t budget_debt(struct card_state *card, uint64_t now);
/* Count the time from `since` to `now` as throttled, once however many threads wait. */
void budget_note_wait(struct card_state *card, uint64_t since, uint64_t now);

/* ---- pace.c: how deep a queue may get, and how long one launch may be held */

struct pace {
    uint64_t work, launches; /* recent GPU time, and the launches behind it */
    uint32_t window;         /* launches from one fence to the next */
};

struct pace_step {
    uint64_t work, launches; /* since the last fence */
    uint64_t waited;         /* for the fence before that */
    uint64_t credit;         /* GPU time that the slice has saved */
    uint32_t cap;
    bool binding, contended;
};

void pace_advance(struct pace *pace, const struct pace_step *step);
uint64_t pace_kernel(const struct pace *pace);
/* `kernel` is the slice's recent GPU time for each of our launches. With `peers`, that time may
 * be a kernel's wait for a rank that is being held. */
uint64_t pace_longest_hold(uint32_t cap, uint64_t kernel, uint64_t last_hold, bool peers);

/* ---- share.c: who had the card while several processes had work outstanding */

#define WEIGHT_EVEN 256

/* A process's rate of launches for its busy time, alone and in company. */
struct speed {
    struct {
        double time, launches, events;
    } alone, contended;
    double rivals;
};

struct rivals {
    uint32_t count;
    uint32_t light; /* the weights, with none above even */
    uint32_t heavy; /* the weights as they are */
    bool any_light;
};

void speed_note(struct speed *speed, uint32_t rivals, uint64_t busy, uint64_t launches);
/* How much of the card the process takes in company, against WEIGHT_EVEN for a rival. */
uint32_t speed_weight(const struct speed *speed);
void rivals_add(struct rivals *rivals, uint32_t weight);
uint64_t share_of(uint64_t elapsed, uint32_t weight, const struct rivals *rivals);

/* ---- strangers.c: not paying for the turns of processes without the library */

struct reading {
    uint64_t span;
    uint64_t billed, launches; /* in that time, before any discount */
    uint64_t occupied;         /* for how long some process with the library had work */
    uint32_t own, others;      /* NVML's percentages */
    uint32_t cap;
};

struct strangers {
    struct sightings {
        double billed, launches;
        double seen, variance; /* our time by NVML */
    } past;
    double unexplained;
    uint64_t in_sight; /* how much longer a sample of another process counts */
    uint64_t absent_for;
    double discount;
    uint64_t allowance; /* the most that it may come to before the next reading */
};

/* True if a stranger is using the card. */
bool strangers_weigh(struct strangers *strangers, const struct reading *reading);
/* So much time has passed with no reading to show one. */
void strangers_unseen(struct strangers *strangers, uint64_t span);
/* What is left to bill of `share`. */
uint64_t strangers_discount(struct strangers *strangers, uint64_t share, uint32_t rivals);

/* ---- busy.c: the node's page for one card, where each process says whether it has work there */

enum { MARK_BUSY = 1, MARK_CAPPED = 2, MARK_HELD = 4 };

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
};

void busy_start(struct busy_page *page, const char *folder, const char *uuid, uint64_t seed);
/* Publish our state and read the others'. False if there is no usable page. */
bool busy_exchange(struct busy_page *page, uint32_t flags, uint32_t weight, uint64_t now,
                   struct company *company);
