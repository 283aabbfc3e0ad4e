"""Linear, pitched and managed memory cost what the card loses."""

import pytest

from tests.support import GIB, MIB, U32, U64, DriverError, OutOfMemory, wait_for
from tests.support.cuda import (
    CONTEXT,
    INVALID_VALUE,
    PAGE,
    allocate,
    assert_room,
    drain,
    fill,
    fits,
)


def test_the_boundary_is_exact_and_a_free_is_credited_at_once(lab):
    pod = lab.pod(CUDA_DEVICE_MEMORY_LIMIT_0="2000m")
    worker = pod.worker()
    pointer = allocate(worker, 2000 * MIB - CONTEXT)
    assert pod.held() == pod.charged() == 2000 * MIB
    with pytest.raises(OutOfMemory):
        allocate(worker, 1)
    worker.cuMemFree_v2(pointer)
    assert pod.charged() == CONTEXT
    assert_room(worker, 2000 * MIB - CONTEXT)


def test_a_known_size_is_refused_before_the_card_loses_it(lab):
    worker = lab.pod("1g").worker()
    assert not fits(worker, 4 * GIB)
    assert lab.sim.truth().process(worker.pid).peak < GIB


@pytest.mark.parametrize("size", [4000, 300 << 10, MIB, MIB + 1, PAGE, PAGE + 1, 5 * MIB])
def test_odd_sizes_fill_the_slice_and_no_more(lab, size):
    pod = lab.pod("300m")
    worker = pod.worker()
    pointers = fill(worker, size)
    assert 300 * MIB - max(size, PAGE) < pod.held() == pod.charged() <= 300 * MIB
    drain(worker, pointers[1::2])
    assert pod.charged() == pod.held()
    drain(worker, pointers[::2])
    assert pod.charged() == pod.held() == CONTEXT


def test_a_full_slice_still_grants_what_costs_the_card_nothing(lab):
    worker = lab.pod("260m").worker()
    allocate(worker, 512)
    allocate(worker, PAGE)
    assert fits(worker, 512)
    assert not fits(worker, PAGE)


@pytest.mark.parametrize("page_kib", [64, 4096])
def test_the_granularity_is_the_cards_own(lab, page_kib):
    lab.machine(page_kib=page_kib)
    pod = lab.pod("300m")
    fill(pod.worker(), 5 * MIB + 1)
    assert 292 * MIB < pod.charged() == pod.held() <= 300 * MIB


@pytest.mark.parametrize("pitch", [512, 4096])
def test_pitched_memory_costs_its_pitch(lab, pitch):
    pod = lab.pod("1g")
    worker = pod.worker(pitch_bytes=pitch)
    rows = 400 * MIB // pitch
    pointer, granted = worker.cuMemAllocPitch_v2(U64, U64, 1, rows, 4)
    assert (granted, pod.charged()) == (pitch, CONTEXT + 400 * MIB)
    with pytest.raises(OutOfMemory):
        worker.cuMemAllocPitch_v2(U64, U64, 1, rows, 4)
    assert pod.held() == pod.charged() == CONTEXT + 400 * MIB
    worker.cuMemFree_v2(pointer)
    assert pod.charged() == CONTEXT


@pytest.mark.parametrize("eager", [False, True])
def test_managed_memory_is_charged_once_wherever_it_lives(lab, eager):
    pod = lab.pod("1g")
    worker = pod.worker(managed_eager=eager)
    pointer = worker.cuMemAllocManaged(U64, 500 * MIB, 1)
    assert pod.charged() == CONTEXT + 500 * MIB
    worker.cuMemPrefetchAsync(pointer, 500 * MIB, 0, 0)
    with pytest.raises(OutOfMemory):
        worker.cuMemAllocManaged(U64, 500 * MIB, 1)
    assert_room(worker, GIB - CONTEXT - 500 * MIB)
    worker.cuMemFree_v2(pointer)
    assert pod.charged() == CONTEXT


def test_managed_memory_is_still_reported_as_managed(lab):
    worker = lab.pod("1g").worker()
    pointer, is_managed = worker.cuMemAllocManaged(U64, MIB, 1), 8
    assert worker.cuPointerGetAttribute(U32, is_managed, pointer) == 1
    answer = worker.keep(U64())
    worker.cuPointerGetAttributes(1, U32(is_managed), U64(answer), pointer)
    assert worker.peek(answer) == 1


def test_bad_requests_get_the_drivers_own_answers(lab):
    def answers(worker):
        pointer = allocate(worker, 4 * MIB)
        calls = [("cuMemAlloc_v2", U64, size) for size in (0, 2**63, 2**64 - 1, 2**64 - PAGE)]
        calls += [("cuMemAlloc_v2", None, MIB), ("cuMemAllocManaged", U64, MIB, 99)]
        calls += [("cuMemAllocPitch_v2", U64, U64, 2**40, 2**40, 4)]
        calls += [
            ("cuMemAllocPitch_v2", U64, None, 8, 8, 4),
            ("cuMemAllocPitch_v2", U64, U64, 8, 8, 3),
        ]
        calls += [("cuMemFree_v2", p) for p in (0, 12345, pointer + 512, pointer, pointer)]
        calls += [("cuMemCreate", U64, PAGE, None, 0), ("cuArray3DCreate_v2", U64, None)]
        calls += [("cuArrayCreate_v2", U64, None), ("cuMipmappedArrayCreate", U64, None, 1)]
        calls += [(name, 64) for name in ("cuMemRelease", "cuArrayDestroy", "cuMemPoolDestroy")]
        calls += [
            ("cuMemUnmap", 64, PAGE),
            ("cuMemFreeAsync", 64, 0),
            ("cuMemPoolCreate", U64, None),
        ]
        calls += [("cuMemAllocAsync", U64, 0, 0), ("cuMemAllocAsync", U64, MIB, 64)]
        calls += [("cuMemAllocFromPoolAsync", U64, MIB, pool, 0) for pool in (0, 64)]
        calls += [("cuGraphLaunch", 64, 0), ("cuCtxDestroy_v2", 64), ("cuCtxCreate_v2", None, 0, 0)]
        calls += [("cuDevicePrimaryCtxRetain", U64, n) for n in (-1, 1, 16, 1000)]
        calls += [("cuDeviceTotalMem_v2", U64, 1000), ("cuDeviceTotalMem_v2", None, 0)]
        calls += [("cuMemGetInfo_v2", None, U64), ("cuMemGetInfo_v2", U64, None)]
        calls += [
            ("cuCtxSetCurrent", 0),
            ("cuMemAlloc_v2", U64, 4 * GIB),
            ("cuMemGetInfo_v2", U64, U64),
        ]
        return [(call[0], worker.call(*call)) for call in calls]

    pod = lab.pod("1g")
    assert answers(pod.worker()) == answers(lab.bare().worker())
    assert pod.charged() == CONTEXT


def test_before_cuinit_the_driver_answers(lab):
    not_initialized = 3
    assert lab.pod("1g").process().call("cuMemAlloc_v2", U64, 2 * GIB) == not_initialized


def test_a_failed_call_changes_nothing(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    pointer = allocate(worker, 100 * MIB)
    for name, call in [("cuMemAlloc", (U64, 100 * MIB)), ("cuMemFree", (pointer,))]:
        with lab.sim.fail(name, 999), pytest.raises(DriverError, match="999"):
            getattr(worker, f"{name}_v2")(*call)
        assert pod.charged() == CONTEXT + 100 * MIB
    worker.cuMemFree_v2(pointer)
    assert worker.call("cuMemFree_v2", pointer) == INVALID_VALUE
    assert pod.charged() == CONTEXT


def test_an_address_reused_while_its_free_is_still_returning(lab):
    pod = lab.pod("1g")
    freer = pod.worker()
    taker = freer.thread().use_device()
    pointer = allocate(freer, 100 * MIB)
    with lab.sim.delay("cuMemFree", 0.1, late=True, times=1) as rule:
        freer.send("cuMemFree_v2", pointer)
        wait_for(lambda: rule.hits and pod.held(), CONTEXT)
        again = allocate(taker, 100 * MIB)
        assert freer.receive() == 0
    assert pod.charged() == CONTEXT + 100 * MIB
    taker.cuMemFree_v2(again)
    assert pod.charged() == CONTEXT


@pytest.mark.parametrize("works", [True, False])
def test_the_32_bit_functions_keep_their_abi_and_the_limit(lab, works):
    pod = lab.pod("1g")
    worker = pod.worker(legacy_abi_works=works)
    guarded = (U32 * 2)(0, 0xABCD)
    if not works:
        assert worker.call("cuMemAlloc", guarded, MIB) == 201
        assert pod.charged() == CONTEXT
        return
    worker.cuMemAlloc(guarded, 500 * MIB)
    assert guarded[1] == 0xABCD
    assert worker.cuMemGetInfo(U32, U32) == (GIB - CONTEXT - 500 * MIB, GIB)
    assert worker.cuDeviceTotalMem(U32, 0) == GIB
    with pytest.raises(OutOfMemory):
        worker.cuMemAlloc(U32, 500 * MIB)
    with pytest.raises(OutOfMemory):
        worker.cuMemAllocPitch(U32, U32, MIB, 500, 4)
    worker.cuMemFree(guarded[0])
    assert pod.charged() == CONTEXT


def test_bookkeeping_is_under_128_bytes_an_allocation(lab):
    def growth(worker, count):
        before = worker.process.memory_info().rss
        for _ in range(count // 10000):
            assert len(fill(worker, 512, 10000)) == 10000
        return worker.process.memory_info().rss - before

    count = 100000
    assert growth(lab.pod("1g").worker(), count) - growth(lab.bare().worker(), count) < 128 * count


def test_managed_memory_that_nvml_counts_is_charged_twice_until_it_is_freed(lab):
    worker = lab.pod("1g").worker(nvml_counts_managed=True, managed_eager=True)
    pointer = worker.cuMemAllocManaged(U64, 200 * MIB, 1)
    assert_room(worker, GIB - CONTEXT - 400 * MIB)
    worker.cuMemFree_v2(pointer)
    assert_room(worker, GIB - CONTEXT)
