import os
import time
from types import SimpleNamespace

import pytest
from prometheus_client import generate_latest

from hamipy.coordinator.metrics import NodeState, families
from hamipy.coordinator.pods import Pod
from hamipy.coordinator.scan import scan
from hamipy.nvml import CardInfo
from tests.coordinator.files import MIB, A, B, HamiFile, OurFile
from tests.coordinator.running import Page

NOW = 1_800_000_000
OWNERS = {"uid": Pod("team", "web"), "claim": Pod("team", "dra", "user")}


def render(root, legacy=False, **state):
    node = NodeState(NOW, scan([root], details=False).slices, **state)
    collector = SimpleNamespace(collect=lambda: families(node, legacy=legacy))
    return Page(generate_latest(collector).decode())


@pytest.fixture(params=["ours", "theirs"])
def root(tmp_path, request):
    path = tmp_path / "containers/uid_main/x.cache"
    if request.param == "ours":
        file = OurFile(path)
        process = file.join(7, 100 * MIB, 200 * MIB, busy=25)
    else:
        file = HamiFile(path)
        file.fill_hami_slot(0, 7, 100 * MIB, 200 * MIB, busy=25)
    file.set_last_kernel(NOW - 9)
    yield tmp_path
    if request.param == "ours":
        os.close(process)


def test_the_names_labels_and_units_are_upstreams(root):
    page = render(root, owners=OWNERS)
    labels = {"namespace": "team", "pod": "web", "container": "main", "vdevice_index": "0"}
    labels |= {"device_uuid": A, "zone": "vGPU"}
    assert {
        s.name: s.value for s in page.samples if s.name.startswith("hami_") and s.labels == labels
    } == {
        "hami_vgpu_memory_used_bytes": 300 * MIB,
        "hami_vgpu_memory_limit_bytes": 2000 * MIB,
        "hami_container_device_memory_bytes": 300 * MIB,
        "hami_vgpu_memory_context_bytes": 100 * MIB,
        "hami_vgpu_memory_module_bytes": 0,
        "hami_vgpu_memory_buffer_bytes": 200 * MIB,
        "hami_container_device_utilization_ratio": 25,
        "hami_container_last_kernel_elapsed_seconds": 9,
    }
    assert all(sample.name.startswith("hami") for sample in page.samples)


def test_the_old_names_are_added_on_request(root):
    page = render(root, legacy=True, owners=OWNERS)
    labels = {"podnamespace": "team", "podname": "web", "ctrname": "main", "vdeviceid": "0"}
    labels |= {"deviceuuid": A, "zone": "vGPU"}
    parts = {"context": str(100 * MIB), "module": "0", "data": str(200 * MIB), "offset": "0"}
    assert {s.name: (s.labels, s.value) for s in page.samples if "podname" in s.labels} == {
        "vGPU_device_memory_usage_in_bytes": (labels, 300 * MIB),
        "vGPU_device_memory_limit_in_bytes": (labels, 2000 * MIB),
        "Device_memory_desc_of_container": (labels | parts, 300 * MIB),
        "Device_utilization_desc_of_container": (labels, 25),
        "Device_last_kernel_of_container": (labels, 9),
    }
    assert page.pods() == {"web"}


def test_whole_cards(tmp_path):
    cards = [CardInfo(0, A, "Tesla T4", used=5, utilization=40, memory_utilization=7)]
    cards[0] = cards[0]._replace(temperature=61, milliwatts=70500, ecc_errors=(None, 2))
    page = render(tmp_path, legacy=True, node="n1", cards=[*cards, CardInfo(1, B, "GB10")])
    new = {"device_index": "0", "device_uuid": A, "device_type": "NVIDIA-Tesla T4", "zone": "vGPU"}
    old = {"deviceidx": "0", "deviceuuid": A, "devicetype": "NVIDIA-Tesla T4", "zone": "vGPU"}
    assert {s.name: (s.labels, s.value) for s in page.samples if "zone" in s.labels} == {
        "hami_host_gpu_memory_used_bytes": (new | {"node": "n1"}, 5),
        "hami_host_gpu_utilization_ratio": (new | {"node": "n1"}, 40),
        "hami_host_gpu_memory_controller_utilization_ratio": (new | {"node": "n1"}, 7),
        "hami_host_gpu_temperature_celsius": (new | {"node": "n1"}, 61),
        "hami_host_gpu_power_usage_watts": (new | {"node": "n1"}, 70.5),
        "hami_host_gpu_ecc_errors_total": (new | {"node": "n1", "error_type": "uncorrected"}, 2),
        "HostGPUMemoryUsage": (old | {"nodeid": "n1"}, 5),
        "HostCoreUtilization": (old | {"nodeid": "n1"}, 40),
    }


def test_our_own_figures(tmp_path):
    file = OurFile(tmp_path / "slices/run/slice.cache", cores=30, cards=[A, B])
    file.set_card(peak=2100 * MIB, wanted=2500 * MIB, refusals=3)
    file.set_card(busy_ns=1_500_000_000, throttled_ns=250_000_000)
    file.set_card(1, denied=1)
    page = render(tmp_path)
    assert {s.name: s.value for s in page.samples if s.name.startswith("hamipy_")} == {
        "hamipy_core_limit_percent": 30,
        "hamipy_slice_blocked": 0,
        "hamipy_memory_refusals_total": 3,
        "hamipy_memory_peak_bytes": 2100 * MIB,
        "hamipy_memory_needed_bytes": 2500 * MIB,
        "hamipy_memory_over_limit_bytes": 100 * MIB,
        "hamipy_gpu_seconds_total": 1.5,
        "hamipy_throttled_seconds_total": 0.25,
        "hamipy_active_seconds_total": 0,
        "hamipy_slice_info": 1,
        "hamipy_mode_info": 1,
        "hamipy_slice_errors_total": 0,
        "hamipy_slices_unreadable": 0,
    }
    assert not page.select("hami_vgpu_memory_used_bytes", device_uuid=B)
    assert "# TYPE hamipy_gpu_seconds_total counter" in page.text


def test_labels_fall_back_on_the_uid(tmp_path):
    for path in ("containers/other_main", "claims/claim"):
        HamiFile(tmp_path / path / "x.cache")
    samples = render(tmp_path, owners=OWNERS).select("hami_vgpu_memory_used_bytes")
    assert {tuple(s.labels[k] for k in ("namespace", "pod", "container")) for s in samples} == {
        ("", "other", "main"),
        ("team", "dra", "user"),
    }


def test_a_pod_that_is_gone_is_left_out_only_on_the_apis_word(tmp_path):
    for name, age in (("gone", 1000), ("uid", 1000), ("new", 5)):
        HamiFile(tmp_path / f"containers/{name}_main/x.cache").set_last_kernel(NOW - age)
    assert render(tmp_path, owners=OWNERS, api_is_up=True).pods() == {"web", "new"}
    assert render(tmp_path, owners=OWNERS).pods() == {"web", "new", "gone"}


def test_one_container_in_two_places_is_one_series(tmp_path):
    HamiFile(tmp_path / "containers/uid_main/x.cache", mib=1)
    HamiFile(tmp_path / "vgpu/containers/uid_main/x.cache", mib=2).set_last_kernel(time.time() - 99)
    assert render(tmp_path).value("hami_vgpu_memory_limit_bytes") == MIB


@pytest.mark.parametrize(
    ("words", "paths"), [((0, 7), []), ((1, 0), ["kernel"]), ((1, 2, 1), ["api"]), ((), [])]
)
def test_the_memory_path_is_the_fallback_if_any_process_is_on_it(tmp_path, words, paths):
    file = OurFile(tmp_path / "containers/uid_main/x.cache")
    processes = [file.join(7 + n, MIB, MIB, path=word) for n, word in enumerate(words)]
    samples = [s for s in render(tmp_path).samples if s.name == "hamipy_memory_path_info"]
    assert [(s.labels["memory_path"], s.value) for s in samples] == [(path, 1) for path in paths]
    for process in processes:
        os.close(process)
