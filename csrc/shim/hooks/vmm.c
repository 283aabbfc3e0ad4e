/* Virtual memory management. Only the fallback follows the handles and mappings. */
#include "shim/hooks/hook.h"

EXPORT CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                            const CUmemAllocationProp *properties, unsigned long long flags)
{
    TAKE(cuMemCreate, (handle, size, properties, flags), HS_ALLOCATIONS, size,
         FALLBACK(vmm_begin(&request, properties)), vmm_fits(&request, *handle), );
}

EXPORT CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    UNLESS_ACTIVE(cuMemRelease, handle);
    struct backing *backing = on_fallback() ? vmm_take_handle(handle) : NULL;
    CUresult result = CUDA(cuMemRelease, handle);
    vmm_released(backing, result);
    return result;
}

#define FOLLOW(afterwards, symbol, ...)                                                            \
    UNLESS_ACTIVE(symbol, __VA_ARGS__);                                                            \
    CUresult result = CUDA(symbol, __VA_ARGS__);                                                   \
    if (result == CUDA_SUCCESS && on_fallback())                                                   \
        (afterwards);                                                                              \
    return result

EXPORT CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                         CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    FOLLOW(vmm_mapped(handle, address, size), cuMemMap, address, size, offset, handle, flags);
}

EXPORT CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    FOLLOW(vmm_unmapped(address, size), cuMemUnmap, address, size);
}

EXPORT CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *inside)
{
    FOLLOW(vmm_retained(*handle, (uintptr_t)inside), cuMemRetainAllocationHandle, handle, inside);
}
