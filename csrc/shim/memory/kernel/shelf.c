/* A checkpoint frees each piece of video memory, and the restore asks for it again under the same
 * handle. Meanwhile it stays charged, so that the slice's limit cannot keep it from coming back.
 * Before the restore, a client of our own takes a stand-in for each piece, so that no neighbour can
 * take the room. Each is freed just as the restore asks for its piece. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "shim/memory/kernel/kernel.h"

PER_PROCESS enum shelf_state shelf_state;
/* Under LOCK_MEMORY while libcuda moves the memory; at other times only the parker touches it. */
PER_PROCESS static struct table shelf;
PER_PROCESS static int fd;
PER_PROCESS static uint32_t client;

bool shelf_put(struct object *object)
{
    uint64_t key = name_of(object->card->index + 1, object->handle);
    if (table_find(&shelf, key) || !table_reserve(&shelf, 1))
        return false;
    table_add(&shelf, key)->owner = object;
    usage_park(object->card, usage_of(object->card)->parked + object->bytes);
    return true;
}

static struct rm_alloc make(uint32_t parent, uint32_t handle, uint32_t class, void *parameters)
{
    struct rm_alloc call = {client, parent, handle, class, parameters, 0, 0};
    forward(&(struct ioctl){fd, _IOWR(RM_MAGIC, RM_ALLOC, call), .argument = &call});
    return call;
}

static void destroy(uint32_t handle)
{
    struct rm_free call = {client, client, handle, 0};
    if (client && handle)
        forward(&(struct ioctl){fd, _IOWR(RM_MAGIC, RM_FREE, call), .argument = &call});
}

bool shelf_give_way(void)
{
    if (!client)
        return false;
    destroy(client); /* a forked child may have a copy of the descriptor */
    hs_close(fd);
    client = 0;
    return true;
}

/* False if the card is full. Any other failure only leaves the piece unsecured. */
static bool stand_in(uint32_t device, uint32_t handle, uint64_t bytes)
{
    /* Zeros follow it, for the fields that we do not declare. */
    struct memory_start memory[4] = {{client, .attributes = SCATTERED, .size = bytes}};
    return make(device, handle, CLASS_VIDEO_MEMORY, memory).status != STATUS_NO_MEMORY;
}

struct card *shelf_secure(const uint64_t margins[HS_CARDS])
{
    if (!shelf.count || (fd = open("/dev/nvidiactl", O_RDWR | O_CLOEXEC)) < 0)
        return NULL;
    if (!(client = make(0, 0, CLASS_CLIENT, NULL).handle))
        hs_close(fd);
    uint32_t devices[HS_CARDS] = {0};
    uint32_t handles = 0;
    for (struct entry *entry = shelf.entries; client && entry < shelf.entries + shelf.size;
         entry++) {
        const struct object *object = entry->owner;
        uint32_t *device = object ? &devices[object->card->index] : NULL;
        if (device && !*device) {
            make(client, *device = ++handles, CLASS_DEVICE,
                 (struct device_start[32]){{object->instance}});
            if (margins[object->card->index])
                stand_in(*device, ++handles, margins[object->card->index]);
        }
        if (device && !stand_in(*device, entry->value = ++handles, object->bytes)) {
            shelf_give_way();
            return object->card;
        }
    }
    return NULL;
}

void shelf_take(uint32_t handle, struct request *request)
{
    memory_lock();
    struct entry *entry = table_find(&shelf, name_of(request->card->index + 1, handle));
    struct entry found = entry ? *entry : (struct entry){0};
    const struct object *object = found.owner;
    if (entry) {
        request->kind = object->kind;
        usage_of(request->card)->pending += request->reserved = object->bytes;
        usage_park(request->card, excess(usage_of(request->card)->parked, object->bytes));
        table_remove(&shelf, entry);
    }
    memory_unlock();
    free(found.owner);
    destroy((uint32_t)found.value);
}

void shelf_close(void)
{
    shelf_give_way();
    memory_lock();
    for (size_t i = 0; i < shelf.size; i++) {
        struct object *object = shelf.entries[i].owner;
        if (object)
            usage_refund(object->card, object->kind, object->bytes);
        free(object);
    }
    free(shelf.entries);
    shelf = (struct table){0};
    EACH_CARD (card) {
        usage_park(card, 0);
    }
    STORE(shelf_state, SHELF_CLOSED);
    memory_unlock();
}
