"""A graph is checked at its upload. Until it is launched, nothing may take its memory away."""

import pytest

from hamipy.slice import CacheFile
from tests.support import GIB, MIB, U64, OutOfMemory, wait_for
from tests.support.allocators import graph
from tests.support.cuda import (
    CONTEXT,
    OUT_OF_MEMORY,
    allocate,
    allocating_graph,
    fits,
    instantiate,
    new_stream,
    scratch_graph,
)

SIZE = 384 * MIB


def begin_launch(lab, worker, seconds, call="cuGraphLaunch"):
    """Leave the worker inside the driver's launch of a graph that is to take SIZE."""
    runnable = instantiate(worker, allocating_graph(worker, SIZE)[0])
    rule = lab.sim.delay("cuGraphLaunch", seconds, times=1)
    worker.send(call, runnable, new_stream(worker))
    wait_for(lambda: rule.hits, 1)


@pytest.mark.parametrize("call", ["cuGraphLaunch", "cuGraphLaunch_ptsz"])
@pytest.mark.parametrize("seconds", [0.1, 2], ids=["slow", "blocked"])
@pytest.mark.parametrize("who", ["thread", "process"])
def test_a_call_for_room_spares_a_graph_that_is_being_launched(lab, who, seconds, call):
    pod = lab.pod("1g")
    worker = pod.worker()
    rival = worker.thread().use_device() if who == "thread" else pod.worker()
    room = GIB - pod.charged()
    begin_launch(lab, worker, seconds, call)
    assert not fits(rival, room)
    assert worker.receive() == 0
    assert pod.charged() == pod.held() == GIB - room + SIZE


def test_our_trim_for_another_card_leaves_no_room_to_give_twice(lab):
    lab.machine(cards=(8192, 8192))
    pod = lab.pod("1g")
    worker = pod.worker()
    rival, neighbour = worker.thread().use_device(1), pod.worker()
    begin_launch(lab, worker, 0.5)
    with pytest.raises(OutOfMemory):
        graph(rival, GIB)
    assert not fits(neighbour, GIB - 2 * CONTEXT)
    assert worker.receive() == 0
    assert pod.charged() == pod.held() == 2 * CONTEXT + SIZE


def test_two_launches_that_count_on_the_same_memory_are_both_charged(lab):
    """The fallback cannot refuse the second, but nothing more is granted afterwards."""
    pod = lab.pod(CONTEXT + SIZE * 3 // 2)
    worker = pod.worker()
    rival = worker.thread().use_device()
    second = instantiate(rival, allocating_graph(rival, SIZE)[0])
    begin_launch(lab, worker, 0.5)
    rival.call("cuGraphLaunch", second, new_stream(rival))
    assert worker.receive() == 0
    assert pod.charged() == pod.held() >= CONTEXT + SIZE
    assert not fits(worker, SIZE)


def test_a_held_launch_is_checked_when_it_is_let_go(lab):
    pod = lab.pod("1g")
    worker, neighbour = pod.worker(), pod.worker()
    runnable = scratch_graph(worker, SIZE)
    with CacheFile(pod.cache, write=True) as file:
        file.write_feedback(recent_kernel=-1)
        worker.send("cuGraphLaunch", runnable, 0)
        wait_for(lambda: file.read().cards[0].active_at > 0)
        allocate(neighbour, GIB - 2 * CONTEXT)
        file.write_feedback(recent_kernel=0)
    assert worker.receive() == OUT_OF_MEMORY
    assert pod.charged() == pod.held() == GIB


def test_a_blocked_launch_does_not_stop_other_threads(lab):
    """It may be waiting for room in a queue that only their work can empty."""
    pod = lab.pod("2g")
    worker = pod.worker()
    rival = worker.thread().use_device()
    runnable, stream = scratch_graph(rival, MIB), new_stream(rival)
    begin_launch(lab, worker, 60)
    for _ in range(200):
        rival.cuGraphLaunch(runnable, stream)
    rival.cuMemFreeAsync(rival.cuMemAllocAsync(U64, MIB, stream), stream)
    rival.cuDeviceGraphMemTrim(0)
    assert not worker.finished()


def test_what_a_launch_takes_beyond_its_upload_is_charged_when_it_returns(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    runnable = scratch_graph(worker, SIZE)
    with lab.sim.fail("cuGraphUpload", 999):
        worker.cuGraphLaunch(runnable, 0)
    assert pod.charged() == pod.held() == CONTEXT + SIZE
