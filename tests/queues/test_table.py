"""No field of a manifest is dropped in silence."""

import re
from pathlib import Path

import pytest
import yaml
from kubernetes import client

from hamipy.queues.launch import Launch
from hamipy.queues.manifests import ManifestError, table
from hamipy.queues.model import Gpu
from hamipy.queues.resources import GPU_NAMES
from tests.queues.build import GPU, container, deployment, job, level, pod, queue, read, task, vgpu
from tests.support import ROOT

CRDS = ROOT.parent / "shared/data/volcano-crds"
RECORDED = yaml.safe_load(Path(__file__).with_name("volcano_fields.yaml").read_text())


def of_model(name):
    """The fields of a class of Kubernetes' own client, as nested dicts."""
    if not (model := getattr(client, re.sub(r"^List\[|\]$", "", name, flags=re.I), None)):
        return None
    return {model.attribute_map[key]: of_model(kind) for key, kind in model.openapi_types.items()}


def of_crd(schema):
    properties = schema.get("items", schema).get("properties", {})
    return {name: of_crd(inner) for name, inner in properties.items()}


def lacking(fields, part, path=""):
    """What a schema has and the table does not, as deep as the table honours it."""
    rows = table.rows(part)
    found = [f"{path}{name}" for name in fields or () if name not in rows]
    for name in (fields or {}).keys() & rows.keys():
        if rows[name].inner:
            found += lacking(fields[name], rows[name].inner, f"{path}{name}.")
        elif rows[name].verdict == "honoured" and fields[name]:
            found.append(f"{path}{name} has fields, and no part")
    return found


@pytest.mark.parametrize(
    ("model", "part"),
    [
        ("V1Pod", "Pod"),
        ("V1Deployment", "Deployment"),
        ("V1PriorityClass", "PriorityClass"),
        ("ResourceV1ResourceClaim", "ResourceClaim"),
        ("V1beta1ResourceClaim", "ResourceClaim"),
        ("V1ResourceClaimTemplate", "ResourceClaimTemplate"),
    ],
)
def test_the_table_has_every_field_of_kubernetes(model, part):
    fields = of_model(model)
    assert lacking(fields | {"novel": None}, part) == ["novel"]


@pytest.mark.parametrize("kind", RECORDED)
def test_the_table_has_every_field_of_volcano(kind):
    assert lacking(RECORDED[kind], kind) == []


@pytest.mark.skipif(not CRDS.is_dir(), reason=f"Volcano's CRDs are not in {CRDS}")
@pytest.mark.parametrize("kind", RECORDED)
def test_the_table_and_the_recorded_fields_match_the_crds(kind):
    def cut_like(fields, model):
        return model and {name: cut_like(inner, model.get(name)) for name, inner in fields.items()}

    (path,) = CRDS.glob(f"*_{kind.lower()}s.yaml")
    crd = yaml.load(path.read_text(), table.LOADER)
    fields = of_crd(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"])
    assert lacking(fields, kind) == []
    assert all(cut_like(fields[key], inner) == inner for key, inner in RECORDED[kind].items())


def test_the_table_and_the_scheduler_know_the_same_resources():
    honoured = {row.name for row in table.rows("Resources").values() if row.verdict == "honoured"}
    assert honoured == {"cpu", "memory", "nvidia.com/priority", *GPU_NAMES}


def marked(manifest, key="annotations", **marks):
    manifest["metadata"][key] = marks
    return manifest


def with_env(*variables, **spec):
    return job("j", pod={"containers": [container("c", vgpu(100), env=variables)]}, **spec)


def notices(manifest):
    bundle, found = read(manifest)
    for workload in bundle.workloads:
        Launch(workload).check(1 << 20)
    return found


@pytest.mark.parametrize(
    ("manifest", "notice"),
    [
        (job("j", pod={"os": {"name": "linux"}}), "spec.os: is ignored"),
        (job("j", pod={"restartPolicy": None}), "restartPolicy: is taken as Never"),
        (job("j", schedulerName="default-scheduler"), "schedulerName: is not volcano"),
        (job("j", plugins={"svc": ["--disable-network-policy"]}), "(disable-network-policy): is"),
        (job("j", policies=[{"event": "JobUpdated", "action": "AbortJob"}]), "(JobUpdated): is"),
        (marked(queue("q"), **{"volcano.sh/hierarchy": "root/q"}), "hierarchy]: is ignored"),
        (marked(queue("q"), **{"volcano.sh/preemptable": "false"}), "no effect in this place"),
        (marked(job("j", vgpu(1)), **{"nvidia.com/use-gputype": "A"}), "no effect in this place"),
        (marked(pod("p", vgpu(1)), "labels", **{"nvidia.com/use-gputype": "A"}), "in this place"),
        (marked(pod("p"), **{"volcano.sh/premptable": "1"}), "did you mean volcano.sh/preemptable"),
        (marked(pod("p"), **{"gpu-fraction": "0.5"}), "gpu-fraction]: is ignored"),
        (marked(pod("p"), "labels", **{"kai.scheduler/queue": "q"}), "name the queue in"),
        (marked(pod("p"), **{"volcano.sh/cooldown-time": "soon"}), "is not a duration"),
        (queue("q", capability={"rdma/hca": 4}), "[rdma/hca]: is ignored"),
        (with_env({"name": "CUDA_DEVICE_SM_LIMIT", "value": "5"}), "(CUDA_DEVICE_SM_LIMIT): is"),
        (with_env({"name": "CUDA_VISIBLE_DEVICES", "value": "0"}), "(CUDA_VISIBLE_DEVICES): is"),
        (with_env({"name": "RANK"}, plugins={"pytorch": ["--master=w"]}), "own RANK is ignored"),
        ({"apiVersion": "v1", "kind": "ServiceAccount"}, "ServiceAccount: kind: is ignored"),
    ],
)
def test_what_takes_no_effect_is_named(manifest, notice):
    (only,) = notices(manifest)
    assert notice in only


def test_what_takes_effect_or_is_nobody_s_gets_no_notice():
    own = {"example.org/team": "x", "volcano.sh/preemptable": "false"}
    manifests = [marked(job("j", vgpu(100), schedulerName="volcano"), **own), level("l", 1)]
    assert notices([*manifests, deployment("d", 2), queue("q", reclaimable=False)]) == []


def test_many_notices_hide_no_field(site):
    noisy = [job(f"j{n}", pod={"hostIPC": True}) for n in range(30)]
    path = site.folder / "m.yaml"
    path.write_text(yaml.safe_dump_all([*noisy, job("last", pod={"nodeName": "n"})]))
    said = site("apply", "--dry-run", "-f", path)
    assert ("nodeName" in said, "and 10 more like these" in said) == (True, True)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (pod("p", {"nvidia.com/mig-1g.5gb": 1}), "ask for that much of a card"),
        (pod("p", {"amd.com/gpu": 1}), "only NVIDIA's cards"),
        (queue("q", capability={"volcano.sh/vgpu-memroy": 1}), "did you mean"),
        (pod("p", schedulingGates=[{"name": "x"}]), "apply the pod when it may start"),
        (marked(pod("p"), **{"scheduling.k8s.io/group-name": "g"}), "the tasks of one Job"),
        (job("j", policies=[{"event": "*", "action": "ResumeJob"}]), "use RestartTask"),
        (job("j", tasks=[task("a") | {"dependsOn": {"name": ["a"]}}]), "round in a circle"),
        (job("j", plugins={"pytorch": ["--port", "http"]}), "from 1 to 65535, not 'http'"),
    ],
)
def test_what_is_refused_comes_with_the_way_to_write_it(manifest, message):
    with pytest.raises(ManifestError, match=message):
        read(manifest)


def first(manifest):
    workload = read(manifest)[0].workloads[0]
    return workload, workload.templates[0].containers[0]


def test_variables_from_fields_and_resources():
    def field(name, path):
        return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}

    threads = {"resourceFieldRef": {"resource": "requests.cpu"}}
    variables = [
        field("INDEX", "metadata.annotations['volcano.sh/task-index']"),
        field("OWN", "metadata.annotations['own']"),
        field("NONE", "metadata.labels['own']"),
        {"name": "THREADS", "valueFrom": threads},
    ]
    main = container("c", {"cpu": "1500m", GPU: 1, "nvidia.com/priority": 0}, env=variables)
    spec = {"containers": [main], "annotations": {"own": "$$(INDEX)"}}
    workload, main = first(job("j", replicas=2, pod=spec))
    expected = {"INDEX": "1", "OWN": "$$(INDEX)", "NONE": "", "THREADS": "2"}
    assert (expected | {"CUDA_TASK_PRIORITY": "0"}).items() < Launch(workload).fill_in(main, 0, 1)[
        1
    ].items()


def test_other_ways_to_ask_for_part_of_a_card():
    kai = pod("p", annotations={"gpu-fraction": "0.25"}, schedulerName="kai-scheduler")
    assert first(kai)[1].gpu == Gpu(1, percent=25, resource=GPU)
    old = "volcano.sh/gpu-memory"
    assert first(pod("p", {old: 1500}))[1].gpu == Gpu(1, 1500, resource=old)


def test_priority_classes_that_need_no_naming_or_applying():
    manifests = [job("a"), job("b", priorityClassName="system-node-critical")]
    a, b = read([*manifests, level("usual", 7, globalDefault=True)])[0].workloads
    assert (a.spec.priority, b.spec.priority, b.spec.tasks[0].preemptable) == (7, 2000001000, False)


def chain(levels, width):
    values = ["x" * 100, *(f"$(V{n})" * width for n in range(levels))]
    return [{"name": f"V{n}", "value": value} for n, value in enumerate(values)]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (with_env(*chain(9, 10)), "expands to over 128 KiB"),
        (with_env(*chain(3, 10), *[{"name": "W", "value": "$(V3)"}] * 30), "come to over 2 MiB"),
        (with_env(*chain(3, 10), replicas=1000), "too large in all"),
        ([job(f"j{n}", replicas=1000) for n in range(51)], "more than 50000 pods"),
    ],
)
def test_what_a_manifest_expands_to_is_bounded(manifest, message):
    with pytest.raises(ManifestError, match=message):
        notices(manifest)
