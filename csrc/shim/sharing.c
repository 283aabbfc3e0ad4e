/* Memory that crosses processes. The exporter pays for as long as NVML says that it is the
 * exporter's; an importer never does. */
#include "shim/memory.h"

#define LEND(lending, symbol, ...)                                                                 \
    UNLESS_ACTIVE(symbol, __VA_ARGS__);                                                            \
    lending;                                                                                       \
    return real.symbol(__VA_ARGS__)

EXPORT CUresult cuMemExportToShareableHandle(void *shared, CUmemGenericAllocationHandle handle,
                                             CUmemAllocationHandleType type,
                                             unsigned long long flags)
{
    LEND(vmm_lend_handle(handle), cuMemExportToShareableHandle, shared, handle, type, flags);
}

EXPORT CUresult cuMemGetHandleForAddressRange(void *shared, CUdeviceptr start, size_t size,
                                              CUmemRangeHandleType type, unsigned long long flags)
{
    LEND(vmm_lend_range(start, size), cuMemGetHandleForAddressRange, shared, start, size, type,
         flags);
}

static void lend_tiles(const CUarrayMapInfo *list, unsigned int count)
{
    for (unsigned int i = 0; list && i < count; i++)
        if (list[i].memOperationType == CU_MEM_OPERATION_TYPE_MAP)
            vmm_lend_handle(list[i].memHandle.memHandle);
}

EXPORT CUresult cuMemMapArrayAsync(CUarrayMapInfo *list, unsigned int count, CUstream stream)
{
    LEND(lend_tiles(list, count), cuMemMapArrayAsync, list, count, stream);
}

EXPORT CUresult cuMemMapArrayAsync_ptsz(CUarrayMapInfo *list, unsigned int count, CUstream stream)
{
    LEND(lend_tiles(list, count), cuMemMapArrayAsync_ptsz, list, count, stream);
}

EXPORT CUresult cuMulticastBindMem(CUmemGenericAllocationHandle group, size_t at,
                                   CUmemGenericAllocationHandle handle, size_t offset, size_t size,
                                   unsigned long long flags)
{
    LEND(vmm_lend_handle(handle), cuMulticastBindMem, group, at, handle, offset, size, flags);
}

EXPORT CUresult cuMulticastBindMem_v2(CUmemGenericAllocationHandle group, CUdevice device,
                                      size_t at, CUmemGenericAllocationHandle handle, size_t offset,
                                      size_t size, unsigned long long flags)
{
    LEND(vmm_lend_handle(handle), cuMulticastBindMem_v2, group, device, at, handle, offset, size,
         flags);
}

EXPORT CUresult cuMulticastBindAddr(CUmemGenericAllocationHandle group, size_t at,
                                    CUdeviceptr start, size_t size, unsigned long long flags)
{
    LEND(vmm_lend_range(start, size), cuMulticastBindAddr, group, at, start, size, flags);
}

EXPORT CUresult cuMulticastBindAddr_v2(CUmemGenericAllocationHandle group, CUdevice device,
                                       size_t at, CUdeviceptr start, size_t size,
                                       unsigned long long flags)
{
    LEND(vmm_lend_range(start, size), cuMulticastBindAddr_v2, group, device, at, start, size,
         flags);
}

EXPORT CUresult cuLogicalEndpointBindMem(CUlogicalEndpointId endpoint, CUdevice device,
                                         cuuint64_t at, CUmemGenericAllocationHandle handle,
                                         cuuint64_t offset, cuuint64_t size,
                                         unsigned long long flags)
{
    LEND(vmm_lend_handle(handle), cuLogicalEndpointBindMem, endpoint, device, at, handle, offset,
         size, flags);
}

EXPORT CUresult cuLogicalEndpointBindAddr(CUlogicalEndpointId endpoint, CUdevice device,
                                          cuuint64_t at, void *start, cuuint64_t size,
                                          unsigned long long flags)
{
    LEND(vmm_lend_range((uintptr_t)start, size), cuLogicalEndpointBindAddr, endpoint, device, at,
         start, size, flags);
}

#define BORROW(symbol, ...)                                                                        \
    UNLESS_ACTIVE(symbol, __VA_ARGS__);                                                            \
    struct import import;                                                                          \
    import_begin(&import);                                                                         \
    CUresult result = import_end(&import, real.symbol(__VA_ARGS__))

EXPORT CUresult cuIpcOpenMemHandle(CUdeviceptr *pointer, CUipcMemHandle handle, unsigned int flags)
{
    BORROW(cuIpcOpenMemHandle, pointer, handle, flags);
    return result;
}

EXPORT CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *pointer, CUipcMemHandle handle,
                                      unsigned int flags)
{
    BORROW(cuIpcOpenMemHandle_v2, pointer, handle, flags);
    return result;
}

EXPORT CUresult cuIpcCloseMemHandle(CUdeviceptr pointer)
{
    BORROW(cuIpcCloseMemHandle, pointer);
    return result;
}

EXPORT CUresult cuImportExternalMemory(CUexternalMemory *memory,
                                       const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *description)
{
    BORROW(cuImportExternalMemory, memory, description);
    return result;
}

EXPORT CUresult cuDestroyExternalMemory(CUexternalMemory memory)
{
    BORROW(cuDestroyExternalMemory, memory);
    return result;
}

/* These pointers end in an ordinary free. */
static CUresult note_borrowed(CUresult result, const CUdeviceptr *pointer)
{
    if (result == CUDA_SUCCESS && *pointer) {
        books_lock();
        pointer_record(&(struct pointer){.address = *pointer, .type = POINTER_IMPORTED});
        books_unlock();
    }
    return result;
}

EXPORT CUresult cuMemPoolImportPointer(CUdeviceptr *pointer, CUmemoryPool pool,
                                       CUmemPoolPtrExportData *shared)
{
    BORROW(cuMemPoolImportPointer, pointer, pool, shared);
    return note_borrowed(result, pointer);
}

EXPORT CUresult cuExternalMemoryGetMappedBuffer(CUdeviceptr *pointer, CUexternalMemory memory,
                                                const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *description)
{
    BORROW(cuExternalMemoryGetMappedBuffer, pointer, memory, description);
    return note_borrowed(result, pointer);
}
