#include "sim/cuda/memory.h"
#include "sim/cuda/work.h"

#include <stdlib.h>

static void drop_event(void *self)
{
    CUevent event = self;
    list_remove(&event->untimed);
    forget_follower(event);
    free((void *)event->frontier.items);
    drop_handle(event);
}

static CUresult create(CUevent *out, unsigned flags)
{
    REQUIRE(out && flags < 8);
    REQUIRE(!(flags & CU_EVENT_INTERPROCESS) || flags & CU_EVENT_DISABLE_TIMING);
    *out = new_handle(AN_EVENT, sizeof **out, &current()->objects, drop_event);
    (*out)->context = current();
    (*out)->flags = flags;
    return CUDA_SUCCESS;
}

static CUresult find_event(CUevent event)
{
    return find_handle(event, AN_EVENT) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult destroy(CUevent event)
{
    TRY(find_event(event));
    drop_event(event);
    return CUDA_SUCCESS;
}

void record_event(CUevent event, struct mark mark)
{
    event->mark = mark;
    event->capture = 0;
    if (event->flags & CU_EVENT_DISABLE_TIMING)
        return;
    list_remove(&event->untimed);
    event->time = sim_now();
    if (!reached((struct mark){mark.card, mark.progress, 0}))
        time_event(event);
}

static CUresult record(CUevent event, CUstream stream, unsigned flags)
{
    TRY(find_event(event));
    TRY(use_stream(&stream));
    REQUIRE(flags <= CU_EVENT_RECORD_EXTERNAL);
    if (event->context->base != stream->context->base)
        return CUDA_ERROR_INVALID_HANDLE;
    if (flags && !stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    if (stream->capture && !flags)
        return capture_record(stream, event);
    return submit(stream, &(struct work){CU_GRAPH_NODE_TYPE_EVENT_RECORD, .event = event});
}

static CUresult stream_wait(CUstream stream, CUevent event, unsigned flags)
{
    TRY(find_event(event));
    TRY(use_stream(&stream));
    REQUIRE(flags <= CU_EVENT_WAIT_EXTERNAL);
    if (flags && !stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    if (!flags && (stream->capture || event->capture))
        return capture_wait(stream, event);
    return submit(stream, &(struct work){CU_GRAPH_NODE_TYPE_WAIT_EVENT, .event = event});
}

static CUresult readable(CUevent event)
{
    TRY(find_event(event));
    return event->capture ? refuse_captured_event(event) : refuse_unsafe_call();
}

static CUresult query(CUevent event)
{
    TRY(readable(event));
    return reached(event->mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static CUresult synchronize(CUevent event)
{
    TRY(readable(event));
    wait_for(event->mark);
    complete_frees(event);
    return CUDA_SUCCESS;
}

static CUresult settle_time(CUevent event)
{
    TRY(find_event(event));
    if (event->capture)
        return refuse_captured_event(event);
    if (!event->time)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!reached(event->mark))
        return CUDA_ERROR_NOT_READY;
    if (event->untimed.next)
        time_event(event);
    return CUDA_SUCCESS;
}

static CUresult elapsed(float *out, CUevent start, CUevent end)
{
    TRY(settle_time(start));
    TRY(settle_time(end));
    if (start->context->base != end->context->base)
        return CUDA_ERROR_INVALID_HANDLE;
    return PUT(out, (float)(end->time - start->time) / (float)MILLISECOND);
}

static CUresult record_context(CUcontext context, CUevent event)
{
    TRY(named_context(&context));
    TRY(find_event(event));
    TRY(refuse_if_capturing(context, false, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
    if (event->context->base != context->base)
        return CUDA_ERROR_INVALID_HANDLE;
    record_event(event, context_mark(context));
    return CUDA_SUCCESS;
}

API(cuEventCreate, 2000, CONTEXT, (CUevent * out, unsigned flags), create(out, flags))
API(cuEventDestroy, 2000, INIT, (CUevent event), destroy(event))
API(cuEventDestroy_v2, 4000, INIT, (CUevent event), destroy(event))
STREAM_API(cuEventRecord, 2000, INIT, (CUevent event, CUstream stream), record(event, S(stream), 0))
STREAM_API(cuEventRecordWithFlags, 11010, INIT, (CUevent event, CUstream stream, unsigned flags),
           record(event, S(stream), flags))
STREAM_API(cuStreamWaitEvent, 3020, INIT, (CUstream stream, CUevent event, unsigned flags),
           stream_wait(S(stream), event, flags))
API(cuEventQuery, 2000, INIT, (CUevent event), query(event))
API(cuEventSynchronize, 2000, INIT, (CUevent event), synchronize(event))
API(cuEventElapsedTime, 2000, INIT, (float *out, CUevent start, CUevent end),
    elapsed(out, start, end))
API(cuEventElapsedTime_v2, 12080, INIT, (float *out, CUevent start, CUevent end),
    elapsed(out, start, end))
API(cuCtxRecordEvent, 12050, INIT, (CUcontext context, CUevent event),
    record_context(context, event))
