/* A hash table from a non-zero key to two words. Under 52 bytes an entry once it has grown. */
#pragma once
#include "slice/base.h"

struct entry {
    uint64_t key, value;
    void *owner;
};

struct table {
    struct entry *entries;
    size_t size, count;
};

static inline size_t table_home(const struct table *table, uint64_t key)
{
    uint64_t hash = key * UINT64_C(0x9e3779b97f4a7c15);
    hash = (hash ^ hash >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return (size_t)(((unsigned __int128)hash * table->size) >> 64);
}

/* The key's entry, or the empty one where it belongs. */
static inline struct entry *table_place(const struct table *table, uint64_t key)
{
    size_t i = table_home(table, key);
    while (table->entries[i].key && table->entries[i].key != key)
        i = i + 1 == table->size ? 0 : i + 1;
    return &table->entries[i];
}

/* The pointer is good until the table next changes. */
static inline struct entry *table_find(const struct table *table, uint64_t key)
{
    struct entry *entry = table->count ? table_place(table, key) : NULL;
    return entry && entry->key ? entry : NULL;
}

bool table_grow(struct table *table, size_t more);

/* Make sure that `more` keys can be added. False if the host is out of memory. */
static inline bool table_reserve(struct table *table, size_t more)
{
    return LIKELY((table->count + more) * 10 <= table->size * 7) || table_grow(table, more);
}

/* Find the key, or add it with zeros. Reserve first. */
static inline struct entry *table_add(struct table *table, uint64_t key)
{
    struct entry *entry = table_place(table, key);
    table->count += !entry->key;
    entry->key = key;
    return entry;
}

/* A later entry may move into the gap, so a scan looks at the same place again. */
void table_remove(struct table *table, struct entry *entry);
