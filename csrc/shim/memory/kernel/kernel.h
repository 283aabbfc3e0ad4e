/* Charging memory at the requests by which NVIDIA's libraries ask the kernel driver for it. */
#pragma once
#include <unistd.h>

#include "shim/memory/kernel/interface.h"
#include "shim/memory/memory.h"

/* One ioctl, as the program made it and with any wrapping taken off. */
struct ioctl {
    int fd;
    unsigned long request;
    void *argument;
    const void *caller;
    uint32_t number, size;
    void *call;
    bool charged;
};

static inline int forward(const struct ioctl *ioctl)
{
    assert_no_lock("ioctl");
    return next.ioctl(ioctl->fd, ioctl->request, ioctl->argument);
}

/* ---- requests.c */

int kernel_request(struct ioctl *ioctl);
/* Whether any request has reached a kernel driver through us. */
bool kernel_is_seen(void);
/* Why this path cannot be trusted, or NULL. */
extern const char *kernel_fault;
/* The self-test has passed, so from now on a request that we cannot read is refused. */
extern bool kernel_confirmed;

/* ---- objects.c: the part of the driver's tree of objects that leads to video memory */

struct object {
    uint32_t client, handle, parent;
    uint32_t device; /* the handle of the one that it is, or is under */
    uint32_t class;
    enum hs_kind kind;
    struct card *card; /* once it is charged */
    uint64_t bytes, imported;
    struct object *next;

    /* Of a device. Its memory has the first too. */
    uint32_t instance, subdevice;
    char uuid[48];
};

static inline uint64_t name_of(uint32_t client, uint32_t handle)
{
    return (uint64_t)client << 32 | handle;
}

/* Copy its record or, if it is to be `of_device`, that of the device that it is or is under. */
bool object_read(uint32_t client, uint32_t handle, bool of_device, struct object *copy);
/* Hold the lock. Without host memory for the record, its bytes stay charged. */
void object_add(const struct object *model);
void object_name_device(uint32_t client, uint32_t device, uint32_t subdevice, const char *uuid);
/* Before a free: take the object and its descendants out. Then say whether it `succeeded`. */
struct object *objects_detach(uint32_t client, uint32_t handle);
void objects_settle(struct object *list, bool succeeded);
bool kernel_has_card(const char *uuid);
/* Refund the context, which the fallback measures anew. The rest is charged until it is freed. */
void kernel_stop(void);

/* ---- clients.c: the open files that own the objects */

/* The descriptors, modulo the table's size, whose close by this pid may release memory. */
extern int watched_descriptors[1024];
#define WATCHED(fd) watched_descriptors[(unsigned)(fd) % COUNT(watched_descriptors)]

/* A client has taken video memory on this device, through `fd`. Hold the lock. */
void client_note(int fd, const struct object *device, const struct card *card);
void client_forget(uint32_t client);
/* Stop counting dead processes, and what closed descriptors held. */
void kernel_sweep(void);
/* A control of our own. */
bool kernel_ask(int fd, uint32_t client, uint32_t handle, uint32_t command, void *parameters,
                uint32_t size);
lister kernel_list;
/* A context has begun or ended where no hook of ours saw it. */
extern bool contexts_changed;

/* ---- shelf.c: the video memory of a parked process */

extern enum shelf_state { SHELF_CLOSED, SHELF_FILLING, SHELF_FULL, SHELF_EMPTYING } shelf_state;

/* Hold the lock. Keep the record and the charge of memory that the checkpoint has freed. */
bool shelf_put(struct object *object);
/* Take the room for all of it on the cards, or take none and give the card that lacks it. The
 * `margins` are held besides, until the restore finds the card full. */
struct card *shelf_secure(const uint64_t margins[HS_CARDS]);
/* Give up the room that is left. False if there was none. */
bool shelf_give_way(void);
/* The restore asks for this handle: free its room, and make its charge the request's. */
void shelf_take(uint32_t handle, struct request *request);
/* Refund whatever has not come back. */
void shelf_close(void);

/* ---- sharing.c */

/* Pass on a duplicate or a control, and note what it has shared. */
int sharing_request(const struct ioctl *ioctl);
