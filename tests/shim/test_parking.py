"""Parking, on the simulator. tests/mock/test_parking.py has what only the real libcuda shows."""

import ctypes
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest
from hamipy._native import lib

from hamipy import GpuSlice, paths
from hamipy.slice import CacheFile, LimitError, ParkError, load_config, park, resume
from hamipy.slice.parking import give_order
from tests.coordinator.files import HamiFile
from tests.support import INT, MIB, U32, U64, OutOfMemory, compile_c, cuda, require, wait_for
from tests.support.commands import HAMIPY, host, inside
from tests.support.container import UNSHARE, has_namespaces
from tests.support.cuda import CONTEXT, allocate
from tests.support.drivers import driver_without
from tests.support.parking import (
    EACH,
    ON,
    SCRATCH,
    ask_for_secret,
    assert_answered,
    assert_intact,
    notebook,
    stages,
    wait_for_stage,
)

CALLS_FOR_ROOM = 2031656
"""Where the cache file counts them."""


@pytest.fixture
def pod(lab):
    lab.machine(cards=(2048,))
    return lab.pod("1000m", **ON)


def order_to_park(pod):
    with CacheFile(pod.cache, write=True) as file:
        give_order(file, file.read())


def threads(worker):
    return {path.read_text().strip() for path in Path(f"/proc/{worker.pid}/task").glob("*/comm")}


def test_a_slice_that_has_not_opted_in_pays_nothing_and_is_refused(lab):
    pod = lab.pod("1000m")
    worker = notebook(pod)
    assert (pod.held(), "hamipy-parker" in threads(worker)) == (EACH, False)
    opted_in = notebook(pod, **ON)
    wait_for(lambda: "hamipy-parker" in threads(opted_in))
    with pytest.raises(ParkError, match=f"process {worker.pid} has not opted in.*HAMIPY_PARK=on"):
        park(pod.cache)


def test_the_variable(lab):
    def parkable(word):
        return load_config({"HAMIPY_PARK": word}, lab.folder)[0].parkable

    assert list(map(parkable, ("", "off", "0", "False", "on", "1", '"TRUE"'))) == [0] * 4 + [1] * 3
    with pytest.raises(LimitError, match="HAMIPY_PARK must be on or off"):
        parkable("10m")


def test_all_park_and_all_wake_at_a_call_or_by_resume(pod):
    first, *others = (notebook(pod) for _ in range(3))
    bystander, lines = pod.process(), []
    bystander.cuInit(0)
    pod.sim.delay("cuCheckpointProcessCheckpoint", 0.3, times=3)
    assert park(pod.cache, progress=lines.append).cards[0].parked == 3 * EACH
    assert "of 3 processes parked" in lines[0]
    assert park(pod.cache).cards[0].parked == 3 * EACH
    assert_intact(first)
    wait_for(lambda: stages(pod), ["awake"] * 4)
    assert park(pod.cache).cards[0].used == 0
    assert resume(pod.cache).cards[0].used == pod.held() == 3 * (EACH + SCRATCH)
    assert_intact(first, *others)
    assert resume(pod.cache).parking.wakes == 6


def test_none_wakes_until_there_is_room_for_all(pod):
    first, second = notebook(pod), notebook(pod)
    park(pod.cache)
    with pod.sim.add_neighbour(2048 - 400):
        ask_for_secret(first)
        wait_for(lambda: pod.read().cards[0].room_awaited, 2 * (EACH + SCRATCH))
        second.kill()
        assert_answered(first)


def test_an_order_that_another_replaces_is_no_success(pod):
    worker = notebook(pod)
    pod.sim.delay("cuCheckpointProcessLock", 0.3, times=1)
    with CacheFile(pod.cache, write=True) as file, pytest.raises(ParkError, match="another order"):
        park(file, progress=lambda _: give_order(file, file.read(), lib.HS_WAKE))
    assert_intact(worker)


def test_a_look_up_that_holds_the_loaders_lock_does_not_wait_for_our_thread(pod):
    """As threadpoolctl makes them."""
    source = """#include <dlfcn.h>
        #include <link.h>
        #include <unistd.h>
        static int look(struct dl_phdr_info *info, size_t size, void *libc) {
            usleep(500000);
            return dlsym(libc, "getpid") != 0; }
        int walk(void) { return dl_iterate_phdr(look, dlopen("libc.so.6", RTLD_LAZY)); }"""
    worker = notebook(pod)
    assert worker.call(worker.dlsym(worker.dlopen(compile_c(source, name="w.so")), "walk")) == 1


def test_on_two_cards_it_waits_for_the_one_that_is_full(lab):
    lab.machine(cards=(1024, 1024))
    pod = lab.pod("1000m", **ON)
    worker = notebook(pod, device=1).use_device(0)
    assert [card.parked for card in park(pod.cache).cards] == [CONTEXT, EACH]
    with lab.sim.add_neighbour(900, card=1):
        ask_for_secret(worker)
        wait_for(lambda: [card.room_awaited for card in pod.read().cards], [0, EACH + SCRATCH])
        assert pod.held(0) == pod.held(1) == 0
    assert_answered(worker)


@pytest.mark.parametrize("limit", ["1000m", None], ids=["slice", "card"])
def test_with_no_room_left_it_parks_and_comes_back(lab, limit):
    lab.machine(cards=(2048,))
    pod = lab.pod(limit, **ON)
    worker = notebook(pod)
    cuda.fill(worker, 2 * MIB)
    held = pod.held()
    assert held == (1000 if limit else 2048) * MIB
    assert park(pod.cache).cards[0].used == pod.held() == 0
    assert_intact(worker)
    assert pod.held() == pod.charged() == held


def test_what_is_parked_keeps_its_part_of_the_limit(pod):
    worker = notebook(pod, 400)
    park(pod.cache)
    newcomer = pod.worker()
    cuda.fill(newcomer, 2 * MIB)
    assert pod.held() == 1000 * MIB - CONTEXT - 400 * MIB
    assert_intact(worker)
    assert pod.held() == pod.charged() == 1000 * MIB


def test_a_call_waits_for_room_with_one_line(pod):
    worker = notebook(pod)
    second = worker.thread()
    park(pod.cache)
    with pod.sim.add_neighbour(2048 - 283):
        with pytest.raises(ParkError, match=r"after 0\.3 s, and goes on: .*1 waiting for room"):
            resume(pod.cache, timeout=0.3)
        ask_for_secret(worker)
        second.send("cuInit", 0)
        assert not worker.finished(0.5)
    assert_answered(worker)
    assert second.receive() == 0
    [line] = worker.output().splitlines()
    assert "parked, and waits until 284 MiB of device 0" in line
    assert pod.read().parking.wake_seconds > 0.5
    assert pod.read().cards[0].room_awaited == 0


def test_an_order_to_park_ends_a_resume_that_waits(pod):
    worker = notebook(pod)
    park(pod.cache)
    with pod.sim.add_neighbour(2000):
        with pytest.raises(ParkError):
            resume(pod.cache, timeout=0.1)
        park(pod.cache)
        wait_for_stage(worker, "parked")
    time.sleep(0.3)
    assert (stages(pod), pod.read().cards[0].room_awaited) == (["parked"], 0)


def test_of_two_that_wake_at_once_one_waits(lab):
    lab.machine(cards=(2048,))
    workers = []
    for _ in range(2):
        workers.append(notebook(lab.pod("2000m", **ON), 1000))
        park(workers[-1].pod.cache)
    lab.sim.delay("cuCheckpointProcessRestore", 0.3)
    for worker in workers:
        ask_for_secret(worker)
    wait_for(lambda: any(worker.finished() for worker in workers))
    winner, loser = sorted(workers, key=lambda worker: not worker.finished())
    assert_answered(winner)
    assert not loser.finished(0.5)
    park(winner.pod.cache)
    assert_answered(loser)


OBSTACLES = {
    "has managed memory": lambda worker: worker.cuMemAllocManaged(U64, MIB, 1),
    "has used cuIpcGetMemHandle": lambda worker: worker.cuIpcGetMemHandle(
        U64 * 8, allocate(worker, MIB)
    ),
    "has used cuMemExportToShareableHandle": lambda worker: worker.cuMemExportToShareableHandle(
        INT, cuda.create(worker, 2 * MIB, handles=cuda.EXPORTABLE), 1, 0
    ),
    "has a kernel or a CUDA call that does not end": lambda worker: cuda.launch(
        worker, cuda.load_kernel(worker, "spin"), nanoseconds=60 * 10**9
    ),
    "is busy": lambda worker: cuda.churn(worker.thread().use_device()),
}


@pytest.mark.parametrize("cause", OBSTACLES)
def test_what_cannot_be_parked_is_refused_before_anything_moves(pod, cause):
    plain, odd = notebook(pod), notebook(pod)
    OBSTACLES[cause](odd)
    pod.sim.delay("cuCheckpointProcessLock", 0.5, pid=plain.pid)  # time for the busy one to call
    moves = pod.sim.delay("cuCheckpointProcessCheckpoint", 0.001)
    with pytest.raises(ParkError, match=f"^cannot park the slice: process {odd.pid} {cause}"):
        park(pod.cache)
    wait_for(lambda: stages(pod), ["awake"] * 2)
    assert moves.hits == 0
    assert_intact(plain)
    assert pod.charged() >= 2 * (EACH + SCRATCH)


def test_drivers_and_slices_that_cannot_park(lab):
    old = driver_without(lab.folder / "old", lambda name: "Checkpoint" in name)
    pods = {
        "a driver without the checkpoint calls": {"LD_LIBRARY_PATH": f"{old}:{paths.sim_dir()}"},
        r"cannot be locked by this driver \(CUDA error 801": {"HAMIPY_SIM_DRIVER_VERSION": 12040},
        "cannot learn the card's free memory": {"HAMIPY_SIM_NVML": "gb10"},
    }
    for cause, variables in pods.items():
        worker = notebook(lab.pod("1000m", **ON | variables))
        with pytest.raises(ParkError, match=cause):
            park(worker.pod.cache)
        assert_intact(worker)
    worker.kill()
    with pytest.raises(ParkError, match="it holds no GPU memory"):
        park(worker.pod.cache)
    HamiFile(lab.folder / "core.cache")
    for order in (park, resume):
        with pytest.raises(Exception, match="HAMi-core"):
            order(lab.folder / "core.cache")


def test_if_one_fails_to_move_the_others_come_back(pod):
    workers = notebook(pod), notebook(pod)
    pod.sim.delay("cuCheckpointProcessCheckpoint", 0.3, pid=workers[1].pid)
    pod.sim.fail("cuCheckpointProcessCheckpoint", 801, pid=workers[1].pid)
    with pytest.raises(ParkError, match=rf"{workers[1].pid} could not be moved .*error 801"):
        park(pod.cache)
    wait_for(lambda: (pod.held(), pod.read().parking.wakes), (2 * (EACH + SCRATCH), 1))
    assert_intact(*workers)


def test_a_restore_that_fails_is_said_and_hangs_nobody(pod):
    worker = notebook(pod)
    park(pod.cache)
    pod.sim.fail("cuCheckpointProcessRestore", 304)
    assert [worker.call("cuCtxSynchronize") for _ in range(2)] == [46, 46]
    assert "could not bring this process back (CUDA error 304)" in worker.output()
    with pytest.raises(ParkError, match=f"process {worker.pid} has lost its GPU memory"):
        resume(pod.cache)
    worker.exit()


CGROUPS = {
    "v2": ("0::/pod/main\n", "pod", "memory.max", "memory.current", "anon 1\n"),
    "v1, in a container": (
        *("5:cpu,cpuacct:/\n4:memory:/kubepods/pod\n0::/\n", "memory"),
        *("memory.limit_in_bytes", "memory.usage_in_bytes", "active_file 1\n"),
    ),
}


@pytest.mark.parametrize("form", CGROUPS)
def test_the_hosts_room(tmp_path, form):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return lib.hs_host_room(bytes(tmp_path))

    groups, folder, limit, used, first = CGROUPS[form]
    folder, total = f"sys/fs/cgroup/{folder}", "total_" * (form != "v2")
    write("proc/self/cgroup", groups)
    assert write("proc/meminfo", "MemTotal: 9 kB\nMemAvailable:    8192 kB\n") == 8 * MIB
    assert write(f"{folder}/{limit}", "max\n") == 8 * MIB
    assert write(f"{folder}/{limit}", "1000\n") == 1000
    assert write(f"{folder}/{used}", "900\n") == 100
    stat = f"{first}{total}inactive_file 20\n{total}active_file 3\n"
    assert write(f"{folder}/memory.stat", stat) == 123


def test_it_is_refused_if_the_cgroup_lacks_room_for_all_of_its_processes(pod):
    require(has_namespaces(), "this user may not make mount namespaces")
    script = """mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory &&
        for file in memory.max memory/memory.limit_in_bytes; do
            echo 524288000 >/sys/fs/cgroup/$file; done && exec "$@" """
    prefix = [*UNSHARE[: UNSHARE.index("--pid")], "sh", "-c", script, "sh"]
    worker = notebook(pod, prefix=prefix)
    park(pod.cache), resume(pod.cache)
    other = notebook(pod)
    with pytest.raises(ParkError, match=r"needs 6\d\d MiB of host memory, .* has 500 left"):
        park(pod.cache)
    assert_intact(worker, other)


STEPS = {"Lock": "preparing", "Checkpoint": "leaving", "Restore": "returning"}


@pytest.mark.parametrize("fate", ["kill", "stop"])
@pytest.mark.parametrize("stage", ["awake", "ready", "parked", "waiting", *STEPS.values()])
def test_a_process_is_killed_or_stopped_at_each_step(pod, stage, fate):
    victim, survivor = notebook(pod), notebook(pod)
    slow = survivor if stage == "ready" else victim
    step = {"ready": "Lock"}.get(stage) or {to: name for name, to in STEPS.items()}.get(stage)
    pod.sim.delay(f"cuCheckpointProcess{step or 'Unlock'}", 0.5 * bool(step), pid=slow.pid, times=1)
    if stage in ("parked", "waiting", "returning"):
        park(pod.cache)
        neighbour = pod.sim.add_neighbour(2000 if stage == "waiting" else 2)
        stage == "parked" or victim.send("cuCtxSynchronize")
    elif stage != "awake":
        order_to_park(pod)
    wait_for_stage(victim, stage)
    getattr(victim, fate)()
    if stage == "awake":
        order_to_park(pod)
    if stage in ("parked", "waiting", "returning"):
        neighbour.release()
    if stage == "returning":
        wait_for_stage(survivor, "awake")
    elif fate == "kill" or stage in ("ready", "leaving"):
        wait_for_stage(survivor, "parked")
    elif stage in ("awake", "preparing"):
        wait_for_stage(survivor, "ready")
    assert_intact(survivor)
    if fate == "stop":
        victim.resume()
        assert stage not in ("waiting", "returning") or victim.receive() == 0
        assert_intact(victim)
    wait_for(pod.held, (EACH + SCRATCH) * (1 + (fate == "stop")))
    assert pod.charged() == pod.held()


def test_a_stopped_process_keeps_the_others_from_parking_and_is_named(pod):
    stopped, other = notebook(pod), notebook(pod)
    stopped.stop()
    with pytest.raises(ParkError, match=f"process {stopped.pid} does not answer"):
        park(pod.cache)
    stopped.resume()
    time.sleep(0.3)
    assert (stages(pod), pod.read().parking.wakes) == (["awake"] * 2, 0)
    assert_intact(stopped, other)


def test_an_order_that_nobody_answers_is_withdrawn(pod, monkeypatch):
    monkeypatch.setattr("hamipy.slice.parking._ANSWER", 0.2)
    worker = notebook(pod)
    worker.stop()
    with pytest.raises(ParkError, match="no process answers"):
        park(pod.cache)
    worker.resume()
    time.sleep(0.3)
    assert stages(pod) == ["awake"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("step", STEPS)
def test_the_command_is_killed_or_stopped_at_each_step(pod, step, number):
    workers = notebook(pod), notebook(pod)
    verb, end = ("resume", "awake") if step == "Restore" else ("park", "parked")
    verb == "park" or park(pod.cache)
    pod.sim.delay(f"cuCheckpointProcess{step}", 0.3, pid=workers[0].pid, times=1)
    command = subprocess.Popen([*HAMIPY, verb, "--cache", pod.cache], stderr=subprocess.DEVNULL)
    pod.lab.children.append(command)
    wait_for_stage(workers[0], STEPS[step])
    command.send_signal(number)
    wait_for(lambda: stages(pod), [end] * 2)
    assert_intact(*workers)


def test_it_ends_and_forks_without_waking_even_on_a_full_card(pod):
    source = """void *context; int cuCtxDestroy_v2(void *); int atexit(void (*)(void));
        static void end(void) { cuCtxDestroy_v2(context); }
        void keep(void *c) { context = c; atexit(end); }"""
    library = compile_c(source, paths.sim_dir() / "libcuda.so.1", name="tidy.so")
    worker = notebook(pod)
    worker.call(worker.dlsym(worker.dlopen(library), "keep"), worker.context)
    park(pod.cache)
    with pod.sim.add_neighbour(2000):
        worker.fork().exit()
        worker.exit()
    assert (pod.read().parking.wakes, pod.read().cards[0].parked, worker.output()) == (0, 0, "")


def test_a_parked_process_follows_a_deleted_cache_file(pod):
    worker = notebook(pod)
    park(pod.cache)
    pod.cache.unlink()
    wait_for(lambda: pod.cache.exists() and any(pod.cache.read_bytes()[:4]))
    wait_for(lambda: [card.parked for card in pod.read().cards], [EACH])
    resume(pod.cache)
    assert_intact(worker)


def test_either_of_two_nested_slices_parks_it(lab):
    outer = lab.pod("2000m")
    made, inner = inside(outer, "1000m", parkable=True)
    with made:
        worker = notebook(inner)
        assert park(outer.cache).cards[0].parked == made.read().cards[0].parked == EACH
        assert made.resume().cards[0].parked == outer.read().cards[0].parked == 0
        assert made.park().cards[0].parked == outer.read().cards[0].parked == EACH
        assert_intact(worker)


def test_gpu_slice_opts_in(lab):
    with GpuSlice("1000m", environment=host(lab).environment(), parkable=True).open() as made:
        assert load_config(made.env)[0].parkable
        assert "--env=HAMIPY_PARK=on" in made.container_arguments()


def test_a_parked_pool_is_not_waited_for(pod):
    worker = notebook(pod)
    cuda.default_pool(worker, caching=True)
    worker.cuMemFreeAsync(worker.cuMemAllocAsync(U64, 300 * MIB, 0), 0)
    worker.cuCtxSynchronize()
    park(pod.cache)
    newcomer = pod.worker()
    with pytest.raises(OutOfMemory):
        allocate(newcomer, 300 * MIB)
    assert struct.unpack_from("I", pod.cache.read_bytes(), CALLS_FOR_ROOM) == (0,)


def test_the_simulators_own_calls(lab):
    worker = notebook(lab.bare())
    other = worker.thread()

    def step(name, arguments=None):
        code = other.call(f"cuCheckpointProcess{name}", worker.pid, arguments)
        return code, other.cuCheckpointProcessGetState(worker.pid, INT), worker.pod.held()

    cuda.launch(worker, cuda.load_kernel(worker, "spin"), nanoseconds=300 * 10**6)
    assert step("Lock", (U32 * 16)(10)) == (600, 0, EACH)
    assert [step("Checkpoint"), step("Lock")] == [(401, 0, EACH), (0, 1, EACH)]
    assert step("Checkpoint") == (0, 2, 0)
    ask_for_secret(worker)
    assert [step("Restore"), worker.finished(0.1)] == [(0, 1, EACH), False]
    assert step("Unlock") == (0, 0, EACH)
    assert_answered(worker)
    step("Lock"), step("Checkpoint")
    with lab.sim.add_neighbour(lab.sim.truth().cards[0].total / MIB - 100):
        assert step("Restore") == (2, 3, 0)
    assert [step("Restore")[0], step("Unlock")[0]] == [304, 401]
    assert other.call("cuCheckpointProcessLock", 1, ctypes.c_void_p) == 801
