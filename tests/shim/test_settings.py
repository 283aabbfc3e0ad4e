"""The variables reach the library, and it speaks only when it must."""

import time

import pytest

from hamipy.slice import CacheFile
from tests.support import GIB, MIB, U64, hami
from tests.support.cuda import CONTEXT, allocate, assert_room, fits, nvml_memory, total


def healthy_run(worker):
    worker.cuMemFree_v2(allocate(worker, MIB))
    nvml_memory(worker)
    worker.exit()
    return worker.output()


@pytest.mark.parametrize("level", [None, 0, 1, 2, "junk"])
def test_a_healthy_run_is_silent(lab, level):
    assert healthy_run(lab.pod("1g", cores=50).worker("resolver", LIBCUDA_LOG_LEVEL=level)) == ""


@pytest.mark.parametrize("level", [3, 4])
def test_higher_levels_say_what_the_limit_is(lab, level):
    assert "1234" in healthy_run(lab.pod("1234m").worker(LIBCUDA_LOG_LEVEL=level))


def test_a_refusal_logs_the_request_the_use_and_the_limit(lab):
    worker = lab.pod("2000m").worker()
    allocate(worker, 1000 * MIB)
    started = time.monotonic()
    assert not any(fits(worker, 900 * MIB) for _ in range(200))
    lines = worker.output().splitlines()
    assert 1 <= len(lines) <= 1 + (time.monotonic() - started)
    assert all(figure in lines[0] for figure in ("900", "1256", "2000"))


def test_nothing_goes_to_stdout(lab):
    code = """
        from cuda.bindings import driver as cuda
        cuda.cuInit(0)
        cuda.cuCtxSetCurrent(cuda.cuDevicePrimaryCtxRetain(0)[1])
        print(cuda.cuMemAlloc(2 << 30)[0].name)
    """
    assert lab.pod("1g").python(code, LIBCUDA_LOG_LEVEL=4) == "CUDA_ERROR_OUT_OF_MEMORY\n"


def test_a_closed_stderr_is_not_the_cache_file(lab):
    pod = lab.pod("1g")
    worker = pod.process()
    worker.call("close", 2)
    assert not fits(worker.use_device(), GIB)
    assert hami.Monitor(pod.cache.read_bytes()).used() == CONTEXT


@pytest.mark.parametrize(
    ("name", "value", "form"),
    [
        ("CUDA_DEVICE_MEMORY_LIMIT", "lots", "2Gi"),
        ("CUDA_DEVICE_MEMORY_LIMIT_0", "1,5g", "2Gi"),
        ("CUDA_DEVICE_MEMORY_LIMIT_3", "-1", "2Gi"),
        ("CUDA_DEVICE_MEMORY_LIMIT", "99999999999999g", "2Gi"),
        ("CUDA_DEVICE_SM_LIMIT", "half\nof it", "30%"),
    ],
)
def test_a_bad_limit_fails_cuinit_with_one_line(lab, name, value, form):
    worker = lab.pod(**{name: value}).process(LIBCUDA_LOG_LEVEL=0)
    assert all(worker.call("cuInit", 0) for _ in range(3))
    (line,) = worker.output().splitlines()
    assert f"{name}=" in line
    assert form in line
    assert worker.call("cuDevicePrimaryCtxRetain", U64, 0) != 0
    assert lab.sim.truth().cards[0].used == 0


def test_a_limit_as_people_type_it(lab):
    assert total(lab.pod(' "1.5Gi"\r').worker()) == 1536 * MIB


def test_a_limit_that_the_program_sets_before_cuinit_applies(lab):
    worker = lab.pod().process()
    worker.address("cuInit")
    worker.call("setenv", "CUDA_DEVICE_MEMORY_LIMIT", "1g", 1)
    assert_room(worker.use_device(), GIB - CONTEXT)


def test_variables_with_no_effect_upstream_have_none(lab):
    inert = {"CUDA_OVERSUBSCRIBE": "true", "CUDA_DISABLE_CONTROL": "true", "ACTIVE_OOM_KILLER": "1"}
    assert_room(lab.pod("1g", **inert).worker(), GIB - CONTEXT)


def test_a_newcomer_cannot_raise_a_limit_but_a_restart_can(lab):
    pod = lab.pod("1g")
    first = pod.worker()
    newcomers = [pod.worker(CUDA_DEVICE_MEMORY_LIMIT=limit) for limit in ("4g", "0")]
    assert [total(worker) for worker in (first, *newcomers)] == [GIB] * 3
    assert nvml_memory(pod.process(CUDA_DEVICE_MEMORY_LIMIT="4g"))[0] == GIB
    for worker in (first, *newcomers):
        worker.kill()
    assert_room(pod.worker(CUDA_DEVICE_MEMORY_LIMIT="4g"), 4 * GIB - CONTEXT)
    assert hami.Monitor(pod.cache.read_bytes()).limits == [4 * GIB]


def test_a_limitless_process_that_came_first_is_limited_with_the_rest(lab):
    pod = lab.pod("1g")
    first = pod.worker(CUDA_DEVICE_MEMORY_LIMIT=None)
    allocate(first, 100 * MIB)
    for worker in (pod.worker(), first):
        assert_room(worker, GIB - 2 * CONTEXT - 100 * MIB)


def test_a_resize_applies_from_the_next_call(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    with CacheFile(pod.cache, write=True) as file:
        file.resize(0, memory=3 * GIB)
        pointer = allocate(worker, 2 * GIB)
        assert total(pod.worker()) == 3 * GIB
        file.resize(0, memory=2 * GIB)
    assert_room(worker, 0)
    worker.cuMemFree_v2(pointer)
    assert_room(worker, 2 * GIB - 2 * CONTEXT)


def test_grace_lasts_as_long_as_its_lease(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    with CacheFile(pod.cache, write=True) as file:
        file.lease_grace(0, CONTEXT, 10)
        assert fits(worker, GIB)
        file.lease_grace(0, 0, 0)
    assert not fits(worker, GIB)
