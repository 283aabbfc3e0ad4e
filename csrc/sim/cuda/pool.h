#ifndef SIM_CUDA_POOL_H
#define SIM_CUDA_POOL_H

#include "sim/cuda/memory.h"
#include "sim/cuda/work.h"

/* A pool holds chunks of `pool_step` bytes. An allocation takes whole chunks, and for its rest
 * pieces of up to two shared ones, each of which stays for as long as any piece of it does. */
struct CUmemPoolHandle_st {
    struct object object;
    CUmemPoolProps properties;
    struct heap heap;
    int card, kind;
    bool is_default, destroyed, imported, growing;
    int reuse[3];
    unsigned peers;
    uint64_t threshold;
    int64_t reserved, charged, used, reserved_high, used_high;
    int64_t busy_chunks, *shared_chunks;
    uint32_t shared_count, open_chunk;
    int64_t floor; /* what a trim must leave until `freed` has been reached */
    struct mark freed;
    struct sharing *sharing;
};

/* pool.c */
CUmemoryPool new_pool(const CUmemPoolProps *properties, int card);
CUresult find_pool(CUmemoryPool pool);
void trim_pool(CUmemoryPool pool, uint64_t keep);
void destroy_pool(CUmemoryPool pool);

/* pool_settings.c */
CUmemoryPool current_pool(int card, bool managed);

#endif
