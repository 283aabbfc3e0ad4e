#include "sim/cuda/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *checked(void *memory)
{
    if (!memory) {
        (void)fputs("hamipy simulator: the host is out of memory\n", stderr);
        abort();
    }
    return memory;
}

/* glibc's calloc passes by the per-thread cache, so small records are cleared by hand. */
void *new_memory(size_t size)
{
    if (size > 1024)
        return checked(calloc(1, size));
    void *memory = checked(malloc(size + !size));
    __asm__ volatile("" : "+r"(memory)); /* or the compiler would make calloc of the two */
    memset(memory, 0, size);
    return memory;
}

void *resize_memory(void *memory, size_t size)
{
    return checked(realloc(memory, size + !size));
}

void *copy_memory(const void *memory, size_t size)
{
    void *copy = new_memory(size);
    return size ? memcpy(copy, memory, size) : copy;
}

static size_t home(const struct table *table, uint64_t key)
{
    key *= 0x9e3779b97f4a7c15;
    return (key ^ key >> 32) * 0x9e3779b97f4a7c15 >> 32 & table->mask;
}

static struct cell *probe(const struct table *table, uint64_t key)
{
    size_t at = home(table, key);
    while (table->cells[at].key && table->cells[at].key != key)
        at = (at + 1) & table->mask;
    return &table->cells[at];
}

void *table_get(const struct table *table, uint64_t key)
{
    return table->cells ? probe(table, key)->value : NULL;
}

static void grow(struct table *table)
{
    struct table old = *table;
    table->mask = old.mask * 2 + 1 < 255 ? 255 : old.mask * 2 + 1;
    table->cells = new_memory((table->mask + 1) * sizeof *table->cells);
    for (size_t i = 0; old.cells && i <= old.mask; i++)
        if (old.cells[i].key)
            *probe(table, old.cells[i].key) = old.cells[i];
    free(old.cells);
}

void table_put(struct table *table, uint64_t key, void *value)
{
    if (table->count * 2 >= table->mask)
        grow(table);
    struct cell *cell = probe(table, key);
    table->count += !cell->key;
    *cell = (struct cell){key, value};
}

/* Later cells move back into the gap, so the table needs no tombstones. */
void table_remove(struct table *table, uint64_t key)
{
    if (!table->cells)
        return;
    size_t gap = (size_t)(probe(table, key) - table->cells);
    if (!table->cells[gap].key)
        return;
    for (size_t at = (gap + 1) & table->mask; table->cells[at].key; at = (at + 1) & table->mask)
        if (((at - home(table, table->cells[at].key)) & table->mask) >=
            ((at - gap) & table->mask)) {
            table->cells[gap] = table->cells[at];
            gap = at;
        }
    table->cells[gap] = (struct cell){0};
    table->count--;
}
