/* Handles, devices and contexts. A "card" is a place in the machine; a "device" is an ordinal. */
#ifndef SIM_CUDA_DRIVER_H
#define SIM_CUDA_DRIVER_H

#include "sim/cuda/api.h"

enum type {
    DEAD,
    A_CONTEXT,
    A_GREEN_CONTEXT,
    A_RESOURCE,
    A_STREAM,
    AN_EVENT,
    A_MODULE,
    A_FUNCTION,
    A_LIBRARY,
    A_KERNEL,
    AN_ARRAY,
    A_MIPMAP,
    A_PHYSICAL,
    AN_EXTERNAL,
    A_POOL,
    A_GRAPH,
    A_NODE,
    AN_EXEC,
    A_USER_OBJECT,
    TYPES,
};

/* The start of everything that a handle points to, or that ends with an owner. */
struct object {
    enum type type;
    size_t size;
    struct link link;
    void (*destroy)(void *self);
};

/* handles.c */
void *new_handle(enum type type, size_t size, struct link *owner, void (*destroy)(void *self));
void *find_handle(const void *handle, enum type type);
void drop_handle(void *handle);
void destroy_all(struct link *owner);
uint64_t new_id(void);

/* Addresses, in blocks of whole pages. Small requests share a block of one page. */
struct heap {
    int card;
    int kind; /* what a block is charged as, or UNCHARGED */
    bool on_host, managed, low, unshared;
    struct block *open;
    struct link *gaps; /* freed places in shared blocks, by size */
};

enum { UNCHARGED = -1, HOST = -1, LIMITS = 7, CONTEXT_STACK = 64 };

/* Never freed, since any thread may still have it current. */
struct CUctx_st {
    struct object object;
    CUcontext base; /* itself or, for a green context, the primary one */
    CUgreenCtx green;
    int card, references;
    unsigned flags;
    uint64_t peers;
    bool active, primary;
    uint64_t id, last_callback;
    struct link objects, thread_streams;
    struct heap linear, low, managed, pinned, arrays;
    size_t limits[LIMITS];
    int64_t own_bytes, graphics_bytes, stack_bytes, heap_bytes;
    bool has_device_heap;
    CUstream legacy;
    int64_t tail, blocking_tail; /* where all its work, and that of its blocking streams, ends */
};

struct thread {
    CUcontext stack[CONTEXT_STACK];
    int depth;
    CUstreamCaptureMode capture_mode;
    bool in_callback;
    uint64_t id, stream_context;
    CUstream stream;
};

extern __thread struct thread thread;

static inline CUcontext current(void)
{
    return thread.depth ? thread.stack[thread.depth - 1] : NULL;
}

static inline uint64_t thread_id(void)
{
    return thread.id ? thread.id : (thread.id = new_id());
}

/* init.c */
bool open_machine(void);

/* device.c */
CUresult choose_devices(void);
CUresult card_of(CUdevice device, int *card);
CUdevice device_of(int card);
CUresult card_at(const CUmemLocation *location, int *card);
int64_t usable_bytes(int card);

/* context.c */
CUcontext new_context(int card, CUcontext base);
CUresult start_context(CUcontext context);
void stop_context(CUcontext context);
CUresult check_context(CUcontext context);
CUresult named_context(CUcontext *context);

/* primary.c */
CUresult retain_primary(CUcontext *out, CUdevice device);
CUresult release_primary(CUdevice device);

/* limits.c */
CUresult reserve_stack(CUcontext context, size_t bytes_per_thread);
CUresult reserve_device_heap(CUcontext context);

/* checkpoint.c */
void wait_until_unlocked(void);

/* charge.c */
CUresult charge(int card, int kind, int64_t bytes);
void refund(int card, int kind, int64_t bytes);
void count_import(int card, int64_t bytes);
CUresult recharge(int card, int kind, int64_t *held, int64_t bytes);

#endif
