"""`--park-idle`, and what the commands and the views say of a parked slice."""

import json
import os
import time

import pytest

from hamipy.coordinator.parker import Tenant, has_stranger
from hamipy.nvml import CardInfo
from hamipy.slice import CacheFile, park
from tests.coordinator.files import HamiFile
from tests.coordinator.running import Daemon
from tests.support import MIB, U64, cuda, wait_for
from tests.support.commands import hamipy, host
from tests.support.cuda import allocate
from tests.support.parking import (
    ON,
    ask_for_secret,
    assert_answered,
    assert_intact,
    notebook,
    stages,
    wait_for_stage,
)


class Node:
    def __init__(self, lab):
        lab.machine(cards=(8192,))
        self.lab, self.root = lab, lab.folder / "vgpu"

    def pod(self, name, **variables):
        return self.lab.pod_in(self.root, name, "8000m", **variables)

    def notebook(self, name, mib=2000):
        return notebook(self.pod(name, **ON), mib)

    def coordinator(self, idle="1h", *options):
        return Daemon(self.root, "--park-idle", idle, *options, **self.lab.sim.env)


@pytest.fixture
def node(lab):
    return Node(lab)


def stages_of(*workers):
    return [stage for worker in workers for stage in stages(worker.pod)]


def call_and_be_seen(worker):
    now = time.monotonic()
    worker.cuCtxGetCurrent(U64)
    with CacheFile(worker.pod.cache) as file:
        wait_for(lambda: file.pulse().called_at > now)


def test_only_an_opted_in_slice_that_is_idle_for_long_enough_is_parked(node):
    plain = notebook(node.pod("plain"))
    with node.coordinator("1s", "--observe") as daemon:
        began = time.monotonic()
        idle, polling = node.notebook("idle"), node.notebook("polling")
        wait_for(lambda: polling.cuCtxGetCurrent(U64) and stages(idle.pod), ["parked"])
        assert time.monotonic() - began > 1
        assert (stages_of(plain, polling), polling.pod.read().parking.order) == ([None, "awake"], 0)
        assert "parking idle_main, which has been idle" in daemon.output()
        assert_intact(idle)
        wait_for_stage(idle, "parked")


def test_an_allocation_parks_as_few_as_it_needs_longest_idle_first(node):
    workers = [node.notebook(name) for name in "abc"]
    asker = node.pod("asker").worker()
    for index in (1, 0, 2):
        time.sleep(0.3)
        call_and_be_seen(workers[index])
    with node.coordinator():
        assert not cuda.fits(asker, 7900 * MIB), "the limit refuses it"
        held = allocate(asker, 1000 * MIB)
        assert stages_of(*workers) == ["awake"] * 3
        allocate(asker, 4000 * MIB)
        assert stages_of(*workers) == ["parked", "parked", "awake"]
        asker.cuMemFree_v2(held)
        assert_intact(workers[1])
        assert stages_of(*workers) == ["parked", "awake", "parked"]
    assert [one.cause for one in asker.pod.read().failures] == ["slice"]


def test_a_request_that_is_inside_the_driver_is_not_counted_twice(node):
    """Its slice is charged for each attempt, while the card has given nothing."""
    busy, asker = node.notebook("busy", 3000), node.pod("asker").worker()
    node.lab.sim.delay("cuMemAlloc", 0.5, pid=asker.pid)
    with node.coordinator():
        call_and_be_seen(busy)
        allocate(asker, 7000 * MIB)
    assert stages(busy.pod) == ["parked"]


def test_nothing_is_parked_for_what_could_never_fit(node):
    idle, asker = node.notebook("idle"), node.pod("asker").worker()
    notebook(node.pod("plain"), 3000)
    with node.coordinator():
        assert not cuda.fits(asker, 5000 * MIB)
        assert idle.pod.read().parking.order == 0
    assert [one.cause for one in asker.pod.read().failures] == ["card"]


def test_a_slice_that_refuses_is_passed_over(node):
    odd = node.notebook("odd", 3000)
    odd.cuMemAllocManaged(U64, MIB, 1)
    time.sleep(0.3)
    other, asker = node.notebook("other", 3000), node.pod("asker").worker()
    with node.coordinator():
        allocate(asker, 3000 * MIB)
        assert stages_of(odd, other) == ["awake", "parked"]
        assert not cuda.fits(asker, 3000 * MIB)
    assert "refused the last order to park: process" in hamipy(odd.pod, "why").replace(
        "\n" + " " * 10, " "
    )


def test_one_that_keeps_refusing_does_not_keep_an_allocation_waiting(node):
    odd, busy = node.notebook("odd", 3000), node.notebook("busy", 3000)
    odd.cuMemAllocManaged(U64, MIB, 1)
    asker = node.pod("asker").worker()
    with node.coordinator():
        call_and_be_seen(busy)
        asker.send("cuMemAlloc_v2", U64(), 3000 * MIB)
        for tick in range(200):
            (busy if tick % 20 else odd).cuCtxGetCurrent(U64)
            if asker.finished(0.1):
                break
        assert (asker.finished(), asker.receive()) == (True, cuda.OUT_OF_MEMORY)


def test_an_error_that_the_card_did_not_cause_parks_nobody(node):
    idle, asker = node.notebook("idle"), node.pod("asker").worker()
    node.lab.sim.fail("cuMemAlloc", times=None, pid=asker.pid)
    with node.coordinator():
        assert not cuda.fits(asker, 100 * MIB)
    assert idle.pod.read().parking.order == 0


def test_a_slice_that_also_uses_a_strangers_card_is_passed_over(node):
    node.lab.machine(cards=(8192, 8192))
    node.lab.bare().worker(device=1)
    wide = node.notebook("wide", 3000).use_device(1)
    time.sleep(0.3)
    other, asker = node.notebook("other", 3000), node.pod("asker").worker()
    with node.coordinator():
        allocate(asker, 3000 * MIB)
    assert stages_of(wide, other) == ["awake", "parked"]


def test_two_slices_of_two_processes_that_all_call_at_once(node):
    workers = []
    for name in "ab":
        pod = node.pod(name, **ON)
        workers += [notebook(pod, 3000), notebook(pod, 3000)]
        park(pod.cache)
    with node.coordinator():
        for index in (0, 2, 1, 3):
            ask_for_secret(workers[index])
        for worker in workers:
            assert_answered(worker)


def test_eight_notebooks_that_all_call_at_once(node):
    with node.coordinator():
        workers = [node.notebook(f"n{number}", 3072) for number in range(8)]
        for worker in workers:
            ask_for_secret(worker)
        for worker in workers:
            assert_answered(worker)


def test_nothing_is_parked_on_a_card_with_a_stranger(node):
    stranger = node.lab.bare().worker()
    idle, asker = node.notebook("idle", 5000), node.pod("asker").worker()
    with node.coordinator("1s") as daemon:
        assert not cuda.fits(asker, 4000 * MIB)
        assert idle.pod.read().parking.order == 0
        assert "card 0 has a process without hamipy, so nothing is parked" in daemon.output()
        stranger.kill()
        wait_for_stage(idle, "parked")


def test_a_stranger_is_told_by_number_or_by_size(node):
    ours = node.notebook("ours", 100).pod.read()
    theirs = HamiFile(node.root / "containers/core_main/x.cache")
    theirs.fill_hami_slot(0, 7, 300 * MIB, 0)
    tenants = [Tenant(None, one, one.cards[0]) for one in (ours, theirs.read())]
    known = ours.cards[0].used

    def judged(used, *sizes):
        processes = tuple(enumerate(sizes))
        return has_stranger(CardInfo(0, "", "", used=used, processes=processes), tenants)

    assert not judged(known + 20 * MIB, known)
    assert not judged(known)
    assert not judged(known, None, 0)
    assert judged(known, known, None)
    assert judged(known + 300 * MIB)


@pytest.mark.parametrize("fate", ["kill", "stop"])
def test_the_coordinator_is_killed_or_stopped_while_it_makes_room(node, fate):
    first, second = node.notebook("first", 3000), node.notebook("second", 3000)
    asker, pointer = node.pod("asker").worker(), U64()
    node.lab.sim.delay("cuCheckpointProcessCheckpoint", 0.5)
    with node.coordinator() as daemon:
        asker.send("cuMemAlloc_v2", pointer, 7000 * MIB)
        wait_for(lambda: "leaving" in stages_of(first, second))
        daemon.process.send_signal({"kill": 9, "stop": 19}[fate])
        assert asker.receive() == cuda.OUT_OF_MEMORY
        assert sorted(stages_of(first, second)) == ["awake", "parked"]
        assert_intact(first, second)


def test_a_full_card_is_refused_at_once_unless_a_coordinator_may_park_somebody(node):
    notebook(node.pod("plain"), 5000)
    asker, sign = node.pod("asker").worker(), node.lab.sim.path.with_name("hamipy.parking")

    def attempts():
        with node.lab.sim.delay("cuMemAlloc", 1e-6, pid=asker.pid) as calls:
            assert not cuda.fits(asker, 5000 * MIB)
            return calls.hits

    with node.coordinator() as daemon:
        assert attempts() == 1
        node.notebook("idle", 100)
        wait_for(lambda: attempts() > 1)
        daemon.stop()
    assert (sign.exists(), attempts()) == (False, 1)
    sign.touch()
    os.utime(sign, (time.time() - 5,) * 2)
    assert attempts() == 1


def test_the_commands_and_the_views(node):
    worker, shell = node.notebook("web", 100), host(node.lab)
    where = "--root", node.root, "--pod", "web"
    said = hamipy(shell, "park", *where)
    assert "The slice was parked" in said
    assert "It has 0 MiB on the GPU, and 356 MiB in host memory." in said
    with Daemon(node.root, **node.lab.sim.env) as daemon:
        names = "hamipy_parked_bytes", "hami_vgpu_memory_used_bytes", "hamipy_wakes_total"
        assert [*map(daemon.page().value, names)] == [356 * MIB, 0, None]
        for words in (("smi",), ("top",), ("why",)):
            assert "356MiB parked in host memory" in " ".join(hamipy(worker.pod, *words).split())
        for words in (("smi", "--node"), ("top", "--node")):
            assert "356MiB parked" in hamipy(shell, *words, "--root", node.root)
        assert "Speed on card 0: parked" in hamipy(shell, "why", *where)
        [card] = json.loads(hamipy(worker.pod, "smi", "--json"))["cards"]
        assert card["parking"] == {"parked": 356 * MIB, "wakes": 0, "wake_seconds": None}
        assert (card["memory"]["used"], card["memory"]["free"]) == (0, (8000 - 356) * MIB)
        assert stages(worker.pod) == ["parked"], "a view wakes nobody"

        node.lab.sim.delay("cuCheckpointProcessRestore", 0.3)
        said = hamipy(worker.pod, "resume")
        assert "1 copying to the card" in said
        assert "The slice is awake" in said
        assert "the latest wake-up took 0." in hamipy(worker.pod, "smi")
        assert [*map(daemon.page().value, names)] == [0, 364 * MIB, 1]
        assert 0.3 <= daemon.page().value("hamipy_last_wake_seconds") < 10


def test_why_names_the_room_that_a_call_waits_for(node):
    worker = node.notebook("web", 100)
    park(worker.pod.cache)
    with node.lab.sim.add_neighbour(8000):
        ask_for_secret(worker)
        assert "waiting for 364MiB of the card" in " ".join(hamipy(worker.pod, "why").split())


def test_the_doctor(node):
    def says(pod, *words, **settings):
        return " ".join(hamipy(pod, "doctor", *words, **settings).split())

    pod = node.lab.pod("1000m")
    assert "works here for a slice with HAMIPY_PARK=on" in says(pod)
    assert "this slice has opted in" in says(pod, **ON)
    old = says(pod, driver_version=12040, status=1, **ON)
    assert "warn parking Parking does not work here: this driver lacks the checkpoint calls" in old
    assert "Did you mean HAMIPY_PARK?" in says(pod, HAMIPY_PARKS="on", status=1)


def test_mistakes(node):
    shell = host(node.lab)
    for words, complaint in {
        "park": "this is not inside a slice",
        "resume --cache missing.cache": "No such file",
        "park --timeout soon": "not a duration",
        "coordinator --park-idle 0": "at least 1s",
        "run --parkable --queue default -- true": "it has no --parkable",
    }.items():
        assert complaint in hamipy(shell, *words.split(), status=2)
    assert "HAMIPY_PARK=on\n" in hamipy(shell, "run", "--parkable", "--", "env")
    assert "--env=HAMIPY_PARK=on" in hamipy(shell, "docker-args", "--parkable")
