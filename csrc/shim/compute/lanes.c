/* The streams that this process launches in. The sampler must never touch one that is capturing,
 * destroyed, or part of a context that has ended. */
#include <stdlib.h>
#include <string.h>

#include "shim/compute/meter.h"

PER_PROCESS struct meter meter;
PER_THREAD struct known_lane known_lanes[KNOWN_LANES];

static bool is_default(CUstream stream)
{
    return stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

bool is_current(CUcontext handle)
{
    CUcontext current = NULL;
    return CUDA(cuCtxGetCurrent, &current) == CUDA_SUCCESS && current == handle;
}

static struct lane *find(CUstream stream, CUcontext handle)
{
    const void *thread = stream == CU_STREAM_PER_THREAD ? known_lanes : NULL;
    struct lane *lane = meter.lanes;
    while (lane && !(lane->context && !lane->gone && lane->stream == stream &&
                     lane->thread == thread && (!handle || lane->handle == handle)))
        lane = lane->next;
    return lane;
}

static struct lane *add(CUstream stream, CUcontext handle, struct context *context)
{
    struct lane *lane = meter.lanes;
    while (lane && lane->context)
        lane = lane->next;
    if (!lane && (lane = calloc(1, sizeof *lane))) {
        lane->next = meter.lanes;
        meter.lanes = lane;
    }
    if (!lane)
        return NULL;
    const struct lane fresh = {.stream = stream,
                               .handle = handle,
                               .context = context,
                               .thread = stream == CU_STREAM_PER_THREAD ? known_lanes : NULL,
                               .serial = ++meter.serial,
                               .pace.window = 1,
                               .next = lane->next};
    /* The fast path of a thread that knew this lane may still read the counts. `until` is 0. */
    size_t counts = offsetof(struct lane, stream);
    STORE(lane->launches, 0);
    memcpy((char *)lane + counts, (const char *)&fresh + counts, sizeof fresh - counts);
    return lane;
}

/* Without the lock: noticing a context takes others. */
static struct context *context_of(CUstream stream, CUcontext *handle)
{
    CUcontext popped;
    if (is_default(stream) || CUDA(cuStreamGetCtx, stream, handle) != CUDA_SUCCESS)
        (void)CUDA(cuCtxGetCurrent, handle);
    bool pushed =
        *handle && !is_current(*handle) && CUDA(cuCtxPushCurrent_v2, *handle) == CUDA_SUCCESS;
    struct context *context = context_current();
    if (pushed)
        (void)CUDA(cuCtxPopCurrent_v2, &popped);
    return context;
}

struct lane *lane_acquire(CUstream stream)
{
    struct known_lane *known = known_lane(stream);
    CUcontext handle = NULL;
    if (is_default(stream) && LOAD(several_contexts))
        (void)CUDA(cuCtxGetCurrent, &handle);
    lock(LOCK_METER);
    struct lane *lane = find(stream, handle);
    if (!lane) {
        unlock(LOCK_METER);
        struct context *context = context_of(stream, &handle);
        if (!context)
            return NULL;
        lock(LOCK_METER);
        lane = find(stream, handle);
        lane = lane ? lane : add(stream, handle, context);
    }
    if (!lane) {
        unlock(LOCK_METER);
        return NULL;
    }
    bool depends = is_default(stream) && LOAD(several_contexts);
    *known = (struct known_lane){stream, depends ? lane->handle : NULL, LOAD(context_epoch), lane};
    return lane;
}

bool lane_record(struct lane *lane, CUevent *event)
{
    CUcontext popped;
    bool pushed = LOAD(several_contexts) && !is_current(lane->handle) &&
                  CUDA(cuCtxPushCurrent_v2, lane->handle) == CUDA_SUCCESS;
    if (!*event) {
        CUstreamCaptureMode mode = relax();
        if (CUDA(cuEventCreate, event, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS)
            *event = NULL;
        unrelax(mode);
    }
    bool recorded = *event && CUDA(cuEventRecord, *event, lane->stream) == CUDA_SUCCESS;
    if (pushed)
        (void)CUDA(cuCtxPopCurrent_v2, &popped);
    return recorded;
}

void lane_free(struct lane *lane, bool events_exist)
{
    CUevent events[] = {lane->tail, lane->fences[0], lane->fences[1]};
    CUstreamCaptureMode mode = relax();
    for (size_t i = 0; events_exist && i < COUNT(events); i++)
        if (events[i])
            (void)CUDA(cuEventDestroy_v2, events[i]);
    unrelax(mode);
    STORE(lane->until, 0);
    lane->context = NULL;
    lane->watched = false;
    lane->serial = 0;
    ADD(context_epoch, 1); /* threads must not take it for the stream that it was */
}

/* Any stream may join a capture without a call that we see, so while one is open the sampler asks
 * only events that were recorded outside it. */
void meter_capture_begins(void)
{
    lock(LOCK_METER);
    for (struct lane *lane = meter.lanes; lane && !LOAD(captures); lane = lane->next) {
        STORE(lane->until, 0);
        if (lane->watched && !lane->gone && (!lane->thread || lane->thread == known_lanes))
            lane->tailed = lane_record(lane, &lane->tail);
    }
    ADD(captures, 1);
    unlock(LOCK_METER);
}

/* Its queued work goes on, and is followed by an event. */
void meter_stream_ends(CUstream stream)
{
    lock(LOCK_METER);
    struct lane *lane = stream && !is_default(stream) ? find(stream, NULL) : NULL;
    if (lane && lane->watched && !LOAD(captures))
        lane->tailed = lane_record(lane, &lane->tail);
    if (lane && lane->watched && lane->tailed) {
        lane->gone = true;
        STORE(lane->until, 0);
    } else if (lane) {
        lane_free(lane, true);
    }
    unlock(LOCK_METER);
}

void meter_pause(const struct context *context)
{
    (void)context;
    lock(LOCK_METER);
}

void meter_drop_lanes(void)
{
    lock(LOCK_METER);
    for (struct lane *lane = meter.lanes; lane; lane = lane->next)
        if (lane->context)
            lane_free(lane, true);
    unlock(LOCK_METER);
}

void meter_resume(const struct context *context, bool ended)
{
    for (struct lane *lane = meter.lanes; ended && lane; lane = lane->next)
        if (lane->context == context)
            lane_free(lane, false);
    unlock(LOCK_METER);
}
