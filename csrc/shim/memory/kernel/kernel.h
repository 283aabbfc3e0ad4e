/* Charging memory at the requests by which NVIDIA's libraries ask the kernel driver for it. */
#pragma once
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
};

static inline int forward(const struct ioctl *ioctl)
{
    assert_no_lock("ioctl");
    return next.ioctl(ioctl->fd, ioctl->request, ioctl->argument);
}

/* ---- requests.c */

int kernel_request(struct ioctl *ioctl);
/* Why this path cannot be trusted, or NULL. */
const char *kernel_fault(void);
/* The self-test has passed, so from now on a request that we cannot read is refused. */
void kernel_confirm(void);

/* ---- objects.c: the part of the driver's tree of objects that leads to video memory */

struct object {
    uint32_t client, handle, parent;
    uint32_t device; /* the handle of the one that it is, or is under */
    uint32_t class;
    enum hs_kind kind;
    struct card *card; /* once it is charged */
    uint64_t bytes;
    struct object *next;

    /* Of a device. */
    uint32_t instance, subdevice;
    char uuid[48];
};

static inline uint64_t name_of(uint32_t client, uint32_t handle)
{
    return (uint64_t)client << 32 | handle;
}

/* Each copies the record. The second gives the device that the object is, or is under. */
bool object_read(uint32_t client, uint32_t handle, struct object *object);
bool object_read_device(uint32_t client, uint32_t handle, struct object *device);
/* Hold the lock. Without host memory for the record, its bytes stay charged. */
void object_add(const struct object *model);
void object_name_device(uint32_t client, uint32_t device, uint32_t subdevice, const char *uuid);
/* Before a free: take the object and its descendants out. Then say whether it `succeeded`. */
struct object *objects_detach(uint32_t client, uint32_t handle);
void objects_settle(struct object *list, bool succeeded);
bool kernel_has_card(const char *uuid);
/* Refund all, for the fallback to take over. */
void kernel_stop(void);

/* ---- clients.c: the open files that own the objects */

/* A bit for each descriptor, modulo their number, whose close may release memory. */
extern uint64_t watched_descriptors[16];

static inline uint64_t descriptor_bit(int fd, uint64_t **word)
{
    *word = &watched_descriptors[(unsigned)fd / 64 % COUNT(watched_descriptors)];
    return UINT64_C(1) << (unsigned)fd % 64;
}

void descriptor_watch(int fd);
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

/* ---- sharing.c. Both follow a request that succeeded. */

void sharing_duplicated(int fd, const struct rm_dup *call);
void sharing_controlled(int fd, const struct rm_control *call);
