"""Each way to allocate, to its refusal, on one card and on two. The ledger judges, to the byte."""

import pytest

from tests.mock.budget import Budget, kernel_with_table, with_control
from tests.mock.expected import judge
from tests.support import MIB, U64, OutOfMemory, allocators
from tests.support.cuda import OUT_OF_MEMORY, allocate, assert_room

# It is no whole number of a pool's steps above a context, on any driver.
LIMIT = 1010
SIZES = (300 * MIB, 70 * MIB, 16 * MIB + 1, 2 * MIB)


def module(worker, size):
    handle = worker.cuModuleLoadData(U64, kernel_with_table(size))
    return lambda worker: worker.cuModuleUnload(handle)


# The mock keeps managed memory on the host, and the shared `module` is no real PTX.
PATHS = {path.__name__: path for path in (*allocators.PATHS, module) if path.__name__ != "managed"}


def fill_and_free(budget, path):
    """The most that the last card holds, after ever smaller requests were each made to refusal;
    and what is left once all is freed."""
    card = len(budget.limits) - 1
    worker = budget.pod.worker(device=card, CUDA_MODULE_LOADING="EAGER")
    empty, frees = budget.used(card), []
    for size in SIZES:
        try:
            while True:
                frees.append(path(worker, size))
                assert budget.shown(worker, card) == budget.used(card) <= LIMIT * MIB
        except OutOfMemory:
            assert budget.shown(worker, card) == budget.used(card) <= LIMIT * MIB
    full = budget.used(card)
    for free in frees:
        free(worker)
    allocators.empty_caches(worker)
    left = budget.used(card) - empty
    assert budget.shown(worker, card) == budget.used(card)
    assert left == 0 or path is allocators.graph  # libcuda keeps part of a refused graph.
    worker.kill()
    return full, left


@pytest.mark.parametrize("name", PATHS)
def test_a_path_gets_what_a_card_of_that_size_would_give(mock, driver, name):
    right = fill_and_free(Budget(mock, LIMIT, control=True), PATHS[name])
    one, two = Budget(mock, LIMIT), Budget(mock, 2000, LIMIT)
    allocate(two.pod.worker(), 1500 * MIB)
    beside = two.used(0)
    assert [fill_and_free(budget, PATHS[name]) for budget in (one, two)] == [right, right]
    assert two.used(0) == beside
    peaks = one.peak(0) / MIB, two.peak(1) / MIB
    judge(max(peaks) <= LIMIT, f"the ledger reached {peaks} MiB, on one card and on two")


def test_managed_memory_is_charged_in_full(mock, driver):
    budget = Budget(mock, LIMIT)
    worker = budget.pod.worker()
    worker.cuMemFree_v2(worker.cuMemAllocManaged(U64, 2 * MIB, 1))  # The first may load code.
    room = LIMIT * MIB - budget.used()
    pointer = worker.cuMemAllocManaged(U64, room, 1)
    assert worker.call("cuMemAllocManaged", U64, 2 * MIB, 1) == OUT_OF_MEMORY
    assert_room(worker, 0)
    worker.cuMemFree_v2(pointer)
    assert_room(worker, room)


@pytest.mark.parametrize("together", [False, True], ids=["two processes", "one process"])
def test_each_card_has_its_own_limit(mock, driver, together):
    budget = Budget(mock, 2000, LIMIT)
    first = budget.pod.worker()
    second = (first.thread() if together else budget.pod.process()).use_device(1)
    for card, worker in enumerate((first, second)):
        room = budget.limits[card] - budget.used(card)
        assert_room(worker, room)
        allocate(worker, room)
        assert_room(worker, 0)
    assert [budget.peak(card) for card in (0, 1)] == budget.limits


def test_processes_share_a_limit_and_a_kill_frees_it(mock, driver):
    budget = Budget(mock, LIMIT)
    victim, survivor = budget.pod.worker(), budget.pod.worker()
    allocate(victim, 500 * MIB)
    assert_room(survivor, LIMIT * MIB - budget.used())
    victim.kill()
    assert budget.used() < 500 * MIB
    assert_room(survivor, LIMIT * MIB - budget.used())
    assert budget.peak() == LIMIT * MIB


@with_control
def test_a_context_that_does_not_fit_takes_nothing(mock, driver, control):
    budget = Budget(mock, 50, control=control)
    worker = budget.pod.process()
    worker.cuInit(0)
    assert worker.call("cuDevicePrimaryCtxRetain", U64, 0) == OUT_OF_MEMORY
    assert budget.used() == 0
    judge(budget.peak() <= 50 * MIB, f"the ledger reached {budget.peak() / MIB} MiB")
