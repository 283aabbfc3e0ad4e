/* The pools that this process knows. Hold the caches' lock. */
#pragma once
#include "shim/memory.h"

/* libcuda's step is undocumented, so it is relied on only where a pool cannot be asked. */
#define USUAL_GROWTH (32 * MIB)

struct pool {
    CUmemoryPool handle; /* NULL once destroyed */
    struct card *card;   /* NULL for host memory */
    uint64_t reserved;   /* and charged */
    uint64_t live;       /* bytes allocated from it; under the books' lock */
    bool managed;
    struct pool *next;
};

/* NULL if the host is out of memory. A pool that we have not met is taken to be `card`'s. */
struct pool *pool_of(CUmemoryPool handle, struct card *card);
/* The pool that cuMemAllocAsync uses on this card, or NULL. */
struct pool *pool_current(struct card *card);
/* What the driver says it has reserved or, failing that, an estimate with `more` allocated. Relax
 * the capture mode first. */
uint64_t pool_measure(const struct pool *pool, uint64_t more);
/* Note a change that has been charged. Hold the books' lock too. */
void pool_resized(struct pool *pool, uint64_t reserved);
