/* Stream capture, and the calls that spoil one. A refused call invalidates the capture. */
#include "sim/cuda/graph.h"

#include <stdlib.h>

struct capture {
    struct link link, streams;
    CUstream origin;
    CUgraph graph;
    CUstreamCaptureMode mode;
    uint64_t id, thread;
    bool invalid, owns_graph;
};

struct link captures;

static CUresult spoil(struct capture *capture, CUresult code)
{
    if (!capture->invalid)
        SIM_ADD(machine.self->invalidated_captures, 1);
    capture->invalid = true;
    return code;
}

CUresult refuse_unsafe_call(void)
{
    CUresult result = CUDA_SUCCESS;
    if (thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return result;
    FOR_EACH (capture, &captures, struct capture, link)
        if (capture->thread == thread_id() ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                                           : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                                 thread.capture_mode == capture->mode)
            result = spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

CUresult refuse_in_capture(CUstream stream)
{
    return spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

static bool involves(struct capture *capture, CUcontext context, bool only_blocking)
{
    FOR_EACH (stream, &capture->streams, struct CUstream_st, in_capture)
        if ((stream->context == context || stream->context->base == context) &&
            !(only_blocking && stream->flags & CU_STREAM_NON_BLOCKING))
            return true;
    return false;
}

CUresult refuse_if_capturing(CUcontext context, bool only_blocking, CUresult code)
{
    CUresult result = CUDA_SUCCESS;
    FOR_EACH (capture, &captures, struct capture, link)
        if (involves(capture, context, only_blocking))
            result = spoil(capture, code);
    return result;
}

/* Null once that capture has ended. */
static struct capture *capture_of(CUevent event)
{
    FOR_EACH (capture, &captures, struct capture, link)
        if (capture->id == event->capture)
            return capture;
    return NULL;
}

CUresult refuse_captured_event(CUevent event)
{
    struct capture *capture = capture_of(event);
    return capture ? spoil(capture, CUDA_ERROR_CAPTURED_EVENT) : CUDA_ERROR_INVALID_VALUE;
}

static CUresult still_valid(CUstream stream)
{
    return stream->capture->invalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

static void set_frontier(struct nodes *frontier, const CUgraphNode *nodes, size_t count)
{
    frontier->count = 0;
    add_to(frontier, nodes, count);
}

CUresult capture_work(CUstream stream, const struct work *work)
{
    CUgraphNode node;
    TRY(still_valid(stream));
    TRY(add_node(&node, stream->capture->graph, stream->frontier.items, stream->frontier.count,
                 work));
    set_frontier(&stream->frontier, &node, 1);
    return CUDA_SUCCESS;
}

CUresult capture_allocation(CUstream stream, CUdeviceptr *out, size_t size, int card)
{
    CUgraphNode node;
    TRY(still_valid(stream));
    TRY(add_allocation_node(&node, stream->capture->graph, stream->frontier.items,
                            stream->frontier.count, size, card, out));
    set_frontier(&stream->frontier, &node, 1);
    return CUDA_SUCCESS;
}

CUresult capture_record(CUstream stream, CUevent event)
{
    TRY(still_valid(stream));
    event->capture = stream->capture->id;
    set_frontier(&event->frontier, stream->frontier.items, stream->frontier.count);
    return CUDA_SUCCESS;
}

static void join(CUstream stream, struct capture *capture)
{
    stream->capture = capture;
    list_append(&capture->streams, &stream->in_capture);
}

/* A stream joins a capture by waiting for one of its events. */
CUresult capture_wait(CUstream stream, CUevent event)
{
    struct capture *source = capture_of(event);
    if (!source && !stream->capture)
        return CUDA_ERROR_INVALID_VALUE;
    if (!source)
        return spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    if (stream == stream->context->legacy)
        return spoil(source, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (stream->capture && stream->capture != source)
        return spoil(source, spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE));
    if (!stream->capture)
        join(stream, source);
    TRY(still_valid(stream));
    add_to(&stream->frontier, event->frontier.items, event->frontier.count);
    return CUDA_SUCCESS;
}

static CUresult begin(CUstream stream, CUstreamCaptureMode mode, CUgraph graph,
                      const CUgraphNode *after, size_t count)
{
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    TRY(find_stream(&stream));
    if (graph)
        TRY(check_nodes(graph, after, count));
    if (stream == stream->context->legacy)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture || (graph && graph->capturing))
        return CUDA_ERROR_ILLEGAL_STATE;
    struct capture *capture = new_memory(sizeof *capture);
    *capture = (struct capture){.origin = stream,
                                .graph = graph ? graph : new_graph(),
                                .mode = mode,
                                .id = new_id(),
                                .thread = thread_id(),
                                .owns_graph = !graph};
    capture->graph->capturing = true;
    list_append(&captures, &capture->link);
    join(stream, capture);
    set_frontier(&stream->frontier, after, count);
    return CUDA_SUCCESS;
}

static void leave_capture(CUstream stream)
{
    list_remove(&stream->in_capture);
    free((void *)stream->frontier.items);
    stream->frontier = (struct nodes){0};
    stream->capture = NULL;
}

static void finish(struct capture *capture)
{
    FOR_EACH (stream, &capture->streams, struct CUstream_st, in_capture)
        leave_capture(stream);
    capture->graph->capturing = false;
    if (capture->invalid && capture->owns_graph)
        drop_graph(capture->graph);
    list_remove(&capture->link);
    free(capture);
}

void abandon_capture(CUstream stream)
{
    struct capture *capture = stream->capture;
    if (capture && capture->origin == stream) {
        spoil(capture, CUDA_SUCCESS);
        finish(capture);
    } else if (capture) {
        leave_capture(stream);
    }
}

/* Every forked stream's last work must lead to the origin's. Captured edges all point back. */
static bool is_joined(struct capture *capture)
{
    struct link *nodes = &capture->graph->nodes;
    const struct nodes *last = &capture->origin->frontier;
    FOR_EACH (node, nodes, struct CUgraphNode_st, object.link)
        node->visited = false;
    for (size_t i = 0; i < last->count; i++)
        last->items[i]->visited = true;
    for (struct link *link = nodes->previous; link && link != nodes; link = link->previous) {
        CUgraphNode node = OWNER_OF(link, struct CUgraphNode_st, object.link);
        for (size_t i = 0; node->visited && i < node->dependencies.count; i++)
            node->dependencies.items[i]->visited = true;
    }
    FOR_EACH (stream, &capture->streams, struct CUstream_st, in_capture)
        for (size_t i = 0; i < stream->frontier.count; i++)
            if (!stream->frontier.items[i]->visited)
                return false;
    return true;
}

static CUresult end(CUstream stream, CUgraph *out)
{
    PUT_IF_WANTED(out, NULL);
    TRY(find_stream(&stream));
    struct capture *capture = stream->capture;
    if (!capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    if (capture->origin != stream)
        return spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    CUresult result = still_valid(stream);
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != thread_id())
        result = spoil(capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    if (result == CUDA_SUCCESS && !is_joined(capture))
        result = spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    if (result == CUDA_SUCCESS)
        PUT_IF_WANTED(out, capture->graph);
    finish(capture);
    return result;
}

/* Asking never invalidates, even where the answer is an error. */
static CUresult get_info(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                         CUgraph *graph, const CUgraphNode **frontier, size_t *count)
{
    TRY(find_stream(&stream));
    FOR_EACH (other, &captures, struct capture, link)
        if (stream == stream->context->legacy && involves(other, stream->context, true))
            return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    const struct capture *capture = stream->capture;
    if (!capture || capture->invalid)
        return PUT(status,
                   capture ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_NONE);
    PUT_IF_WANTED(id, capture->id);
    PUT_IF_WANTED(graph, capture->graph);
    PUT_IF_WANTED(frontier, stream->frontier.items);
    PUT_IF_WANTED(count, stream->frontier.count);
    return PUT(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
}

static CUresult update_frontier(CUstream stream, const CUgraphNode *nodes, size_t count,
                                unsigned flags)
{
    TRY(find_stream(&stream));
    if (!stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    TRY(check_nodes(stream->capture->graph, nodes, count));
    CUgraphNode *copy = (CUgraphNode *)copy_memory((const void *)nodes, count * sizeof(void *));
    if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES)
        stream->frontier.count = 0;
    add_to(&stream->frontier, copy, count); /* `nodes` may be the frontier itself */
    free((void *)copy);
    return CUDA_SUCCESS;
}

static CUresult exchange_mode(CUstreamCaptureMode *mode)
{
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode before = thread.capture_mode;
    thread.capture_mode = *mode;
    return PUT(mode, before);
}

#define STATUS CUstream stream, CUstreamCaptureStatus *status

STREAM_API(cuStreamBeginCapture, 10000, INIT, (CUstream stream),
           begin(S(stream), CU_STREAM_CAPTURE_MODE_GLOBAL, NULL, NULL, 0))
STREAM_API(cuStreamBeginCapture_v2, 10010, INIT, (CUstream stream, CUstreamCaptureMode mode),
           begin(S(stream), mode, NULL, NULL, 0))
STREAM_API(cuStreamBeginCaptureToGraph, 12030, INIT,
           (CUstream stream, CUgraph graph, const CUgraphNode *after,
            const CUgraphEdgeData *edges __attribute__((unused)), size_t count,
            CUstreamCaptureMode mode),
           graph ? begin(S(stream), mode, graph, after, count) : CUDA_ERROR_INVALID_VALUE)
STREAM_API(cuStreamEndCapture, 10000, INIT, (CUstream stream, CUgraph *out), end(S(stream), out))
STREAM_API(cuStreamIsCapturing, 10000, INIT, (STATUS),
           get_info(S(stream), status, NULL, NULL, NULL, NULL))
STREAM_API(cuStreamGetCaptureInfo, 10010, INIT, (STATUS, cuuint64_t *id),
           get_info(S(stream), status, id, NULL, NULL, NULL))
STREAM_API(cuStreamGetCaptureInfo_v2, 11030, INIT,
           (STATUS, cuuint64_t *id, CUgraph *graph, const CUgraphNode **frontier, size_t *count),
           get_info(S(stream), status, id, graph, frontier, count))
STREAM_API(cuStreamGetCaptureInfo_v3, 12030, INIT,
           (STATUS, cuuint64_t *id, CUgraph *graph, const CUgraphNode **frontier,
            const CUgraphEdgeData **edges, size_t *count),
           (PUT_IF_WANTED(edges, NULL), get_info(S(stream), status, id, graph, frontier, count)))
STREAM_API(cuStreamUpdateCaptureDependencies, 11030, INIT,
           (CUstream stream, CUgraphNode *nodes, size_t count, unsigned flags),
           update_frontier(S(stream), nodes, count, flags))
STREAM_API(cuStreamUpdateCaptureDependencies_v2, 12030, INIT,
           (CUstream stream, CUgraphNode *nodes,
            const CUgraphEdgeData *edges __attribute__((unused)), size_t count, unsigned flags),
           update_frontier(S(stream), nodes, count, flags))
API(cuThreadExchangeStreamCaptureMode, 10010, UNLOCKED, (CUstreamCaptureMode * mode),
    exchange_mode(mode))
