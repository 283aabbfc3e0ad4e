"""The big frameworks' calls, replayed. They themselves need cudart, and so a real GPU."""

import pytest

from tests.support import GIB, INT, MIB, U32, U64, OutOfMemory
from tests.support.cuda import (
    CONTEXT,
    EXPORTABLE,
    GLOBAL,
    HOST_NUMA,
    INSUFFICIENT_SIZE,
    RELAXED,
    allocate,
    assert_room,
    create,
    default_pool,
    drain,
    fill,
    instantiate,
    launch,
    load_kernel,
    map_handle,
    new_stream,
    packed,
    total,
)

LIMIT = 6 * GIB
ROOM = LIMIT - CONTEXT


@pytest.fixture
def pod(lab):
    lab.machine(cards=(16384, 16384), nvml_pids="host")
    return lab.pod(LIMIT)


@pytest.fixture
def worker(pod):
    return pod.worker("resolver")


def free_memory(worker):
    return worker.cuMemGetInfo_v2(U64, U64)[0]


def grant_access(worker, address, size):
    worker.cuMemSetAccess(address, size, packed("3i", 1, worker.device, 3), 1)


def back_off(worker, size):
    """XLA's and TensorFlow's allocator: after each failure, nine tenths."""
    while worker.call("cuMemAlloc_v2", U64, size):
        size = size * 9 // 10
    return size


def test_pytorch_flushes_its_cache_retries_and_then_reports(pod, worker):
    for _ in range(8):
        pod.worker()
    segments = fill(worker, 20 * MIB)
    assert len(segments) == (LIMIT - 9 * CONTEXT) // (20 * MIB)
    with pytest.raises(OutOfMemory):
        allocate(worker, GIB)
    drain(worker, segments[:60])
    allocate(worker, GIB)
    with pytest.raises(OutOfMemory):
        allocate(worker, GIB)

    assert free_memory(worker) == LIMIT - pod.held()
    worker.cuDeviceGetPCIBusId(bus := packed("32s", b""), 32, 0)
    worker.nvmlInit_v2()
    device, count = worker.nvmlDeviceGetHandleByPciBusId_v2(bus, U64), U32(8)
    listing = "nvmlDeviceGetComputeRunningProcesses"
    assert worker.call(listing, device, count, U64 * 16) == INSUFFICIENT_SIZE
    entries = (U64 * (2 * count.value))()
    assert worker.call(listing, device, count, entries) == 0
    assert sum(entries[1::2]) == pod.held()


def test_pytorch_expandable_segments(pod, worker):
    step = 2 * MIB
    base = worker.cuMemAddressReserve(U64, total(worker) * 9 // 8, 0, 0, 0)
    handles = [create(worker, step) for _ in range(ROOM // step)]
    with pytest.raises(OutOfMemory):
        create(worker, step)
    for handle in handles[500:]:
        worker.cuMemRelease(handle)
    for i, handle in enumerate(handles[:500]):
        map_handle(worker, handle, step, base + i * step)
    grant_access(worker, base, 500 * step)
    assert_room(worker, ROOM - 500 * step)
    worker.cuStreamSynchronize(0)
    for i, handle in enumerate(handles[:500]):
        worker.cuMemUnmap(base + i * step, step)
        worker.cuMemRelease(handle)
    assert pod.charged() == CONTEXT


def test_pytorch_async_never_trims_and_never_retries(pod, worker):
    default_pool(worker, caching=True)
    stream = new_stream(worker)
    for size in (ROOM, GIB, ROOM):
        worker.cuMemFreeAsync(worker.cuMemAllocAsync(U64, size, stream), stream)
        worker.cuStreamSynchronize(stream)
    worker.cuStreamBeginCapture_v2(stream, GLOBAL)
    worker.cuMemFreeAsync(worker.cuMemAllocAsync(U64, 4 * GIB, stream), stream)
    runnable = instantiate(worker, worker.cuStreamEndCapture(stream, U64))
    for _ in range(3):
        worker.cuGraphLaunch(runnable, stream)
    worker.cuStreamSynchronize(stream)
    worker.cuMemAllocAsync(U64, ROOM, stream)
    assert not pod.read().failures
    with pytest.raises(OutOfMemory):
        worker.cuMemAllocAsync(U64, MIB, stream)
    assert (free_memory(worker), pod.held()) == (0, LIMIT)


def test_vllm_profiles_sizes_its_cache_and_captures(lab, pod):
    worker = pod.worker("resolver", lazy_load_mib=150)
    neighbour = lab.sim.add_neighbour(4000)
    before, size = worker.cuMemGetInfo_v2(U64, U64)
    assert before >= 0.92 * size
    allocate(worker, 2 * GIB)
    activations, kernel = allocate(worker, 500 * MIB), load_kernel(worker)
    launch(worker, kernel)
    worker.cuMemFree_v2(activations)
    neighbour.release()
    after = free_memory(worker)
    assert before - after == 2 * GIB + 150 * MIB
    allocate(worker, int(0.92 * size) - (size - after) - 500 * MIB)
    worker.cuStreamBeginCapture_v2(stream := new_stream(worker), GLOBAL)
    worker.cuThreadExchangeStreamCaptureMode(mode := INT(RELAXED))
    allocate(worker, 500 * MIB)
    worker.cuThreadExchangeStreamCaptureMode(mode)
    launch(worker, kernel, stream)
    worker.cuGraphLaunch(instantiate(worker, worker.cuStreamEndCapture(stream, U64)), stream)
    assert 0.91 * LIMIT < pod.held() == pod.charged() < 0.93 * LIMIT


def test_vllm_sleeps_and_wakes(pod):
    worker, size = pod.worker("link"), 4 * GIB
    address = map_handle(worker, handle := create(worker, size), size)
    awake = free_memory(worker)
    worker.cuMemUnmap(address, size)
    worker.cuMemRelease(handle)
    assert free_memory(worker) == awake + size
    allocate(trainer := pod.worker(), size)
    with pytest.raises(OutOfMemory):
        create(worker, size)
    trainer.exit()
    map_handle(worker, create(worker, size), size, address)
    assert free_memory(worker) == awake


def test_jax_takes_three_quarters_and_a_second_process_backs_off(pod):
    first, second = pod.worker(), pod.worker()
    assert back_off(first, total(first) * 3 // 4) == LIMIT * 3 // 4
    left = LIMIT // 4 - 2 * CONTEXT
    assert 0.9 * left < back_off(second, total(second) * 3 // 4) <= left


def test_jax_with_unified_memory_cannot_pass_the_limit(pod, worker):
    with pytest.raises(OutOfMemory):
        worker.cuMemAllocManaged(U64, total(worker), 1)
    worker.cuMemAllocManaged(U64, total(worker) * 9 // 10, 1)


def test_tensorflow_gets_what_is_free_less_its_reserve_at_the_first_try(lab, pod):
    lab.sim.add_neighbour(4000)
    worker = pod.worker(lazy_load_mib=900)
    wanted = free_memory(worker) - 1536 * MIB
    assert back_off(worker, wanted) == wanted == ROOM - 1536 * MIB
    launch(worker, load_kernel(worker))
    assert_room(worker, 636 * MIB)


def test_llama_cpp_releases_each_handle_and_unmaps_all_at_once(pod):
    worker, used = pod.worker("link"), 0
    allocate(worker, 4 * GIB)
    base = worker.cuMemAddressReserve(U64, 32 * GIB, 0, 0, 0)
    for size in (2 * MIB, 300 * MIB, 14 * MIB, GIB):
        map_handle(worker, handle := create(worker, size), size, base + used)
        worker.cuMemRelease(handle)
        grant_access(worker, base + used, size)
        used += size
    assert_room(worker, ROOM - 4 * GIB - used)
    worker.cuMemUnmap(base, used)
    worker.cuMemAddressFree(base, 32 * GIB)
    assert pod.charged() == CONTEXT + 4 * GIB


@pytest.mark.parametrize("counted", [False, True])
def test_nccl_shares_buffers_between_ranks(pod, counted):
    size = 32 * MIB

    def dispose(rank, address):
        handle = rank.cuMemRetainAllocationHandle(U64, address)
        rank.cuMemRelease(handle)
        rank.cuMemUnmap(address, size)
        rank.cuMemRelease(handle)

    first = pod.worker("resolver", nvml_counts_imported=counted)
    proxy = first.thread()
    proxy.cuMemRelease(create(proxy, 2 * MIB, 0, HOST_NUMA, EXPORTABLE))
    ours = map_handle(first, handle := create(first, size, handles=EXPORTABLE), size)
    shared = first.cuMemExportToShareableHandle(INT, handle, EXPORTABLE, 0)
    child = first.fork()
    inherited = child.call("dup", shared)
    second = child.exec().use_device(1)
    theirs = map_handle(
        second, second.cuMemImportFromShareableHandle(U64, inherited, EXPORTABLE), size
    )
    assert first.call("close", shared) == second.call("close", inherited) == 0
    assert_room(second, ROOM)
    assert_room(first, ROOM - size)
    dispose(second, theirs)
    dispose(first, ours)
    assert (pod.charged(0), pod.charged(1)) == (CONTEXT, CONTEXT)
