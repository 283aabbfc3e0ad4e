/* Managed pointers, and on the fallback all, with the pages under them. The card gives out whole
 * pages and packs small allocations into shared ones, so the charge is the number of distinct pages
 * touched. Only the pages at an allocation's two ends can be shared, so only those are counted one
 * by one. */
#include "shim/memory/memory.h"

#define TYPE_SHIFT 62
#define CARD(pointer) (((const struct context *)(pointer)->owner)->card) /* unless it is pooled */

PER_PROCESS bool pointers_in_use, frees_pending;
PER_PROCESS static struct table pointers;
PER_PROCESS static struct table shared_pages;

static struct pointer unpack(const struct entry *entry)
{
    return (struct pointer){entry->key, entry->value << 2 >> 2, entry->value >> TYPE_SHIFT,
                            entry->owner};
}

static inline bool is_whole_pages(const struct pointer *pointer, uint64_t page)
{
    return !((pointer->address | pointer->size) & (page - 1));
}

/* Gives the bytes of the pages that it covers whole, and the keys of those that it does not. */
static inline uint64_t split(const struct pointer *pointer, uint64_t page, uint64_t edges[2])
{
    uint64_t end = pointer->address + pointer->size;
    uint64_t first = pointer->address & ~(page - 1);
    uint64_t last = (end - 1) & ~(page - 1);
    /* An address may pass to another card before its old page is released. */
    uint64_t tag = (uint64_t)CARD(pointer)->index << 2 | pointer->type << 1 | 1;
    edges[0] = first != pointer->address ? first | tag : 0;
    edges[1] = end != last + page && (last | tag) != edges[0] ? last | tag : 0;
    return last + page - first - page * ((edges[0] != 0) + (edges[1] != 0));
}

/* Count a plain or managed pointer in the pages that it touches; gives the bytes of new ones. */
static bool pages_add(const struct pointer *pointer, uint64_t *cost)
{
    uint64_t page = CARD(pointer)->page;
    uint64_t edges[2];
    *cost = pointer->size;
    if (is_whole_pages(pointer, page))
        return table_reserve(&pointers, 1);
    if (!table_reserve(&shared_pages, 2) || !table_reserve(&pointers, 1))
        return false;
    *cost = split(pointer, page, edges);
    for (int i = 0; i < 2; i++)
        if (edges[i] && table_add(&shared_pages, edges[i])->value++ == 0)
            *cost += page;
    return true;
}

/* The reverse; gives the bytes of the pages that it leaves empty. */
static uint64_t pages_remove(const struct pointer *pointer)
{
    uint64_t page = CARD(pointer)->page;
    uint64_t edges[2];
    if (is_whole_pages(pointer, page))
        return pointer->size;
    uint64_t freed = split(pointer, page, edges);
    for (int i = 0; i < 2; i++) {
        struct entry *entry = edges[i] ? table_find(&shared_pages, edges[i]) : NULL;
        if (entry && --entry->value == 0) {
            table_remove(&shared_pages, entry);
            freed += page;
        }
    }
    return freed;
}

/* With `doubt`, the driver may still hold the memory. */
static void release(const struct pointer *pointer, bool doubt)
{
    struct pool *pool = pointer->owner;
    struct card *card = pointer->type == POINTER_POOLED ? pool->card : CARD(pointer);
    uint64_t kind = pointer->size % (1U << UNIT_SHIFT);
    if (pointer->type == POINTER_POOLED) {
        pool->live -= pointer->size;
        doubt = !pool->handle;
    } else if (pointer->type == POINTER_HANDLE) {
        usage_doubt(card, (enum hs_kind)kind, pointer->size - kind);
        doubt = true;
    } else {
        uint64_t freed = pages_remove(pointer);
        doubt &= pointer->type == POINTER_PLAIN;
        usage_of(card)->managed -= pointer->type == POINTER_MANAGED ? freed : 0;
        (doubt ? usage_doubt : usage_refund)(card, HS_ALLOCATIONS, freed);
    }
    if (doubt)
        STORE(usage_of(card)->waits_to_watch, WAITS_WATCHED);
}

bool pointer_record(const struct pointer *pointer)
{
    if (!table_reserve(&pointers, 1))
        return false;
    struct entry *entry = table_add(&pointers, pointer->address);
    if (UNLIKELY(entry->value)) { /* the address came back, so its last holder is gone */
        struct pointer stale = unpack(entry);
        release(&stale, false);
    }
    entry->value = (uint64_t)pointer->type << TYPE_SHIFT | pointer->size;
    entry->owner = pointer->owner;
    STORE(pointers_in_use, true);
    return true;
}

CUresult linear_begin(struct request *request, struct context *context)
{
    if (UNLIKELY(!context))
        return CUDA_SUCCESS;
    request->context = context;
    request->card = context->card;
    uint64_t page = context->card->page;
    CUresult result = request_reserve(request, round_up(request->size, page), request_refund);
    /* A small request may cost nothing, so it is tried all the same and undone if need be; but not
     * during a capture, which the undoing free could upset. */
    if (LIKELY(result == CUDA_SUCCESS) || request->size > page / 2 || LOAD(captures))
        return result;
    refusal.card = NULL;
    return CUDA_SUCCESS;
}

bool linear_fits(struct request *request, CUdeviceptr address, uint64_t size,
                 enum pointer_type type)
{
    struct pointer pointer = {address, size, type, request->context};
    uint64_t cost = 0;
    memory_lock();
    bool counted = address && size && pages_add(&pointer, &cost);
    bool fits = (counted || !address || !size) &&
                usage_settle(request->card, HS_ALLOCATIONS, request->reserved, cost);
    if (LIKELY(fits))
        request_arrived(request);
    if (LIKELY(counted && fits)) {
        usage_of(request->card)->managed += type == POINTER_MANAGED ? cost : 0;
        pointer_record(&pointer);
    } else if (counted) {
        pages_remove(&pointer);
    }
    memory_unlock();
    return fits || !refuse(request->card, cost);
}

/* While the free of a plain one is under way, the driver's figure may or may not include it. */
static void mark_pending(const struct pointer *pointer, int sign)
{
    if (pointer->type == POINTER_PLAIN)
        usage_of(CARD(pointer))->pending += sign * round_up(pointer->size, CARD(pointer)->page);
}

/* The record goes first: another thread may be given the address before the free returns. */
bool pointer_take(CUdeviceptr address, struct pointer *pointer)
{
    memory_lock();
    struct entry *entry = table_find(&pointers, address);
    if (entry) {
        *pointer = unpack(entry);
        table_remove(&pointers, entry);
        mark_pending(pointer, 1);
    }
    memory_unlock();
    return entry != NULL;
}

/* The page of a small pointer may be pinned by another, whose free is still in a stream. */
bool pointer_freed(const struct pointer *pointer, CUresult result, bool in_stream)
{
    const struct usage *usage = pointer->type == POINTER_PLAIN ? usage_of(CARD(pointer)) : NULL;
    bool may_stay = usage && pointer->size < CARD(pointer)->page && LOAD(frees_pending) &&
                    LOAD(usage->waits_to_watch) && LOAD(usage->measured);
    memory_lock();
    mark_pending(pointer, -1);
    if (LIKELY(result == CUDA_SUCCESS))
        release(pointer, in_stream || may_stay);
    else
        pointer_record(pointer);
    may_stay = may_stay && usage->doubted;
    memory_unlock();
    if (in_stream || pointer->type == POINTER_POOLED)
        STORE(frees_pending, true);
    return !in_stream && (may_stay || pointer->type >= POINTER_POOLED);
}

void pointers_release_context(const struct context *context)
{
    for (size_t i = 0; i < pointers.size; i++) {
        while (pointers.entries[i].key && pointers.entries[i].owner == context) {
            struct pointer pointer = unpack(&pointers.entries[i]);
            table_remove(&pointers, &pointers.entries[i]);
            release(&pointer, false);
        }
    }
}
