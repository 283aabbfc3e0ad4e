/* Every handle is looked up before use, so a stale one is an error that can be counted. */
#include "sim/cuda/driver.h"

#include <stdlib.h>
#include <string.h>

enum { QUARANTINE = 4096 };

static struct table handles;
static struct object *last_dropped[TYPES];

uint64_t new_id(void)
{
    static _Atomic uint64_t last;
    return ++last;
}

void *new_handle(enum type type, size_t size, struct link *owner, void (*destroy)(void *self))
{
    struct object *object = last_dropped[type];
    if (machine.settings.reuse_handles && object && object->size == size) {
        last_dropped[type] = NULL;
        memset(object, 0, size);
    } else {
        object = new_memory(size);
    }
    object->type = type;
    object->size = size;
    object->destroy = destroy;
    if (owner)
        list_append(owner, &object->link);
    table_put(&handles, (uintptr_t)object, object);
    return object;
}

void *find_handle(const void *handle, enum type type)
{
    struct object *object = table_get(&handles, (uintptr_t)handle);
    if (object && object->type == type)
        return object;
    if (object && object->type == DEAD)
        SIM_ADD(machine.self->stale_uses, 1);
    return NULL;
}

/* The next handle of its type may take its address. Otherwise that stays out of use for a while. */
void drop_handle(void *handle)
{
    static struct object *quarantine[QUARANTINE];
    static size_t next;
    struct object *object = handle;
    struct object **place = &quarantine[next++ % QUARANTINE];
    list_remove(&object->link);
    table_remove(&handles, (uintptr_t)*place);
    free(*place);
    *place = last_dropped[object->type];
    last_dropped[object->type] = object;
    object->type = DEAD;
}

/* Newest first, since a later object may rest on an earlier one. */
void destroy_all(struct link *owner)
{
    while (!list_empty(owner)) {
        struct object *object = OWNER_OF(owner->previous, struct object, link);
        list_remove(&object->link);
        object->destroy(object);
    }
}
