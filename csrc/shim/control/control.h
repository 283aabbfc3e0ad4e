/* The steps that need more than one of the layers below: start-up, the choice of the memory path, a
 * context's life, a retry after a refusal, parking, and the watcher. */
#pragma once
#include "shim/compute/meter.h"
#include "shim/memory/fallback/fallback.h"
#include "shim/memory/kernel/kernel.h"

/* ---- start.c */

CUresult shim_init(unsigned int flags);
/* For a hook that finds the library not at work: starts it if the driver was initialised unseen. */
enum shim_state shim_catch_up(void);
/* The self-test has failed. False if the operator allows no other path. */
bool fall_back(const char *reason);
/* Whether a libcuda that we do not hook would be held to the slice's memory limit all the same. */
bool unhooked_driver_is_limited(void);

/* ---- contexts.c */

/* The three steps of a call that may begin a context; see TAKING. */
CUresult context_begin(struct request *request, CUdevice device, bool primary);
bool context_fits(struct request *request, CUcontext handle);
void context_take_back(struct request *request, CUcontext *handle);
/* After meter_pause, and a call that may have ended it. */
void context_settle(struct context *context, bool ended);
int green_context_ends(CUgreenCtx green);
void green_context_ended(int cards);
/* The current context, charged first if it began unseen; or NULL. */
struct context *context_in_use(void);

/* ---- requests.c */

static inline struct request request_begin(const char *call, enum hs_kind kind, uint64_t size)
{
    int outer = serving; /* a profiler's callback can call a hook from inside a hook */
    serving = (int)kind + 1;
    serving_call = call;
    refusal.card = NULL;
    return (struct request){call, kind, size, .outer = outer};
}

/* In a call that HAMi-core did not count. Under `audit`, what it takes is of the kind that is
 * never refused. */
static inline void request_is_exempt(void)
{
    for (int level = 0; level < shim.slices.depth; level++)
        if (UNLIKELY(mode_at(level, HS_MEMORY) == HS_AUDIT))
            serving = HS_UNANNOUNCED + 1;
}

bool request_failed(struct request *request, CUresult *result);

/* After each attempt: true if room was made and it should be tried again. Otherwise *result is what
 * the program gets. */
static inline bool request_again(struct request *request, CUresult *result)
{
    if (UNLIKELY(*result != CUDA_SUCCESS) && request_failed(request, result))
        return true;
    if (UNLIKELY(request->waiting_since))
        full_card_done();
    serving = request->outer;
    serving_call = NULL;
    refusal.card = NULL;
    return false;
}

/* Give back what this process has cached and is not using. */
void caches_trim(void);

/* ---- parking.c */

/* It does nothing unless the process has opted in; nor does scratch_keep. */
void parking_start(void);

/* ---- parking_room.c */

/* UINT64_MAX if NVML cannot tell. */
uint64_t room_free_on(struct card *card);
/* What a slot has on the cards, and not in host memory. */
uint64_t slot_on_cards(const struct cache *cache, int slot);
/* What parking the slice would take of host memory. */
uint64_t room_on_host(const struct cache *cache);
/* Hold the room that a checkpoint needs, in case the card fills up. */
void scratch_keep(struct card *card);
void scratch_release(void);
/* What the processes need that were parked together, by the order with this serial number. */
uint64_t room_to_wake(const struct card *card, int level, uint32_t serial);
/* If that is free, take this process's part. Otherwise give a card that lacks it. */
struct card *room_secure(int level, uint32_t serial);

/* ---- watcher.c */

void watcher_start(void);
