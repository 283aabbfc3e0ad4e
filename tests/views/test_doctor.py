import json
import os
from importlib import metadata

import pytest

from hamipy.slice import CacheFile, load_config
from hamipy.views import doctor
from hamipy.views.gather import view_slice
from tests.coordinator.files import OurFile
from tests.support import MIB, compile_c
from tests.support.commands import HAMIPY, hamipy

CACHE = "CUDA_DEVICE_MEMORY_SHARED_CACHE"
OLDER_DRIVER = int(metadata.version("cuda-bindings").partition(".")[0]) * 1000 - 1000


def problems(pod, **changes):
    result = pod.run(*HAMIPY, "doctor", "--json", **changes)
    found = [one for one in json.loads(result.stdout)["findings"] if one["level"] != "ok"]
    assert result.returncode == any(one["level"] == "fail" for one in found)
    assert all(one["mend"] for one in found)
    return [f"{one['level']} {one['topic']}: {one['text']} {one['mend']}" for one in found]


def test_a_sound_slice_has_no_finding_and_is_left_as_it_was(lab):
    pod = lab.pod("2000m", cores=30)
    assert "0 mistakes, 0 warnings." in hamipy(pod, "doctor")
    assert not pod.cache.exists()


@pytest.mark.parametrize(
    ("changes", "start", "phrase"),
    [
        ({"LD_PRELOAD": None}, "fail preload", "No enforcer"),
        ({"LD_PRELOAD": None, "CUDA_DISABLE_CONTROL": "true"}, "fail preload", "omits the preload"),
        ({"CUDA_DEVICE_MEMORY_LIMIT": "1,5g"}, "fail limits", "1,5g"),
        ({"CUDA_DEVICE_MEMORY_LIMIT": "2000"}, "fail limits", "did you mean 2000m?"),
        ({"CUDA_DEVICE_MEMORY_LIMIT": "200m"}, "warn limits", "smaller than a CUDA context"),
        ({"CUDA_DEVICE_MEMORY_LIMIT": "80g"}, "warn limits", "never binds"),
        (
            {"CUDA_DEVICE_MEM_LIMIT_0": "1g"},
            "fail limits",
            "Did you mean CUDA_DEVICE_MEMORY_LIMIT?",
        ),
        ({"CUDA_DEVICE_MEMORY_LIMIT_1": "1g"}, "warn limits", "not here"),
        ({CACHE: "/dev/null/slice.cache"}, "fail cache", "cannot be made"),
        ({CACHE: __file__}, "fail cache", "test_doctor.py"),
        ({"driver_version": OLDER_DRIVER}, "fail bindings", "newer than"),
        ({"HAMIPY_MEMORY_PATH": "kernel"}, "fail memory", "has no kernel driver"),
        ({"HAMIPY_MEMORY_PATH": "ioctl"}, "fail limits", "auto, kernel or api"),
        ({"HAMIPY_MEMORY_PATHS": "api"}, "fail limits", "Did you mean HAMIPY_MEMORY_PATH?"),
        ({"NVIDIA_VISIBLE_DEVICES": f"GPU-{'0' * 36}"}, "fail cards", "none of the cards"),
        ({"nvml": "absent"}, "fail driver", "does not start"),
        ({"GPU_CORE_UTILIZATION_POLICY": "DISABLE"}, "fail policy", "turns the core cap off"),
        ({"GPU_CORE_UTILIZATION_POLICY": "always"}, "warn policy", "not known"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_the_only_finding(lab, changes, start, phrase):
    (problem,) = problems(lab.pod("2000m", cores=30), **changes)
    assert problem.startswith(start)
    assert phrase in problem


def test_a_preload_that_points_nowhere(lab):
    named, missing = problems(lab.pod("2000m", library=lab.folder / "libvgpu.so"))
    assert "libvgpu.so', which is missing" in named
    assert "No enforcer" in missing


def test_a_size_that_another_enforcer_would_misread(lab):
    other = compile_c("int cuMemAlloc_v2(void) { return 0; }", name="libvgpu.so")
    (problem,) = problems(lab.pod("2Gi", library=other))
    assert "would misread" in problem


def test_a_cap_that_the_monitor_has_lifted(lab):
    pod = lab.pod("2000m", cores=30)
    pod.worker()
    with CacheFile(pod.cache, write=True) as file:
        file.write_feedback(utilization_switch=0)
    (problem,) = problems(pod)
    assert "monitor has turned the core cap off" in problem


def test_a_card_that_the_pod_was_not_given(lab):
    given = lab.machine(cards=(8192, 8192)).truth().cards[0].uuid
    pod = lab.pod(CUDA_DEVICE_MEMORY_LIMIT_0="2000m", NVIDIA_VISIBLE_DEVICES=given)
    (problem,) = problems(pod)
    assert problem.startswith("warn cards: Card 1 is visible, but was not given")
    other = compile_c("int cuMemAlloc_v2(void) { return 0; }", name="libvgpu.so")
    (problem,) = problems(pod, LD_PRELOAD=other)
    assert problem.startswith("fail cards: Card 1")


def test_more_cards_than_a_slice_can_use(lab):
    lab.machine(card_count=20)
    (problem,) = problems(lab.pod("2000m"))
    assert problem.startswith("fail cards: CUDA shows 20 cards")
    assert problems(lab.pod("2000m"), CUDA_VISIBLE_DEVICES="18,19") == []


@pytest.mark.parametrize("setting", ["api", None])
def test_on_the_simulator_it_names_the_fallback(lab, setting):
    findings = json.loads(hamipy(lab.pod("2000m"), "doctor", "--json", HAMIPY_MEMORY_PATH=setting))
    (found,) = (one for one in findings["findings"] if one["topic"] == "memory")
    assert (found["level"], "fallback (api)" in found["text"]) == ("ok", True)


@pytest.mark.parametrize(
    ("device", "word", "level", "phrase"),
    [
        ("/dev/null", 0, "ok", "(kernel), if the self-test passes."),
        ("/dev/null", 1, "ok", "(kernel)."),
        ("/dev/null", 2, "warn", "Pid 7 is on the fallback (api)"),
        ("/dev/null/missing", 0, "warn", "cannot be opened"),
    ],
)
def test_the_memory_path_beside_a_real_driver(lab, monkeypatch, device, word, level, phrase):
    monkeypatch.setattr(doctor, "_CONTROL_DEVICE", device)
    file = OurFile(lab.folder / "x.cache")
    process = file.join(7, MIB, MIB, path=word)
    views = view_slice(lab.bare().environment(), file.path).cards
    found = doctor._memory_path(load_config({}, lab.folder)[0], views, simulated=False)
    os.close(process)
    assert (found.level, phrase in found.text) == (level, True)
