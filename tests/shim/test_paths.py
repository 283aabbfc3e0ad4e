"""Every path has the same boundary, by every route."""

import os
from pathlib import Path

import pytest

from hamipy import paths
from tests.support import GIB, MIB, OutOfMemory, compile_c
from tests.support.allocators import PATHS, empty_caches, linear_freed_in_a_stream, module, own_pool
from tests.support.cuda import CONTEXT, assert_room
from tests.support.worker import ROUTES

each_path = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.__name__)


def exhaust(worker, path):
    taken = []
    for _ in range(20):
        try:
            taken.append(path(worker, 160 * MIB))
        except OutOfMemory:
            worker.cuCtxSynchronize()
            return taken
    raise AssertionError("it was never refused")


@each_path
def test_it_stops_at_the_limit_and_gives_all_back(lab, path):
    pod = lab.pod("1g")
    for route in ROUTES:
        worker = pod.worker(route, context_mib=20)
        taken = exhaust(worker, path)
        assert GIB - 180 * MIB < pod.held() == pod.charged() <= GIB
        taken.pop()(worker)
        if path in (linear_freed_in_a_stream, own_pool):  # a full card needs this wait too
            worker.cuStreamSynchronize(0)
        taken.append(path(worker, 160 * MIB))
        for release in taken:
            release(worker)
        empty_caches(worker)
        assert pod.held() == pod.charged() == 20 * MIB
        assert_room(worker, GIB - 20 * MIB)
        worker.kill()


@pytest.mark.parametrize("path", [p for p in PATHS if p is not module], ids=lambda p: p.__name__)
@pytest.mark.parametrize("nvml", [{"nvml": "absent"}, {"nvml_pids": "mixed"}], ids=str)
def test_it_is_limited_without_nvmls_figures(lab, path, nvml):
    pod = lab.pod("2g")
    worker = pod.worker(**nvml)
    start = pod.charged()
    taken = exhaust(worker, path)
    assert 1400 * MIB < pod.held() <= pod.charged() <= 2 * GIB
    for release in taken:
        release(worker)
    empty_caches(worker)
    assert pod.charged() == start


@each_path
def test_it_is_charged_to_its_own_card_whichever_is_current_at_the_free(lab, path):
    lab.machine(cards=(8192, 8192))
    pod = lab.pod("1g")
    worker = pod.worker(device=1, context_mib=20)
    release = path(worker, 160 * MIB)
    assert pod.charged(0) == 0
    assert pod.charged(1) == pod.held(1) >= 180 * MIB
    release(worker.use_device(0))
    worker.cuCtxSynchronize()
    empty_caches(worker.use_device(1))
    assert [pod.charged(card) for card in (0, 1)] == [pod.held(0), pod.held(1)] == [20 * MIB] * 2


def test_the_charge_does_not_drift_over_100000_calls_with_failures_and_double_frees(lab):
    pod = lab.pod("500m")
    worker = pod.worker()
    library = compile_c(
        Path(__file__).with_name("drift.c"), paths.sim_dir() / "libcuda.so.1", name="drift.so"
    )
    worker.dlopen(library, os.RTLD_NOW | os.RTLD_GLOBAL)
    refused = 0
    for batch in range(100):
        with lab.sim.fail(
            ["cuMemAlloc*", "cuMemFreeAsync_ptsz"][batch % 2], 999, after=batch, times=5
        ):
            refused += worker.call("drift", 1000)
        worker.cuCtxSynchronize()
        assert pod.charged() == pod.held() <= 500 * MIB
    assert refused > 1000
    worker.call("drift_end")
    worker.cuCtxSynchronize()
    assert pod.charged() == pod.held() == CONTEXT
