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

/* `owned` is the size of the memory, unless `from` is a loan itself. What cannot be noted is
 * charged for good, and like managed memory is no part of the driver's figure. */
static void share(struct holding from, struct holding to, struct card *card, uint64_t owned,
                  uint64_t size)
{
    bool noted = true;
    for (int level = 0; level < shim.slices.depth; level++)
        noted &= loans_share(LOAD(shim.slices.at[level]), from, to, card->entry[level], owned);
    if (noted)
        return;
    LOG_ONCE(LOG_WARNING, "the cache file has no room to note more shared memory, so that is "
                          "charged again until this process ends");
    memory_lock();
    usage_force(card, HS_ALLOCATIONS, size);
    usage_of(card)->managed += size;
    memory_unlock();
}

static void borrow(int fd, struct holding from, uint32_t client, uint32_t parent, uint32_t handle)
{
    struct object device = {0};
    struct object source = {0};
    bool local = from.fd < 0 && object_read(from.name >> 32, (uint32_t)from.name, false, &source);
    uint64_t bytes = source.bytes ? source.bytes : size_of(fd, client, handle);
    if (!bytes || slices_join() != CUDA_SUCCESS || !shim.slices.depth || on_fallback())
        return;
    object_read(client, parent, true, &device);
    struct card *card = source.card      ? source.card
                        : device.uuid[0] ? card_named(device.uuid, (int)device.instance)
                                         : NULL;
    if (!card)
        return;
    share(from, by_handle(client, handle), card, local || from.fd >= 0 ? source.bytes : bytes,
          bytes);
    memory_lock();
    ADD(usage_of(card)->imports, bytes);
    object_add(&(struct object){client, handle, parent, device.handle, CLASS_VIDEO_MEMORY,
                                .card = card, .imported = bytes});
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
    STORE(WATCHED(to.fd), getpid());
    if (object_read(client, handle, false, &source) && source.card)
        share(by_handle(client, handle), to, source.card, source.bytes,
              source.bytes ? source.bytes : size_of(fd, client, handle));
}

static void on_control(int fd, const struct rm_control *call)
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
        borrow(fd, (struct holding){0, one->fd}, call->client, one->parent, one->handle);
    } else if (call->command == IMPORT_MANY) {
        const struct import_many *many = call->parameters;
        for (uint32_t i = 0; i < min64(many->count, COUNT(many->handles)); i++)
            borrow(fd, (struct holding){many->first + i, many->fd}, call->client, many->parent,
                   many->handles[i]);
    }
}

int sharing_request(const struct ioctl *ioctl)
{
    const struct rm_dup *dup = ioctl->call;
    const struct rm_control *control = ioctl->call;
    int result = forward(ioctl);
    if (result == 0 && ioctl->number == RM_DUP && !dup->status)
        borrow(ioctl->fd, by_handle(dup->source_client, dup->source), dup->client, dup->parent,
               dup->handle);
    if (result == 0 && ioctl->number == RM_CONTROL && !control->status)
        on_control(ioctl->fd, control);
    return result;
}
