"""Every driver call that a workload leads to, the library's own included, fails in turn."""

import contextlib

from tests.support import GIB, MIB, DriverError, wait_for
from tests.support.allocators import PATHS, empty_caches, graph, module
from tests.support.cuda import assert_room, launch, load_kernel, new_stream, nvml_memory

UNKNOWN = 999
CONTEXT = 20 * MIB
SIZE = 600 * MIB  # two of them pass the limit


def attempt(action, *arguments):
    with contextlib.suppress(DriverError):
        return action(*arguments)


def run_kernel(worker):
    launch(worker, load_kernel(worker), new_stream(worker))
    worker.cuCtxSynchronize()


def is_excused(path, worker, failing):
    """Two of the fallback's gaps in docs/escapes.md: no figure from NVML, and a failed upload."""
    if path is module:
        (process,) = (p for p in worker.pod.read().processes if p.pid == worker.pid)
        return any(use.estimated for use in process.uses)
    if path is graph and failing in ("cuGraphUpload", "cuDeviceGetGraphMemAttribute"):
        wait_for(lambda: worker.pod.charged(1) >= 2 * SIZE)
        return True
    return False


def workload(worker, failing=None):
    """Gives the paths that were granted twice what only fits once."""
    if not attempt(worker.use_device, 1):
        return []
    escaped = []
    attempt(run_kernel, worker)
    attempt(nvml_memory, worker, 1)
    for path in PATHS:
        attempt(worker.cuCtxSetCurrent, worker.context)
        taken = [attempt(path, worker, SIZE) for _ in range(2)]
        if all(taken) and not is_excused(path, worker, failing):
            escaped.append(path.__name__)
        for release in filter(None, taken):
            attempt(release, worker)
        attempt(empty_caches, worker)
    return escaped


def try_each(lab, rules):
    lab.machine(cards=(8192, 8192), context_mib=20)
    assert workload(lab.pod("1g", cores=50).worker()) == []
    calls = {name: count for name, count in lab.sim.truth().calls.items() if count}
    assert len(calls) > 50
    escapes = {}
    pod = lab.pod("1g", cores=50)
    witness = pod.worker(device=1)
    for name, count in sorted(calls.items()):
        for after, times in rules(count):
            worker = pod.process()
            with lab.sim.fail(name, UNKNOWN, after=after, times=times, pid=worker.pid):
                if escaped := workload(worker, name):
                    escapes[name, after, times] = escaped
            worker.kill()
            assert_room(witness, GIB - CONTEXT)
    assert not escapes, str(escapes)


def test_each_call_failing_always(lab):
    try_each(lab, lambda count: [(0, None)])


def test_each_call_failing_once(lab):
    try_each(lab, lambda count: [(after, 1) for after in range(min(count, 4))])
