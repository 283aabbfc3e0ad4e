/* Plain, pitched and managed memory, arrays, and virtual memory management. */
#include "shim/hooks/hook.h"

static uint64_t area(uint64_t width, uint64_t height)
{
    uint64_t size;
    return __builtin_mul_overflow(width, height, &size) ? UINT64_MAX : size;
}

// clang-format off
#define PLAIN(symbol, parameters, arguments, asked, given, free_symbol) \
    TAKE(symbol, parameters, arguments, HS_ALLOCATIONS, asked, \
         FALLBACK(linear_begin(&request, context_in_use())), \
         linear_fits(&request, pointer ? *pointer : 0, given, POINTER_PLAIN), \
         DESTROY(free_symbol, pointer))
#define SIZED(symbol, address, number, free_symbol) \
    PLAIN(symbol, (address pointer, number size), (pointer, size), size, size, free_symbol)
#define PITCHED(symbol, address, number, free_symbol) \
    PLAIN(symbol, (address pointer, number pitch[], number width, number height, unsigned element), \
          (pointer, pitch, width, height, element), area(width, height), area(*pitch, height), \
          free_symbol)

SIZED(cuMemAlloc_v2, CUdeviceptr *, size_t, cuMemFree_v2)
SIZED(cuMemAlloc, CUdeviceptr_v1 *, unsigned, cuMemFree)
PITCHED(cuMemAllocPitch_v2, CUdeviceptr *, size_t, cuMemFree_v2)
PITCHED(cuMemAllocPitch, CUdeviceptr_v1 *, unsigned, cuMemFree)

/* The kernel takes its pages with no request, so it is charged here on either path. */
TAKE(cuMemAllocManaged, (CUdeviceptr *pointer, size_t size, unsigned flags), (pointer, size, flags),
     HS_ALLOCATIONS, size, linear_begin(&request, context_in_use()),
     linear_fits(&request, pointer ? *pointer : 0, size, POINTER_MANAGED),
     DESTROY(cuMemFree_v2, pointer))

/* Each takes a pointer of any kind. */
RELEASE(cuMemFree_v2, (CUdeviceptr at), (at), at, false)
RELEASE(cuMemFree, (CUdeviceptr_v1 at), (at), at, false)
RELEASE(cuMemFreeAsync, (CUdeviceptr at, CUstream stream), (at, stream), at, true)
RELEASE(cuMemFreeAsync_ptsz, (CUdeviceptr at, CUstream stream), (at, stream), at, true)

#define ARRAY_OF(symbol, parameters, arguments, depth, flags, levels, destroy) \
    TAKE(symbol, parameters, arguments, HS_ALLOCATIONS, 0, \
         EXEMPT(FALLBACK(!given ? CUDA_SUCCESS : array_begin(&request, context_in_use(), levels, \
             (CUDA_ARRAY3D_DESCRIPTOR){given->Width, given->Height, depth, given->Format, \
                                       given->NumChannels, flags}))), \
         measure_fits(&request, *array), DESTROY(destroy, array))
#define ARRAY(symbol, shape, depth, flags) \
    ARRAY_OF(symbol, (CUarray *array, const shape *given), (array, given), depth, flags, 0, \
             cuArrayDestroy)

ARRAY(cuArrayCreate_v2, CUDA_ARRAY_DESCRIPTOR, 0, 0)
ARRAY(cuArrayCreate, CUDA_ARRAY_DESCRIPTOR_v1, 0, 0)
ARRAY(cuArray3DCreate_v2, CUDA_ARRAY3D_DESCRIPTOR, given->Depth, given->Flags)
ARRAY(cuArray3DCreate, CUDA_ARRAY3D_DESCRIPTOR_v1, given->Depth, given->Flags)
ARRAY_OF(cuMipmappedArrayCreate,
         (CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *given, unsigned levels),
         (array, given, levels), given->Depth, given->Flags, levels, cuMipmappedArrayDestroy)
RELEASE(cuArrayDestroy, (CUarray array), (array), handle_key(array), false)
RELEASE(cuMipmappedArrayDestroy, (CUmipmappedArray array), (array), handle_key(array), false)

TAKE(cuMemCreate,
     (vmm_handle *handle, size_t size, const CUmemAllocationProp *place, unsigned long long flags),
     (handle, size, place, flags), HS_ALLOCATIONS, size, FALLBACK(vmm_begin(&request, place)),
     vmm_fits(&request, *handle), )
AROUND(cuMemRelease, (vmm_handle handle), (handle),
       struct backing *backing = on_fallback() ? vmm_take_handle(handle) : NULL,
       vmm_released(backing, result))
AFTER(cuMemMap,
      (CUdeviceptr at, size_t size, size_t offset, vmm_handle handle, unsigned long long flags),
      (at, size, offset, handle, flags), if (on_fallback()) vmm_mapped(handle, at, size))
AFTER(cuMemUnmap, (CUdeviceptr at, size_t size), (at, size),
      if (on_fallback()) vmm_unmapped(at, size))
AFTER(cuMemRetainAllocationHandle, (vmm_handle *handle, void *inside), (handle, inside),
      if (on_fallback()) vmm_retained(*handle, (uintptr_t)inside))
