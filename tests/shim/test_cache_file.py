"""The file that the library writes is HAMi's, and it starts from whatever it finds there."""

import random
import struct
import time

import pytest

from tests.support import GIB, INT, MIB, U64, hami, wait_for
from tests.support.cuda import CONTEXT, allocate, assert_room, nvml_memory, total


def monitor(pod):
    return hami.Monitor(pod.cache.read_bytes())


def uuids(lab):
    return [card.uuid for card in lab.sim.truth().cards]


def leave(pod, data):
    pod.cache.parent.mkdir(exist_ok=True)
    pod.cache.write_bytes(data)
    return pod.cache.stat().st_ino


def test_hamis_monitors_read_it(lab):
    lab.machine(cards=(8192, 4096))
    pod = lab.pod("1g", cores=30, CUDA_DEVICE_MEMORY_LIMIT_1="2g", CUDA_DEVICE_SM_LIMIT_1="100")
    worker = pod.worker(device=1)
    allocate(worker, 100 * MIB)
    seen = monitor(pod)
    assert seen.uuids == [uuid.encode().ljust(96, b"\0") for uuid in uuids(lab)]
    assert (seen.limits, seen.cores) == ([GIB, 2 * GIB], [30, 100])
    assert (seen.proc_num, seen.pids()) == (1, {worker.pid})
    assert seen.memory(0, card=0) == hami.Memory()
    assert seen.memory(0, card=1) == (CONTEXT, 0, 100 * MIB, 0, CONTEXT + 100 * MIB)
    assert (seen.switch, seen.recent_kernel, seen.priority) == (1, 2, 1)
    assert abs(seen.last_kernel - time.time()) < 60
    assert list(pod.cache.parent.iterdir()) == [pod.cache]
    assert pod.cache.stat().st_mode & 0o777 == 0o666


@pytest.mark.parametrize(("stated", "stored"), [("0", 0), ("1", 1), ("7", 1), ("-3", 0)])
def test_a_priority_never_crashes_a_monitor(lab, stated, stored):
    pod = lab.pod("1g", CUDA_TASK_PRIORITY=stated)
    pod.worker()
    assert monitor(pod).priority == stored


@pytest.mark.parametrize("end", ["exit", "kill"])
def test_a_process_that_has_gone_leaves_no_counter(lab, end):
    pod = lab.pod("2g")
    first, leaver, last = (pod.worker() for _ in range(3))
    allocate(leaver, 500 * MIB)
    getattr(leaver, end)()
    if end == "kill":
        nvml_memory(pod.process())
    assert (monitor(pod).used(), monitor(pod).pids()) == (2 * CONTEXT, {first.pid, last.pid})


def test_a_killed_process_leaves_the_monitors_view_while_the_others_idle(lab):
    pod = lab.pod("2g")
    _, victim = pod.worker(), pod.worker()
    allocate(victim, 500 * MIB)
    victim.kill()
    wait_for(lambda: monitor(pod).memory(1).total, 0)


def test_slots_are_used_again(lab):
    pod = lab.pod("1g")
    for _ in range(5):
        pod.worker().kill()
    assert monitor(pod).proc_num == 1


@pytest.mark.parametrize("name", hami.LAYOUTS)
@pytest.mark.parametrize("stated", [None, "2g"])
def test_hami_cores_file_is_adopted_in_place(lab, name, stated):
    layout, pod = hami.LAYOUTS[name], lab.pod(stated)
    data = hami.new_file(uuids(lab), GIB, cores=30, priority=0, layout=layout)
    for slot, pid in enumerate([1, 0, 99999]):
        hami.write_slot(data, slot, pid, hami.Memory(total=700 * MIB), layout=layout)
    struct.pack_into("i", data, layout.semaphores[0], 0)  # its holder was killed
    inode = leave(pod, data)
    limit = 2 * GIB if stated else GIB
    assert_room(pod.worker(), limit - CONTEXT)
    seen = monitor(pod)
    assert (seen.limits, seen.cores, seen.priority, seen.used()) == ([limit], [30], 0, CONTEXT)
    assert pod.cache.stat().st_ino == inode


def map_as_hami_core(worker, path):
    """Attach as HAMi-core does: rewrite its last byte, and map its structure."""
    fd = worker.call("open", path, 2)
    assert worker.call("pwrite", fd, "", 1, hami.CURRENT.size - 1) == 1
    return worker.call("mmap", None, hami.CURRENT.size - 1, 3, 1, fd, 0, result=U64)


def test_a_file_that_hami_core_is_using_is_refused_and_left_alone(lab):
    pod, other = lab.pod("1g"), lab.bare().process()
    data = hami.new_file(uuids(lab), GIB)
    hami.write_slot(data, 0, other.pid, hami.Memory(total=700 * MIB))
    leave(pod, data)
    map_as_hami_core(other, pod.cache)
    worker = pod.process()
    assert worker.call("cuInit", 0) != 0
    assert f"HAMi-core in pid {other.pid}" in worker.output()
    assert pod.cache.read_bytes() == data


def test_going_back_to_hami_core_and_forward_again(lab):
    pod, other = lab.pod("1g"), lab.bare().process()
    pod.worker().exit()
    base = map_as_hami_core(other, pod.cache)
    for offset in hami.CURRENT.semaphores:
        assert other.call("sem_trywait", base + offset) == 0
        assert other.call("sem_trywait", base + offset) == -1
        assert other.peek(base + offset + 8, INT) != 0  # shared between processes
    assert (monitor(pod).limits, monitor(pod).used()) == ([GIB], 0)
    data = bytearray(pod.cache.read_bytes())
    data[hami.CURRENT.size - 1] = 0  # as each of its processes does
    for slot in (0, 1):
        hami.write_slot(data, slot, other.pid + slot, hami.Memory(data=300 * MIB, total=300 * MIB))
    leave(pod, data)
    assert (pod.read().format, pod.charged()) == ("hami-1.2", 600 * MIB)
    other.kill()
    assert_room(pod.worker(), GIB - CONTEXT)
    assert (pod.read().format, monitor(pod).used()) == ("hamipy", CONTEXT)


def overwrite(at, patch):
    return lambda data: data[:at] + patch + data[at + len(patch) :]


NOISE = random.Random(1).randbytes(3200000)
REPAIRED = {
    "empty": lambda data: b"",
    "zeros": lambda data: bytes(5000),
    "cut in the header": lambda data: data[:100],
    "cut in the slots": lambda data: data[:1000000],
    "cut in the extension": lambda data: data[:2032000],
    "all noise": lambda data: NOISE[: len(data)],
    "no magic": overwrite(0, bytes(4)),
    "another major version": overwrite(4, b"\x09"),
    "too many devices": overwrite(hami.CURRENT.device_num, b"\xff" * 8),
    "too many slots": overwrite(hami.CURRENT.proc_num, b"\xff\xff\xff\x7f"),
    "a wild priority": overwrite(hami.CURRENT.proc_num + 12, b"\x09"),
    "noise in HAMi's part": overwrite(12, NOISE[: hami.CURRENT.size - 12]),
    "noise in our slots": overwrite(2040448, NOISE[:1114112]),
    "noise in the extension": overwrite(2031624, NOISE[:1122936]),
    "noise in one card's state": overwrite(2031744, NOISE[:256]),
}


@pytest.mark.parametrize("damage", REPAIRED)
def test_a_damaged_file_is_repaired_in_place(lab, damage):
    pod = lab.pod("1g")
    pod.worker().kill()
    inode = leave(pod, REPAIRED[damage](pod.cache.read_bytes()))
    assert_room(pod.worker(), GIB - CONTEXT)
    assert (monitor(pod).limits, monitor(pod).used()) == ([GIB], CONTEXT)
    assert pod.cache.stat().st_ino == inode


@pytest.mark.parametrize("what", ["folder", "link", "document", "under a file"])
def test_what_cannot_be_a_cache_file_is_refused_with_one_line(lab, what):
    (document := lab.folder / "document").write_text("keep me")
    (lab.folder / "folder").mkdir()
    (lab.folder / "link").symlink_to(document)
    path = document / "x.cache" if what == "under a file" else lab.folder / what
    worker = lab.pod("1g", CUDA_DEVICE_MEMORY_SHARED_CACHE=path).process()
    assert worker.call("cuInit", 0) != 0
    (line,) = worker.output().splitlines()
    assert str(path) in line
    assert document.read_text() == "keep me"


def test_a_relative_path_survives_a_change_of_directory(lab):
    pod = lab.pod("1g")
    worker = pod.process(CUDA_DEVICE_MEMORY_SHARED_CACHE=pod.cache.relative_to(lab.folder))
    worker.call("chdir", lab.folder)
    worker.use_device().call("chdir", "/")
    other = pod.worker()
    assert total(worker) == GIB
    other.kill()
    assert_room(worker, GIB - CONTEXT)


def test_deleting_the_file_does_not_lift_the_limit(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    pod.cache.unlink()
    assert_room(worker, GIB - CONTEXT)
    wait_for(lambda: "made again" in worker.output())
    assert_room(pod.worker(CUDA_DEVICE_MEMORY_LIMIT=None), GIB - 2 * CONTEXT)


def test_a_damaged_file_is_not_wiped_under_a_live_process(lab):
    pod = lab.pod("1g")
    first = pod.worker()
    with pod.cache.open("r+b") as file:
        file.seek(2031744 + 256)
        file.write(NOISE[:256])
    newcomer = pod.process()
    assert newcomer.call("cuInit", 0) != 0
    assert f"in use by pid {first.pid}" in newcomer.output()
    assert_room(first, GIB - CONTEXT)
