"""Random mixes of every path, on several threads, processes and cards, against the ground truth."""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from hamipy.slice import CacheFile
from tests.support import MIB, DriverError, Lab, OutOfMemory, cuda
from tests.support.allocators import PATHS, empty_caches, graph
from tests.support.worker import ROUTES

LIMITS = (600 * MIB, 402 * MIB)
CONTEXT = 40 * MIB
INJECTED = 999
# The simulator's switches that bear on memory: each one's default, and its other way.
SWITCHES = {
    "managed_eager": (False, True),
    "nvml_lists_thread": (False, True),
    "nvml_pids": ("container", "host"),
    "pitch_bytes": (512, 32),
    "pool_step_mib": (32, 2),
    "reuse_handles": (True, False),
}
FAILURES = ["cuMemAlloc*", "cu*ArrayCreate", "cuArray3DCreate", "cuMemCreate", "cuCtxCreate"]
FAILURES += ["cuGraphLaunch", "cuGraphUpload", "cuModuleLoadData"]

places = st.integers(0, 3)
paths = st.sampled_from(PATHS)
sizes = st.one_of(
    st.integers(1, 3 * MIB),
    st.builds(lambda mib, odd: mib * MIB + odd, st.integers(20, 320), st.sampled_from([0, 1])),
    st.sampled_from([100 * MIB, 200 * MIB, 300 * MIB]),
)


class Slice(RuleBasedStateMachine):
    """Four threads: two of one process on card 0, and one of another process on each card."""

    def __init__(self, folder):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory(dir=folder)
        self.lab = Lab(Path(self.folder.name))
        self.lab.machine(cards=(4096, 4096), context_mib=CONTEXT // MIB)
        self.pod = self.lab.pod(LIMITS[0], cores=90, CUDA_DEVICE_MEMORY_LIMIT_1=LIMITS[1])
        self.live, self.awaited = [], 0

    def begin(self, switches, route):
        self.switches, self.route = switches, route
        self.threads = [*self.start_process(0), *self.start_process(1)]

    def start_process(self, second_card):
        first = self.pod.worker(self.route, **self.switches)
        threads = [first, first.thread().use_device(second_card)]
        for thread in threads:
            thread.kernel = cuda.load_kernel(thread, "spin")
        return threads

    def free(self, place, release):
        release(self.threads[place ^ 1 if place < 2 else place])

    def settle(self):
        for thread in self.threads:
            empty_caches(thread)

    def await_frees(self):
        """Whether there were new frees in streams, whose memory a full card refuses too."""
        calls, before = self.lab.sim.truth().calls, self.awaited
        self.awaited = sum(count for name, count in calls.items() if "cuMemFreeAsync" in name)
        for thread in self.threads:
            thread.cuCtxSynchronize()
        return self.awaited > before

    def check_refusal(self, place, path, size):
        """Lift the limit and ask again: by the card's own count, it must not have fitted."""
        thread = self.threads[place]
        self.settle()
        with CacheFile(self.pod.cache, write=True) as file:
            file.resize(thread.device, memory=0)
            release = path(thread, size)
            thread.cuCtxSynchronize()
            needed = self.pod.held(thread.device)
            release(thread)
            self.settle()
            file.resize(thread.device, memory=LIMITS[thread.device])
        assert needed > LIMITS[thread.device]

    @rule(place=places, path=paths, size=sizes)
    def allocate(self, place, path, size):
        try:
            self.live.append((place, path(self.threads[place], size)))
        except OutOfMemory:
            if self.await_frees():
                self.allocate_or_check(place, path, size)
            else:
                self.check_refusal(place, path, size)

    def allocate_or_check(self, place, path, size):
        try:
            self.live.append((place, path(self.threads[place], size)))
        except OutOfMemory:
            self.check_refusal(place, path, size)

    @rule(requests=st.lists(st.tuples(paths, sizes), min_size=4, max_size=4))
    def allocate_at_once(self, requests):
        if requests[0][0] is requests[1][0] is graph:
            return  # The fallback lets two threads' graphs pass the limit: see docs/escapes.md.
        with ThreadPoolExecutor(4) as runner:
            asked = zip(self.threads, requests, strict=True)
            futures = [runner.submit(path, thread, size) for thread, (path, size) in asked]
        for place, future in enumerate(futures):
            if not isinstance(future.exception(), OutOfMemory):
                self.live.append((place, future.result()))

    @rule(place=places, path=paths, size=sizes, code=st.sampled_from([2, INJECTED]))
    def allocate_from_a_failing_driver(self, place, path, size, code):
        thread = self.threads[place]
        rules = [self.lab.sim.fail(name, code, times=None, pid=thread.pid) for name in FAILURES]
        with pytest.raises(DriverError) as caught:
            path(thread, size)
        assert caught.value.code in (code, cuda.OUT_OF_MEMORY)
        for each in rules:
            each.remove()

    @rule(which=st.integers(0, 1000), fails_first=st.booleans())
    def release(self, which, fails_first):
        if not self.live:  # no precondition: hypothesis must not depend on who won a race
            return
        place, release = self.live.pop(which % len(self.live))
        if fails_first:
            names = ("cuMemFree*", "cu*Destroy", "cuMemRelease", "cuMemUnmap", "cuModuleUnload")
            pid = self.threads[place].pid
            rules = [self.lab.sim.fail(name, INJECTED, times=None, pid=pid) for name in names]
            with pytest.raises(DriverError, match=str(INJECTED)):
                self.free(place, release)
            for each in rules:
                each.remove()
        self.free(place, release)

    @rule(place=places)
    def run_a_kernel_and_synchronize(self, place):
        thread = self.threads[place]
        cuda.launch(thread, thread.kernel, nanoseconds=300_000)
        thread.cuStreamSynchronize(0)

    @rule(place=places)
    def keep_what_the_pool_frees(self, place):
        cuda.default_pool(self.threads[place], self.threads[place].device, caching=True)

    @rule(place=places)
    def ask_what_is_free(self, place):
        thread = self.threads[place]
        for each in self.threads:
            each.cuCtxSynchronize()
        limit = LIMITS[thread.device]
        answer = thread.cuMemGetInfo_v2(cuda.U64, cuda.U64)
        assert answer == (limit - self.pod.held(thread.device), limit)

    @rule(process=st.integers(0, 1))
    def kill_and_replace(self, process):
        if len(self.live) > 3:
            self.threads[2 * process].kill()
            self.live = [entry for entry in self.live if entry[0] // 2 != process]
            self.threads[2 * process : 2 * process + 2] = self.start_process(process)

    @invariant()
    def within_limits(self):
        for card, limit in enumerate(LIMITS):
            assert limit >= self.pod.charged(card) >= self.pod.held(card)

    def teardown(self):
        with self.folder, self.lab:
            if sys.exc_info()[0] is None:
                self.check_the_end()

    def check_the_end(self):
        for place, release in self.live:
            self.free(place, release)
        self.settle()
        for card, contexts in enumerate((2, 1)):
            assert self.pod.charged(card) == self.pod.held(card) == contexts * CONTEXT
        assert not any(process.stale_uses for process in self.lab.sim.truth().processes)


def all_switches(way):
    return st.just({name: ways[way] for name, ways in SWITCHES.items()})


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    "switches",
    [
        all_switches(0),
        all_switches(1),
        st.fixed_dictionaries({name: st.sampled_from(ways) for name, ways in SWITCHES.items()}),
    ],
    ids=["default", "flipped", "mixed"],
)
@pytest.mark.usefixtures("lab")
def test_any_mix_of_paths(tmp_path, switches):
    class Machine(Slice):
        @initialize(switches=switches, route=st.sampled_from(ROUTES))
        def start(self, switches, route):
            self.begin(switches, route)

    examples = 150 if os.environ.get("TEST_EVERYTHING") else 15
    options = settings(max_examples=examples, stateful_step_count=40, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Machine(tmp_path), settings=options)
