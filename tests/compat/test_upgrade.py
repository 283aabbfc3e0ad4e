"""During an upgrade, a release's processes and today's share one slice, and keep one budget."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import pytest

from hamipy import paths
from hamipy.coordinator.control import Controller
from hamipy.slice import CacheFile
from tests.compat import old_build
from tests.compat.releases import each_release
from tests.support import MIB, ROOT, wait_for
from tests.support.cuda import CONTEXT, allocate, assert_room, launch, load_kernel, nvml_processes

pytestmark = [each_release, pytest.mark.parametrize("creator", ["old", "new"])]

SMI = """
import sys
sys.path.insert(0, {package!r})
import hamipy._native, hamipy.cli
assert hamipy._native.__file__.startswith({package!r} + "/hamipy/")
hamipy.cli.cli(["smi", "--json", "--cache", {cache!r}])
"""


def start_both(pod, release, creator):
    """The process that made the cache file, and the one of the other version."""
    libraries = [old_build.built(release) / "hamipy/lib/libhamipy.so", paths.library()]
    libraries = libraries if creator == "old" else libraries[::-1]
    workers = [pod.worker(LD_PRELOAD=library) for library in libraries]
    for worker, library in zip(workers, libraries, strict=True):
        assert str(library.resolve()) in Path(f"/proc/{worker.pid}/maps").read_text()
    return workers


def seen_by_both_readers(pod, release):
    for package in (old_build.built(release), ROOT):
        printed = pod.lab.bare().python(SMI.format(package=str(package), cache=str(pod.cache)))
        yield json.loads(printed)["cards"][0]


def test_one_memory_budget(lab, release, creator):
    pod = lab.pod("2000m")
    first, second = start_both(pod, release, creator)
    allocate(first, 600 * MIB)
    allocate(second, 400 * MIB)
    uses = {first.pid: CONTEXT + 600 * MIB, second.pid: CONTEXT + 400 * MIB}
    for worker in (first, second):
        assert_room(worker, 2000 * MIB - pod.held())
        assert nvml_processes(worker) == uses
    for card in seen_by_both_readers(pod, release):
        assert {process["pid"]: process["used"] for process in card["processes"]} == uses
        assert (card["memory"]["used"], card["memory"]["refusals"]) == (pod.held(), 2)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_kill_frees_the_memory_for_the_other(lab, release, creator, victim):
    workers = start_both(lab.pod("2000m"), release, creator)
    allocate(workers[victim], 1000 * MIB)
    assert_room(workers[1 - victim], 1000 * MIB - 2 * CONTEXT)
    workers[victim].kill()
    assert_room(workers[1 - victim], 2000 * MIB - CONTEXT)


def test_one_time_budget(lab, release, creator):
    """With a budget each they would have 40%. A loaded machine can only lower the share."""
    pod = lab.pod(cores=20)
    workers, running = start_both(pod, release, creator), True

    def run(worker):
        kernel = load_kernel(worker, "spin")
        while running:
            launch(worker, kernel, nanoseconds=20_000_000)
            worker.cuCtxSynchronize()

    def after(milliseconds):
        """The truth once the card has worked for so long, and each process for a tenth of that."""

        def reached():
            times = [lab.sim.truth().process(worker.pid).busy_ns / 1e6 for worker in workers]
            return sum(times) >= milliseconds and min(times) >= milliseconds / 10

        wait_for(reached)
        return lab.sim.truth()

    with ThreadPoolExecutor() as threads:
        loops = [threads.submit(run, worker) for worker in workers]
        try:
            start, end = after(200), after(800)  # The first stretch spends the saved credit.
        finally:
            running = False
    assert [loop.result() for loop in loops] == [None, None]
    busy = end.cards[0].busy_ns - start.cards[0].busy_ns
    assert 100 * busy / (end.now_ns - start.now_ns) < 26
    for card in seen_by_both_readers(pod, release):
        assert card["cores"]["limit"] == 20
        assert card["cores"]["gpu_seconds"] > 0.7 * lab.sim.truth().cards[0].busy_ns / 1e9


def test_a_lower_priority_is_paused_where_either_pod_knows_no_ranks(lab, release, creator):
    """The important pod's library is the creator's, and the other pod has the other one."""
    libraries = [old_build.built(release) / "hamipy/lib/libhamipy.so", paths.library()]
    libraries = libraries if creator == "old" else libraries[::-1]
    pods = [lab.pod("2g", library=one, CUDA_TASK_PRIORITY=n) for n, one in enumerate(libraries)]
    important, batch = (pod.worker() for pod in pods)
    launch(batch, short := load_kernel(batch))
    launch(important, load_kernel(important, "spin"), nanoseconds=60 * 10**9)
    with CacheFile(pods[0].cache, write=True) as high, CacheFile(pods[1].cache, write=True) as low:
        controller = Controller()

        def is_paused():
            controller.steer([(file, file.pulse()) for file in (high, low)], time.monotonic())
            return low.read().blocked

        def holds_a_launch():
            """A process may take a few milliseconds to notice."""
            wait_for(is_paused)
            batch.send("cuLaunchKernel", short, 1, 1, 1, 1, 1, 1, 0, 0, None, None)
            if went := batch.finished(0.2):
                assert batch.receive() == 0
            return not went

        wait_for(holds_a_launch)
        important.kill()
        wait_for(is_paused, False)
    assert batch.receive() == 0


def test_the_oldest_library_in_use_is_the_slices_version(lab, release, creator):
    pod = lab.pod("2000m")
    old = start_both(pod, release, creator)[creator == "new"]
    assert pod.read().library == release.name
    old.kill()
    assert pod.read().library == version("hamipy")
