/* The cache behind all graphs' alloc nodes, one for each card. Graphs that cannot overlap share it,
 * and only cuDeviceGraphMemTrim or a full card shrinks it. */
#include "sim/cuda/graph.h"

#include <stdlib.h>

/* What the graphs queued in one stream need at most, on top of the live allocations. */
struct running {
    struct link link;
    uint64_t stream;
    struct mark until;
    int64_t bytes;
};

static struct cache {
    struct heap heap;
    struct link running;
    int64_t reserved, live, reserved_high, used_high;
} caches[SIM_CARDS];

static int64_t size_of(const struct graph_memory *memory)
{
    return sim_round_up((int64_t)memory->allocation->size, GRAIN);
}

CUresult new_graph_memory(struct graph_memory **out, size_t size, int card)
{
    struct allocation *allocation;
    if (card == HOST)
        return CUDA_ERROR_NOT_SUPPORTED;
    caches[card].heap.card = card;
    caches[card].heap.kind = UNCHARGED;
    TRY(heap_allocate(&caches[card].heap, size, GRAPHED, &allocation));
    allocation->object.destroy = NULL;
    *out = allocation->graph_memory = new_memory(sizeof **out);
    **out = (struct graph_memory){.allocation = allocation, .references = 1};
    return CUDA_SUCCESS;
}

void drop_graph_memory(struct graph_memory *memory)
{
    if (--memory->references)
        return;
    heap_free(memory->allocation);
    free(memory);
}

static void free_from_outside(void *allocation)
{
    set_live(((struct allocation *)allocation)->graph_memory, false);
}

/* A live allocation outlasts its graph, and an ordinary free can end it. */
void set_live(struct graph_memory *memory, bool live)
{
    if (memory->live == live)
        return;
    caches[memory->allocation->card].live += live ? size_of(memory) : -size_of(memory);
    memory->live = live;
    memory->allocation->object.destroy = live ? free_from_outside : NULL;
    if (live)
        memory->references++;
    else
        drop_graph_memory(memory);
}

static int64_t needed(struct cache *cache, uint64_t except_stream)
{
    int64_t bytes = cache->live;
    FOR_EACH (running, &cache->running, struct running, link) {
        if (reached(running->until)) {
            list_remove(&running->link);
            free(running);
        } else if (running->stream != except_stream) {
            bytes += running->bytes;
        }
    }
    return bytes;
}

static int64_t in_steps(int64_t bytes)
{
    return sim_round_up(bytes, machine.settings.pool_step);
}

/* `peaks` gets the most that each card's live bytes reach while the graph runs. */
CUresult back_graph(const struct work *steps, size_t count, CUstream stream, int64_t *peaks)
{
    int64_t levels[SIM_CARDS] = {0};
    int64_t rises[SIM_CARDS] = {0};
    for (const struct work *step = steps; step < steps + count; step++)
        if (step->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && step->memory->live)
            levels[step->memory->allocation->card] -= size_of(step->memory);
    for (const struct work *step = steps; step < steps + count; step++) {
        bool takes = step->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC;
        if (!takes && step->type != CU_GRAPH_NODE_TYPE_MEM_FREE)
            continue;
        int card = step->memory->allocation->card;
        levels[card] += takes ? size_of(step->memory) : -size_of(step->memory);
        rises[card] = sim_max(rises[card], levels[card]);
    }
    for (int card = 0; card < SIM_CARDS; card++) {
        struct cache *cache = &caches[card];
        peaks[card] = cache->live + rises[card];
        if (!rises[card])
            continue;
        int64_t used = in_steps(needed(cache, stream->id) + rises[card]);
        TRY(recharge(card, KIND_GRAPH, &cache->reserved, sim_max(cache->reserved, used)));
        cache->reserved_high = sim_max(cache->reserved_high, cache->reserved);
        cache->used_high = sim_max(cache->used_high, used);
    }
    return CUDA_SUCCESS;
}

CUresult check_graph_memory(const struct work *steps, size_t count, bool frees_first)
{
    static uint64_t checks;
    checks++;
    for (const struct work *step = steps; step < steps + count; step++) {
        if (step->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
            REQUIRE(frees_first || !step->memory->live);
            step->memory->taken_in_check = checks;
        } else if (step->type == CU_GRAPH_NODE_TYPE_MEM_FREE) {
            REQUIRE(step->memory->live || step->memory->taken_in_check == checks);
        }
    }
    return CUDA_SUCCESS;
}

static struct running *running_in(struct cache *cache, uint64_t stream)
{
    FOR_EACH (running, &cache->running, struct running, link)
        if (running->stream == stream)
            return running;
    struct running *running = new_memory(sizeof *running);
    running->stream = stream;
    list_append(&cache->running, &running->link);
    return running;
}

void hold_while_running(CUstream stream, const int64_t *peaks)
{
    for (int card = 0; card < SIM_CARDS; card++) {
        if (peaks[card] <= caches[card].live)
            continue;
        struct running *running = running_in(&caches[card], stream->id);
        running->until = tail_of(stream);
        running->bytes = sim_max(running->bytes, peaks[card] - caches[card].live);
    }
}

void trim_graph_memory(int card)
{
    struct cache *cache = &caches[card];
    recharge(card, KIND_GRAPH, &cache->reserved,
             sim_min(cache->reserved, in_steps(needed(cache, 0))));
}

static CUresult trim(CUdevice device)
{
    int card;
    TRY(card_of(device, &card));
    trim_graph_memory(card);
    return CUDA_SUCCESS;
}

static CUresult get_attribute(CUdevice device, CUgraphMem_attribute attribute, cuuint64_t *out)
{
    int card;
    TRY(card_of(device, &card));
    struct cache *cache = &caches[card];
    const cuuint64_t figures[] = {
        [CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT] = in_steps(needed(cache, 0)),
        [CU_GRAPH_MEM_ATTR_USED_MEM_HIGH] = cache->used_high,
        [CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT] = cache->reserved,
        [CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH] = cache->reserved_high,
    };
    REQUIRE((size_t)attribute < COUNT(figures));
    return PUT(out, figures[attribute]);
}

static CUresult reset_attribute(CUdevice device, CUgraphMem_attribute attribute,
                                const cuuint64_t *value)
{
    int card;
    TRY(card_of(device, &card));
    REQUIRE(value && !*value);
    if (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH)
        return PUT(&caches[card].used_high, 0);
    REQUIRE(attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
    return PUT(&caches[card].reserved_high, 0);
}

API(cuDeviceGraphMemTrim, 11040, INIT, (CUdevice device), trim(device))
API(cuDeviceGetGraphMemAttribute, 11040, INIT,
    (CUdevice device, CUgraphMem_attribute attribute, void *out),
    get_attribute(device, attribute, out))
API(cuDeviceSetGraphMemAttribute, 11040, INIT,
    (CUdevice device, CUgraphMem_attribute attribute, void *value),
    reset_attribute(device, attribute, value))
