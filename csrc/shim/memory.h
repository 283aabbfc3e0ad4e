/* Charging memory. docs/memory.md says how each path is charged.
 *
 * Locks, outermost first: a card's `surveying`, the gate, the caches' lock, the books' lock. All
 * are private to the process. */
#pragma once
#include "shim/gate.h"
#include "shim/table.h"

/* ---- books.c. Hold the books' lock for the memory_ functions. */

/* Charge every slice, or none. */
bool memory_charge(struct card *card, enum hs_kind kind, uint64_t bytes);
void memory_force(struct card *card, enum hs_kind kind, uint64_t bytes);
void memory_refund(struct card *card, enum hs_kind kind, uint64_t bytes);
/* Turn a reservation into the real cost. If that does not fit, the reservation stays. */
bool memory_settle(struct card *card, enum hs_kind kind, uint64_t reserved, uint64_t cost);
void memory_relabel(struct card *card, enum hs_kind from, enum hs_kind to, uint64_t bytes);
/* For memory that the driver may or may not have released: the next survey tells. */
void memory_doubt(struct card *card, enum hs_kind kind, uint64_t bytes);
/* These two take the lock themselves, or need none. */
void memory_move(int level, struct slice *slice, const struct card *moved);
uint64_t memory_room(const struct card *card);

static inline uint64_t round_up(uint64_t size, uint64_t power_of_two)
{
    return (min64(size, INT64_MAX) + power_of_two - 1) & ~(power_of_two - 1);
}

/* ---- refusal.c */

/* What an attempt gives when the limit, not the driver, stopped it. No caller sees it. */
#define OVER_LIMIT CUDA_ERROR_STUB_LIBRARY

struct request {
    const char *call;
    struct card *card;
    uint64_t size; /* as asked for */
    uint64_t cost; /* what did not fit; the attempt sets it */
    int attempts;
};

bool request_failed(struct request *request, CUresult *result);

/* After each attempt, with no lock held: true if room was made and it should be tried again.
 * Otherwise *result is what the program gets. */
static inline bool retry(struct request *request, CUresult *result)
{
    return UNLIKELY(*result != CUDA_SUCCESS) && request_failed(request, result);
}

/* Give back what this process has cached and is not using. */
void trim_caches(void);

/* ---- identity.c: this process in NVML's lists */

/* False if NVML cannot tell. */
bool identity_read(struct card *card, uint64_t *bytes);
/* Find our entry, with a context of the card current. */
bool identity_find(struct card *card);
/* The pid under which NVML knows this process; 0 until it has been found. */
unsigned int identity_pid(void);

/* ---- survey.c: bringing the books into line with NVML */

void survey(struct card *card);
void survey_all(void);
/* The cards on which a free awaits a synchronize. */
void survey_awaiting(void);
/* Before a call that may complete frees in streams, or that allocates managed memory. */
void survey_pending_frees(void);
/* The watcher's form, which holds up no other call unless something has changed. */
void survey_lightly(struct card *card);

/* For a call whose cost only NVML can tell. */
struct measure {
    struct card *card;
    enum hs_kind kind;
    uint64_t charged;
    int64_t gap_before;
};

/* Reserves `least`. Whatever it gives, end with measure_end. */
bool measure_begin(struct measure *measure, struct request *request, enum hs_kind kind,
                   uint64_t least);
/* After the call: charge its cost, or `estimate` without NVML. False if that does not fit. */
bool measure_charge(struct measure *measure, struct request *request, uint64_t estimate);
/* Unless `result` is success, the call has been undone and its charge is refunded. */
CUresult measure_end(struct measure *measure, CUresult result);
/* By how much NVML's figure passes the books. Hold `surveying`. */
bool survey_gap(struct card *card, int64_t *gap);

/* Around a call that maps or drops another process's memory, which NVML may count as ours. */
struct import {
    int64_t gaps[HS_CARDS];
    bool known[HS_CARDS];
};

void import_begin(struct import *import);
CUresult import_end(struct import *import, CUresult result);

/* ---- pointers.c: what each live device pointer is. Hold the books' lock. */

enum pointer_type { POINTER_PLAIN, POINTER_MANAGED, POINTER_POOLED, POINTER_IMPORTED };

struct pointer {
    CUdeviceptr address;
    uint64_t size;
    enum pointer_type type;
    void *owner; /* a context, or for a pooled pointer its pool */
};

bool pointer_record(const struct pointer *pointer);
bool pointer_take(CUdeviceptr address, struct pointer *pointer);
/* Count a plain or managed pointer in the pages that it touches; gives the bytes of new ones. */
bool pages_add(const struct pointer *pointer, uint64_t *cost);
/* The reverse; gives the bytes of the pages that it leaves empty. */
uint64_t pages_remove(const struct pointer *pointer);
/* End the charge of a pointer that was taken. With `doubt`, the driver may still hold it. */
void pointer_release(const struct pointer *pointer, bool doubt);
void pointers_release_context(const struct context *context);

/* ---- linear.c */

/* Whether NVML's per-process figure leaves managed memory out, as far as is known. */
bool managed_is_unlisted(void);
/* Note how much of the charge is managed memory. Hold the books' lock. */
void managed_changed(struct card *card, uint64_t more, uint64_t less);

/* ---- arrays.c */

void arrays_release_context(const struct context *context);

/* ---- vmm.c: memory that may now outlive its handles and mappings */

void vmm_lend_handle(CUmemGenericAllocationHandle handle);
void vmm_lend_range(CUdeviceptr start, uint64_t size);

/* ---- pools.c and graphs.c: the driver's caches */

/* Held from a call that may grow a cache until the growth is charged or undone. */
extern pthread_mutex_t caches;
/* A free may take effect at the next synchronize. */
extern bool frees_pending;
/* Only NVML shows which synchronize releases a plain pointer that was freed in a stream, or a
 * destroyed pool's memory. So this many are each followed by a survey, and later ones are left to
 * the watcher. */
#define WAITS_WATCHED 16

struct pool;
/* Hold the books' lock. */
void pool_release(struct pool *pool, uint64_t size);
/* These hold the caches' lock and relax the capture mode. They give whether anything changed. */
bool pools_refresh(bool trim);
bool graphs_refresh(bool trim);
/* Takes both itself. Two calls give the same number only if no thread's refresh, from the end of
 * the first to the end of the second, found a change. */
uint64_t caches_refresh(bool trim);
/* Wait, within bounds, for a stream to reach work that we must undo. */
void stream_drain(CUstream stream);
/* Before graph memory is trimmed or grown: wait for other threads' graph launches to return. False
 * if one has not. Hold the caches' lock, which it gives up meanwhile. */
bool graphs_await_launches(void);

struct graph_launch {
    CUresult (*launch)(CUgraphExec, CUstream);
    CUgraphExec graph;
    CUstream stream, actual_stream; /* as given, and with no default left to the call's form */
};

/* One attempt: upload the graph, and launch it if its memory fits. */
CUresult graphs_launch(struct request *request, const struct graph_launch *call);
extern bool graphs_allocate;
