"""When the host runs out of something, the limit holds or the error says what is lacking."""

import resource
import signal

import pytest

from tests.support import GIB, MIB, U64, DriverError, hami, wait_for
from tests.support.container import Container
from tests.support.cuda import (
    CONTEXT,
    allocate,
    assert_room,
    churn,
    default_pool,
    fits,
    launch,
    load_kernel,
    nvml_memory,
    start_together,
)
from tests.support.tools import PATIENCE, slow

CACHE = "/tmp/slice.cache"
MS_REMOUNT_READ_ONLY = 0x21


@slow
def test_300_contexts_made_at_once_are_each_charged(lab):
    lab.machine(context_mib=2)
    pod = lab.pod("1g")
    start_together([pod.process() for _ in range(300)])
    wait_for(lambda: hami.Monitor(pod.cache.read_bytes()).used(), 600 * MIB)


@slow
def test_the_1025th_process_is_told_why_and_joins_once_one_has_left(lab):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    pod = lab.pod("1g")
    parent, late = pod.process(), pod.process()
    members = [parent.fork() for _ in range(1024)]
    for member in members:
        member.cuInit(0)
    assert late.call("cuInit", 0) != 0
    (line,) = late.output().splitlines()
    assert "already has its 1024 processes" in line
    members[500].kill()
    assert_room(late.use_device(), GIB - CONTEXT)


def leave_descriptors(worker, spare):
    """Lower the worker's limit until it can open only so many more. Gives the old limits."""
    lowest = worker.call("dup", 0)
    worker.call("close", lowest)
    old = worker.process.rlimit(resource.RLIMIT_NOFILE)
    worker.process.rlimit(resource.RLIMIT_NOFILE, (lowest + spare, old[1]))
    return old


@pytest.mark.parametrize("spare", [0, 1])
def test_a_start_without_descriptors_says_so_and_can_be_tried_again(lab, spare):
    worker = lab.pod("1g").process()
    worker.address("cuInit")
    old = leave_descriptors(worker, spare)
    assert worker.call("cuInit", 0) != 0
    (line,) = worker.output().splitlines()
    assert "Too many open files" in line
    assert "descriptor" in line
    assert worker.call("cuDevicePrimaryCtxRetain", U64, 0) != 0
    worker.process.rlimit(resource.RLIMIT_NOFILE, old)
    assert_room(worker.use_device(), GIB - CONTEXT)


@pytest.mark.parametrize("spare", range(2, 7))
def test_a_start_with_few_descriptors_fails_or_is_limited(lab, spare):
    pod = lab.pod("1g")
    worker = pod.process()
    worker.address("cuInit")
    leave_descriptors(worker, spare)
    try:
        worker.use_device()
    except DriverError:
        assert pod.held() == 0
    else:
        assert [fits(worker, size * MIB) for size in (500, 800)] == [True, False]


def test_a_running_process_needs_no_further_descriptor(lab):
    pod = lab.pod("1g", cores=50)
    worker, other = pod.worker(), pod.worker()
    leave_descriptors(worker, 0)
    launch(worker, load_kernel(worker))
    other.kill()
    assert_room(worker, GIB - CONTEXT)


def small_disk(lab, size):
    container = Container(lab).start(
        CUDA_DEVICE_MEMORY_LIMIT="1g",
        CUDA_DEVICE_SM_LIMIT="50",
        CUDA_DEVICE_MEMORY_SHARED_CACHE=CACHE,
    )
    assert container.init.call("mount", "tmpfs", "/tmp", "tmpfs", 0, f"size={size}") == 0
    return container


def test_a_disk_that_fills_later_harms_nobody(lab):
    container = small_disk(lab, "4m")
    first = container.worker(inherit=True)
    filler = container.init.call("creat", "/tmp/filler", 0o600)
    while container.init.call("write", filler, (U64 * 512)(), 4096) > 0:
        pass
    second = container.worker(inherit=True)
    for worker in (first, second):
        kernel = load_kernel(worker, "spin")
        for _ in range(3):
            launch(worker, kernel, nanoseconds=10_000_000)
            worker.cuCtxSynchronize()
        assert_room(worker, GIB - 2 * CONTEXT)


def test_a_read_only_disk_is_named(lab):
    container = small_disk(lab, "8m")
    assert container.init.call("mount", None, "/tmp", None, MS_REMOUNT_READ_ONLY, None) == 0
    worker = container.process(inherit=True)
    assert worker.call("cuInit", 0) != 0
    (line,) = worker.output().splitlines()
    assert f"{CACHE} (Read-only file system)" in line


def test_processes_find_each_other_again_whenever_the_file_is_deleted(lab):
    pod = lab.pod("2g")
    workers = [pod.worker() for _ in range(3)]
    for worker in workers:
        allocate(worker, 100 * MIB)
    for times in (1, 2):
        pod.cache.unlink()
        for worker in workers:
            wait_for(lambda worker=worker: worker.output().count("made again"), times)
        assert_room(workers[0], 2 * GIB - 3 * (CONTEXT + 100 * MIB))
    workers[1].kill()
    assert_room(workers[2], 2 * GIB - 2 * (CONTEXT + 100 * MIB))


def test_one_that_had_no_context_when_the_file_was_deleted_joins_the_new_one(lab):
    pod = lab.pod("1g")
    idle = pod.process()
    idle.cuInit(0)
    pod.cache.unlink()
    allocate(pod.worker(), 400 * MIB)
    assert_room(idle.use_device(), GIB - 2 * CONTEXT - 400 * MIB)


def test_a_peer_that_dies_while_it_is_asked_to_trim_leaves_its_room(lab):
    pod = lab.pod("1g")
    asker, peer = pod.worker(), pod.worker()
    default_pool(peer, caching=True)
    peer.cuMemFreeAsync(peer.cuMemAllocAsync(U64, 384 * MIB, 0), 0)
    with lab.sim.delay("cuMemPoolTrimTo", 60, pid=peer.pid) as rule:
        asker.send("cuMemAlloc_v2", U64(), 300 * MIB)
        wait_for(lambda: rule.hits, 1)
        peer.kill()
    # Only on a host so busy that the asker gave up before the kill does it need a second try.
    assert asker.receive() == 0 or fits(asker, 300 * MIB)
    assert nvml_memory(asker)[2] <= CONTEXT + 300 * MIB


def test_a_stopped_peer_is_not_waited_for(lab):
    pod = lab.pod("1g")
    asker, peer = pod.worker(), pod.worker()
    default_pool(peer, caching=True)
    peer.cuMemFreeAsync(peer.cuMemAllocAsync(U64, 384 * MIB, 0), 0)
    peer.stop()
    naps = asker.process.num_ctx_switches().voluntary
    assert not fits(asker, 300 * MIB)
    assert asker.process.num_ctx_switches().voluntary - naps < 30  # waiting takes hundreds


def test_a_signal_handler_may_exit_in_the_middle_of_an_allocation(lab):
    pod = lab.pod("1g")
    for _ in range(20):
        worker = pod.worker()
        control = worker.thread()
        worker.call("signal", signal.SIGTERM, worker.address("exit"))
        rounds, _ = churn(worker)
        wait_for(lambda control=control, rounds=rounds: control.peek(rounds) > 100)
        worker.process.terminate()
        assert lab.children[-1].wait(PATIENCE) == signal.SIGTERM


def test_a_process_exits_while_our_thread_is_blocked_in_the_driver(lab):
    worker = lab.pod("1g").worker()
    rule = lab.sim.delay("nvmlDeviceGet*Processes", 600)
    wait_for(lambda: rule.hits, 1)
    worker.send("exit", 0)
    assert lab.children[-1].wait(PATIENCE) == 0
