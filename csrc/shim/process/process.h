/* This process: whether it is in a slice, its cards, its contexts and our threads. */
#pragma once
#include "shim/loader/driver.h"

struct context {
    CUcontext handle; /* NULL for a primary one that began unseen */
    struct card *card;
    int attached; /* by cuCtxAttach */
    int pauses;   /* see meter_pause */
    bool alive;
    enum payment { UNPAID, PAYING, PAID } payment;
    uint64_t retains; /* how often the primary one has been asked for */
    uint64_t charge;  /* on the fallback */
    struct context *next;
};

struct card {
    int index;       /* in shim.cards */
    CUdevice device; /* CUDA's ordinal, or -1 */
    char uuid[HS_UUID];
    int number;          /* NVML's index */
    int entry[HS_DEPTH]; /* in each slice's file */
    nvmlDevice_t nvml;   /* see card_in_nvml */
    uint64_t page;
    uint64_t threads; /* that it can hold at once */
    struct context primary;
    uint64_t charged[HS_KINDS]; /* under LOCK_MEMORY */
};

/* A slice and those around it, innermost first. */
struct slices {
    int depth;
    struct slice *at[HS_DEPTH];
};

/* Of the CUDA hooks. They are passive in a process that has no slice. */
enum shim_state { SHIM_IDLE, SHIM_ACTIVE, SHIM_PASSIVE, SHIM_FAILED };

extern struct shim {
    enum shim_state state;
    bool joined; /* `slices` is final */
    struct slices slices;
    enum hs_memory_path forced_path, path;
    bool refuse_graphics;
    unsigned int listed_pid; /* under which the driver lists this process; 0 until it is found */
    int card_count;
    struct card cards[HS_CARDS];
    struct card *by_ordinal[HS_CARDS];
} shim;

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is the name that it declares
#define EACH_CARD(card)                                                                            \
    for (struct card *card = shim.cards; card < shim.cards + LOAD(shim.card_count); card++)
// NOLINTEND(bugprone-macro-parentheses)

static inline struct card *card_of(CUdevice device)
{
    return device >= 0 && device < HS_CARDS ? shim.by_ordinal[device] : NULL;
}

/* NULL for host memory. */
static inline struct card *card_at(const CUmemLocation *location)
{
    if (location->type == CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN)
        return card_of(location->localized.deviceId);
    return location->type == CU_MEM_LOCATION_TYPE_DEVICE ? card_of(location->id) : NULL;
}

static inline struct card_state *card_state(const struct card *card, int level)
{
    return &LOAD(shim.slices.at[level])->cache->ours.cards[card->entry[level]];
}

static inline struct slot *own_slot(int level)
{
    const struct slice *slice = LOAD(shim.slices.at[level]);
    return &slice->cache->slots[slice->slot];
}

static inline enum hs_mode mode_at(int level, enum hs_limit limit)
{
    return mode_of(&LOAD(shim.slices.at[level])->cache->ours, limit);
}

/* ---- slices.c */

struct card_list {
    int count;
    char uuids[HS_INDICES + 1][HS_UUID];
    int numbers[HS_INDICES + 1];
};

/* From now on, a forked child starts without anything PER_PROCESS. */
void forks_watch(void);
/* Whether this library leaves the process alone for good: its slices were `off` when this was first
 * asked, or another copy does the work. */
bool stands_aside(void);
/* Take a slot in each of this process's slices, unless that is done. A depth of 0 means that
 * nothing limits it. On failure, logs why and gives what cuInit should. */
CUresult slices_join(void);
/* Whether anything states a limit for this process, which has joined, and has memory enforced. */
bool slices_limit(void);
/* Stop counting dead processes and closed descriptors. */
void slices_sweep(void);
/* Follow a cache file that was deleted or replaced under us. */
void slices_rejoin(void);
void slices_set_path(enum hs_memory_path path);
/* The folder that all of a node's slices share. */
const char *slices_shared_folder(void);

/* Hold LOCK_SLICES for these two. Attach to the slices, and as a `member` take a slot in each. */
CUresult slices_open(struct slices *slices, bool member);
/* Enter the limits of `card`, and fill in its entries. The machine's other cards are entered too if
 * all of them fit, so that the file has them in NVML's order. */
bool slices_enter(const struct slices *slices, const struct card_list *machine, struct card *card);

/* ---- cards.c */

/* Above 0 while this thread is inside NVML, which calls its own exports, and so our hooks. */
extern PER_THREAD int inside_nvml;

bool nvml_start(void);
void cards_of_nvml(struct card_list *list);
/* NULL if NVML does not know the card. */
nvmlDevice_t card_in_nvml(struct card *card);
/* Describe CUDA's devices, after the driver's cuInit. Gives how many there are, or -1. */
int cards_of_cuda(struct card found[HS_CARDS]);
/* Make them this process's. Unless it is to `ask_nvml`, they are taken to be all that NVML has. */
bool cards_adopt(struct card *found, int count, bool ask_nvml);
/* A card that any library uses, entered if it is new; or NULL, with the reason logged. */
struct card *card_named(const char *uuid, int likely_number);

/* ---- threads.c */

#define WATCH_PERIOD (400 * MS)

/* Start a thread of ours that takes no signal. */
bool thread_start(void *(*run)(void *));
/* Our threads call the driver only between these. They wait here while the process is
 * parked. False once it is exiting. */
bool background_enter(void);
void background_leave(void);
bool background_is_busy(void);
/* The watcher's wait for a call for room other than `answered`: for at most `ns` or, if that is
 * UINT64_MAX, until watcher_wake. */
void watcher_sleep(uint32_t *room_wanted, uint32_t answered, uint64_t ns);
void watcher_wake(void);

/* ---- contexts.c */

/* Raised whenever a context ends, since its handle may come back as another's. */
extern uint64_t context_epoch;
/* More than one context has existed, so a default stream means nothing without the current one. */
extern bool several_contexts;
/* Stream captures open in this process. */
extern int captures;

void contexts_are_several(void);
bool primary_is_active(const struct card *card);
/* A record for a handle from cuCtxCreate, or NULL. */
struct context *context_new(struct card *card, CUcontext handle);
struct context *context_created(CUcontext handle);
void context_began(struct context *context, CUcontext handle);
void context_ended(struct context *context);
/* NULL if there is none, and then the driver will refuse the call. */
struct context *context_current(void);
/* Not for a stream that is capturing: on drivers 535 and 550 the question ends the capture. */
struct context *context_of_stream(CUstream stream, CUcontext *handle);
struct card *card_of_stream(CUstream stream);

/* In a per-thread entry point, stream 0 is not the legacy stream. */
static inline CUstream per_thread(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD;
}

static inline CUstream legacy(CUstream stream)
{
    return stream ? stream : CU_STREAM_LEGACY;
}

static inline bool is_default(CUstream stream)
{
    return stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

/* A stream can join a capture through an event, so which streams capture is the driver's to say.
 * An error counts as capturing: the call is then passed on untouched, and fails in the driver. */
static inline bool stream_capturing(CUstream stream)
{
    CUstreamCaptureStatus status;
    return UNLIKELY(LOAD(captures)) &&
           (CUDA(cuStreamIsCapturing, stream, &status) != CUDA_SUCCESS ||
            status != CU_STREAM_CAPTURE_STATUS_NONE);
}

static inline void set_capture_mode(CUstreamCaptureMode *mode)
{
    (void)CUDA(cuThreadExchangeStreamCaptureMode, mode);
}

/* Our own calls come after this in their block, or they could invalidate a thread's capture. */
#define RELAX_CAPTURES                                                                             \
    __attribute__((cleanup(set_capture_mode))) CUstreamCaptureMode mode_ =                         \
        CU_STREAM_CAPTURE_MODE_RELAXED;                                                            \
    set_capture_mode(&mode_)
