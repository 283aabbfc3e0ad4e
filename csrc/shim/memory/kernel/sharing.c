/* Duplicates, exports and imports. Each is a loan, which keeps the memory charged to the slice once
 * its owner has let it go; see slice/loans.c. */
#include "shim/memory/kernel/kernel.h"

static struct holding by_handle(uint32_t client, uint32_t handle)
{
    return (struct holding){name_of(client, handle), -1};
}

/* 0 unless it is video memory. */
static uint64_t size_of(int fd, uint32_t client, uint32_t handle)
{
    struct info list[] = {{SURFACE_SPACE, 0}, {SURFACE_PAGES, 0}};
    struct surface surface = {COUNT(list), list};
    bool known = kernel_ask(fd, client, handle, GET_SURFACE, &surface, sizeof surface);
    return known && list[0].value == SPACE_VIDEO ? (uint64_t)list[1].value * SURFACE_PAGE : 0;
}

/* `owned` has the card and the bytes of the memory, unless `from` is known to be a loan. */
static bool share(struct holding from, struct holding to, const struct object *owned)
{
    bool noted = true;
    for (int level = 0; level < shim.slices.depth; level++)
        noted &= loans_share(LOAD(shim.slices.at[level]), from, to,
                             owned->card ? owned->card->entry[level] : 0,
                             owned->card ? owned->bytes : 0);
    if (!noted)
        LOG_ONCE(
            LOG_WARNING,
            "cannot note more shared memory (the most is %d holds, if the cache file's disk has "
            "room), so it is charged again until this process ends",
            MOST_LOANS);
    return noted;
}

static void charge_for_good(struct card *card, uint64_t bytes)
{
    memory_lock();
    if (card)
        usage_force(card, HS_ALLOCATIONS, bytes);
    if (card) /* which keeps it out of what the driver's figure should be */
        usage_of(card)->managed += bytes;
    memory_unlock();
}

static void borrow(int fd, struct holding from, uint32_t client, uint32_t parent, uint32_t handle)
{
    struct object device = {0};
    struct object source = {0};
    bool local = from.fd < 0 && object_read(from.name >> 32, (uint32_t)from.name, &source);
    uint64_t bytes = source.bytes ? source.bytes : size_of(fd, client, handle);
    if (!bytes || slices_join() != CUDA_SUCCESS || !shim.slices.depth || on_fallback())
        return;
    struct card *card = source.card;
    if (object_read_device(client, parent, &device) && !card && device.uuid[0])
        card = card_named(device.uuid, (int)device.instance);
    if (!local && from.fd < 0) /* another process's handle */
        source = (struct object){.card = card, .bytes = bytes};
    if (!share(from, by_handle(client, handle), &source))
        charge_for_good(card, bytes);
    memory_lock();
    object_add(
        &(struct object){client, handle, parent, device.handle, CLASS_VIDEO_MEMORY, .card = card});
    memory_unlock();
}

/* A handle of 0 only withdraws what the descriptor had in that place. */
static void export(int fd, uint32_t client, uint32_t handle, struct holding to)
{
    struct object source = {0};
    if (!LOAD(shim.joined) || on_fallback())
        return;
    for (int level = 0; level < shim.slices.depth; level++)
        loans_release(LOAD(shim.slices.at[level])->cache, to);
    if (!object_read(client, handle, &source) || source.class != CLASS_VIDEO_MEMORY)
        return;
    descriptor_watch(to.fd);
    if (!share(by_handle(client, handle), to, &source))
        charge_for_good(source.card, size_of(fd, client, handle));
}

void sharing_duplicated(int fd, const struct rm_dup *call)
{
    borrow(fd, by_handle(call->source_client, call->source), call->client, call->parent,
           call->handle);
}

void sharing_controlled(int fd, const struct rm_control *call)
{
    if (call->command == EXPORT_ONE) {
        const struct export_one *one = call->parameters;
        export(fd, call->client, one->handle, (struct holding){0, one->fd});
    } else if (call->command == EXPORT_MANY) {
        const struct export_many *many = call->parameters;
        for (uint32_t i = 0; i < min64(many->count, COUNT(many->handles)); i++)
            export(fd, call->client, many->handles[i], (struct holding){many->first + i, many->fd});
    } else if (call->command == IMPORT_ONE) {
        const struct import_one *one = call->parameters;
        descriptor_watch(one->fd);
        borrow(fd, (struct holding){0, one->fd}, call->client, one->parent, one->handle);
    } else if (call->command == IMPORT_MANY) {
        const struct import_many *many = call->parameters;
        descriptor_watch(many->fd);
        for (uint32_t i = 0; i < min64(many->count, COUNT(many->handles)); i++)
            borrow(fd, (struct holding){many->first + i, many->fd}, call->client, many->parent,
                   many->handles[i]);
    }
}
