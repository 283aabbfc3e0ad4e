/* Streams, events, kernels, and the work that goes into them. */
#ifndef SIM_CUDA_WORK_H
#define SIM_CUDA_WORK_H

#include "sim/cuda/driver.h"

/* A point in this process's work on a card. */
struct mark {
    int card;
    int64_t progress;
    uint64_t callback;
};

struct nodes {
    CUgraphNode *items;
    size_t count;
};

struct CUstream_st {
    struct object object;
    CUcontext context;
    unsigned flags;
    int priority;
    uint64_t id, owner, launches, last_callback;
    int64_t tail, *queue, bytes;
    struct mark foreign; /* the last thing on another card that it waits for */
    struct link per_thread, in_capture;
    struct capture *capture;
    struct nodes frontier;
};

struct CUevent_st {
    struct object object;
    CUcontext context;
    unsigned flags;
    struct mark mark;
    int64_t time; /* when it was recorded, and then when it was reached */
    struct link untimed;
    uint64_t capture;
    struct nodes frontier;
};

enum behaviour { BRIEF, SPIN, MEET };

struct CUfunc_st {
    struct object object;
    CUmodule module;
    char *name;
    enum behaviour behaviour;
    size_t stack;
    int64_t code_bytes;
    bool loaded;
    uint64_t parameters[4]; /* as cuParamSetv left them */
};

/* A kernel that waits for `ranks` - 1 others, `offset` into its job. */
struct meeting {
    int64_t offset;
    uint32_t group, rank, ranks;
};

struct job {
    int64_t duration, kernels, not_before;
    const struct meeting *meetings;
    size_t meeting_count;
};

struct place {
    CUdeviceptr address;
    CUarray array;
    size_t offset, pitch, rows;
    bool on_device; /* so an address that nobody allocated is an error */
};

/* One operation, to run now or to keep in a graph. */
struct work {
    CUgraphNodeType type;
    union {
        struct {
            CUfunction function;
            int64_t duration;
            struct meeting meeting;
        } kernel;
        struct {
            struct place to, from;
            size_t width, height, depth;
            uint32_t word; /* for a memset */
        } copy;
        struct {
            CUhostFn function;
            CUstreamCallback old_style;
            void *data;
            CUstream stream;
        } host;
        CUevent event;
        CUgraph child;
        struct graph_memory *memory;
    };
};

/* timeline.c */
CUresult wait_for_room(CUstream stream);
CUresult enqueue(CUstream stream, const struct job *job);
void extend(CUstream stream, int64_t end);
struct mark tail_of(CUstream stream);
bool reached(struct mark mark);
void wait_for(struct mark mark);
bool wait_for_all_work(int64_t deadline);
CUresult wait_in_stream(CUstream stream, struct mark mark);
void time_event(CUevent event);

/* callback.c */
CUresult call_later(struct mark after, const struct work *work);
CUresult add_callback(CUstream stream, const struct work *work);
bool callback_done(uint64_t callback);
void wait_for_callback(uint64_t callback);

/* stream.c */
CUstream new_stream(CUcontext context, unsigned flags, int priority);
CUresult create_stream(CUstream *out, CUcontext context, unsigned flags, int priority);
CUresult find_stream(CUstream *stream);
CUresult use_stream(CUstream *stream);
CUresult use_live_stream(CUstream *stream);
CUresult submit(CUstream stream, const struct work *work);
CUresult perform(CUstream stream, const struct work *work);
struct mark context_mark(CUcontext context);

/* pending.c. What is awaited is a stream, an event or a context; a follower one of the first two.
 */
void complete_frees(const void *awaited);
void frees_precede_event(CUevent event, CUstream stream);
void frees_precede_stream(CUstream stream, CUevent event);
void forget_follower(const void *follower);

/* event.c */
void record_event(CUevent event, struct mark mark);

/* module.c */
CUresult find_function(CUfunction *function, CUcontext context);
CUresult load_function(CUfunction function);

/* launch.c */
CUresult describe_kernel_node(struct work *work, const CUDA_KERNEL_NODE_PARAMS *in);
CUresult prepare_kernel(CUfunction function);

/* transfer.c */
CUresult transfer(const struct work *work);
int64_t gpu_time(const struct work *work, int card);

/* copy.c */
CUresult describe_copy(struct work *work, const CUDA_MEMCPY3D *copy);
CUresult describe_fill(struct work *work, const CUDA_MEMSET_NODE_PARAMS *fill);

/* capture.c */
extern struct link captures;
CUresult refuse_unsafe_call(void);
CUresult refuse_in_capture(CUstream stream);
CUresult refuse_if_capturing(CUcontext context, bool only_blocking, CUresult code);
CUresult refuse_captured_event(CUevent event);
CUresult capture_work(CUstream stream, const struct work *work);
CUresult capture_record(CUstream stream, CUevent event);
CUresult capture_wait(CUstream stream, CUevent event);
void abandon_capture(CUstream stream);

#endif
