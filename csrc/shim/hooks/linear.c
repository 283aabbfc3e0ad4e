/* Plain, pitched and managed memory, and the frees, which take a pointer of any kind. */
#include "shim/hooks/hook.h"

#define PLAIN(symbol, arguments, asked, given, free_symbol)                                        \
    TAKE(symbol, arguments, HS_ALLOCATIONS, asked,                                                 \
         FALLBACK(linear_begin(&request, context_in_use())),                                       \
         linear_fits(&request, pointer ? *pointer : 0, given, POINTER_PLAIN),                      \
         DESTROY(free_symbol, pointer))

static uint64_t area(uint64_t width, uint64_t height)
{
    uint64_t size;
    return __builtin_mul_overflow(width, height, &size) ? UINT64_MAX : size;
}

EXPORT CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t size)
{
    PLAIN(cuMemAlloc_v2, (pointer, size), size, size, cuMemFree_v2);
}

EXPORT CUresult cuMemAlloc(CUdeviceptr_v1 *pointer, unsigned int size)
{
    PLAIN(cuMemAlloc, (pointer, size), size, size, cuMemFree);
}

EXPORT CUresult cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height,
                                   unsigned int element)
{
    PLAIN(cuMemAllocPitch_v2, (pointer, pitch, width, height, element), area(width, height),
          area(*pitch, height), cuMemFree_v2);
}

EXPORT CUresult cuMemAllocPitch(CUdeviceptr_v1 *pointer, unsigned int *pitch, unsigned int width,
                                unsigned int height, unsigned int element)
{
    PLAIN(cuMemAllocPitch, (pointer, pitch, width, height, element), area(width, height),
          area(*pitch, height), cuMemFree);
}

/* The kernel takes its pages with no request, so it is charged here on either path. */
EXPORT CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t size, unsigned int flags)
{
    TAKE(cuMemAllocManaged, (pointer, size, flags), HS_ALLOCATIONS, size,
         linear_begin(&request, context_in_use()),
         linear_fits(&request, pointer ? *pointer : 0, size, POINTER_MANAGED),
         DESTROY(cuMemFree_v2, pointer));
}

#define FREE(symbol, in_stream, ...)                                                               \
    UNLESS_ACTIVE(symbol, __VA_ARGS__);                                                            \
    struct pointer pointer;                                                                        \
    if (!LOAD(pointers_in_use) || !pointer_take(address, &pointer))                                \
        return CUDA(symbol, __VA_ARGS__);                                                          \
    CUresult result = CUDA(symbol, __VA_ARGS__);                                                   \
    pointer_freed(&pointer, result, in_stream);                                                    \
    if (!(in_stream) && UNLIKELY(pointer.type == POINTER_POOLED))                                  \
        survey_frees();                                                                            \
    return result

EXPORT CUresult cuMemFree_v2(CUdeviceptr address)
{
    FREE(cuMemFree_v2, false, address);
}

EXPORT CUresult cuMemFree(CUdeviceptr_v1 address)
{
    FREE(cuMemFree, false, address);
}

EXPORT CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    FREE(cuMemFreeAsync, true, address, stream);
}

EXPORT CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream)
{
    FREE(cuMemFreeAsync_ptsz, true, address, stream);
}
