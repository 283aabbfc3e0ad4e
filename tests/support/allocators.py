"""Every way to take device memory. Each takes about `size` bytes on the worker's device, or raises
OutOfMemory having taken nothing, and gives a function that frees them through any of its threads.
"""

from tests.support import cuda
from tests.support.worker import U64, DriverError

ROW = 16384


def _rows(size):
    return max(1, size // ROW)


def _pages(size):
    return -(-size // cuda.PAGE) * cuda.PAGE


def _by_free(pointer):
    return lambda worker: worker.cuMemFree_v2(pointer)


def _by_async_free(pointer):
    return lambda worker: worker.cuMemFreeAsync(pointer, 0)


def linear(worker, size):
    return _by_free(cuda.allocate(worker, size))


def linear_freed_in_a_stream(worker, size):
    return _by_async_free(cuda.allocate(worker, size))


def pitched(worker, size):
    return _by_free(worker.cuMemAllocPitch_v2(U64, U64, ROW - 100, _rows(size), 4)[0])


def managed(worker, size):
    pointer = worker.cuMemAllocManaged(U64, _pages(size), 1)
    worker.cuMemPrefetchAsync(pointer, _pages(size), worker.device, 0)
    return _by_free(pointer)


def array(worker, size):
    shape = cuda.packed("2Q2I", ROW // 4, _rows(size), cuda.FLOAT, 1)
    handle = worker.cuArrayCreate_v2(U64, shape)
    return lambda worker: worker.cuArrayDestroy(handle)


def layered_array(worker, size):
    shape = cuda.array_shape(256, 256, max(1, size >> 20), channels=4, flags=cuda.LAYERED)
    handle = worker.cuArray3DCreate_v2(U64, shape)
    return lambda worker: worker.cuArrayDestroy(handle)


def mipmap(worker, size):
    handle = worker.cuMipmappedArrayCreate(U64, cuda.array_shape(ROW // 4, _rows(size * 4 // 5)), 2)
    return lambda worker: worker.cuMipmappedArrayDestroy(handle)


def vmm(worker, size):
    handle = cuda.create(worker, _pages(size), worker.device)
    return lambda worker: worker.cuMemRelease(handle)


def vmm_mapped_and_released(worker, size):
    handle = cuda.create(worker, _pages(size), worker.device)
    address = cuda.map_handle(worker, handle, _pages(size))
    worker.cuMemRelease(handle)
    return lambda worker: worker.cuMemUnmap(address, _pages(size))


def pool(worker, size):
    return _by_async_free(worker.cuMemAllocAsync(U64, size, 0))


def pool_per_thread(worker, size):
    pointer = worker.cuMemAllocAsync_ptsz(U64, size, 0)
    return lambda worker: worker.cuMemFreeAsync_ptsz(pointer, 0)


def pool_freed_plainly(worker, size):
    return _by_free(worker.cuMemAllocAsync(U64, size, 0))


def own_pool(worker, size):
    """The pool is destroyed at once, and lives on in its one allocation."""
    handle = worker.cuMemPoolCreate(U64, cuda.pool_properties(worker.device))
    try:
        return _by_async_free(worker.cuMemAllocFromPoolAsync(U64, size, handle, 0))
    finally:
        worker.cuMemPoolDestroy(handle)


def graph(worker, size):
    template, pointer = cuda.allocating_graph(worker, size, worker.device)
    runnable = cuda.instantiate(worker, template)
    try:
        worker.cuGraphLaunch(runnable, 0)
    except DriverError:
        worker.cuGraphExecDestroy(runnable)
        raise
    worker.cuGraphExecDestroy(runnable)
    return _by_free(pointer)


def context(worker, size):
    handle = worker.cuCtxCreate_v2(U64, 0, worker.device)
    try:
        cuda.allocate(worker, size)
    except DriverError:
        worker.cuCtxDestroy_v2(handle)
        raise
    worker.cuCtxPopCurrent_v2(U64)
    return lambda worker: worker.cuCtxDestroy_v2(handle)


def module(worker, size):
    handle = worker.cuModuleLoadData(U64, f".version 8.0 .global .b8 table[{size}];")
    return lambda worker: worker.cuModuleUnload(handle)


PATHS = (
    *(linear, linear_freed_in_a_stream, pitched, managed, array, layered_array, mipmap),
    *(vmm, vmm_mapped_and_released, pool, pool_per_thread, pool_freed_plainly, own_pool),
    *(graph, context, module),
)


def empty_caches(worker):
    worker.cuCtxSynchronize()
    worker.cuMemPoolTrimTo(cuda.default_pool(worker, worker.device), 0)
    worker.cuDeviceGraphMemTrim(worker.device)
