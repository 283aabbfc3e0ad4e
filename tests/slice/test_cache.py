"""Reading and changing cache files from outside. Tenants write them, so they may hold anything."""

import os
import random
import struct

import pytest

from hamipy.slice import CacheError, CacheFile, Kinds, LimitError, prepare_cache, read_cache
from tests.support import GIB, MIB, hami

UUIDS = ["GPU-aaaaaaaa-0000-0000-0000-000000000000", "GPU-bbbbbbbb-0000-0000-0000-000000000000"]
EXTENSION = 2031616


def prepare(path, **variables):
    stated = {"CUDA_DEVICE_MEMORY_SHARED_CACHE": str(path), "CUDA_DEVICE_MEMORY_LIMIT": "1g"}
    prepare_cache(stated | variables, UUIDS)
    return path


@pytest.fixture
def ours(lab):
    return prepare(lab.new_path("pod") / "slice.cache")


@pytest.mark.parametrize("name", hami.LAYOUTS)
def test_each_of_hami_cores_layouts_is_read(tmp_path, name):
    layout = hami.LAYOUTS[name]
    data = hami.new_file(UUIDS, 2 * GIB, cores=30, priority=0, layout=layout)
    memory = hami.Memory(context=100, data=23, total=123)
    hami.write_slot(data, 0, 0, memory, status=0, layout=layout)  # exited, and left its counters
    hami.write_slot(data, 1, 42, memory, card=1, sm_util=17, layout=layout)
    (tmp_path / "x.cache").write_bytes(data)
    snapshot = read_cache(tmp_path / "x.cache")
    assert (snapshot.format, snapshot.priority, snapshot.recent_kernel) == (name, 0, 2)
    assert [(c.uuid, c.limit, c.cores, c.used, c.utilization) for c in snapshot.cards] == [
        (UUIDS[0], 2 * GIB, 30, 0, 0),
        (UUIDS[1], 2 * GIB, 30, 123, 17),
    ]
    assert snapshot.cards[1].by_kind == Kinds(context=100, allocations=23)
    assert [(p.pid, p.host_pid) for p in snapshot.processes] == [(42, 70042)]


@pytest.mark.parametrize("name", hami.LAYOUTS)
def test_feedback_changes_two_fields_and_nothing_else(tmp_path, name):
    layout = hami.LAYOUTS[name]
    data = hami.new_file(UUIDS, GIB, layout=layout)
    (tmp_path / "x.cache").write_bytes(data)
    with CacheFile(tmp_path / "x.cache", write=True) as file:
        file.write_feedback(recent_kernel=-1, utilization_switch=0)
        with pytest.raises(CacheError, match="HAMi-core"):
            file.resize(0, memory=2 * GIB)
    struct.pack_into("2i", data, layout.proc_num + 4, 0, -1)
    assert (tmp_path / "x.cache").read_bytes() == data


def test_a_resize_reaches_hamis_monitors(ours):
    with CacheFile(ours, write=True) as file:
        file.resize(1, memory=3 * GIB, cores=40)
        assert [(c.limit, c.cores) for c in file.read().cards] == [(GIB, 0), (3 * GIB, 40)]
        with pytest.raises(CacheError, match="no card 16"):
            file.resize(16, memory=GIB)
    monitor = hami.Monitor(ours.read_bytes())
    assert (monitor.limits, monitor.cores) == ([GIB, 3 * GIB], [100, 40])


def test_a_lease_is_bounded_and_can_be_ended(ours):
    with CacheFile(ours, write=True) as file:
        file.lease_grace(0, 64 * MIB, 10)
        assert file.read().cards[0].grace == 64 * MIB
        file.lease_grace(0, 64 * MIB, 0)
        assert file.read().cards[0].grace == 0
        with pytest.raises(CacheError, match="out of range"):
            file.lease_grace(0, MIB, 11)


def test_what_is_no_cache_file_is_refused_at_once(ours, tmp_path):
    (tmp_path / "link").symlink_to(ours)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "empty").touch()
    (tmp_path / "cut").write_bytes(ours.read_bytes()[:1000000])
    (tmp_path / "newer").write_bytes(struct.pack("2i", hami.MAGIC, 2) + ours.read_bytes()[8:])
    reasons = {"link": "symbolic link", "pipe": "regular", ".": "regular", "empty": "empty"}
    reasons |= {"cut": "cut short", "newer": "major version", "missing": "No such file"}
    for name, reason in reasons.items():
        with pytest.raises(CacheError, match=reason):
            read_cache(tmp_path / name)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("extended", [False, True])
def test_noise_behind_a_valid_header_is_clamped(ours, seed, extended):
    good = ours.read_bytes()
    noise = random.Random(seed).randbytes(len(good)) if seed else b"\xff" * len(good)
    data = bytearray(noise if extended else noise[: hami.CURRENT.size])
    data[:12] = good[:12]
    if extended:
        data[EXTENSION : EXTENSION + 8] = good[EXTENSION : EXTENSION + 8]
    ours.write_bytes(data)
    snapshot = read_cache(ours)
    assert len(snapshot.cards) <= 16
    assert len(snapshot.processes) <= 1024
    assert all(len(c.uuid) < 96 and c.utilization <= 100 and c.cores < 100 for c in snapshot.cards)


def test_a_mistyped_path_costs_nobody_a_file(lab):
    (thesis := lab.folder / "thesis.txt").write_text("three years of work")
    with pytest.raises(LimitError, match="left as it is"):
        prepare(thesis)
    assert thesis.read_text() == "three years of work"


def test_a_file_from_a_newer_hamipy_is_left_alone(ours):
    data = bytearray(ours.read_bytes())
    data[EXTENSION + 6] += 1
    ours.write_bytes(data)
    with pytest.raises(LimitError, match="newer hamipy"):
        prepare(ours)
    assert ours.read_bytes() == data
