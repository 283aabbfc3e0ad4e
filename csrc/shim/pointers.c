/* Live device pointers, and the pages under them. The card gives out whole pages and packs small
 * allocations into shared ones, so the charge is the number of distinct pages touched. Only the
 * pages at an allocation's two ends can be shared, so only those are counted one by one. */
#include "shim/memory.h"

#define TYPE_SHIFT 62

PER_PROCESS static struct table pointers;
PER_PROCESS static struct table shared_pages;

static struct pointer unpack(const struct entry *entry)
{
    return (struct pointer){entry->key, entry->value << 2 >> 2, entry->value >> TYPE_SHIFT,
                            entry->owner};
}

bool pointer_record(const struct pointer *pointer)
{
    if (!table_reserve(&pointers, 1))
        return false;
    struct entry *entry = table_add(&pointers, pointer->address);
    if (UNLIKELY(entry->value)) { /* the address came back, so its last holder is gone */
        struct pointer stale = unpack(entry);
        pointer_release(&stale, false);
    }
    entry->value = (uint64_t)pointer->type << TYPE_SHIFT | pointer->size;
    entry->owner = pointer->owner;
    return true;
}

bool pointer_take(CUdeviceptr address, struct pointer *pointer)
{
    struct entry *entry = table_find(&pointers, address);
    if (!entry)
        return false;
    *pointer = unpack(entry);
    table_remove(&pointers, entry);
    return true;
}

static inline bool is_whole_pages(const struct pointer *pointer, uint64_t page)
{
    return !((pointer->address | pointer->size) & (page - 1));
}

/* Gives the bytes of the pages that it covers whole, and the keys of those that it does not. */
static inline uint64_t split(const struct pointer *pointer, uint64_t page, uint64_t edges[2])
{
    const struct context *context = pointer->owner;
    uint64_t end = pointer->address + pointer->size;
    uint64_t first = pointer->address & ~(page - 1);
    uint64_t last = (end - 1) & ~(page - 1);
    /* An address may pass to another card before its old page is released. */
    uint64_t tag = (uint64_t)context->card->device << 2 | pointer->type << 1 | 1;
    edges[0] = first != pointer->address ? first | tag : 0;
    edges[1] = end != last + page && (last | tag) != edges[0] ? last | tag : 0;
    return last + page - first - page * ((edges[0] != 0) + (edges[1] != 0));
}

bool pages_add(const struct pointer *pointer, uint64_t *cost)
{
    uint64_t page = ((const struct context *)pointer->owner)->card->page;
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

uint64_t pages_remove(const struct pointer *pointer)
{
    uint64_t page = ((const struct context *)pointer->owner)->card->page;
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

void pointer_release(const struct pointer *pointer, bool doubt)
{
    if (pointer->type == POINTER_POOLED)
        pool_release(pointer->owner, pointer->size);
    if (pointer->type == POINTER_POOLED || pointer->type == POINTER_IMPORTED)
        return;
    struct card *card = ((struct context *)pointer->owner)->card;
    uint64_t freed = pages_remove(pointer);
    bool unlisted = pointer->type == POINTER_MANAGED && managed_is_unlisted();
    if (pointer->type == POINTER_MANAGED)
        managed_changed(card, 0, freed);
    if (UNLIKELY(doubt) && !unlisted)
        memory_doubt(card, HS_ALLOCATIONS, freed);
    else
        memory_refund(card, HS_ALLOCATIONS, freed);
}

void pointers_release_context(const struct context *context)
{
    for (size_t i = 0; i < pointers.size; i++) {
        while (pointers.entries[i].key && pointers.entries[i].owner == context) {
            struct pointer pointer = unpack(&pointers.entries[i]);
            table_remove(&pointers, &pointers.entries[i]);
            pointer_release(&pointer, false);
        }
    }
}
