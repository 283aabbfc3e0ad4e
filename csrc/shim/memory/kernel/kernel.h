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

    /* Of a device. */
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

/* ---- sharing.c */

/* Pass on a duplicate or a control, and note what it has shared. */
int sharing_request(const struct ioctl *ioctl);
