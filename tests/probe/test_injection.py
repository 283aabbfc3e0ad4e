"""The pod's variables, library, cache file and grant; and the views."""

import sys

import pytest

from hamipy.probe import ProbeError
from hamipy.probe.grant import read_grants
from tests.coordinator.files import HamiFile
from tests.probe.kit import failed, finding, other_enforcer, probe, statuses
from tests.support import MIB

HAMI, VOLCANO = "hami.io/vgpu-devices-allocated", "volcano.sh/vgpu-ids-new"


def test_a_pod_with_no_limit_fails_unless_it_is_exclusive(lab):
    report = probe(lab.bare(), quick=True)
    assert failed(report) == {"injection.variables", "injection.library"}
    assert probe(lab.bare(), expect_exclusive=True).exit_code == 0
    assert failed(probe(lab.pod("2g"), "injection", expect_exclusive=True)) == {
        "injection.variables"
    }


def test_a_limit_of_the_whole_card_cannot_be_reached(lab):
    report = probe(lab.pod("8192m"), quick=True)
    assert report.exit_code == 2
    assert "--expect-exclusive" in finding(report, "memory.linear").mend
    assert probe(lab.pod("8192m"), quick=True, expect_exclusive=True).exit_code == 0


def test_a_preload_that_points_nowhere(lab):
    report = probe(lab.pod("1000m", library="/nowhere/libvgpu.so"), quick=True)
    assert failed(report) == {"injection.library", "memory.linear"}
    assert "/nowhere/libvgpu.so, which is not loaded" in finding(report, "injection.library").seen


def test_an_unreadable_limit(lab):
    report = probe(lab.pod("lots"), quick=True)
    assert failed(report) == {"injection.variables", "injection.start"}
    assert "CUDA_DEVICE_MEMORY_LIMIT" in finding(report, "injection.variables").seen


def test_an_unusable_cache(lab):
    (lab.folder / "file").touch()
    pod = lab.pod("1000m", CUDA_DEVICE_MEMORY_SHARED_CACHE=lab.folder / "file/x.cache")
    assert failed(probe(pod, quick=True)) == {"injection.cache", "injection.start"}


@pytest.mark.parametrize(("mib", "status"), [(1000, "pass"), (4000, "fail")])
def test_a_file_that_hami_core_would_obey(lab, mib, status):
    pod = lab.pod("1000m", library=other_enforcer())
    HamiFile(pod.cache, mib=mib, cards=[lab.sim.truth().cards[0].uuid])
    assert statuses(probe(pod, "injection.cache")) == {"injection.cache": status}


def test_expectations(lab):
    pod = lab.pod("1000m", cores=30)
    assert probe(pod, "injection", expect_memory="1000Mi", expect_cores="30%").exit_code == 0
    assert failed(probe(pod, "injection", expect_cores=50)) == {"injection.variables"}
    report = probe(pod, quick=True, expect_memory="2g")
    assert failed(report) == {"injection.variables", "memory.linear"}
    assert finding(report, "memory.linear").seen.startswith("refused early")


@pytest.mark.parametrize(
    ("text", "factor", "verdict"),
    [
        ('a="b"\n' + HAMI + '=";{},NVIDIA,1000,30:;"\nz="{}"', 1, "pass"),
        (HAMI + '="{},NVIDIA,500,0:;{},NVIDIA,1000,30:;"', 1, "pass"),
        ("\ufeff" + VOLCANO + '="{},NVIDIA,100,30:"\r\n', 10, "pass"),
        ("{},NVIDIA,1000,30:;\n", 1, "pass"),
        (VOLCANO + '="{},NVIDIA,100,30:"', 1, "fail"),
        (HAMI + '="{},NVIDIA,1000,0:;"', 1, "fail"),
        (HAMI + '="GPU-other,NVIDIA,1000,30:;"', 1, "fail"),
    ],
)
def test_annotations(lab, text, factor, verdict):
    file = lab.folder / "annotations"
    file.write_text(text.replace("{}", lab.sim.truth().cards[0].uuid), encoding="utf-8")
    pod = lab.pod("1000m", cores=30)
    report = probe(pod, "injection.variables", annotations=file, memory_factor=factor)
    assert report.verdict == verdict


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "grants no NVIDIA card"),
        ('app="x"', "grants no NVIDIA card"),
        (HAMI + '="GPU-1,NVIDIA,lots,0:"', "not UUID,TYPE,MEMORY,CORES"),
        ("x" * (MIB + 1), "over 1 MiB"),
    ],
    ids=range(4),
)
def test_bad_annotations(tmp_path, text, message):
    (tmp_path / "file").write_text(text)
    with pytest.raises(ProbeError, match=message):
        read_grants(tmp_path / "file")


@pytest.mark.parametrize(
    ("figures", "status"), [("m.total >> 20, m.free >> 20", "pass"), ("8192, 7000", "fail")]
)
def test_nvidia_smi_is_compared(lab, figures, status):
    program = lab.folder / "nvidia-smi"
    program.write_text(
        f"#!{sys.executable}\nimport pynvml as n\nn.nvmlInit()\n"
        "card = n.nvmlDeviceGetHandleByIndex(0)\nm = n.nvmlDeviceGetMemoryInfo(card)\n"
        f"print(n.nvmlDeviceGetUUID(card), {figures}, sep=', ')"
    )
    program.chmod(0o755)
    report = probe(lab.pod("1000m", PATH=lab.folder), "views.nvidia-smi")
    assert statuses(report) == {"views.nvidia-smi": status}


def test_a_privileged_pod_probes_only_the_card_that_it_was_given(lab):
    given = lab.machine(cards=(8192, 8192)).truth().cards[1].uuid
    report = probe(lab.pod("2g", NVIDIA_VISIBLE_DEVICES=given), quick=True)
    assert ([card.uuid for card in report.cards], report.exit_code) == ([given], 0)
