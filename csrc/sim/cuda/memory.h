/* Addresses, their contents, and memory shared between processes. */
#ifndef SIM_CUDA_MEMORY_H
#define SIM_CUDA_MEMORY_H

#include "sim/cuda/driver.h"

enum { GRAIN = 512 }; /* every pointer is a multiple of this */

/* Contents. A chunk is a repeated word until something else is written to it. */
struct store {
    uint64_t *chunks;
    size_t size;
};

/* store.c */
size_t store_span(size_t size);
void store_read(const struct store *store, size_t offset, void *out, size_t size);
void store_write(struct store *store, size_t offset, const void *in, size_t size);
void store_fill(struct store *store, size_t offset, uint32_t word, size_t size);
void store_copy(struct store *to, size_t at, const struct store *from, size_t offset, size_t size);
void store_release(struct store *store);
void fill_bytes(char *out, size_t phase, uint32_t word, size_t size);

/* What an importer needs to know. It leads the file that holds the shared contents. */
struct description {
    size_t size;
    int card, entry;
    bool multicast;
    uint64_t exporter;
    CUmemAllocationProp properties;
};

struct sharing {
    uint64_t id;
    int references;
    struct description *description;
    struct store store;
};

/* sharing.c */
CUresult share(struct sharing **out, struct store *contents, struct description description,
               int64_t bytes);
CUresult join_sharing(struct sharing **out, uint64_t id);
void leave_sharing(struct sharing *sharing);
CUresult sharing_to_fd(const struct sharing *sharing, int *fd);
CUresult sharing_from_fd(struct sharing **out, int fd);
void forget_sharing(void);

/* What cuMemCreate makes. It lasts while it has handles or users. */
struct physical {
    struct object object;
    int handles, users, card;
    bool imported, multicast;
    CUmemAllocationProp properties;
    struct store store;
    struct sharing *sharing;
    struct link bindings;
};

struct binding {
    struct link link;
    struct physical *physical;
    uint64_t place;
};

/* physical.c */
struct physical *find_physical(CUmemGenericAllocationHandle handle);
void stop_using(struct physical *physical);
void add_binding(struct link *bindings, struct physical *physical, uint64_t place);
void drop_bindings(struct link *bindings, uint64_t place, uint64_t size);
CUresult export_physical(struct physical *physical, int *fd);

struct block {
    CUdeviceptr base;
    size_t size, top;
    int live;
    struct heap *heap; /* null for a reservation */
    struct link allocations;
    struct allocation **pages; /* a reservation's mapping at each page */
    struct link residents;     /* managed blocks that are on a card */
    int64_t resident;
    int resident_card;
};

enum origin { LINEAR, MANAGED, POOLED, EXTERNAL, GRAPHED, PINNED, MAPPED, IMPORTED, INTERNAL, GAP };

struct allocation {
    struct object object;
    struct link in_block;
    struct block *block;
    CUdeviceptr base;
    size_t size;
    enum origin origin;
    int card;
    uint64_t flags;
    unsigned opens;
    bool freed; /* by cuMemFreeAsync, and waiting for a synchronize */
    uint64_t id;
    CUcontext context;
    struct store store;
    struct sharing *sharing;
    union {
        struct physical *physical;
        struct graph_memory *graph_memory;
        struct {
            CUmemoryPool pool;
            struct piece {
                uint32_t chunk, bytes;
            } pieces[2];
        };
    };
};

/* heap.c */
struct block *new_block(struct heap *heap, size_t size, size_t alignment);
void drop_block(struct block *block);
struct block *find_block(CUdeviceptr address);
bool is_device_address(CUdeviceptr address);
struct allocation *place(struct block *block, CUdeviceptr base, size_t size);
void displace(struct allocation *allocation);
CUresult heap_allocate(struct heap *heap, size_t size, enum origin origin, struct allocation **out);
void heap_free(void *self);
void heap_close(struct heap *heap);
struct allocation *allocation_at(CUdeviceptr base);
struct allocation *allocation_around(CUdeviceptr address);
struct store *contents(struct allocation *allocation);

/* linear.c */
CUresult allocate_in(struct heap *heap, size_t size, enum origin origin, CUdeviceptr *out);

/* managed.c */
void make_resident(struct block *block, int card, size_t bytes);
void evict(struct block *block);
void evict_all(int card);

/* host.c */
bool registered_range(CUdeviceptr address, CUdeviceptr *base, size_t *size);

/* ipc.c */
CUresult share_allocation(struct allocation *allocation);
CUresult export_allocation(struct allocation *allocation, void *token);
CUresult import_allocation(const void *token, struct allocation **out);

/* pool.c */
void reclaim_pools(int card);

/* graph_memory.c */
void trim_graph_memory(int card);

/* array.c */
CUresult create_mipmap(CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *in, unsigned levels,
                       bool pays);
struct store *array_contents(CUarray array, size_t *row_bytes, size_t *rows);

static inline bool fits(size_t offset, size_t size, size_t room)
{
    return offset <= room && size <= room - offset;
}

static inline bool is_managed(const struct allocation *allocation)
{
    return allocation->block && allocation->block->heap && allocation->block->heap->managed;
}

/* Whether cuMemFree and cuMemFreeAsync take it. */
static inline bool is_freeable(const struct allocation *allocation)
{
    return allocation->origin <= GRAPHED && allocation->object.destroy && !allocation->freed;
}

static inline char *host_address(CUdeviceptr address)
{
    return (char *)(uintptr_t)address;
}

#endif
