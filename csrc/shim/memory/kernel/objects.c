/* The kernel driver's objects that concern memory: devices, subdevices, video memory, further
 * handles on it, and the channel groups that stand for contexts. */
#include <stdlib.h>
#include <string.h>

#include "shim/memory/kernel/kernel.h"

PER_PROCESS static struct table objects;

static struct object *find(uint32_t client, uint32_t handle)
{
    const struct entry *entry = table_find(&objects, name_of(client, handle));
    return entry ? entry->owner : NULL;
}

bool object_read(uint32_t client, uint32_t handle, bool of_device, struct object *copy)
{
    lock(LOCK_MEMORY);
    const struct object *object = find(client, handle);
    if (object && of_device && object->device != handle)
        object = find(client, object->device);
    if (object)
        *copy = *object;
    unlock(LOCK_MEMORY);
    return object != NULL;
}

static void refund(struct object *object)
{
    if (object->bytes)
        usage_refund(object->card, object->kind, object->bytes);
    object->bytes = 0;
}

static void insert(struct object *object)
{
    if (!table_reserve(&objects, 1)) {
        free(object);
        return;
    }
    struct entry *entry = table_add(&objects, name_of(object->client, object->handle));
    if (UNLIKELY(entry->owner)) { /* the name came back, so its last bearer is gone */
        refund(entry->owner);
        free(entry->owner);
    }
    entry->owner = object;
}

void object_add(const struct object *model)
{
    struct object *object = malloc(sizeof *object);
    if (object) {
        *object = *model;
        insert(object);
    }
}

void object_name_device(uint32_t client, uint32_t device, uint32_t subdevice, const char *uuid)
{
    struct object *object = find(client, device);
    if (object) {
        object->subdevice = subdevice;
        hs_copy_text(object->uuid, uuid, sizeof object->uuid);
    }
}

static struct object *detach(struct entry *entry, struct object *list)
{
    struct object *object = entry->owner;
    table_remove(&objects, entry);
    if (object->bytes)
        usage_of(object->card)->pending += object->bytes;
    object->next = list;
    return object;
}

static bool descends(const struct object *object, uint32_t client, uint32_t handle)
{
    return object && object->client == client &&
           (handle == client || object->parent == handle || object->device == handle);
}

/* The records go first: the driver may give a handle out again before its free returns. */
struct object *objects_detach(uint32_t client, uint32_t handle)
{
    memory_lock();
    struct entry *entry = table_find(&objects, name_of(client, handle));
    struct object *list = entry ? detach(entry, NULL) : NULL;
    bool is_parent =
        list ? list->class == CLASS_DEVICE || list->class == CLASS_SUBDEVICE : handle == client;
    for (size_t i = 0; is_parent && i < objects.size; i++)
        while (descends(objects.entries[i].owner, client, handle))
            list = detach(&objects.entries[i], list);
    memory_unlock();
    return list;
}

/* What a refused call gives back is part of what it needed. */
static void release(struct object *object)
{
    if (UNLIKELY(LOAD(shelf_state) == SHELF_FILLING) && object->bytes && shelf_put(object))
        return;
    if (object->imported)
        ADD(usage_of(object->card)->imports, -object->imported);
    if (object->card && object->card == refusal.card)
        refusal.cost += object->bytes;
    if (object->class == CLASS_CHANNELS && !serving)
        STORE(contexts_changed, true);
    refund(object);
    free(object);
}

void objects_settle(struct object *list, bool succeeded)
{
    for (struct object *object; (object = list);) {
        struct holding hold = {name_of(object->client, object->handle), -1};
        bool is_memory = object->class == CLASS_VIDEO_MEMORY;
        list = object->next;
        for (int level = 0; succeeded && is_memory && level < shim.slices.depth; level++)
            loans_release(LOAD(shim.slices.at[level])->cache, hold);
        memory_lock();
        if (object->bytes)
            usage_of(object->card)->pending -= object->bytes;
        (succeeded ? release : insert)(object);
        memory_unlock();
    }
}

bool kernel_has_card(const char *uuid)
{
    bool found = false;
    lock(LOCK_MEMORY);
    for (size_t i = 0; i < objects.size; i++)
        found |= objects.entries[i].owner &&
                 strcmp(((struct object *)objects.entries[i].owner)->uuid, uuid) == 0;
    unlock(LOCK_MEMORY);
    return found;
}

void kernel_stop(void)
{
    memory_lock();
    for (size_t i = 0; i < objects.size; i++)
        if (objects.entries[i].owner &&
            ((struct object *)objects.entries[i].owner)->kind == HS_CONTEXT)
            refund(objects.entries[i].owner);
    EACH_CARD (card) {
        usage_refund(card, HS_CONTEXT, SWAP(usage_of(card)->driver, 0));
    }
    slices_set_path(HS_MEMORY_API);
    memory_unlock();
}
