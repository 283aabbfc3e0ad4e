/* This process: whether it is in a slice, and its cards. */
#pragma once
#include "shim/driver.h"
#include "shim/log.h"

/* State that a forked child starts without. It must begin as all zeros. */
#define PER_PROCESS __attribute__((section("hamipy_process")))

struct context {
    CUcontext handle; /* NULL for a primary one that began unseen */
    struct card *card;
    uint64_t charge;
    int attached; /* by cuCtxAttach */
    bool alive;
    struct context *next;
};

struct card {
    CUdevice device;
    char uuid[HS_UUID];
    int number;          /* NVML's index */
    int entry[HS_DEPTH]; /* in each slice's file */
    nvmlDevice_t nvml;   /* or NULL */
    uint64_t page;
    uint64_t threads;   /* that it can hold at once */
    unsigned int crowd; /* processes in NVML's latest list */
    struct context primary;

    /* Under the books' lock. */
    uint64_t charged[HS_KINDS];
    uint64_t managed;   /* charged, but not part of NVML's figure */
    uint64_t listed;    /* managed memory that NVML counts once it is on the card */
    uint64_t absent;    /* managed, where NVML does list it, and perhaps not on the card yet */
    uint64_t doubted;   /* see memory_doubt */
    int waits_to_watch; /* see WAITS_WATCHED */

    /* Under `surveying`. */
    pthread_mutex_t surveying;
    uint64_t foreign; /* part of NVML's figure, but another process's to pay for */
    int contexts;
    bool measured; /* NVML gives this process's figure */
};

/* A slice and those around it, innermost first. */
struct slices {
    int depth;
    struct slice *at[HS_DEPTH];
};

enum shim_state { SHIM_IDLE, SHIM_ACTIVE, SHIM_PASSIVE, SHIM_FAILED };

extern struct shim {
    enum shim_state state;
    struct slices slices;
    int card_count;
    struct card *cards; /* by CUDA's ordinal */
} shim;

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is the name that it declares
#define EACH_CARD(card)                                                                            \
    for (struct card *card = shim.cards; card < shim.cards + shim.card_count; card++)
// NOLINTEND(bugprone-macro-parentheses)

static inline struct card *card_of(CUdevice device)
{
    return device >= 0 && device < shim.card_count ? &shim.cards[device] : NULL;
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

/* ---- start.c */

/* For a hook that finds the library not at work: starts it if the driver was initialised unseen. */
enum shim_state shim_catch_up(void);
/* In the child of a fork: drop everything PER_PROCESS. */
void shim_forget(void);

/* The first line of a hook: pass the call on unless this process is held to a slice. */
#define UNLESS_ACTIVE(symbol, ...)                                                                 \
    do {                                                                                           \
        if (UNLIKELY(LOAD(shim.state) != SHIM_ACTIVE || !real.symbol)) {                           \
            enum shim_state state_ = shim_catch_up();                                              \
            if (state_ == SHIM_FAILED)                                                             \
                return CUDA_ERROR_NOT_INITIALIZED;                                                 \
            if (state_ != SHIM_ACTIVE || !real.symbol)                                             \
                return CUDA(symbol, __VA_ARGS__);                                                  \
        }                                                                                          \
    } while (0)

/* ---- slices.c */

/* Attach to this process's slices, and as a `member` take a slot in each. A depth of 0 means that
 * nothing limits it. On failure, logs why and gives what cuInit should. */
CUresult slices_open(struct slices *slices, bool member);
void slices_close(struct slices *slices);
/* Enter the limits of NVML's cards and of `cards`, and fill in the entries of the latter. */
int slices_enter(struct slice *slice, int level, struct card *cards, int count);
/* Follow a cache file that was deleted or replaced under us. */
void slices_rejoin(void);

/* ---- cards.c */

struct card_list {
    int count;
    char uuids[2 * HS_CARDS][HS_UUID];
    int numbers[2 * HS_CARDS];
};

/* Above 0 while this thread is inside NVML, which calls its own exports, and so our hooks. */
extern PER_THREAD int inside_nvml;

bool nvml_start(void);
void cards_of_nvml(struct card_list *list);
/* Fill shim.cards, after the driver's cuInit. */
int cards_find(void);

/* ---- watcher.c */

#define WATCH_PERIOD (400 * MS)

void watcher_start(void);
/* Start a thread of ours that takes no signal. */
bool thread_start(void *(*run)(void *));
/* Our threads call the driver only between these. False once the process is exiting. */
bool background_enter(void);
void background_leave(void);

/* ---- capture.c */

/* Stream captures open in this process. */
extern int captures;

/* In a per-thread entry point, stream 0 is not the legacy stream. */
static inline CUstream per_thread(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD;
}

bool stream_capturing_slowly(CUstream stream);

static inline bool stream_capturing(CUstream stream)
{
    return UNLIKELY(LOAD(captures)) && stream_capturing_slowly(stream);
}

/* Our own calls go between these two, or they could invalidate another thread's capture. */
static inline CUstreamCaptureMode relax(void)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    (void)CUDA(cuThreadExchangeStreamCaptureMode, &mode);
    return mode;
}

static inline void unrelax(CUstreamCaptureMode mode)
{
    (void)CUDA(cuThreadExchangeStreamCaptureMode, &mode);
}

/* One such call, whose result is of no use: the undoing of a call that did not fit. */
#define UNDO(symbol, ...)                                                                          \
    do {                                                                                           \
        CUstreamCaptureMode mode_ = relax();                                                       \
        (void)CUDA(symbol, __VA_ARGS__);                                                           \
        unrelax(mode_);                                                                            \
    } while (0)

/* ---- contexts.c */

/* Raised whenever a context ends, since its handle may come back as another's. */
extern uint64_t context_epoch;

/* NULL if there is none, and then the driver will refuse the call. */
struct context *context_current(void);
/* Not for a stream that is capturing: on drivers 535 and 550 the question ends the capture. */
struct card *card_of_stream(CUstream stream);
