"""Which path charges memory, what a refusal leaves behind, and what a process at rest does."""

import json
import time
from pathlib import Path

import pytest

from hamipy import paths
from tests.compat import old_build
from tests.compat.releases import each_release
from tests.mock.budget import kernel_with_table
from tests.mock.exact import ExactSlice
from tests.mock.raw import Client, with_meddler
from tests.mock.test_memory_faults import HEAP_SIZE, WITH_MALLOC, run
from tests.support import MIB, U64, cuda, wait_for
from tests.support.commands import HAMIPY, hamipy

LIMIT, BLOCK = 1000, 600 * MIB
# How the self-test is made to fail, and the reason that the library must give.
FAULTS = {
    "hides_all": "cuInit did not open this card through NVIDIA's kernel driver",
    "hides_memory": "a context was made without a request for video memory",
    "freezes": "the kernel driver's own figure does not follow the requests that were seen",
    "old": "the kernel driver is older than 535",
}


@pytest.fixture
def inside(mock):
    return ExactSlice(mock, LIMIT)


def meddled(fault):
    return with_meddler(f"-D{fault.upper()}", first=fault.startswith("hides"))


def paths_of(pod):
    return [process.memory_path for process in pod.read().processes]


def fills_exactly(inside, worker):
    inside.check()
    pointer = cuda.allocate(worker, BLOCK)
    cuda.assert_room(worker, LIMIT * MIB - inside.used())
    inside.check()
    worker.cuMemFree_v2(pointer)
    inside.check()


@pytest.mark.parametrize("fault", FAULTS)
def test_the_fallback_takes_over_with_one_line(inside, fault):
    worker = inside.pod.worker(LD_PRELOAD=meddled(fault))
    worker.cuCtxDestroy_v2(worker.cuCtxCreate_v2(U64, 0, 0))
    (line,) = worker.output().splitlines()
    assert f"charged at the CUDA API, which is less exact, because {FAULTS[fault]}" in line
    assert paths_of(inside.pod) == ["api"]
    fills_exactly(inside, worker)
    worker.cuDevicePrimaryCtxReset_v2(0)
    inside.check()


def test_the_fallbacks_estimate_replaces_the_requests_that_were_seen(mock):
    """Where the driver gives no figure, nothing would correct a context that is charged twice."""
    chosen = mock.pod("1000m", NVMOCK_ZERO_BYTES=1, HAMIPY_MEMORY_PATH="api")
    chosen.worker()
    fallen = mock.pod("1000m", NVMOCK_ZERO_BYTES=1)
    worker = fallen.process()
    worker.cuInit(0)
    Client(worker).heap(99, "")
    worker.use_device()
    assert (paths_of(fallen), fallen.charged()) == (["api"], chosen.charged())


@pytest.mark.parametrize("card", [0, 1], ids=["its card", "another card"])
def test_memory_from_before_a_failed_self_test_is_charged_until_it_is_freed(mock, card):
    inside = ExactSlice(mock, LIMIT, LIMIT)
    worker = inside.pod.process(LD_PRELOAD=meddled("freezes"))
    worker.cuInit(0)
    handle = cuda.create(worker, BLOCK, card)
    worker.use_device()
    assert paths_of(inside.pod) == ["api"]
    inside.check()
    worker.cuMemRelease(handle)
    fills_exactly(inside, worker)


@pytest.mark.parametrize("frozen", [False, True], ids=["measured", "its figure does not follow"])
def test_a_second_cards_context_does_not_change_the_path(mock, frozen):
    inside = ExactSlice(mock, LIMIT, LIMIT, context_overhead=0 if frozen else 38 * MIB)
    worker = inside.pod.process(LD_PRELOAD=meddled("freezes"))
    worker.call("meddle", 0)
    cuda.allocate(worker.use_device(0), BLOCK)
    worker.call("meddle", frozen)
    worker.thread().use_device(1)
    first, second = inside.excess()
    assert (first, second > 0) == (0, frozen)  # With no figure, an estimate stands in.
    assert not cuda.fits(worker, BLOCK)
    assert paths_of(inside.pod) == ["kernel"]


def test_smi_and_doctor_name_the_path(inside):
    def doctor():
        findings = json.loads(inside.pod.run(*HAMIPY, "doctor", "--json").stdout)["findings"]
        (found,) = (one for one in findings if one["topic"] == "memory")
        return found["level"], found["text"]

    exact = inside.pod.worker()
    assert doctor() == ("ok", "Memory is charged exactly, at the kernel driver (kernel).")
    fallen = inside.pod.worker(LD_PRELOAD=meddled("freezes"))
    level, text = doctor()
    assert (level, text.startswith(f"Pid {fallen.pid} is on the fallback")) == ("warn", True), text
    (card,) = json.loads(hamipy(inside.pod, "smi", "--json"))["cards"]
    listed = {process["pid"]: process["memory_path"] for process in card["processes"]}
    assert (card["memory_path"], listed) == ("api", {exact.pid: "kernel", fallen.pid: "api"})


@pytest.mark.parametrize("path", ["api", "kernel"])
def test_the_operator_can_choose_either_path(inside, path):
    worker = inside.pod.worker(HAMIPY_MEMORY_PATH=path)
    assert (paths_of(inside.pod), worker.output()) == ([path], "")
    fills_exactly(inside, worker)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_forced_kernel_path_that_cannot_work_is_refused_with_the_mend(inside, fault):
    worker = inside.pod.process(LD_PRELOAD=meddled(fault), HAMIPY_MEMORY_PATH="kernel")
    for _ in range(2):
        worker.call("cuInit", 0)
        assert worker.call("cuDevicePrimaryCtxRetain", U64, 0) != 0
        assert worker.call("cuMemCreate", U64, 2 * BLOCK, cuda.allocation_properties(), 0) != 0
    (line,) = worker.output().splitlines()
    assert f"is kernel, but {FAULTS[fault]}, so the limit cannot be kept: set it to auto" in line
    assert inside.pod.charged() == inside.used() == 0


def with_a_large_heap(worker):
    """libcuda takes the heap at the first launch that needs it."""
    worker.cuCtxSetLimit(HEAP_SIZE, 2 * BLOCK)
    return run(worker, WITH_MALLOC)


REFUSED = {
    "cuMemAlloc": lambda worker: worker.call("cuMemAlloc_v2", U64, 2 * BLOCK),
    "cuLaunchKernel": with_a_large_heap,
    "cuModuleLoadData": lambda w: w.call("cuModuleLoadData", U64, kernel_with_table(2 * BLOCK)),
}


@pytest.mark.parametrize("call", REFUSED)
def test_why_and_the_log_name_the_refused_call(inside, call):
    worker = inside.pod.worker(CUDA_MODULE_LOADING="EAGER")
    assert REFUSED[call](worker) != 0
    (line,) = worker.output().splitlines()
    assert f": {call} needs 12" in line
    (failure,) = json.loads(hamipy(inside.pod, "why", "--json"))["failures"]
    assert (failure["call"], failure["reason"], failure["pid"]) == (call, "too large", worker.pid)
    inside.check()


def idle_pool(worker):
    cuda.default_pool(worker, caching=True)
    worker.cuMemFreeAsync(worker.cuMemAllocAsync(U64, BLOCK, 0), 0)
    worker.cuCtxSynchronize()


def idle_graph(worker):
    worker.cuGraphLaunch(cuda.scratch_graph(worker, BLOCK), 0)
    worker.cuCtxSynchronize()


@pytest.mark.parametrize("whose", ["its own", "a peer's"])
@pytest.mark.parametrize("cache", [idle_pool, idle_graph])
def test_a_cache_is_trimmed_to_make_room_and_no_refusal_is_reported(inside, driver, cache, whose):
    worker = inside.pod.worker()
    cache(worker if whose == "its own" else inside.pod.worker())
    assert inside.used() > BLOCK
    cuda.allocate(worker, BLOCK)
    assert (list(inside.pod.read().failures), worker.output()) == ([], "")
    inside.check()


def test_a_deleted_cache_file_with_an_idle_holder_keeps_one_budget(inside):
    holder = inside.pod.worker()
    pointer = cuda.allocate(holder, BLOCK)
    inside.pod.cache.unlink()
    newcomer = inside.pod.worker()
    assert not cuda.fits(newcomer, BLOCK)
    inside.check()
    holder.cuMemFree_v2(pointer)
    fills_exactly(inside, newcomer)


def test_a_holder_with_no_context_follows_a_deleted_cache_file_too(inside):
    holder = inside.pod.process()
    holder.cuInit(0)
    cuda.create(holder, BLOCK)
    inside.pod.cache.unlink()
    assert not cuda.fits(inside.pod.worker(), BLOCK)
    inside.check()


def our_threads(worker):
    """The state of each, and how often it has left the processor."""
    found = {}
    for status in Path(f"/proc/{worker.pid}/task").glob("*/status"):
        fields = dict(line.split(":\t", 1) for line in status.read_text().splitlines())
        if fields["Name"].startswith("hamipy"):
            switches = (int(n) for name, n in fields.items() if name.endswith("ctxt_switches"))
            found[fields["Name"]] = fields["State"][0], sum(switches)
    return found


def test_a_process_with_no_work_never_wakes_and_never_loads_nvml(inside):
    """The fallback, which polls, is the clock and shows that both could be seen."""
    resting, polling = (inside.pod.worker(HAMIPY_MEMORY_PATH=path) for path in (None, "api"))
    cuda.allocate(resting, BLOCK)
    assert resting.cuMemGetInfo_v2(U64, U64)[1] == LIMIT * MIB
    wait_for(lambda: {state for state, _ in our_threads(resting).values()}, {"S"})
    before, clock = our_threads(resting), our_threads(polling)
    time.sleep(1.3)  # three of the watcher's periods
    wait_for(lambda: our_threads(polling) != clock)
    assert our_threads(resting) == before
    maps = (Path(f"/proc/{worker.pid}/maps").read_text() for worker in (resting, polling))
    assert ["libnvidia-ml" in text for text in maps] == [False, True]


@each_release
@pytest.mark.parametrize("creator", ["old", "new"])
def test_a_release_and_the_kernel_path_keep_one_budget(inside, release, creator):
    libraries = [old_build.built(release) / "hamipy/lib/libhamipy.so", paths.library()]
    libraries = libraries if creator == "old" else libraries[::-1]
    workers = [inside.pod.worker(LD_PRELOAD=library) for library in libraries]
    assert set(paths_of(inside.pod)) == {None, "kernel"}
    for worker in workers:
        cuda.allocate(worker, 300 * MIB)
    for worker in workers:
        cuda.assert_room(worker, LIMIT * MIB - inside.used())
    inside.check()
    workers[0].kill()
    cuda.assert_room(workers[1], LIMIT * MIB - inside.used())
    inside.check()
