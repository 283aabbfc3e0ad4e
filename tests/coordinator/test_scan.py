import os
import subprocess
import sys
import time

import pytest

from hamipy.coordinator import scan as scanning
from hamipy.coordinator.scan import scan
from tests.coordinator.faults import FAULTS
from tests.coordinator.files import LAYOUTS, MIB, A, HamiFile, OurFile


def test_finds_the_slices_of_every_injector(tmp_path):
    for path in (
        "local/containers/hami_main/1.cache",
        "local/containers/kai_main/usage.cache",
        "local/vgpu/containers/volcano-new_main/2.cache",
        "local/claims/claim/3.cache",
        "tmp/containers/volcano-old_a_b/4.cache",
        "home/slices/run/slice.cache",
    ):
        OurFile(tmp_path / path)
    (tmp_path / "local/containers/hami_main/libvgpu.so").touch()
    (tmp_path / "local/containers/no-gpu-yet_main").mkdir()
    result = scan(tmp_path / root for root in ("local", "tmp", "home", "absent"))
    assert result.problems == []
    assert [(one.place.kind, one.place.owner, one.place.container) for one in result.slices] == [
        ("container", "hami", "main"),
        ("container", "kai", "main"),
        ("container", "volcano-new", "main"),
        ("claim", "claim", ""),
        ("container", "volcano-old", "a_b"),
        ("run", "run", ""),
    ]


def test_a_folder_named_twice_is_read_once(tmp_path):
    OurFile(tmp_path / "containers/a_b/x.cache")
    assert len(scan([tmp_path / "containers"]).slices) == 1
    assert len(scan([tmp_path, tmp_path, tmp_path / "containers"]).slices) == 1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_reads_each_layout_of_hami_core(tmp_path, layout):
    HamiFile(tmp_path / "containers/a_b/x.cache", layout).fill_hami_slot(0, 7, MIB, 2 * MIB, 12)
    [found] = scan([tmp_path], details=False).slices
    [card] = found.snapshot.cards
    assert found.snapshot.format == layout
    assert (card.uuid, card.limit, card.used, card.utilization) == (A, 2000 * MIB, 3 * MIB, 12)


def test_of_two_files_the_one_used_last_counts(tmp_path):
    HamiFile(tmp_path / "containers/a_b/new.cache", mib=2)
    HamiFile(tmp_path / "containers/a_b/earlier.cache", mib=1).set_last_kernel(time.time() - 60)
    (tmp_path / "containers/a_b/a.cache").write_text("garbage")
    assert [found.cache.name for found in scan([tmp_path]).slices] == ["new.cache"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_costs_one_slice(tmp_path, fault):
    spoil, reason = FAULTS[fault]
    HamiFile(tmp_path / "containers/good_main/x.cache")
    spoil(HamiFile(tmp_path / "containers/bad_main/x.cache").path)
    descriptors = len(os.listdir("/proc/self/fd"))
    result = scan([tmp_path])
    assert [found.place.owner for found in result.slices] == ["good"]
    [problem] = result.problems
    assert reason in problem
    assert problem.isprintable()
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_a_linked_folder_of_slices_is_not_followed(tmp_path):
    HamiFile(tmp_path / "elsewhere/containers/a_b/x.cache")
    (tmp_path / "root").mkdir()
    (tmp_path / "root/vgpu").symlink_to(tmp_path / "elsewhere")
    result = scan([tmp_path / "root"])
    assert (result.slices, len(result.problems)) == ([], 1)


def test_past_the_most_slices_the_oldest_are_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "MAX_SLICES", 2)
    for age, name in enumerate("cab"):
        file = HamiFile(tmp_path / f"containers/{name}_main/x.cache")
        os.utime(file.path.parent, (0, 1000 - age))
    result = scan([tmp_path])
    assert [found.place.owner for found in result.slices] == ["a", "c"]
    assert "over 2 slices" in result.problems[0]


def test_imports_nothing_heavy():
    code = "import sys, hamipy.coordinator.scan; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"prometheus_client", "kubernetes", "pynvml", "http"} & set(modules)
