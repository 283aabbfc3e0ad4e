/* Two containers: a hash table from non-zero words to pointers, and a circular list. */
#ifndef SIM_CUDA_TABLE_H
#define SIM_CUDA_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct table {
    struct cell {
        uint64_t key;
        void *value;
    } *cells;
    size_t mask, count;
};

void *table_get(const struct table *table, uint64_t key);
void table_put(struct table *table, uint64_t key, void *value);
void table_remove(struct table *table, uint64_t key);

/* These end the process if the host has no memory left. New memory is zeroed; added is not. */
void *checked(void *memory) __attribute__((returns_nonnull));
void *new_memory(size_t size) __attribute__((malloc, returns_nonnull));
void *resize_memory(void *memory, size_t size) __attribute__((returns_nonnull));
void *copy_memory(const void *memory, size_t size) __attribute__((returns_nonnull));

/* A zeroed link is an empty list, and a member of none. */
struct link {
    struct link *next, *previous;
};

#define OWNER_OF(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

/* The body may remove the item that it is given, but no other. */
#define FOR_EACH(item, list, type, member)                                                         \
    for (struct link *at = (list)->next, *after = at ? at->next : NULL; at && at != (list);        \
         at = after, after = at->next)                                                             \
        for (__typeof__(type) *(item) = OWNER_OF(at, type, member); (item); (item) = NULL)

static inline bool list_empty(const struct link *list)
{
    return !list->next || list->next == list;
}

static inline void list_append(struct link *list, struct link *item)
{
    struct link *last = list->previous ? list->previous : list;
    *item = (struct link){list, last};
    last->next = list->previous = item;
}

static inline void list_remove(struct link *item)
{
    if (!item->next)
        return;
    item->next->previous = item->previous;
    item->previous->next = item->next;
    *item = (struct link){0};
}

#endif
