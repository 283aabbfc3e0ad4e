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

/* ---- parking.c. These do nothing unless the process has opted in. */

void parking_start(void);
/* Keep the room that a checkpoint needs, in case the card fills up. */
void parking_keep_scratch(struct card *card);

/* ---- watcher.c */

void watcher_start(void);
