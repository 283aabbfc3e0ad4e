"""Reading Kubernetes' objects, and the containers that run with no library."""

import json

import pytest

from hamipy.coordinator.objects import modes_of, read_pod, selects
from hamipy.grants import HAMI_KEY, VOLCANO_KEY
from hamipy.nvml import CardInfo
from tests.coordinator.files import MIB, A, B, OurFile
from tests.coordinator.test_metrics import render

CARDS = [
    CardInfo(n, uuid, "T4", 15360 * MIB, 900 * MIB, utilization=80) for n, uuid in enumerate((A, B))
]


def pod(name, annotations, *containers, **metadata):
    metadata |= {"name": name, "namespace": "team", "uid": name, "annotations": annotations}
    spec = {"initContainers": [{"name": "init"}], "containers": [*containers] or [{"name": "main"}]}
    return read_pod({"metadata": metadata, "spec": spec, "status": {"phase": "Running"}})


def test_labels_outrank_annotations_and_a_slip_is_ignored(caplog):
    labels = {"hamipy/mode": "Audit", "hamipy/memory-mode": "of"}
    annotations = {"hamipy/mode": "off", "hamipy/cores-mode": "off"}
    item = {"metadata": {"name": "slip", "labels": labels, "annotations": annotations}}
    assert modes_of(item) == modes_of(item) == {"memory": "audit", "cores": "off"}
    assert len(caplog.records) == 1


@pytest.mark.parametrize(
    ("key", "value", "container"),
    [
        (HAMI_KEY, f";{A},NVIDIA,2000,30:;", "gpu"),
        (HAMI_KEY, f";;{A},NVIDIA,2000,30:;", "gpu"),
        (HAMI_KEY, f"{A},NVIDIA,2000,30:;;;", "init"),
        (VOLCANO_KEY, f"{A},NVIDIA,2000,30:", "gpu"),
        (HAMI_KEY, "garbage", None),
    ],
)
def test_a_grant_is_put_to_its_container(key, value, container):
    gpu = {"name": "gpu", "resources": {"limits": {"volcano.sh/vgpu-number": "1"}}}
    found = pod("p", {key: value}, {"name": "side"}, gpu).allotments
    assert [one[:5] for one in found] == [(container, 0, A, 2000 * MIB, 30)] * bool(container)


def test_a_replica_belongs_to_its_deployment():
    owner = {"kind": "ReplicaSet", "name": "web-5d8f", "controller": True}
    made = pod("p", {}, ownerReferences=[owner], labels={"pod-template-hash": "5d8f"})
    assert made.workload == "Deployment/web"


def test_pods_with_no_library_are_exported(tmp_path):
    disabled = {"name": "main", "env": [{"name": "CUDA_DISABLE_CONTROL", "value": "true"}]}
    OurFile(tmp_path / "containers/sliced_main/x.cache", cards=[B])
    owners = [
        pod("whole", {HAMI_KEY: f"{A},NVIDIA,15360,100:;"}),
        pod("escaped", {HAMI_KEY: f"{B},NVIDIA,2000,30:;"}, disabled),
        pod("sliced", {HAMI_KEY: f"{B},NVIDIA,2000,30:;"}),
        pod("not-started", {HAMI_KEY: f"{B},NVIDIA,2000,30:;"}),
    ]
    page = render(tmp_path, legacy=True, owners={one.uid: one for one in owners}, cards=CARDS)
    infos = page.select("hamipy_slice_info")
    assert {one.labels["pod"]: one.labels["enforcer"] for one in infos} == {
        "whole": "none",
        "escaped": "none",
        "sliced": "hamipy",
    }
    assert page.value("hami_vgpu_memory_used_bytes", pod="whole") == 900 * MIB
    assert page.value("Device_utilization_desc_of_container", podname="whole") == 80
    assert page.value("hami_vgpu_memory_used_bytes", pod="escaped") is None  # it shares its card


@pytest.mark.parametrize("others", [[], [{"containerIndex": 9}], [7]])
def test_mig_instances_are_exported_as_hami_does(tmp_path, others):
    one = {"containerIndex": 1, "deviceIndex": 0, "gpuUUID": A, "profile": "1g.10gb"}
    one |= {"migUUID": "MIG-1", "gpuInstanceID": 7, "computeInstanceID": 0}
    made = pod("mig", {"hami.io/vgpu-mig-allocations": json.dumps([one, *others])})
    page = render(tmp_path, legacy=True, owners={"mig": made})
    labels = {"container": "main", "mig_uuid": "MIG-1", "profile": "1g.10gb", "device_uuid": A}
    assert page.value("hami_mig_device_info", gpu_instance_id="7", **labels) == 1
    assert page.value("MigInfo", podname="mig", instanceid="7") == 1


@pytest.mark.parametrize(
    ("key", "operator", "values", "holds"),
    [
        ("gpu", "In", ["on"], True),
        ("gpu", "NotIn", ["on"], False),
        ("other", "NotIn", ["on"], True),
        ("other", "Exists", [], False),
        ("other", "DoesNotExist", [], True),
        ("cards", "Gt", ["1"], True),
        ("cards", "Lt", ["2"], False),
    ],
)
def test_whether_a_daemon_set_wants_the_node(key, operator, values, holds):
    terms = [{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    daemon_set = {"spec": {"template": {"spec": {"affinity": {"nodeAffinity": required}}}}}
    node = {"metadata": {"name": "n", "labels": {"gpu": "on", "cards": "2"}}}
    assert selects(daemon_set, node) == holds


def test_a_pod_is_not_hidden_by_the_deleted_one_of_its_name(tmp_path):
    OurFile(tmp_path / "containers/new_main/x.cache", mib=2000).set_last_kernel(1)
    OurFile(tmp_path / "containers/old_main/x.cache", mib=1000)
    owners = {"new": pod("db-0", {}), "old": pod("db-0", {})._replace(phase="Deleted")}
    assert render(tmp_path, owners=owners).value("hami_vgpu_memory_limit_bytes") == 2000 * MIB


def test_an_annotation_cannot_invent_cards(tmp_path):
    invented = "".join(f"GPU-{number},NVIDIA,0,100:" for number in range(1000))
    owners = {"p": pod("p", {HAMI_KEY: invented})}
    assert len(render(tmp_path, owners=owners).select("hamipy_slice_info")) == 16
    assert not render(tmp_path, owners=owners, cards=CARDS).select("hamipy_slice_info")


@pytest.mark.parametrize(("tolerations", "stays"), [([], False), ([{"operator": "Exists"}], True)])
def test_a_taint_that_evicts_ends_the_daemon_sets_claim(tolerations, stays):
    daemon_set = {"spec": {"template": {"spec": {"tolerations": tolerations}}}}
    node = {"metadata": {"name": "n"}, "spec": {"taints": [{"key": "out", "effect": "NoExecute"}]}}
    assert selects(daemon_set, node) == stays
