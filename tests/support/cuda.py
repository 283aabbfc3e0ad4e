"""CUDA's and NVML's structures, and short forms of the calls that tests make through a worker."""

import ctypes
import struct

from tests.support.tools import MIB
from tests.support.worker import INT, U32, U64, OutOfMemory

PAGE = 2 * MIB
CONTEXT = 256 * MIB
INVALID_VALUE, OUT_OF_MEMORY, INSUFFICIENT_SIZE = 1, 2, 7
DEVICE, HOST, HOST_NUMA, LOCALITY_DOMAIN = 1, 2, 3, 6
UINT8, FLOAT = 0x01, 0x20
LAYERED, CUBEMAP, SPARSE, DEFERRED = 0x01, 0x04, 0x40, 0x80
RELEASE_THRESHOLD, RESERVED_NOW = 4, 5
GLOBAL, THREAD_LOCAL, RELAXED = range(3)
EXPORTABLE = 1
PTX = ".version 8.0 .entry work() {} .entry spin(.param .u64 ns) {}"


def packed(form, *values):
    data = struct.pack(form, *values)
    return (ctypes.c_ubyte * len(data)).from_buffer_copy(data)


def allocation_properties(where=0, location=DEVICE, handles=0):
    return packed("4i16x", 1, handles, location, where)


def pool_properties(where=0, location=DEVICE, handles=0):
    return packed("4i72x", 1, handles, location, where)


def array_shape(width, height, depth=0, form=FLOAT, channels=1, flags=0):
    return packed("3Q3I4x", width, height, depth, form, channels, flags)


def start_together(workers):
    """Give each its context, with all of them inside each call at once."""
    contexts = [U64() for _ in workers]
    for call in (lambda _: ("cuInit", 0), lambda out: ("cuDevicePrimaryCtxRetain", out, 0)):
        for worker, context in zip(workers, contexts, strict=True):
            worker.send(*call(context))
        assert [worker.receive() for worker in workers] == [0] * len(workers)
    for worker, context in zip(workers, contexts, strict=True):
        worker.cuCtxSetCurrent(context.value)


def allocate(worker, size):
    return worker.cuMemAlloc_v2(U64, size)


def fill(worker, size, most=20000):
    pointers = (U64 * most)()
    count = worker.call("worker_fill", worker.address("cuMemAlloc_v2"), size, pointers, most)
    return pointers[:count]


def drain(worker, pointers):
    array = (U64 * len(pointers))(*pointers)
    assert worker.call("worker_drain", worker.address("cuMemFree_v2"), array, len(pointers)) == 0


def fits(worker, size):
    """Whether an allocation is granted. It is freed again."""
    try:
        worker.cuMemFree_v2(allocate(worker, size))
    except OutOfMemory:
        return False
    return True


def assert_room(worker, size):
    """Exactly so much is left: by what the worker is told, and by what it can get."""
    assert worker.cuMemGetInfo_v2(U64, U64)[0] == size
    assert size == 0 or fits(worker, size)
    assert not fits(worker, size + PAGE)


def total(worker, device=0):
    return worker.cuDeviceTotalMem_v2(U64, device)


def green_context(worker):
    resource = worker.cuDeviceGetDevResource(0, U64 * 64, 1)
    return worker.cuGreenCtxCreate(U64, worker.cuDevResourceGenerateDesc(U64, resource, 1), 0, 1)


def new_stream(worker):
    return worker.cuStreamCreate(U64, 1)


def create(worker, size, where=0, location=DEVICE, handles=0):
    return worker.cuMemCreate(U64, size, allocation_properties(where, location, handles), 0)


def map_handle(worker, handle, size, address=None):
    address = address or worker.cuMemAddressReserve(U64, size, 0, 0, 0)
    worker.cuMemMap(address, size, 0, handle, 0)
    return address


def default_pool(worker, device=0, *, caching=False):
    pool = worker.cuDeviceGetDefaultMemPool(U64, device)
    if caching:
        worker.cuMemPoolSetAttribute(pool, RELEASE_THRESHOLD, U64(2**64 - 1))
    return pool


def instantiate(worker, graph):
    return worker.cuGraphInstantiateWithFlags(U64, graph, 0)


def allocating_graph(worker, size, device=0, *, frees=False):
    """A graph that allocates `size`, and the address that it will have."""
    graph = worker.cuGraphCreate(U64, 0)
    parameters = packed("88s4Q", bytes(pool_properties(device)), 0, 0, size, 0)
    node = worker.cuGraphAddMemAllocNode(U64, graph, None, 0, parameters)
    pointer = struct.unpack_from("Q", parameters, 112)[0]
    if frees:
        worker.cuGraphAddMemFreeNode(U64, graph, U64(node), 1, pointer)
    return graph, pointer


def scratch_graph(worker, size, device=0):
    """A runnable graph that allocates `size` and frees it again."""
    return instantiate(worker, allocating_graph(worker, size, device, frees=True)[0])


def load_kernel(worker, name="work", text=PTX):
    return worker.cuModuleGetFunction(U64, worker.cuModuleLoadData(U64, text), name)


def launch(worker, kernel, stream=0, nanoseconds=None):
    parameters = None if nanoseconds is None else U64(worker.keep(U64(nanoseconds)))
    worker.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters, None)


def do_some_of_everything(worker, text=PTX):
    """Go through each part of the library that has a lock."""
    stream = new_stream(worker)
    worker.cuMemFree_v2(allocate(worker, 4 * MIB))
    kernel = load_kernel(worker, text=text)
    worker.cuMemFreeAsync(worker.cuMemAllocAsync(U64, 4 * MIB, stream), stream)
    for target in (0, stream) * 3:
        launch(worker, kernel, target)
        worker.cuStreamSynchronize(target)
    worker.cuStreamDestroy_v2(stream)
    assert worker.cuMemGetInfo_v2(U64, U64)[1] == nvml_memory(worker)[0]
    assert not fits(worker, total(worker))
    worker.cuCtxDestroy_v2(worker.cuCtxCreate_v2(U64, 0, 0))


def churn(worker):
    """Set a worker allocating and freeing. Gives the addresses of its count and its stop flag."""
    rounds, stop = worker.keep(U64()), worker.keep(INT())
    functions = worker.address("cuMemAlloc_v2"), worker.address("cuMemFree_v2")
    worker.send("worker_churn", *functions, rounds, stop)
    return rounds, stop


def nvml_device(worker, index=0):
    worker.nvmlInit_v2()
    return worker.nvmlDeviceGetHandleByIndex_v2(index, U64)


def nvml_memory(worker, index=0):
    """(total, free, used)"""
    return tuple(worker.nvmlDeviceGetMemoryInfo(nvml_device(worker, index), U64 * 3))


def nvml_memory_v2(worker, index=0):
    """(total, reserved, free, used)"""
    answer = (U64 * 5)(0x02000028)
    worker.nvmlDeviceGetMemoryInfo_v2(nvml_device(worker, index), answer)
    return tuple(answer[1:])


def nvml_processes(worker, suffix="_v3", kind="Compute", index=0):
    """{pid: bytes}"""
    words = 3 if suffix else 2
    count, entries = U32(64), (U64 * (64 * words))()
    function = getattr(worker, f"nvmlDeviceGet{kind}RunningProcesses{suffix}")
    function(nvml_device(worker, index), count, entries)
    listed = {entries[i * words] % 2**32: entries[i * words + 1] for i in range(count.value)}
    assert len(listed) == count.value
    return listed
