"""The gate that each CUDA call of an opted-in process passes, and that wakes it if it is parked."""

import os

import pytest

from hamipy import paths
from hamipy.slice import park
from tests.support import INT, U64, compile_c, cuda
from tests.support.drivers import drivers_in_front
from tests.support.hami import Monitor
from tests.support.parking import EACH, ON, SCRATCH, assert_intact, notebook, stages
from tests.support.worker import ROUTES


@pytest.fixture
def pod(lab):
    return lab.pod("1000m", **ON)


@pytest.mark.parametrize("route", ROUTES)
def test_a_call_that_has_no_hook_wakes_it(pod, route):
    worker = notebook(pod, route=route)
    event, before = worker.cuEventCreate(U64, 0), pod.read().cards[0]
    cuda.launch(worker, cuda.load_kernel(worker), nanoseconds=1000)
    assert before.used == pod.held() == EACH + SCRATCH

    [card] = park(pod.cache).cards
    assert (card.used, card.parked, pod.held(), stages(pod)) == (0, EACH, 0, ["parked"])
    assert Monitor(pod.cache.read_bytes()).used() == 0
    assert worker.call("getpid") == worker.pid
    assert cuda.nvml_memory(worker)[2] == EACH, "it still counts against the limit"
    assert stages(pod) == ["parked"]

    worker.cuEventQuery(event)
    after = pod.read()
    assert (after.cards[0].by_kind, after.cards[0].parked) == (before.by_kind, 0)
    assert pod.held() == Monitor(pod.cache.read_bytes()).used() == before.used
    assert (after.parking.wakes, worker.output()) == (1, "")
    assert 0 < after.parking.wake_seconds < 10
    assert_intact(worker)


@pytest.mark.parametrize("by_handle", [True, False])
def test_a_linked_library_that_is_loaded_while_it_is_parked(pod, by_handle):
    source = "int cuDeviceGetCount(int *); int count(int *n) { return cuDeviceGetCount(n); }"
    library = compile_c(source, paths.sim_dir() / "libcuda.so.1", name="late.so")
    worker = notebook(pod)
    park(pod.cache)
    handle = worker.dlopen(library, os.RTLD_LAZY | os.RTLD_GLOBAL)
    count = worker.dlsym(handle if by_handle else None, "count")
    assert (worker.call(count, INT()), stages(pod)) == (0, ["awake"])


def test_the_gate_passes_every_argument_on(lab):
    words = [f"long a{n}" for n in range(18)]
    source = f"""int cuMany({", ".join(words)}, float x, float y) {{
        return {" + ".join(f"(a{n} == {n + 1})" for n in range(18))}
            + (x == 1.5) + (y == 2.5); }}"""
    pod = lab.pod("1000m", LD_LIBRARY_PATH=drivers_in_front(source), **ON)
    program = f"""#include <dlfcn.h>
        #include <stdio.h>
        #include <string.h>
        int main(void) {{ void *cuda = dlopen("libcuda.so.1", RTLD_NOW); Dl_info place;
            ((int (*)(int))dlsym(cuda, "cuInit"))(0);
            int (*many)({", ".join(words)}, float, float) = dlsym(cuda, "cuMany");
            dladdr(many, &place);
            printf("%d %s", many({", ".join(map(str, range(1, 19)))}, 1.5, 2.5),
                   basename(place.dli_fname)); }}"""
    assert pod.run(compile_c(program)).stdout == "20 libhamipy.so"
    assert pod.run(compile_c(program), HAMIPY_PARK=None).stdout == "20 libcuda.so.1"


def test_a_name_that_is_missing_leaves_the_loaders_error(pod):
    worker = pod.worker()
    for handle in (None, worker.dlopen("libcuda.so.1")):
        assert worker.dlsym(handle, "cuNothing") == 0
        assert "undefined symbol: cuNothing" in worker.dlerror()
