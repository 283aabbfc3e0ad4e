/* Device addresses. A block is aligned to its size, rounded up to a power of two, so the block
 * around any address is found by trying each alignment. */
#include "sim/cuda/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

#define FIRST_ADDRESS ((uint64_t)0x20 << 40)

enum { ORDERS = 46 };

/* Nothing is mapped at these addresses, so touching device memory from the host faults. */
static struct space {
    uint64_t next, end;
    struct spares {
        uint64_t *bases;
        size_t count, room;
    } spares[ORDERS];
} spaces[] = {{.next = FIRST_ADDRESS, .end = (uint64_t)0x50 << 40},
              {.next = (uint64_t)1 << 28, .end = (uint64_t)1 << 32}};

static struct table blocks, allocations;

static int order_of(size_t size)
{
    return 64 - __builtin_clzll(size - 1);
}

static uint64_t map_aligned(size_t size, size_t alignment)
{
    char *start = mmap(NULL, size + alignment, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return 0;
    size_t lead = -(uintptr_t)start & (alignment - 1);
    munmap(start, lead);
    munmap(start + lead + size, alignment - lead);
    return (uintptr_t)start + lead;
}

static uint64_t take_addresses(struct space *space, int order, size_t alignment)
{
    struct spares *spares = &space->spares[order];
    if (spares->count && !(spares->bases[spares->count - 1] & (alignment - 1)))
        return spares->bases[--spares->count];
    uint64_t base = (space->next + alignment - 1) & -alignment;
    if (base + ((uint64_t)1 << order) > space->end)
        return 0;
    space->next = base + ((uint64_t)1 << order);
    return base;
}

static void return_addresses(struct spares *spares, uint64_t base)
{
    if (spares->count == spares->room) {
        spares->room = 2 * spares->room + 16;
        spares->bases = resize_memory(spares->bases, spares->room * sizeof base);
    }
    spares->bases[spares->count++] = base;
}

struct block *new_block(struct heap *heap, size_t size, size_t alignment)
{
    int order = order_of(size);
    alignment = sim_max((int64_t)alignment, (int64_t)1 << order);
    uint64_t base = heap && heap->on_host
                        ? map_aligned(size, alignment)
                        : take_addresses(&spaces[heap && heap->low], order, alignment);
    if (!base)
        return NULL;
    struct block *block = new_memory(sizeof *block);
    block->base = base;
    block->size = size;
    block->heap = heap;
    table_put(&blocks, base, block);
    return block;
}

void drop_block(struct block *block)
{
    const struct heap *heap = block->heap;
    evict(block);
    if (heap && heap->on_host)
        munmap(host_address(block->base), block->size);
    else
        return_addresses(&spaces[heap && heap->low].spares[order_of(block->size)], block->base);
    table_remove(&blocks, block->base);
    free((void *)block->pages);
    free(block);
}

struct block *find_block(CUdeviceptr address)
{
    for (uint64_t alignment = PAGE; alignment <= MAX_BYTES; alignment *= 2) {
        struct block *block = table_get(&blocks, address & -alignment);
        if (block)
            return address - block->base < block->size ? block : NULL;
    }
    return NULL;
}

bool is_device_address(CUdeviceptr address)
{
    return address >= FIRST_ADDRESS && address < spaces[0].next;
}

struct allocation *place(struct block *block, CUdeviceptr base, size_t size)
{
    static uint64_t last_id;
    struct allocation *allocation = new_memory(sizeof *allocation);
    allocation->block = block;
    allocation->base = base;
    allocation->size = allocation->store.size = size;
    allocation->id = ++last_id;
    list_append(&block->allocations, &allocation->in_block);
    block->live++;
    table_put(&allocations, base, allocation);
    return allocation;
}

static void vacate(struct allocation *allocation)
{
    list_remove(&allocation->object.link);
    table_remove(&allocations, allocation->base);
    store_release(&allocation->store);
    if (allocation->sharing)
        leave_sharing(allocation->sharing);
    allocation->block->live--;
}

static void forget(struct allocation *allocation)
{
    list_remove(&allocation->object.link);
    list_remove(&allocation->in_block);
    free(allocation);
}

void displace(struct allocation *allocation)
{
    vacate(allocation);
    forget(allocation);
}

static size_t grains(size_t size)
{
    return (size + GRAIN - 1) / GRAIN;
}

static CUresult add_block(struct heap *heap, size_t size, struct block **out)
{
    size = (size + PAGE - 1) & -PAGE;
    TRY(charge(heap->card, heap->kind, (int64_t)size));
    *out = new_block(heap, size, 0);
    if (*out)
        return CUDA_SUCCESS;
    refund(heap->card, heap->kind, (int64_t)size);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult find_room(struct heap *heap, size_t size, struct block **block, CUdeviceptr *base)
{
    size_t rounded = grains(size) * GRAIN;
    bool small = size <= (size_t)PAGE / 2 && !heap->unshared;
    if (small && heap->gaps && !list_empty(&heap->gaps[grains(size)])) {
        struct allocation *gap =
            OWNER_OF(heap->gaps[grains(size)].previous, struct allocation, object.link);
        *block = gap->block;
        *base = gap->base;
        forget(gap);
        return CUDA_SUCCESS;
    }
    *block = small ? heap->open : NULL;
    if (!*block || (*block)->top + rounded > (*block)->size)
        TRY(add_block(heap, size, block));
    if (small)
        heap->open = *block;
    *base = (*block)->base + (*block)->top;
    (*block)->top += rounded;
    return CUDA_SUCCESS;
}

CUresult heap_allocate(struct heap *heap, size_t size, enum origin origin, struct allocation **out)
{
    struct block *block;
    CUdeviceptr base;
    REQUIRE(size);
    if (size > MAX_BYTES)
        return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(find_room(heap, size, &block, &base));
    *out = place(block, base, size);
    (*out)->origin = origin;
    (*out)->card = heap->card;
    (*out)->object.destroy = heap_free;
    return CUDA_SUCCESS;
}

/* A block goes back to the card only when it is empty. */
void heap_free(void *self)
{
    struct allocation *allocation = self;
    struct block *block = allocation->block;
    struct heap *heap = block->heap;
    size_t size = grains(allocation->size);
    vacate(allocation);
    if (!block->live) {
        FOR_EACH (gap, &block->allocations, struct allocation, in_block)
            forget(gap);
        if (heap->open == block)
            heap->open = NULL;
        refund(heap->card, heap->kind, (int64_t)block->size);
        drop_block(block);
    } else if (heap->open == block && allocation->base + size * GRAIN == block->base + block->top) {
        block->top -= size * GRAIN;
        forget(allocation);
    } else {
        if (!heap->gaps)
            heap->gaps = new_memory((grains(PAGE / 2) + 1) * sizeof *heap->gaps);
        allocation->origin = GAP;
        list_append(&heap->gaps[size], &allocation->object.link);
    }
}

void heap_close(struct heap *heap)
{
    free(heap->gaps);
    heap->gaps = NULL;
}

struct allocation *allocation_at(CUdeviceptr base)
{
    return table_get(&allocations, base);
}

struct allocation *allocation_around(CUdeviceptr address)
{
    struct allocation *exact = allocation_at(address);
    struct block *block = exact ? NULL : find_block(address);
    if (!block)
        return exact;
    if (block->pages)
        return block->pages[(address - block->base) / PAGE];
    FOR_EACH (allocation, &block->allocations, struct allocation, in_block)
        if (address - allocation->base < allocation->size && allocation->origin != GAP)
            return allocation;
    return NULL;
}

/* Null if the address is itself host memory. */
struct store *contents(struct allocation *allocation)
{
    if (allocation->origin == MAPPED) {
        struct physical *physical = allocation->physical;
        return physical->sharing ? &physical->sharing->store : &physical->store;
    }
    if (allocation->block->heap->on_host)
        return NULL;
    return allocation->sharing ? &allocation->sharing->store : &allocation->store;
}
