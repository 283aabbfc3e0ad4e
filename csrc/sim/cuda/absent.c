/* What the rest of the driver asks of captures, pools and arrays while there are none. */
#include "sim/cuda/memory.h"
#include "sim/cuda/work.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

struct link captures;
CUresult refuse_unsafe_call(unsigned needs)
{
    return CUDA_SUCCESS;
}
CUresult refuse_in_capture(CUstream stream)
{
    return CUDA_SUCCESS;
}
CUresult refuse_if_capturing(CUcontext context, bool only_blocking, CUresult code)
{
    return CUDA_SUCCESS;
}
CUresult refuse_captured_event(CUevent event)
{
    return CUDA_SUCCESS;
}
CUresult capture_work(CUstream stream, const struct work *work)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}
CUresult capture_record(CUstream stream, CUevent event)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}
CUresult capture_wait(CUstream stream, CUevent event)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}
void abandon_capture(CUstream stream) {}
void reclaim_pools(int card) {}
void settle_pools(void) {}
struct store *array_contents(CUarray array, size_t *row_bytes, size_t *rows)
{
    return NULL;
}
