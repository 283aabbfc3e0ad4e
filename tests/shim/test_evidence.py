"""An out-of-memory error leaves evidence that outlives its process."""

import time

import pytest

from hamipy.slice import Kinds
from tests.support import GIB, MIB, U64, OutOfMemory
from tests.support.allocators import PATHS
from tests.support.cuda import CONTEXT, allocate, allocating_graph, fits, instantiate, load_kernel


def test_a_refusal_is_recorded_in_full(lab):
    pod = lab.pod("2g")
    worker, other = pod.worker(module_mib=10), pod.worker()
    allocate(other, 600 * MIB)
    worker.cuMemAllocAsync(U64, 64 * MIB, 0)
    worker.cuGraphLaunch(instantiate(worker, allocating_graph(worker, 32 * MIB)[0]), 0)
    load_kernel(worker)
    before = time.time()
    assert not fits(worker, GIB + 1)
    worker.kill()
    other.kill()
    (failure,), (card,) = pod.read().failures, pod.read().cards
    assert before <= failure.time <= time.time()
    assert (failure.pid, failure.name, failure.card) == (worker.pid, "worker", 0)
    assert (failure.call, failure.cause) == ("cuMemAlloc", "slice")
    assert (failure.request, failure.cost, failure.limit) == (GIB + 1, GIB + 2 * MIB, 2 * GIB)
    assert failure.by_kind == Kinds(2 * CONTEXT, 600 * MIB, 64 * MIB, 32 * MIB, 10 * MIB)
    assert failure.used == sum(failure.by_kind) == card.peak
    assert [holder.pid for holder in failure.holders] == [other.pid, worker.pid]
    assert (card.used, card.refusals, card.wanted) == (0, 1, failure.used + failure.cost)


def test_a_full_card_is_told_from_a_full_slice(lab):
    pod = lab.pod("4g")
    worker = pod.worker()
    lab.sim.add_neighbour(7000)
    assert not fits(worker, 2 * GIB)
    (failure,), (card,) = pod.read().failures, pod.read().cards
    assert (failure.cause, failure.request, failure.used) == ("card", 2 * GIB, CONTEXT)
    assert (card.refusals, card.peak) == (0, CONTEXT)


def test_every_path_names_its_call(lab):
    pod = lab.pod("600m")
    worker = pod.worker()
    for number, path in enumerate(PATHS, 1):
        with pytest.raises(OutOfMemory) as caught:
            path(worker, 640 * MIB)
        failure = pod.read().failures[-1]
        assert failure.number == number
        assert str(caught.value).startswith(failure.call)
        assert 600 * MIB < failure.request < 700 * MIB


def test_the_latest_sixteen_are_kept(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    assert not any(fits(worker, GIB + n) for n in range(40))
    assert [failure.request - GIB for failure in pod.read().failures] == list(range(24, 40))
