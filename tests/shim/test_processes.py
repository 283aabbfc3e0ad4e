"""All processes of a slice share one budget, whatever becomes of any of them."""

import fcntl
import itertools
import random
import shutil
import time
from pathlib import Path

import pytest

from hamipy import paths
from tests.support import GIB, INT, MIB, U64, compile_c, hami, wait_for
from tests.support.cuda import (
    CONTEXT,
    OUT_OF_MEMORY,
    allocate,
    allocation_properties,
    assert_room,
    churn,
    create,
    fits,
    nvml_memory,
    start_together,
)


@pytest.mark.parametrize("rivals", ["processes", "threads"])
def test_of_two_that_race_for_the_last_bytes_one_wins(lab, rivals):
    pod = lab.pod("1536m")
    first = pod.worker()
    racers = [first, pod.worker() if rivals == "processes" else first.thread().use_device()]
    lab.sim.delay("cuMemAlloc", 0.002)
    for _ in range(100):
        pointers = [U64(), U64()]
        for racer, pointer in zip(racers, pointers, strict=True):
            racer.send("cuMemAlloc_v2", pointer, 700 * MIB)
        results = [racer.receive() for racer in racers]
        assert sorted(results) == [0, OUT_OF_MEMORY]
        racers[results.index(0)].cuMemFree_v2(pointers[results.index(0)].value)


@pytest.mark.parametrize("look", ["allocate", "cuda", "nvml", "outside"])
def test_a_zombie_stops_counting_once_its_memory_is_wanted_or_viewed(lab, look):
    pod = lab.pod("1g")
    survivor, victim = pod.worker(), pod.worker()
    allocate(victim, 500 * MIB)
    assert_room(survivor, GIB - 2 * CONTEXT - 500 * MIB)
    victim.kill()
    assert victim.process.status() == "zombie"
    assert {
        "allocate": lambda: fits(survivor, GIB - CONTEXT),
        "cuda": lambda: survivor.cuMemGetInfo_v2(U64, U64)[0] == GIB - CONTEXT,
        "nvml": lambda: nvml_memory(survivor)[2] == CONTEXT,
        "outside": lambda: pod.charged() == CONTEXT,
    }[look]()


def test_the_process_after_one_that_exited_is_counted(lab):
    pod = lab.pod("2g")
    pod.worker().exit()
    allocate(worker := pod.worker(), GIB)
    assert_room(worker, GIB - CONTEXT)


@pytest.mark.parametrize("fate", ["stop", "kill"])
@pytest.mark.parametrize("late", [False, True])
def test_one_caught_inside_the_driver_blocks_nobody(lab, fate, late):
    pod = lab.pod("1g")
    caught = pod.worker()
    with lab.sim.delay("cuMemAlloc", 60, late=late, pid=caught.pid) as rule:
        caught.send("cuMemAlloc_v2", U64(), 400 * MIB)
        wait_for(lambda: rule.hits, 1)
        getattr(caught, fate)()
    assert_room(pod.worker(), GIB - CONTEXT - (CONTEXT + 400 * MIB) * (fate == "stop"))


def test_ranks_can_all_be_inside_the_driver_at_once(lab):
    pod = lab.pod("4g")
    ranks = [pod.worker() for _ in range(4)]
    with lab.sim.delay("cuMemCreate", 60) as rule:
        for rank in ranks:
            rank.send("cuMemCreate", U64(), 2 * MIB, allocation_properties(), 0)
        wait_for(lambda: rule.hits, 4)


def test_a_free_that_waits_for_the_card_does_not_hold_up_other_threads(lab):
    waiter = lab.pod("1g").worker()
    other = waiter.thread().use_device()
    with lab.sim.delay("cuMemFree", 60, times=1) as rule:
        waiter.send("cuMemFree_v2", allocate(waiter, 100 * MIB))
        wait_for(lambda: rule.hits, 1)
        assert fits(other, 100 * MIB)
        other.cuMemRelease(create(other, 100 * MIB))


def test_kills_and_stops_during_churn_leave_the_total_right(lab):
    pod, dice = lab.pod("100m"), random.Random(7)
    survivor = pod.worker(context_mib=2)
    control = survivor.thread()
    rounds, stop = churn(survivor)
    for _ in range(25):
        victims = [pod.worker(context_mib=2) for _ in range(2)]
        for victim in victims:
            churn(victim)
        for victim in victims:
            dice.choice([victim.stop, victim.kill])()
        goal = control.peek(rounds) + 100
        wait_for(lambda goal=goal: control.peek(rounds) > goal)
        for victim in victims:
            victim.kill()
    control.call("memcpy", stop, INT(1), 4)
    assert survivor.receive() == 0
    assert_room(survivor, 98 * MIB)
    assert hami.Monitor(pod.cache.read_bytes()).used() == 2 * MIB


def parked(pod, step):
    """A process stopped at this step of joining its slice, or None if it has fewer."""
    park = compile_c(Path(__file__).with_name("park.c"), name="park.so")
    worker = pod.process(LD_PRELOAD=f"{paths.library()}:{park}")
    worker.address("cuInit")
    worker.call("park_before", step)
    worker.send("cuInit", 0)
    wait_for(lambda: worker.finished() or worker.process.status() == "stopped")
    return None if worker.finished() else worker


def pods_at_each_step(lab, adopting):
    for step in itertools.count(1):
        lab.machine(context_mib=2)
        pod = lab.pod("100m")
        if adopting:
            pod.cache.parent.mkdir()
            pod.cache.write_bytes(hami.new_file([], GIB))
        if not (worker := parked(pod, step)):
            assert step > 5
            return
        yield pod, worker
        lab.switchboard.hang_up()
        shutil.rmtree(pod.cache.parent)


@pytest.mark.parametrize("adopting", [False, True])
def test_a_process_killed_at_any_step_of_its_start_harms_nobody(lab, adopting):
    for pod, worker in pods_at_each_step(lab, adopting):
        worker.kill()
        assert_room(pod.worker(context_mib=2), 98 * MIB)


def test_a_process_stopped_at_any_step_of_its_start_blocks_nobody(lab):
    for pod, worker in pods_at_each_step(lab, adopting=False):
        allocate(pod.worker(context_mib=2), 50 * MIB)
        worker.resume()
        assert worker.receive() == 0
        assert nvml_memory(worker) == (100 * MIB, 48 * MIB, 52 * MIB)


def joins_at_once(worker):
    """False if it is still in cuInit, and has begun to poll."""

    def naps():
        return worker.process.num_ctx_switches().voluntary

    worker.address("cuInit")
    enough = naps() + 5
    worker.send("cuInit", 0)
    wait_for(lambda: worker.finished() or naps() > enough)
    return worker.finished() and worker.receive() == 0


def test_nobody_joins_a_file_that_is_still_being_adopted(lab):
    for pod, worker in pods_at_each_step(lab, adopting=True):
        rival = pod.process(context_mib=2)
        early = joins_at_once(rival)
        if early:
            allocate(rival.use_device(), 50 * MIB)
        worker.resume()
        assert worker.receive() == 0
        if not early:
            assert rival.receive() == 0
            allocate(rival.use_device(), 50 * MIB)
        assert nvml_memory(worker) == (100 * MIB, 48 * MIB, 52 * MIB)


def test_a_crowd_starts_with_no_queue(lab):
    """The limit has room for each context at the estimate, which is all that is known yet."""
    pod, count = lab.pod("100g"), 300
    crowd = [pod.process() for _ in range(count)]
    for worker in crowd:
        worker.send("cuInit", 0)
    assert [worker.receive() for worker in crowd] == [0] * count
    assert hami.Monitor(pod.cache.read_bytes()).pids() == {worker.pid for worker in crowd}
    # All are inside the driver together, so nothing of ours has put them in a queue.
    with lab.sim.delay("cuDevicePrimaryCtxRetain", 600) as rule:
        for worker in crowd:
            worker.send("cuDevicePrimaryCtxRetain", U64(), 0)
        wait_for(lambda: rule.hits, count)


def test_a_crowd_of_first_contexts_passes_the_limit_by_one_at_most(lab):
    pod = lab.pod("2000m")
    crowd = [pod.process() for _ in range(24)]
    for worker in crowd:
        worker.cuInit(0)
    with lab.sim.delay("cuDevicePrimaryCtxRetain", 0.3, late=True):
        for worker in crowd:
            worker.send("cuDevicePrimaryCtxRetain", U64(), 0)
        most = 0
        while not all(worker.finished() for worker in crowd):
            most = max(most, lab.sim.truth().cards[0].used)
    assert [worker.receive() for worker in crowd].count(0) == 2000 * MIB // CONTEXT
    assert 2000 * MIB - CONTEXT < most <= 2000 * MIB + CONTEXT


def test_a_context_that_may_not_fit_waits_for_the_size_of_the_first(lab):
    """It waits for 2 s at most, which a busy host can use up."""
    pod = lab.pod("400m")
    first, second = pod.process(), pod.process()
    first.cuInit(0)
    second.cuInit(0)
    with lab.sim.delay("cuDevicePrimaryCtxRetain", 0.3, late=True) as rule:
        first.send("cuDevicePrimaryCtxRetain", U64(), 0)
        wait_for(lambda: rule.hits, 1)
        began = time.monotonic()
        second.send("cuDevicePrimaryCtxRetain", U64(), 0)
        assert (first.receive(), second.receive()) == (0, OUT_OF_MEMORY)
        assert rule.hits == 1 or time.monotonic() - began > 2


def test_a_context_below_the_estimate_gets_its_try_if_the_first_never_ends(lab):
    pod = lab.pod("400m")
    stuck = pod.process(context_mib=100)
    stuck.cuInit(0)
    with lab.sim.delay("cuDevicePrimaryCtxRetain", 600, times=1) as rule:
        stuck.send("cuDevicePrimaryCtxRetain", U64(), 0)
        wait_for(lambda: rule.hits, 1)
        pod.worker(context_mib=100)
        assert pod.held() == 100 * MIB


def test_a_start_takes_no_context_of_ours(lab):
    pod = lab.pod("4g")
    start_together([pod.process(nvml_pids="host") for _ in range(4)])
    calls = lab.sim.truth().calls
    assert sum(calls[name] for name in calls if "CtxCreate" in name or "CtxRetain" in name) == 4
    assert pod.charged() == 4 * CONTEXT


def test_a_slice_with_no_slot_left_says_so(lab):
    pod = lab.pod("1g")
    pod.worker().exit()
    with pod.cache.open("r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX, 0, 2040448)
        worker = pod.process()
        assert worker.call("cuInit", 0) != 0
    assert "1024 processes" in worker.output()
    assert_room(worker.use_device(), GIB - CONTEXT)


@pytest.mark.parametrize("lack", ["NO_OFD_LOCKS", "NO_DONTFORK"])
def test_on_a_sandboxed_kernel(lab, lack):
    kernel = compile_c(Path(__file__).with_name("sandbox.c"), f"-D{lack}", name="sandbox.so")
    pod = lab.pod("1g", library=f"{paths.library()}:{kernel}")
    first, second = pod.worker(), pod.worker()
    allocate(first, 400 * MIB)
    assert nvml_memory(first.fork())[2] == nvml_memory(first)[2] == 2 * CONTEXT + 400 * MIB
    assert_room(second, GIB - 2 * CONTEXT - 400 * MIB)
    first.kill()
    assert_room(second, GIB - CONTEXT)
    assert second.peek(second.address("refusals"), INT) > 0
