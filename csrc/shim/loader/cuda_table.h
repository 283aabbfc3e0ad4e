/* Every hook, named once. The table of the driver's own functions, the exports, and what dlsym and
 * cuGetProcAddress hand out are all derived from these lists. */
#pragma once

// clang-format off

/* X(symbol, the resolver's name for it, the lowest version that selects it, per-thread twin) */
#define AND_TWIN(X, symbol, base, version) \
    X(symbol, base, version, 0) X(symbol##_ptsz, base, (version) < 7000 ? 7000 : (version), 1)
#define BLOCKING(X, symbol, base, version) X(symbol, base, version, 0) X(symbol##_ptds, base, 7000, 1)
#define BLOCKING_V2(X, base) X(base, base, 2000, 0) BLOCKING(X, base##_v2, base, 3020)
#define ASYNC_V2(X, base, first) X(base, base, first, 0) AND_TWIN(X, base##_v2, base, 3020)
#define MEMSETS(X, base) BLOCKING_V2(X, base) AND_TWIN(X, base##Async, base##Async, 3020)
#define CUDA_HOOKS(X) \
    /* Start-up and the resolver */ \
    X(cuInit, cuInit, 2000, 0) \
    X(cuGetProcAddress, cuGetProcAddress, 11030, 0) \
    X(cuGetProcAddress_v2, cuGetProcAddress, 12000, 0) \
    /* Views */ \
    X(cuMemGetInfo, cuMemGetInfo, 2000, 0) \
    X(cuMemGetInfo_v2, cuMemGetInfo, 3020, 0) \
    X(cuDeviceTotalMem, cuDeviceTotalMem, 2000, 0) \
    X(cuDeviceTotalMem_v2, cuDeviceTotalMem, 3020, 0) \
    /* Linear memory */ \
    X(cuMemAlloc, cuMemAlloc, 2000, 0) \
    X(cuMemAlloc_v2, cuMemAlloc, 3020, 0) \
    X(cuMemAllocPitch, cuMemAllocPitch, 2000, 0) \
    X(cuMemAllocPitch_v2, cuMemAllocPitch, 3020, 0) \
    X(cuMemAllocManaged, cuMemAllocManaged, 6000, 0) \
    X(cuMemFree, cuMemFree, 2000, 0) \
    X(cuMemFree_v2, cuMemFree, 3020, 0) \
    AND_TWIN(X, cuMemFreeAsync, cuMemFreeAsync, 11020) \
    /* Arrays */ \
    X(cuArrayCreate, cuArrayCreate, 2000, 0) \
    X(cuArrayCreate_v2, cuArrayCreate, 3020, 0) \
    X(cuArray3DCreate, cuArray3DCreate, 2000, 0) \
    X(cuArray3DCreate_v2, cuArray3DCreate, 3020, 0) \
    X(cuMipmappedArrayCreate, cuMipmappedArrayCreate, 5000, 0) \
    X(cuArrayDestroy, cuArrayDestroy, 2000, 0) \
    X(cuMipmappedArrayDestroy, cuMipmappedArrayDestroy, 5000, 0) \
    /* Virtual memory management */ \
    X(cuMemCreate, cuMemCreate, 10020, 0) \
    X(cuMemRelease, cuMemRelease, 10020, 0) \
    X(cuMemMap, cuMemMap, 10020, 0) \
    X(cuMemUnmap, cuMemUnmap, 10020, 0) \
    X(cuMemRetainAllocationHandle, cuMemRetainAllocationHandle, 11000, 0) \
    /* Pools */ \
    AND_TWIN(X, cuMemAllocAsync, cuMemAllocAsync, 11020) \
    AND_TWIN(X, cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync, 11020) \
    X(cuMemPoolCreate, cuMemPoolCreate, 11020, 0) \
    X(cuMemPoolDestroy, cuMemPoolDestroy, 11020, 0) \
    X(cuMemPoolTrimTo, cuMemPoolTrimTo, 11020, 0) \
    X(cuDeviceGetDefaultMemPool, cuDeviceGetDefaultMemPool, 11020, 0) \
    X(cuDeviceGetMemPool, cuDeviceGetMemPool, 11020, 0) \
    X(cuMemGetDefaultMemPool, cuMemGetDefaultMemPool, 13000, 0) \
    X(cuMemGetMemPool, cuMemGetMemPool, 13000, 0) \
    /* Graphs */ \
    X(cuGraphAddMemAllocNode, cuGraphAddMemAllocNode, 11040, 0) \
    X(cuGraphAddNode, cuGraphAddNode, 12020, 0) \
    X(cuGraphAddNode_v2, cuGraphAddNode, 12030, 0) \
    X(cuGraphAddNode_v3, cuGraphAddNode, 13040, 0) \
    AND_TWIN(X, cuGraphInstantiateWithParams, cuGraphInstantiateWithParams, 12000) \
    AND_TWIN(X, cuGraphUpload, cuGraphUpload, 11010) \
    AND_TWIN(X, cuGraphLaunch, cuGraphLaunch, 10000) \
    X(cuDeviceGraphMemTrim, cuDeviceGraphMemTrim, 11040, 0) \
    /* Contexts */ \
    X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000, 0) \
    X(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease, 7000, 0) \
    X(cuDevicePrimaryCtxRelease_v2, cuDevicePrimaryCtxRelease, 11000, 0) \
    X(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset, 7000, 0) \
    X(cuDevicePrimaryCtxReset_v2, cuDevicePrimaryCtxReset, 11000, 0) \
    X(cuCtxCreate, cuCtxCreate, 2000, 0) \
    X(cuCtxCreate_v2, cuCtxCreate, 3020, 0) \
    X(cuCtxCreate_v3, cuCtxCreate, 11040, 0) \
    X(cuCtxCreate_v4, cuCtxCreate, 12050, 0) \
    X(cuCtxDestroy, cuCtxDestroy, 2000, 0) \
    X(cuCtxDestroy_v2, cuCtxDestroy, 4000, 0) \
    X(cuCtxAttach, cuCtxAttach, 2000, 0) \
    X(cuCtxDetach, cuCtxDetach, 2000, 0) \
    X(cuGreenCtxCreate, cuGreenCtxCreate, 12040, 0) \
    X(cuGreenCtxDestroy, cuGreenCtxDestroy, 12040, 0) \
    /* Code and its limits */ \
    X(cuCtxSetLimit, cuCtxSetLimit, 3010, 0) \
    X(cuModuleLoad, cuModuleLoad, 2000, 0) \
    X(cuModuleLoadData, cuModuleLoadData, 2000, 0) \
    X(cuModuleLoadDataEx, cuModuleLoadDataEx, 2010, 0) \
    X(cuModuleLoadFatBinary, cuModuleLoadFatBinary, 2000, 0) \
    X(cuModuleUnload, cuModuleUnload, 2000, 0) \
    X(cuModuleGetFunction, cuModuleGetFunction, 2000, 0) \
    X(cuLibraryLoadData, cuLibraryLoadData, 12000, 0) \
    X(cuLibraryLoadFromFile, cuLibraryLoadFromFile, 12000, 0) \
    X(cuLibraryUnload, cuLibraryUnload, 12000, 0) \
    X(cuLibraryGetModule, cuLibraryGetModule, 12000, 0) \
    X(cuLibraryGetGlobal, cuLibraryGetGlobal, 12000, 0) \
    X(cuKernelGetFunction, cuKernelGetFunction, 12000, 0) \
    /* Launches */ \
    AND_TWIN(X, cuLaunchKernel, cuLaunchKernel, 4000) \
    AND_TWIN(X, cuLaunchKernelEx, cuLaunchKernelEx, 11060) \
    AND_TWIN(X, cuLaunchCooperativeKernel, cuLaunchCooperativeKernel, 9000) \
    X(cuLaunchCooperativeKernelMultiDevice, cuLaunchCooperativeKernelMultiDevice, 9000, 0) \
    X(cuLaunch, cuLaunch, 2000, 0) \
    X(cuLaunchGrid, cuLaunchGrid, 2000, 0) \
    X(cuLaunchGridAsync, cuLaunchGridAsync, 2000, 0) \
    X(cuStreamDestroy, cuStreamDestroy, 2000, 0) \
    X(cuStreamDestroy_v2, cuStreamDestroy, 4000, 0) \
    /* Copies and memsets */ \
    BLOCKING(X, cuMemcpy, cuMemcpy, 4000) \
    BLOCKING(X, cuMemcpyPeer, cuMemcpyPeer, 4000) \
    BLOCKING(X, cuMemcpy3DPeer, cuMemcpy3DPeer, 4000) \
    BLOCKING_V2(X, cuMemcpyHtoD) BLOCKING_V2(X, cuMemcpyDtoH) BLOCKING_V2(X, cuMemcpyDtoD) \
    BLOCKING_V2(X, cuMemcpyHtoA) BLOCKING_V2(X, cuMemcpyAtoH) BLOCKING_V2(X, cuMemcpyAtoA) \
    BLOCKING_V2(X, cuMemcpyDtoA) BLOCKING_V2(X, cuMemcpyAtoD) \
    BLOCKING_V2(X, cuMemcpy2D) BLOCKING_V2(X, cuMemcpy2DUnaligned) BLOCKING_V2(X, cuMemcpy3D) \
    AND_TWIN(X, cuMemcpyAsync, cuMemcpyAsync, 4000) \
    AND_TWIN(X, cuMemcpyPeerAsync, cuMemcpyPeerAsync, 4000) \
    AND_TWIN(X, cuMemcpy3DPeerAsync, cuMemcpy3DPeerAsync, 4000) \
    AND_TWIN(X, cuMemcpyWithAttributesAsync, cuMemcpyWithAttributesAsync, 13020) \
    AND_TWIN(X, cuMemcpyBatchAsync, cuMemcpyBatchAsync, 12080) \
    AND_TWIN(X, cuMemcpyBatchAsync_v2, cuMemcpyBatchAsync, 13000) \
    AND_TWIN(X, cuMemcpy3DBatchAsync, cuMemcpy3DBatchAsync, 12080) \
    AND_TWIN(X, cuMemcpy3DBatchAsync_v2, cuMemcpy3DBatchAsync, 13000) \
    AND_TWIN(X, cuMemcpy3DWithAttributesAsync, cuMemcpy3DWithAttributesAsync, 13020) \
    AND_TWIN(X, cuMemPrefetchAsync, cuMemPrefetchAsync, 8000) \
    AND_TWIN(X, cuMemPrefetchAsync_v2, cuMemPrefetchAsync, 12020) \
    AND_TWIN(X, cuMemPrefetchBatchAsync, cuMemPrefetchBatchAsync, 13000) \
    ASYNC_V2(X, cuMemcpyHtoDAsync, 2000) ASYNC_V2(X, cuMemcpyDtoHAsync, 2000) \
    ASYNC_V2(X, cuMemcpyHtoAAsync, 2000) ASYNC_V2(X, cuMemcpyAtoHAsync, 2000) \
    ASYNC_V2(X, cuMemcpy2DAsync, 2000) ASYNC_V2(X, cuMemcpy3DAsync, 2000) \
    ASYNC_V2(X, cuMemcpyDtoDAsync, 3000) \
    MEMSETS(X, cuMemsetD8) MEMSETS(X, cuMemsetD16) MEMSETS(X, cuMemsetD32) \
    MEMSETS(X, cuMemsetD2D8) MEMSETS(X, cuMemsetD2D16) MEMSETS(X, cuMemsetD2D32) \
    /* Stream capture */ \
    AND_TWIN(X, cuStreamBeginCapture, cuStreamBeginCapture, 10000) \
    AND_TWIN(X, cuStreamBeginCapture_v2, cuStreamBeginCapture, 10010) \
    AND_TWIN(X, cuStreamBeginCaptureToGraph, cuStreamBeginCaptureToGraph, 12030) \
    AND_TWIN(X, cuStreamBeginRecaptureToGraph, cuStreamBeginRecaptureToGraph, 13030) \
    AND_TWIN(X, cuStreamBeginCaptureToCig, cuStreamBeginCaptureToCig, 13010) \
    AND_TWIN(X, cuStreamEndCapture, cuStreamEndCapture, 10000) \
    AND_TWIN(X, cuStreamEndCaptureToCig, cuStreamEndCaptureToCig, 13010) \
    /* Waits */ \
    AND_TWIN(X, cuStreamWaitEvent, cuStreamWaitEvent, 3020) \
    AND_TWIN(X, cuStreamWaitValue32, cuStreamWaitValue32, 8000) \
    AND_TWIN(X, cuStreamWaitValue32_v2, cuStreamWaitValue32, 11070) \
    AND_TWIN(X, cuStreamWaitValue64, cuStreamWaitValue64, 9000) \
    AND_TWIN(X, cuStreamWaitValue64_v2, cuStreamWaitValue64, 11070) \
    AND_TWIN(X, cuStreamBatchMemOp, cuStreamBatchMemOp, 8000) \
    AND_TWIN(X, cuStreamBatchMemOp_v2, cuStreamBatchMemOp, 11070) \
    AND_TWIN(X, cuWaitExternalSemaphoresAsync, cuWaitExternalSemaphoresAsync, 10000) \
    AND_TWIN(X, cuEventRecord, cuEventRecord, 2000) \
    AND_TWIN(X, cuEventRecordWithFlags, cuEventRecordWithFlags, 11010) \
    AND_TWIN(X, cuStreamAddCallback, cuStreamAddCallback, 5000) \
    AND_TWIN(X, cuLaunchHostFunc, cuLaunchHostFunc, 10000) \
    AND_TWIN(X, cuLaunchHostFunc_v2, cuLaunchHostFunc, 13010) \
    AND_TWIN(X, cuStreamQuery, cuStreamQuery, 2000) \
    AND_TWIN(X, cuStreamSynchronize, cuStreamSynchronize, 2000) \
    X(cuEventSynchronize, cuEventSynchronize, 2000, 0) \
    X(cuCtxSynchronize, cuCtxSynchronize, 2000, 0) \
    X(cuCtxSynchronize_v2, cuCtxSynchronize, 13000, 0)

/* What we call but do not hook. */
#define CUDA_CALLS(X) \
    X(cuDeviceGetCount) \
    X(cuDeviceGetUuid) \
    X(cuDeviceGetUuid_v2) \
    X(cuDeviceGetAttribute) \
    X(cuDevicePrimaryCtxGetState) \
    X(cuCtxGetCurrent) \
    X(cuCtxSetCurrent) \
    X(cuCtxGetDevice) \
    X(cuCtxGetLimit) \
    X(cuCtxPushCurrent_v2) \
    X(cuCtxPopCurrent_v2) \
    X(cuMemGetAllocationGranularity) \
    X(cuMemPoolGetAttribute) \
    X(cuArrayGetMemoryRequirements) \
    X(cuMipmappedArrayGetMemoryRequirements) \
    X(cuDeviceGetGraphMemAttribute) \
    X(cuGraphExecDestroy) \
    X(cuStreamGetCtx) \
    X(cuStreamIsCapturing) \
    X(cuThreadExchangeStreamCaptureMode) \
    X(cuEventCreate) \
    X(cuCtxFromGreenCtx) \
    X(cuEventQuery) \
    X(cuEventElapsedTime) \
    X(cuPointerGetAttributes) \
    X(cuCheckpointProcessLock) \
    X(cuCheckpointProcessCheckpoint) \
    X(cuCheckpointProcessRestore) \
    X(cuCheckpointProcessUnlock)

// clang-format on
