/* A client of the kernel driver lives until it is freed, or the last copy of its descriptor is
 * closed. We follow those that have video memory, and ask our own questions through them. */
#include <stdlib.h>
#include <sys/ioctl.h>

#include "shim/memory/kernel/kernel.h"

PER_PROCESS int watched_descriptors[1024];
PER_PROCESS bool contexts_changed;

/* Both under LOCK_MEMORY. */
PER_PROCESS static struct client {
    uint32_t handle;
    struct tether tether;
} clients[SLOT_CLIENTS];
PER_PROCESS static struct access {
    int fd;
    uint32_t client, subdevice;
} accesses[HS_CARDS];

static struct client *find(uint32_t handle)
{
    for (struct client *client = clients; client < clients + SLOT_CLIENTS; client++)
        if (client->handle == handle)
            return client;
    return NULL;
}

/* The slot names them, so that what they have lent can be found if this process dies. */
static void publish(struct client *client, uint32_t handle)
{
    client->handle = handle;
    for (int level = 0; level < shim.slices.depth; level++) {
        STORE(own_slot(level)->clients[client - clients], handle);
        slice_bequeath(shim.slices.at[level]);
    }
}

void client_note(int fd, const struct object *device, const struct card *card)
{
    accesses[card->index] = (struct access){fd, device->client, device->subdevice};
    struct client *client = find(device->client) ? NULL : find(0);
    if (UNLIKELY(client)) {
        tether_tie(&client->tether, fd);
        STORE(WATCHED(fd), getpid());
        publish(client, device->client);
    }
}

void client_forget(uint32_t handle)
{
    memory_lock();
    struct client *client = find(handle);
    if (client && handle)
        publish(client, 0);
    EACH_CARD (card) {
        struct usage *usage = usage_of(card);
        if (accesses[card->index].client == handle)
            accesses[card->index].client = 0;
        if (usage->driver && card->charged[HS_CONTEXT] == usage->driver &&
            usage_total(card) == usage->driver) /* there is nobody left to ask */
            usage_refund(card, HS_CONTEXT, SWAP(usage->driver, 0));
    }
    memory_unlock();
}

void kernel_sweep(void)
{
    for (int i = 0; i < SLOT_CLIENTS; i++) {
        lock(LOCK_MEMORY);
        struct client client = clients[i];
        unlock(LOCK_MEMORY);
        if (client.handle && tether_state(&client.tether) == TETHER_CLOSED) {
            objects_settle(objects_detach(client.handle, client.handle), true);
            client_forget(client.handle);
        }
    }
    slices_sweep();
}

bool kernel_ask(int fd, uint32_t client, uint32_t handle, uint32_t command, void *parameters,
                uint32_t size)
{
    struct rm_control call = {client, handle, command, 0, parameters, size, 0};
    const struct ioctl ioctl = {
        .fd = fd, .request = _IOWR(RM_MAGIC, RM_CONTROL, call), .argument = &call};
    return forward(&ioctl) == 0 && !call.status;
}

/* These are the controls behind NVML's lists, without the cost of starting NVML. */
int kernel_list(struct card *card, unsigned int pid, nvmlProcessInfo_v2_t list[MOST_LISTED])
{
    lock(LOCK_MEMORY);
    struct access at = accesses[card->index];
    unlock(LOCK_MEMORY);
    struct pids pids = {.class = CLASS_SUBDEVICE, .count = pid != 0, .list = {pid}};
    struct pid_uses *uses = at.client ? malloc(sizeof *uses) : NULL;
    bool known =
        uses && (pid || kernel_ask(at.fd, at.client, at.subdevice, GET_PIDS, &pids, sizeof pids));
    uint32_t count = (uint32_t)min64(pids.count, COUNT(pids.list));
    for (uint32_t first = 0; known && first < count; first += COUNT(uses->list)) {
        uint32_t batch = (uint32_t)min64(count - first, COUNT(uses->list));
        *uses = (struct pid_uses){.count = batch};
        for (uint32_t i = 0; i < batch; i++)
            uses->list[i].pid = pids.list[first + i];
        known = kernel_ask(at.fd, at.client, at.subdevice, GET_PID_USE, uses, sizeof *uses);
        for (uint32_t i = 0; i < batch; i++) {
            const struct pid_use *use = &uses->list[i];
            /* An import that nothing else holds counts as the process's own. */
            uint64_t lone = excess(LOAD(usage_of(card)->imports), use->borrowed);
            uint64_t bytes = use->status ? 0 : excess(use->unshared + use->lent, lone);
            list[first + i] = (nvmlProcessInfo_v2_t){.pid = use->pid, .usedGpuMemory = bytes};
        }
    }
    free(uses);
    return known ? (int)count : -1;
}
