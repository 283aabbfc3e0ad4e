#ifndef SIM_CUDA_POOL_H
#define SIM_CUDA_POOL_H

#include "sim/cuda/memory.h"
#include "sim/cuda/work.h"

#define POOL_STEP (machine.settings.pool_step)

/* A pool holds chunks of `pool_step` bytes. An allocation takes whole chunks, and for its rest
 * pieces of up to two shared ones, each of which stays for as long as any piece of it does. */
struct CUmemPoolHandle_st {
    struct object object;
    CUmemPoolProps properties;
    struct heap heap;
    int card, kind;
    bool is_default, destroyed, imported;
    int reuse[3];
    uint64_t peers;
    uint64_t threshold;
    int64_t reserved, used, reserved_high, used_high;
    int64_t busy_chunks, *shared_chunks;
    uint32_t shared_count, open_chunk;
    int64_t lent; /* idle, but once under an exported pointer, so a trim leaves it */
    struct sharing *sharing;
};

/* pool.c */
CUmemoryPool new_pool(const CUmemPoolProps *properties, int card);
CUresult find_pool(CUmemoryPool pool);
void trim_pool(CUmemoryPool pool, uint64_t keep);
void destroy_pool(CUmemoryPool pool);
/* Shrinks every pool to its threshold. */
void settle_pools(void);

/* pending.c */
void free_in_stream(struct allocation *allocation, CUstream stream);
void complete_frees_of_pool(CUmemoryPool pool);
/* The bytes under its live allocations, and under frees that the host has not waited for. */
int64_t pool_needs(CUmemoryPool pool);

/* pool_settings.c */
CUmemoryPool current_pool(int card, bool managed);

#endif
