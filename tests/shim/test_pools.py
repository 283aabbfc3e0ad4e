"""A pool is charged what it has reserved, and idle caches are trimmed before a refusal."""

import pytest

from tests.support import GIB, MIB, U64, OutOfMemory, wait_for
from tests.support.allocators import linear_freed_in_a_stream
from tests.support.allocators import pool as pool_path
from tests.support.cuda import (
    CONTEXT,
    EXPORTABLE,
    RELEASE_THRESHOLD,
    allocate,
    assert_room,
    default_pool,
    fits,
    launch,
    load_kernel,
    new_stream,
    packed,
    pool_properties,
    scratch_graph,
)

STEP = 32 * MIB
ROOM = GIB - CONTEXT
PER_THREAD = 2


def cache(worker, size):
    default_pool(worker, caching=True)
    worker.cuMemFreeAsync(worker.cuMemAllocAsync(U64, size, 0), 0)
    worker.cuStreamSynchronize(0)


def test_twelve_bytes_cost_a_step_and_reuse_costs_nothing(lab):
    pod = lab.pod(CONTEXT + STEP)
    worker = pod.worker()
    for _ in range(20):
        worker.cuMemFreeAsync(worker.cuMemAllocAsync(U64, 12, 0), 0)
        worker.cuMemFreeAsync(worker.cuMemAllocAsync(U64, STEP, 0), 0)
    assert pod.read().cards[0].by_kind.pools == STEP
    assert not pod.read().failures


@pytest.mark.parametrize("handles", [0, EXPORTABLE])
def test_growth_that_does_not_fit_is_undone(lab, handles):
    pod = lab.pod(CONTEXT + STEP + 10 * MIB)
    worker = pod.worker()
    worker.cuDeviceSetMemPool(0, worker.cuMemPoolCreate(U64, pool_properties(handles=handles)))
    worker.cuMemAllocAsync(U64, STEP, 0)
    with pytest.raises(OutOfMemory):
        worker.cuMemAllocAsync(U64, 12, 0)
    worker.cuCtxSynchronize()
    assert pod.held() == pod.charged() == CONTEXT + STEP


@pytest.mark.parametrize("wait", ["stream", "per-thread", "event", "context", "context v2"])
def test_every_synchronize_that_shrinks_a_pool_is_credited_at_once(lab, wait):
    pod = lab.pod("1g")
    worker = pod.worker()
    stream = PER_THREAD if wait == "per-thread" else 0
    worker.cuMemFreeAsync(worker.cuMemAllocAsync(U64, 10 * STEP, stream), stream)
    worker.cuEventRecord(event := worker.cuEventCreate(U64, 0), stream)
    assert pod.charged() == CONTEXT + 10 * STEP
    {
        "stream": lambda: worker.cuStreamSynchronize(0),
        "per-thread": lambda: worker.cuStreamSynchronize_ptsz(0),
        "event": lambda: worker.cuEventSynchronize(event),
        "context": worker.cuCtxSynchronize,
        "context v2": lambda: worker.cuCtxSynchronize_v2(worker.context),
    }[wait]()
    assert pod.charged() == pod.held() == CONTEXT


def test_two_pools_share_the_budget(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    first, second = (worker.cuMemPoolCreate(U64, pool_properties()) for _ in range(2))
    pointer = worker.cuMemAllocFromPoolAsync(U64, 512 * MIB, first, 0)
    with pytest.raises(OutOfMemory):
        worker.cuMemAllocFromPoolAsync(U64, 512 * MIB, second, 0)
    worker.cuMemPoolSetAttribute(second, RELEASE_THRESHOLD, U64(2**64 - 1))
    worker.cuMemFree_v2(pointer)
    worker.cuMemFree_v2(worker.cuMemAllocFromPoolAsync(U64, 512 * MIB, second, 0))
    assert pod.charged() == CONTEXT + 512 * MIB
    worker.cuMemPoolTrimTo(second, 0)
    assert pod.charged() == CONTEXT


def test_the_current_pool_may_change_and_end(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    worker.cuMemAllocAsync(U64, STEP, 0)
    worker.cuDeviceSetMemPool(0, pool := worker.cuMemPoolCreate(U64, pool_properties()))
    pointer = worker.cuMemAllocAsync(U64, 2 * STEP, 0)
    worker.cuMemPoolDestroy(pool)
    worker.cuMemAllocAsync(U64, STEP, 0)
    assert pod.charged() == pod.held() == CONTEXT + 4 * STEP
    worker.cuMemFree_v2(pointer)
    assert pod.charged() == pod.held() == CONTEXT + 2 * STEP


def test_the_stream_or_the_pool_names_the_card(lab):
    lab.machine(cards=(8192, 8192))
    pod = lab.pod("1g")
    worker = pod.worker(device=1)
    stream = new_stream(worker)
    worker.use_device(0).cuMemAllocAsync(U64, STEP, stream)
    worker.cuMemAllocFromPoolAsync(U64, STEP, worker.cuMemPoolCreate(U64, pool_properties(1)), 0)
    assert (pod.charged(0), pod.charged(1)) == (CONTEXT, CONTEXT + 2 * STEP)


@pytest.mark.parametrize("owner", ["itself", "another process"])
@pytest.mark.parametrize("kind", ["pool", "graph"])
def test_idle_caches_are_trimmed_before_a_refusal(lab, kind, owner):
    pod = lab.pod("2g")
    worker, other = pod.worker(), pod.worker()
    hoarder = worker if owner == "itself" else other
    if kind == "pool":
        cache(hoarder, GIB)
    else:
        hoarder.cuGraphLaunch(scratch_graph(hoarder, GIB), 0)
        hoarder.cuCtxSynchronize()
    assert pod.charged() == 2 * CONTEXT + GIB
    assert fits(worker, 2 * GIB - 2 * CONTEXT)


def test_a_busy_machine_is_no_reason_for_a_refusal(lab):
    pod = lab.pod("2g")
    worker, hoarder = pod.worker(), pod.worker()
    cache(hoarder, GIB)
    lab.sim.delay("cuMemPoolTrimTo", 0.2, pid=hoarder.pid)
    assert fits(worker, GIB)


def test_a_stopped_process_keeps_its_cache_and_blocks_nobody(lab):
    pod = lab.pod("2g")
    worker, hoarder = pod.worker(), pod.worker()
    cache(hoarder, GIB)
    hoarder.stop()
    assert not any(fits(worker, GIB) for _ in range(3))
    hoarder.resume()
    wait_for(lambda: fits(worker, GIB))


def test_a_block_freed_behind_a_running_kernel_is_not_given_twice(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    stream, pointer = new_stream(worker), worker.cuMemAllocAsync(U64, ROOM, 0)
    launch(worker, load_kernel(worker, "spin"), stream, 60 * 10**9)
    worker.cuMemFreeAsync(pointer, stream)
    assert not fits(worker, STEP)
    assert pod.held() == pod.charged() == GIB


def test_a_managed_pool_is_charged_like_managed_memory(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    pool = worker.cuMemGetDefaultMemPool(U64, packed("2i", 1, 0), 2)
    pointer = worker.cuMemAllocFromPoolAsync(U64, 16 * STEP, pool, 0)
    assert_room(worker, ROOM - 16 * STEP)
    worker.cuMemFreeAsync(pointer, 0)
    worker.cuCtxSynchronize()
    assert_room(worker, ROOM)


@pytest.mark.parametrize("path", [linear_freed_in_a_stream, pool_path])
def test_a_free_in_a_stream_makes_room_when_it_would_on_a_full_card(lab, path):
    def answers(pod):
        worker = pod.worker()
        path(worker, ROOM)(worker)
        yield fits(worker, ROOM)
        for stream in (new_stream(worker), 0):
            worker.cuStreamSynchronize(stream)
            yield fits(worker, ROOM)

    in_a_slice = list(answers(lab.pod("1g")))
    lab.machine(cards=(1024,))
    assert in_a_slice == list(answers(lab.bare())) == [False, False, True]


def test_a_free_in_a_stream_keeps_the_page_that_it_shares(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    first, second = allocate(worker, 1000), allocate(worker, 1000)
    worker.cuMemFreeAsync(first, 0)
    worker.cuMemFree_v2(second)
    assert pod.charged() == pod.held()
    worker.cuCtxSynchronize()
    assert pod.charged() == pod.held() == CONTEXT


def test_a_wait_for_another_stream_does_not_hide_a_free(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    first, second, other = allocate(worker, 1000), allocate(worker, 1000), new_stream(worker)
    worker.cuMemFreeAsync(first, 0)
    worker.cuStreamSynchronize(other)
    worker.cuMemFree_v2(second)
    assert pod.charged() == pod.held() > CONTEXT
    worker.cuStreamSynchronize(0)
    assert pod.charged() == pod.held() == CONTEXT
