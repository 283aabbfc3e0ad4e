#include "shim/base/table.h"

#include <stdlib.h>

bool table_grow(struct table *table, size_t more)
{
    struct table grown = {.size = max64(64, table->size + table->size / 2 + 2 * more)};
    grown.entries = calloc(grown.size, sizeof *grown.entries);
    if (!grown.entries)
        return false;
    for (size_t i = 0; i < table->size; i++)
        if (table->entries[i].key)
            *table_add(&grown, table->entries[i].key) = table->entries[i];
    free(table->entries);
    *table = grown;
    return true;
}

void table_remove(struct table *table, struct entry *entry)
{
    size_t gap = (size_t)(entry - table->entries);
    for (size_t i = gap;;) {
        i = i + 1 == table->size ? 0 : i + 1;
        if (!table->entries[i].key)
            break;
        size_t home = table_home(table, table->entries[i].key);
        bool stays = gap < i ? gap < home && home <= i : gap < home || home <= i;
        if (!stays) {
            table->entries[gap] = table->entries[i];
            gap = i;
        }
    }
    table->entries[gap] = (struct entry){0};
    table->count--;
}
