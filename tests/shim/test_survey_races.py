"""NVML's figure and the charge are compared while other things change them."""

import pytest

from tests.support import GIB, MIB, U64, wait_for
from tests.support.allocators import linear_freed_in_a_stream, managed, own_pool
from tests.support.cuda import CONTEXT, FLOAT, assert_room, default_pool, packed


def pool_with_idle_memory(worker):
    pool = default_pool(worker, caching=True)
    worker.cuMemFreeAsync(worker.cuMemAllocAsync(U64, 128 * MIB, 0), 0)
    worker.cuCtxSynchronize()
    return pool


def test_another_threads_trim_is_no_part_of_what_a_call_costs(lab):
    """The trim is booked between NVML's reading and the reading of the books."""
    pod = lab.pod("1g")
    worker = pod.worker()
    rival = worker.thread().use_device()
    pool = pool_with_idle_memory(worker)
    creating = lab.sim.delay("cuArrayCreate", 0.1, late=True)
    worker.send("cuArrayCreate_v2", U64(), packed("2Q2I", 4096, 1024, FLOAT, 1))
    wait_for(lambda: creating.hits, 1)
    with lab.sim.delay("nvmlDeviceGet*Processes", 0.1, late=True) as reading:
        wait_for(lambda: reading.hits > 0)
        rival.cuMemPoolTrimTo(pool, 0)
        assert worker.receive() == 0
    assert pod.charged() == pod.held() == CONTEXT + 16 * MIB


def test_an_older_reading_does_not_hide_a_new_context(lab):
    """It begins before the context is made, and ends during the context's own reading."""
    pod = lab.pod("1g")
    worker = pod.worker()
    rival = worker.thread().use_device()
    creating = lab.sim.delay("cuCtxCreate", 0.1)
    worker.send("cuCtxCreate_v2", U64(), 0, 0)
    wait_for(lambda: creating.hits, 1)
    with lab.sim.delay("nvmlDeviceGet*Processes", 0.15, late=True):
        rival.cuMemGetInfo_v2(U64, U64)
        assert worker.receive() == 0
        assert pod.charged() == pod.held() == 2 * CONTEXT


@pytest.mark.parametrize("path", [own_pool, linear_freed_in_a_stream])
@pytest.mark.parametrize("eager", [False, True])
def test_new_managed_memory_does_not_hide_what_a_synchronize_releases(lab, path, eager):
    pod = lab.pod("1g")
    worker = pod.worker(managed_eager=eager)
    managed(worker, 2 * MIB)(worker)
    path(worker, 128 * MIB)(worker)
    managed(worker, 64 * MIB)
    worker.cuCtxSynchronize()
    assert_room(worker, GIB - CONTEXT - 64 * MIB)


def test_managed_memory_does_not_hide_the_end_of_a_destroyed_pool(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    release = own_pool(worker, 128 * MIB)
    managed(worker, 64 * MIB)
    release(worker)
    worker.cuCtxSynchronize()
    assert_room(worker, GIB - CONTEXT - 64 * MIB)


def test_a_destroyed_pools_live_memory_is_not_netted_against_managed_memory(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    pointer = worker.cuMemAllocManaged(U64, 64 * MIB, 1)
    own_pool(worker, 128 * MIB)
    worker.cuMemPrefetchAsync(pointer, 64 * MIB, 0, 0)
    assert pod.charged() == pod.held() == CONTEXT + 192 * MIB
