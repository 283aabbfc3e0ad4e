"""Graph memory is charged from upload or launch until a trim, and no hook upsets a capture."""

import struct

import pytest

from tests.support import GIB, INT, MIB, U64, OutOfMemory
from tests.support.allocators import array, linear, pitched, vmm
from tests.support.cuda import (
    CONTEXT,
    GLOBAL,
    OUT_OF_MEMORY,
    RELAXED,
    allocate,
    allocating_graph,
    assert_room,
    default_pool,
    fits,
    instantiate,
    launch,
    load_kernel,
    new_stream,
    nvml_memory,
    packed,
    pool_properties,
    scratch_graph,
)

SIZE = 512 * MIB


@pytest.mark.parametrize("call", ["cuGraphLaunch", "cuGraphLaunch_ptsz", "cuGraphUpload_ptsz"])
def test_it_is_charged_until_trimmed_and_graphs_share_it(lab, call):
    pod = lab.pod("1g")
    worker = pod.worker()
    for _ in range(3):
        runnable = scratch_graph(worker, SIZE)
        assert pod.charged() == pod.held()
        getattr(worker, call)(runnable, 0)
        worker.cuCtxSynchronize()
        worker.cuGraphExecDestroy(runnable)
    assert pod.read().cards[0].by_kind.graphs == pod.held() - CONTEXT == SIZE
    worker.cuDeviceGraphMemTrim(0)
    assert pod.charged() == CONTEXT


def test_a_captured_graph_that_is_too_large_never_runs(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    stream, kernel = new_stream(worker), load_kernel(worker)
    worker.cuStreamBeginCapture_v2(stream, GLOBAL)
    for _ in range(4):
        worker.cuMemAllocAsync(U64, SIZE, stream)
    launch(worker, kernel, stream)
    graph = worker.cuStreamEndCapture(stream, U64)
    assert pod.charged() == CONTEXT
    with pytest.raises(OutOfMemory):
        worker.cuGraphLaunch(instantiate(worker, graph), stream)
    assert lab.sim.truth().process(worker.pid).cards[0].launched == 0
    assert pod.held() == CONTEXT
    assert_room(worker, GIB - CONTEXT)


@pytest.mark.parametrize("suffix", ["", "_ptsz"])
def test_an_upload_at_instantiation_is_checked(lab, suffix):
    pod = lab.pod("1g")
    worker = pod.worker()
    upload = 2
    parameters = packed("3Qi4x", upload, new_stream(worker), 0, 0)
    with pytest.raises(OutOfMemory):
        getattr(worker, f"cuGraphInstantiateWithParams{suffix}")(
            U64, allocating_graph(worker, GIB)[0], parameters
        )
    assert pod.held() == pod.charged() == CONTEXT


def test_a_relaunch_after_a_trim_is_checked_again(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    worker.cuGraphLaunch(runnable := scratch_graph(worker, SIZE), 0)
    worker.cuCtxSynchronize()
    pointer = allocate(worker, SIZE)
    assert worker.call("cuGraphLaunch", runnable, 0) == OUT_OF_MEMORY
    assert pod.held() == CONTEXT + SIZE
    worker.cuMemFree_v2(pointer)
    worker.cuGraphLaunch(runnable, 0)


def test_a_node_added_by_its_generic_form_is_charged_to_its_own_card(lab):
    lab.machine(cards=(8192, 8192))
    pod = lab.pod("1g")
    worker = pod.worker(device=1).use_device(0)
    graph, allocation_node = worker.cuGraphCreate(U64, 0), 10
    node = packed("i12x88s4Q120x", allocation_node, bytes(pool_properties(1)), 0, 0, SIZE, 0)
    worker.cuGraphAddNode_v2(U64, graph, None, None, 0, node)
    worker.cuGraphLaunch(instantiate(worker, graph), 0)
    assert (pod.charged(0), pod.charged(1)) == (CONTEXT, CONTEXT + SIZE)
    worker.cuMemFree_v2(struct.unpack_from("Q", node, 128)[0])
    worker.cuDeviceGraphMemTrim(1)
    assert pod.charged(1) == CONTEXT


def busy_with_caches(pod):
    """A worker whose refusals, surveys and watcher all have something to do."""
    worker = pod.worker(driver_version=12020)
    default_pool(worker, caching=True)
    worker.cuMemFreeAsync(worker.cuMemAllocAsync(U64, 64 * MIB, 0), 0)
    worker.cuGraphLaunch(scratch_graph(worker, 64 * MIB), 0)
    worker.cuCtxSynchronize()
    return worker


@pytest.mark.parametrize("who", ["the capturing thread", "another thread"])
def test_allocating_in_relaxed_mode_leaves_a_capture_whole(lab, who):
    """PyTorch and NCCL do so."""
    pod = lab.pod("1g")
    capturer = busy_with_caches(pod)
    worker = capturer if who == "the capturing thread" else capturer.thread().use_device()
    stream = capturer.cuStreamCreate(U64, 0)
    capturer.cuStreamBeginCapture_v2(stream, GLOBAL)
    worker.cuThreadExchangeStreamCaptureMode(INT(RELAXED))
    for path in (linear, pitched, array, vmm):
        path(worker, 1000)(worker)
        path(worker, 700 * MIB)(worker)
        with pytest.raises(OutOfMemory):
            path(worker, 900 * MIB)
    worker.cuMemFree_v2(worker.cuMemAllocManaged(U64, MIB, 1))
    assert_room(worker, GIB - CONTEXT)
    worker.cuThreadExchangeStreamCaptureMode(mode := INT(GLOBAL))
    assert mode.value == RELAXED
    assert capturer.cuStreamEndCapture(stream, U64)


@pytest.mark.parametrize("cards", [1, 2])
def test_our_own_calls_leave_a_capture_whole(lab, cards):
    lab.machine(cards=(8192,) * cards)
    pod = lab.pod("2g")
    worker = busy_with_caches(pod)
    worker.cuStreamBeginCapture_v2(stream := worker.cuStreamCreate(U64, 0), GLOBAL)
    worker.cuMemFreeAsync(worker.cuMemAllocAsync(U64, MIB, stream), stream)
    nvml_memory(worker)
    worker.cuMemGetInfo_v2(U64, U64)
    with pytest.raises(OutOfMemory):
        vmm(worker, 2 * GIB)
    assert fits(pod.worker(), 2 * GIB - 2 * CONTEXT)  # which has the watcher trim our caches
    assert worker.cuStreamEndCapture(stream, U64)
    assert lab.sim.truth().process(worker.pid).invalidated_captures == 0


def test_a_stream_that_joined_a_capture_through_an_event_allocates_into_the_graph(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    origin, joiner, event = new_stream(worker), new_stream(worker), worker.cuEventCreate(U64, 0)
    worker.cuStreamBeginCapture_v2(origin, GLOBAL)
    worker.cuEventRecord(event, origin)
    worker.cuStreamWaitEvent(joiner, event, 0)
    worker.cuMemAllocAsync(U64, 2 * GIB, joiner)
    worker.cuEventRecord(event, joiner)
    worker.cuStreamWaitEvent(origin, event, 0)
    runnable = instantiate(worker, worker.cuStreamEndCapture(origin, U64))
    assert worker.call("cuGraphLaunch", runnable, origin) == OUT_OF_MEMORY
