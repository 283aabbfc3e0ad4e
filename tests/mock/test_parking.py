"""Parking on the real libcuda. test_rehearsal.py parks PyTorch, and runs the eight notebooks."""

import subprocess

import pytest

from hamipy import paths
from hamipy.slice import ParkError, park, resume
from tests.coordinator.running import Daemon
from tests.support import INT, MIB, U64, compile_c, cuda, download, wait_for
from tests.support.commands import HAMIPY, hamipy
from tests.support.cuda import allocate
from tests.support.parking import (
    ON,
    SCRATCH,
    ask_for_secret,
    assert_answered,
    assert_intact,
    notebook,
    stages,
    wait_for_stage,
)

# It holds the driver's own thread, which makes the requests of a restore, for as long as asked.
HOLDER = """
#include <dlfcn.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>
static volatile int held, holding;
int hold(int on) { held = on; return holding; }
int ioctl(int fd, unsigned long request, void *argument) {
    char name[16];
    while (held && !prctl(PR_GET_NAME, name) && !strncmp(name, "cuda0", 5))
        holding = 1, usleep(1000);
    return ((int (*)())dlsym(RTLD_NEXT, "ioctl"))(fd, request, argument);
}
"""


def used(mock, card=0):
    return mock.ledger().cards[card].used


def coordinator(mock, root):
    return Daemon(root, "--park-idle", "1h", **mock.sim.env)


def holdable(mock):
    return mock.pod("1000m", library=f"{paths.library()}:{compile_c(HOLDER, name='h.so')}", **ON)


def hold_its_restore(worker, second):
    park(worker.pod.cache)
    second.call("hold", 1)
    ask_for_secret(worker)
    wait_for(lambda: second.call("hold", 1), 1)


def take_the_rest(worker, but=0):
    """Fill the card, as near as a worker can."""
    room = allocate(worker, but) if but else None
    pointers = [pointer for size in (1024, 64, 2) for pointer in cuda.fill(worker, size * MIB)]
    room and worker.cuMemFree_v2(room)
    return pointers


def test_the_drivers_own_lock_lets_calls_through_that_then_crash(mock):
    """This is why a slice must opt in, and why every call passes a gate."""
    worker = mock.bare().worker()
    worker.call("prctl", 4, 0)  # no core dump
    event = worker.cuEventCreate(U64, 0)
    worker.cuEventRecord(event, 0)
    worker.cuCheckpointProcessLock(worker.pid, None)
    worker.cuCheckpointProcessCheckpoint(worker.pid, None)
    assert worker.call("cuMemGetInfo_v2", U64, U64) == 304
    with pytest.raises(EOFError):
        worker.cuEventQuery(event)


def test_each_kind_of_memory_leaves_the_card_and_comes_back(mock):
    mock.machine(cards=2, context_overhead=38 * MIB)
    pod = mock.pod("1000m", cores=50, **ON)
    worker, other = notebook(pod, route="resolver"), notebook(pod, device=1)
    mapped = cuda.map_handle(worker, cuda.create(worker, 4 * MIB), 4 * MIB)
    worker.cuMemSetAccess(mapped, 4 * MIB, cuda.packed("3i", 1, 0, 3), 1)
    places = [mapped, worker.cuMemAllocAsync(U64, 4 * MIB, 0)]
    for place in places:
        worker.cuMemcpyHtoD_v2(place, U64(place), 8)
    event = worker.cuEventCreate(U64, 0)
    worker.cuEventRecord(event, 0)
    before = [(used(mock, n), card.by_kind) for n, card in enumerate(pod.read().cards)]
    for _ in range(2):
        cards = park(pod.cache).cards
        assert [(used(mock, n), card.used) for n, card in enumerate(cards)] == [(0, 0)] * 2
        assert [card.parked + SCRATCH for card in cards] == [size for size, _ in before]
        worker.cuEventQuery(event)
        assert [worker.cuMemcpyDtoH_v2(U64, place, 8) for place in places] == places
        assert_intact(worker, other)
        assert [(used(mock, n), card.by_kind) for n, card in enumerate(pod.read().cards)] == before
    worker.cuMemFree_v2(worker.place - 10 * MIB)
    assert pod.charged() == used(mock) == before[0][0] - 20 * MIB
    assert worker.output() == other.output() == ""


def test_the_fallback_is_refused(mock):
    worker = notebook(mock.pod("1000m", HAMIPY_MEMORY_PATH="api", **ON))
    with pytest.raises(ParkError, match="on the fallback, where its room could not be secured"):
        park(worker.pod.cache)
    assert "Parking does not work here" in hamipy(worker.pod, "doctor")


def test_a_full_slice_on_a_full_card(mock):
    pod = mock.pod("300m", **ON)
    worker = notebook(pod)
    cuda.fill(worker, 2 * MIB)
    take_the_rest(mock.pod().worker())
    whole = mock.ledger().cards[0].total
    assert (pod.charged(), used(mock)) == (300 * MIB, whole)
    park(pod.cache)
    assert used(mock) == whole - 300 * MIB
    assert_intact(worker)
    assert (pod.charged(), pod.read().cards[0].peak, used(mock)) == (300 * MIB, 300 * MIB, whole)


@pytest.mark.parametrize("has_library", [True, False])
def test_a_neighbour_that_grows_during_the_restore_cannot_take_its_room(mock, has_library):
    mock.machine(context_overhead=38 * MIB)
    worker = notebook(holdable(mock), 100)
    second, neighbour = worker.thread(), (mock.pod() if has_library else mock.bare()).worker()
    hold_its_restore(worker, second)
    take_the_rest(neighbour)
    second.call("hold", 0)
    assert_answered(worker)
    assert worker.output() == ""


def test_a_restore_that_meets_a_full_card_all_the_same_waits_and_loses_nothing(mock):
    worker = notebook(holdable(mock))
    second, held = worker.thread(), used(mock)
    hold_its_restore(worker, second)
    second.call("nvmock_refuse_video", 1)
    second.call("hold", 0)
    wait_for(lambda: "parked, and waits" in worker.output())
    assert (worker.finished(0.2), stages(worker.pod)) == (False, ["returning"])
    second.call("nvmock_refuse_video", 0)
    assert_answered(worker)
    assert worker.pod.charged() == used(mock) == held


def test_the_coordinator_helps_a_restore_whose_room_was_taken(mock):
    """On a card with just enough room, the restore's own few MiB cannot be held for it."""
    root, library = mock.folder / "vgpu", holdable(mock).variables["LD_PRELOAD"]
    idle = notebook(mock.pod_in(root, "idle", **ON))
    worker = notebook(mock.pod_in(root, "waker", library=library, **ON), 200)
    second, thief = worker.thread(), mock.pod_in(root, "thief", None).worker()
    take_the_rest(thief)
    hold_its_restore(worker, second)
    assert take_the_rest(thief)
    second.call("hold", 0)
    wait_for(lambda: "parked, and waits" in worker.output())
    with coordinator(mock, root):
        assert_answered(worker)
    thief.kill()
    assert_intact(idle)


def test_wakers_and_a_grower_race_for_one_room(mock):
    pods = [mock.pod("1000m", **ON) for _ in range(3)]
    workers = [notebook(pod, 100) for pod in pods]
    for pod in pods:
        park(pod.cache)
    grower = mock.pod().worker()
    take_the_rest(grower, but=300 * MIB)
    for _ in range(2):
        waiting = list(workers)
        for worker in waiting:
            ask_for_secret(worker)
        while waiting:
            cuda.drain(grower, cuda.fill(grower, 16 * MIB))
            for worker in [worker for worker in waiting if worker.finished(0.002)]:
                assert_answered(worker)
                waiting.remove(worker)
                park(worker.pod.cache)


@pytest.mark.parametrize("fate", ["kill", "stop"])
@pytest.mark.parametrize("stage", ["leaving", "returning"])
def test_a_process_is_killed_or_stopped_inside_the_driver(mock, stage, fate):
    pod = holdable(mock)
    victim, survivor = notebook(pod), notebook(pod)
    second, each = victim.thread(), used(mock) // 2
    stage == "leaving" or park(pod.cache)
    second.call("hold", 1)
    with pytest.raises(ParkError, match="it is not done"):
        (park if stage == "leaving" else resume)(pod.cache, timeout=0.5)
    wait_for(lambda: second.call("hold", 1), 1)
    wait_for_stage(victim, stage)
    getattr(victim, fate)()
    assert_intact(survivor)
    if fate == "stop":
        victim.resume()
        second.call("hold", 0)
        assert_intact(victim)
    wait_for(lambda: (pod.charged(), used(mock)), (each * (1 + (fate == "stop")),) * 2)


def test_a_constructor_that_holds_the_loader_can_wake_it(mock):
    source = "static void __attribute__((constructor)) start(void) { ((int (*)(void))%d)(); }"
    worker = notebook(mock.pod("1000m", **ON))
    library = compile_c(
        source.replace("%d", f"{worker.address('cuCtxSynchronize')}UL"), name="c.so"
    )
    park(worker.pod.cache)
    worker.dlopen(library)
    assert stages(worker.pod) == ["awake"]


def test_a_program_that_is_linked_against_libcuda(mock):
    source = """#include <cuda.h>
        #include <stdio.h>
        int main(void) { CUcontext context; CUevent event;
            cuInit(0); cuDevicePrimaryCtxRetain(&context, 0); cuCtxSetCurrent(context);
            cuEventCreate(&event, 0); cuEventRecord(event, 0); puts("ready"); fflush(stdout);
            getchar(); return cuEventQuery(event); }"""
    pod = mock.pod("1000m", **ON)
    for binding in ("lazy", "now"):
        program = compile_c(source, paths.sim_dir() / "libcuda.so.1", f"-Wl,-z,{binding}")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        mock.children.append(child := subprocess.Popen(program, env=pod.environment(), **pipes))
        assert child.stdout.readline() == b"ready\n"
        park(pod.cache)
        child.communicate(b"\n", timeout=30)
        assert child.returncode == 0


SHARING = {
    # After this one the driver's checkpoint would crash the process.
    "cuIpcGetMemHandle": lambda worker: worker.cuIpcGetMemHandle(U64 * 8, allocate(worker, MIB)),
    "cuMemExportToShareableHandle": lambda worker: worker.cuMemExportToShareableHandle(
        INT, cuda.create(worker, 2 * MIB, handles=cuda.EXPORTABLE), 1, 0
    ),
    "managed memory": lambda worker: worker.cuMemAllocManaged(U64, MIB, 1),
}


@pytest.mark.parametrize("cause", SHARING)
def test_shared_and_managed_memory_are_refused(mock, cause):
    worker = notebook(mock.pod("1000m", **ON), route="resolver")
    SHARING[cause](worker)
    with pytest.raises(ParkError, match=cause):
        park(worker.pod.cache)
    assert_intact(worker)


def test_the_doctor_and_the_command_agree_on_each_driver(mock, driver):
    pod = mock.pod("1000m", **ON)
    worker, works = notebook(pod), driver == "595"
    assert ("Parking works here" in pod.run(*HAMIPY, "doctor").stdout) == works
    said = hamipy(pod, "park", status=0 if works else 2)
    assert ("The slice was parked" if works else "without the checkpoint calls") in said
    assert_intact(worker)


def test_the_coordinator_makes_room_for_a_call_with_no_hook_and_spares_a_strangers_card(mock):
    root = mock.folder / "vgpu"
    idle = notebook(mock.pod_in(root, "idle", **ON))
    asker = mock.pod_in(root, "asker", None).worker()
    stranger = mock.bare().worker()
    take_the_rest(asker)
    with coordinator(mock, root) as daemon:
        assert not cuda.fits(asker, 100 * MIB)
        assert "has a process without hamipy" in daemon.output()
        assert stages(idle.pod) == ["awake"]
        stranger.kill()
    take_the_rest(asker)
    with coordinator(mock, root):
        for _ in range(200):
            asker.cuStreamCreate(U64, 1)
        graph = asker.cuGraphCreate(U64, 0)
        asker.cuGraphAddEmptyNode(U64, graph, None, 0)
        cuda.instantiate(asker, graph)
        assert stages(idle.pod) == ["parked"]


def test_pytorch_ends_without_waking(mock):
    pod = mock.pod("1000m", **ON)
    program = "import torch; x = torch.ones(9, 9).cuda(); x @ x; print(flush=True); input()"
    command = [download("frameworks") / "bin/python", "-c", program]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    mock.children.append(child := subprocess.Popen(command, env=pod.environment(), **pipes))
    child.stdout.readline()
    park(pod.cache)
    assert child.communicate(b"\n", timeout=30) == (b"", b"")
    assert (child.returncode, pod.read().parking.wakes) == (0, 0)
