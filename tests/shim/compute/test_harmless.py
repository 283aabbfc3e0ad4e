"""The meter never harms the program."""

import pytest

from tests.support import U64, wait_for
from tests.support.cuda import instantiate, launch, load_kernel, new_stream

MS = 10**6
GLOBAL, THREAD_LOCAL, RELAXED = range(3)
BLOCKING = 0


def truth(lab, worker):
    return lab.sim.truth().process(worker.pid)


def billed(pod):
    return pod.read().cards[0].busy_seconds


def let_it_sample(pod):
    before = billed(pod)
    wait_for(lambda: billed(pod) > before + 0.01)


@pytest.mark.parametrize("cores", [0, 90])
@pytest.mark.parametrize("mode", [GLOBAL, THREAD_LOCAL, RELAXED])
def test_a_capture_is_untouched_while_other_work_is_metered(lab, mode, cores):
    pod = lab.pod(cores=cores)
    worker = pod.worker(driver_version=12020)
    other = worker.thread().use_device()
    spin = load_kernel(worker, "spin")
    origin, joined = (worker.cuStreamCreate(U64, BLOCKING) for _ in range(2))
    elsewhere = new_stream(other)
    for stream in (0, origin, joined):
        launch(worker, spin, stream, MS)
    launch(other, spin, elsewhere, 60_000 * MS)

    worker.cuStreamBeginCapture_v2(origin, mode)
    fork, join = (worker.cuEventCreate(U64, 0) for _ in range(2))
    worker.cuEventRecord(fork, origin)
    worker.cuStreamWaitEvent(joined, fork, 0)
    for stream in (origin, joined) * 5:
        launch(worker, spin, stream, 1000 * MS)
    launch(other, spin, elsewhere, MS)
    let_it_sample(pod)
    worker.cuEventRecord(join, joined)
    worker.cuStreamWaitEvent(origin, join, 0)
    graph = worker.cuStreamEndCapture(origin, U64)

    assert worker.cuGraphGetNodes(graph, None, U64) == 10
    assert truth(lab, worker).invalidated_captures == 0
    assert worker.output() == ""


def test_the_replay_is_billed_and_the_capture_is_not(lab):
    pod = lab.pod(cores=50)
    worker = pod.worker()
    stream = new_stream(worker)
    spin = load_kernel(worker, "spin")
    worker.cuStreamBeginCapture_v2(stream, GLOBAL)
    launch(worker, spin, stream, 60_000 * MS)
    graph = instantiate(worker, worker.cuStreamEndCapture(stream, U64))
    assert (billed(pod), pod.read().cards[0].active_at) == (0, 0)
    worker.cuGraphLaunch(graph, stream)
    let_it_sample(pod)


def test_a_destroyed_streams_work_is_still_billed(lab):
    pod = lab.pod(cores=50)
    worker = pod.worker()
    stream = new_stream(worker)
    launch(worker, load_kernel(worker, "spin"), stream, 60_000 * MS)
    worker.cuStreamDestroy_v2(stream)
    let_it_sample(pod)
    assert truth(lab, worker).stale_uses == 0


@pytest.mark.parametrize("reuse", [False, True])
@pytest.mark.parametrize("ending", ["reset", "release", "destroy"])
def test_contexts_end_under_the_meter(lab, ending, reuse):
    pod = lab.pod(cores=95)
    worker = pod.process(reuse_handles=reuse)
    worker.cuInit(0)
    for _ in range(4):
        context = worker.cuCtxCreate_v2(U64, 0, 0) if ending == "destroy" else worker.use_device()
        spin, before = load_kernel(worker, "spin"), billed(pod)
        streams = (0, new_stream(worker))
        while billed(pod) == before:
            for stream in streams:
                launch(worker, spin, stream, 4 * MS)
        if ending == "destroy":
            worker.cuCtxDestroy_v2(context)
        else:
            getattr(worker, f"cuDevicePrimaryCtx{ending.title()}_v2")(0)
    assert truth(lab, worker).stale_uses == 0
    assert worker.output() == ""


def test_fork_and_exit_are_safe_while_it_runs(lab):
    pod = lab.pod(cores=50)
    worker = pod.worker()
    spin = load_kernel(worker, "spin")
    launch(worker, spin, 0, 60_000 * MS)
    let_it_sample(pod)
    child = worker.fork()
    assert child.call("cuLaunchKernel", spin, 1, 1, 1, 1, 1, 1, 0, 0, None, None) == 3
    child.exit()
    let_it_sample(pod)
    worker.exit()
    assert lab.children[0].wait() == 0
    assert worker.output() == ""


def test_an_idle_process_is_left_alone(lab):
    pod = lab.pod(cores=50)
    worker = pod.worker()
    launch(worker, load_kernel(worker, "spin"), 0, MS)

    def queries_in_a_while():
        before = truth(lab, worker).calls.get("cuStreamQuery", 0)
        worker.call("usleep", 100_000)
        return truth(lab, worker).calls.get("cuStreamQuery", 0) - before

    wait_for(queries_in_a_while, 0)
    launch(worker, load_kernel(worker, "spin"), 0, 60_000 * MS)
    let_it_sample(pod)
