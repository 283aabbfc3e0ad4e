/* Counting open stream captures, so that hooks ask about a stream only while there is one. */
#include "shim/hooks/hook.h"

static CUresult began(CUresult result)
{
    if (result != CUDA_SUCCESS)
        ADD(captures, -1);
    return result;
}

#define BEGIN(symbol, ...)                                                                         \
    UNLESS_ACTIVE(symbol, __VA_ARGS__);                                                            \
    meter_capture_begins();                                                                        \
    return began(CUDA(symbol, __VA_ARGS__))

/* An invalidated capture ends with an error, and one ended on the wrong thread may go on. */
#define END(actual_stream, symbol, ...)                                                            \
    UNLESS_ACTIVE(symbol, __VA_ARGS__);                                                            \
    bool was_capturing = is_captured(actual_stream);                                               \
    CUresult result = CUDA(symbol, __VA_ARGS__);                                                   \
    if (LOAD(captures) &&                                                                          \
        (result == CUDA_SUCCESS || (was_capturing && !is_captured(actual_stream))))                \
        ADD(captures, -1);                                                                         \
    return result

static bool is_captured(CUstream stream)
{
    CUstreamCaptureStatus status;
    return CUDA(cuStreamIsCapturing, stream, &status) == CUDA_SUCCESS &&
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}

EXPORT CUresult cuStreamBeginCapture(CUstream stream)
{
    BEGIN(cuStreamBeginCapture, stream);
}

EXPORT CUresult cuStreamBeginCapture_ptsz(CUstream stream)
{
    BEGIN(cuStreamBeginCapture_ptsz, stream);
}

EXPORT CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
    BEGIN(cuStreamBeginCapture_v2, stream, mode);
}

EXPORT CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, CUstreamCaptureMode mode)
{
    BEGIN(cuStreamBeginCapture_v2_ptsz, stream, mode);
}

EXPORT CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph,
                                            const CUgraphNode *after, const CUgraphEdgeData *edges,
                                            size_t count, CUstreamCaptureMode mode)
{
    BEGIN(cuStreamBeginCaptureToGraph, stream, graph, after, edges, count, mode);
}

EXPORT CUresult cuStreamBeginCaptureToGraph_ptsz(CUstream stream, CUgraph graph,
                                                 const CUgraphNode *after,
                                                 const CUgraphEdgeData *edges, size_t count,
                                                 CUstreamCaptureMode mode)
{
    BEGIN(cuStreamBeginCaptureToGraph_ptsz, stream, graph, after, edges, count, mode);
}

EXPORT CUresult cuStreamBeginRecaptureToGraph(CUstream stream, CUstreamCaptureMode mode,
                                              CUgraph graph, CUgraphRecaptureCallback callback,
                                              void *data)
{
    BEGIN(cuStreamBeginRecaptureToGraph, stream, mode, graph, callback, data);
}

EXPORT CUresult cuStreamBeginRecaptureToGraph_ptsz(CUstream stream, CUstreamCaptureMode mode,
                                                   CUgraph graph, CUgraphRecaptureCallback callback,
                                                   void *data)
{
    BEGIN(cuStreamBeginRecaptureToGraph_ptsz, stream, mode, graph, callback, data);
}

EXPORT CUresult cuStreamBeginCaptureToCig(CUstream stream, CUstreamCigCaptureParams *options)
{
    BEGIN(cuStreamBeginCaptureToCig, stream, options);
}

EXPORT CUresult cuStreamBeginCaptureToCig_ptsz(CUstream stream, CUstreamCigCaptureParams *options)
{
    BEGIN(cuStreamBeginCaptureToCig_ptsz, stream, options);
}

EXPORT CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    END(stream, cuStreamEndCapture, stream, graph);
}

EXPORT CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph)
{
    END(per_thread(stream), cuStreamEndCapture_ptsz, stream, graph);
}

EXPORT CUresult cuStreamEndCaptureToCig(CUstream stream)
{
    END(stream, cuStreamEndCaptureToCig, stream);
}

EXPORT CUresult cuStreamEndCaptureToCig_ptsz(CUstream stream)
{
    END(per_thread(stream), cuStreamEndCaptureToCig_ptsz, stream);
}
