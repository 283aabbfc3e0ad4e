/* The streams that this process launches in. The sampler must never touch one that is capturing,
 * destroyed, or part of a context that has ended. */
#include <stdlib.h>
#include <string.h>

#include "shim/compute/meter.h"

PER_PROCESS struct meter meter;
PER_THREAD struct known_lane known_lanes[KNOWN_LANES];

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
    while (lane && (lane->context || lane->users))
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
        struct context *context = context_of_stream(stream, &handle);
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

static bool record(CUcontext handle, CUstream stream, CUevent *event)
{
    bool pushed = LOAD(several_contexts) && !is_current(handle) &&
                  CUDA(cuCtxPushCurrent_v2, handle) == CUDA_SUCCESS;
    if (!*event) {
        RELAX_CAPTURES;
        if (CUDA(cuEventCreate, event, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS)
            *event = NULL;
    }
    bool recorded = *event && CUDA(cuEventRecord, *event, stream) == CUDA_SUCCESS;
    if (pushed)
        (void)CUDA(cuCtxPopCurrent_v2, &handle);
    return recorded;
}

/* Of two threads that make the same event at once, one leaves its own to the context's end. */
bool lane_record(struct lane *lane, CUevent *event, bool is_visit)
{
    CUevent own = *event;
    bool recorded;
    UNLOCKED(lane, is_visit, recorded = record(lane->handle, lane->stream, &own));
    *event = own;
    return recorded;
}

static void destroy(const CUevent events[3])
{
    RELAX_CAPTURES;
    for (int i = 0; i < 3; i++)
        if (events[i])
            (void)CUDA(cuEventDestroy_v2, events[i]);
}

void lane_free(struct lane *lane, bool events_exist)
{
    CUevent events[] = {lane->tail, lane->fences[0], lane->fences[1]};
    STORE(lane->until, 0);
    lane->watched = false;
    lane->gone = true;
    lane->serial = 0;
    ADD(context_epoch, 1); /* threads must not take it for the stream that it was */
    if (events_exist && !lane->users)
        UNLOCKED(lane, true, destroy(events));
    lane->context = NULL;
}

static void await_visitors(const struct lane *lane)
{
    while (lane->visitors) {
        unlock(LOCK_METER);
        hs_sleep(20 * US);
        lock(LOCK_METER);
    }
}

/* Any stream may join a capture without a call that we see, so while one is open the sampler asks
 * only events that were recorded outside it. */
void meter_capture_begins(void)
{
    lock(LOCK_METER);
    ADD(captures, 1);
    for (struct lane *lane = meter.lanes; lane; lane = lane->next) {
        STORE(lane->until, 0);
        await_visitors(lane);
        if (LOAD(captures) == 1 && lane->watched && !lane->gone && !lane->context->pauses &&
            (!lane->thread || lane->thread == known_lanes))
            lane->tailed = lane_record(lane, &lane->tail, true);
    }
    unlock(LOCK_METER);
}

/* Its queued work goes on, and is followed by an event. */
void meter_stream_ends(CUstream stream)
{
    lock(LOCK_METER);
    struct lane *lane = stream && !is_default(stream) ? find(stream, NULL) : NULL;
    if (lane && lane->watched && !LOAD(captures))
        lane->tailed = lane_record(lane, &lane->tail, false);
    if (lane) {
        await_visitors(lane);
        lane->gone = true;
        STORE(lane->until, 0);
    }
    if (lane && lane->serial && !(lane->watched && lane->tailed))
        lane_free(lane, true);
    unlock(LOCK_METER);
}

void meter_drop_lanes(void)
{
    lock(LOCK_METER);
    for (struct lane *lane = meter.lanes; lane; lane = lane->next) {
        await_visitors(lane);
        if (lane->context)
            lane_free(lane, !lane->context->pauses);
    }
    unlock(LOCK_METER);
}

void meter_pause(struct context *context)
{
    lock(LOCK_METER);
    if (context)
        context->pauses++;
    for (struct lane *lane = meter.lanes; context && lane; lane = lane->next) {
        if (lane->context != context)
            continue;
        await_visitors(lane);
        lane->busy |= LOAD(lane->launches) != lane->sampled_launches; /* it stays so, unasked */
    }
    unlock(LOCK_METER);
}

void meter_resume(struct context *context, bool ended)
{
    lock(LOCK_METER);
    for (struct lane *lane = meter.lanes; ended && lane; lane = lane->next)
        if (lane->context == context)
            lane_free(lane, false);
    if (context)
        context->pauses--;
    unlock(LOCK_METER);
}
