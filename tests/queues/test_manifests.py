import json

import pytest
import yaml

from hamipy.queues.manifests import ManifestError, load_documents
from hamipy.queues.model import Gpu
from hamipy.queues.resources import format_amount, parse_amount
from tests.queues.build import (
    CLASS,
    GPU,
    MEMORY,
    NUMBER,
    claim,
    job,
    pod,
    queue,
    read,
    using,
    vgpu,
)
from tests.support import ROOT

SAMPLE = (ROOT / "examples/queues/3-capped-queue.yaml").read_text()
OBJECTS = list(yaml.safe_load_all(SAMPLE))


def meaning(data):
    bundle, _ = read(data)
    return [(workload.name, workload.spec, workload.templates) for workload in bundle.workloads]


@pytest.mark.parametrize(
    "data",
    [
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        f"---\n{SAMPLE}---\n# nothing\n...\n".encode(),
        SAMPLE.replace(": 1000", ': "1000"').replace("replicas: 2", "replicas: '2'").encode(),
        SAMPLE.replace(": 3000", ": 3k").replace(": 1000", ": 1e3").encode(),
        json.dumps(OBJECTS[1:] + OBJECTS[:1], indent="\t").encode(),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": OBJECTS}).encode(),
        "\n".join(map(json.dumps, OBJECTS)).encode(),
    ],
    ids=["crlf", "bom", "utf16", "markers", "quoted", "quantities", "json", "list", "json lines"],
)
def test_manifests_as_people_save_them(data):
    assert meaning(data) == meaning(SAMPLE.encode())
    assert meaning(data)[0][1].tasks[0].demand.gpu == Gpu(1, 1000, 0, 30)


def test_scalars_keep_their_spelling_and_anchors_work():
    text = b"base: &b {a: 010, b: 1.10, c: no}\nuse: {<<: *b, c: 12:30, d: 2001-01-01, e: 5}"
    (document,) = load_documents(text, "m", [])
    assert document["use"].value == {
        "a": "010",
        "b": "1.10",
        "c": "12:30",
        "d": "2001-01-01",
        "e": 5,
    }


@pytest.mark.parametrize(
    ("name", "text", "amount", "canonical"),
    [
        ("cpu", "0.5", 500, "500m"),
        ("cpu", "2000m", 2000, "2"),
        ("memory", "1.5Gi", 3 << 29, "1536Mi"),
        ("memory", "1G", 10**9, "1000000000"),
        (MEMORY, "3k", 3000, "3000"),
    ],
)
def test_quantities(name, text, amount, canonical):
    assert (parse_amount(name, text), format_amount(name, amount)) == (amount, canonical)


def container(**fields):
    manifest = pod("p")
    manifest["spec"]["containers"][0] |= fields
    return manifest


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (
            job("j", {"volcano.sh/vgpu-memroy": 1}),
            "m.yaml: Job j: spec.tasks[0].template.spec.containers[0].resources.limits"
            f"[volcano.sh/vgpu-memroy]: unknown resource; did you mean {MEMORY}?",
        ),
        (
            job("j", queue="defualt"),
            "spec.queue: there is no Queue 'defualt'; did you mean default",
        ),
        (job("j", minAvailible=1), "spec.minAvailible: unknown or unsupported field; did you mean"),
        (job("j", minAvailable=2), "spec.minAvailable: expected a whole number from 0 to 1"),
        (job("j", replicas=1001), "replicas: expected a whole number from 0 to 1000"),
        (job("j", plugins={"mpi": []}), "plugins.mpi: is not supported; use `svc`"),
        (job("j", policies=[{"event": "PodFailed", "exitCode": 1}]), "either an event or"),
        (job("j", policies=[{"event": "PodFaild"}]), "unknown event; did you mean PodFailed"),
        (job("J"), "metadata.name: 'J' is not a name"),
        (job("j") | {"apiVersion": "batch/v1"}, "write it as a Volcano Job"),
        (job("j") | {"kind": "StatefulSet"}, "write it as a Deployment"),
        (job("j") | {"spec": []}, "spec: expected a mapping, not a list"),
        ([job("j"), job("j")], "Job j: is given twice"),
        (container(command=None, image="cuda"), "command: is required, since no image is run"),
        (container(command="sleep 5"), "command: expected a list"),
        (container(args=["a\0"]), "args[0]: holds a NUL"),
        (container(envFrom=[{}]), "envFrom: is not supported; list the variables"),
        (container(**{"\x1b[2J": 1}), "[\\x1b[2J]: unknown"),
        (pod("p", vgpu("2Gi")), "is counted in MiB and takes no unit"),
        (pod("p", vgpu("2000m")), "is counted in MiB and takes no unit"),
        (pod("p", vgpu(100, 101)), "101 never fits"),
        (pod("p", {NUMBER: 0.5}), "must be a whole number"),
        (pod("p", {NUMBER: -1}), "is not a quantity"),
        (pod("p", {"memory": "8GB"}), "is not a quantity"),
        (pod("p", {GPU: 1, MEMORY: 100}), "belong to different device plugins"),
        (pod("p", vgpu(200), requests=vgpu(100)), "must equal its limit"),
        (pod("p", **using("nothing")), "there is no ResourceClaim 'nothing'"),
        (claim("c", memory=8000), "write a unit, as in 8Gi"),
        (queue("q", deserved={GPU: 5}, capability={GPU: 4}), "is more than spec.capability"),
        (queue("q", guarantee={GPU: 1}), "must also be listed in spec.deserved"),
        (queue("q", parent="other"), "queues cannot be nested"),
        (b"kind: Job\nkind: Pod\n", "the key 'kind' is given twice"),
        (b"kind: Job\n\tspec: 1\n", "m.yaml: line 2:"),
        (b"kind: Job\nspec:\xc2\xa0x\n", "spec:\\xa0x"),
        (b"kind: !!python/name:os.system ''", "line 1: the tag"),
        (b"kind: caf\xe9", "line 1 is not UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_field(manifest, message):
    with pytest.raises(ManifestError) as raised:
        read(manifest)
    assert message in str(raised.value)
    assert str(raised.value).startswith("m.yaml: ")


def bomb():
    levels = (f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 25))
    return "\n".join(["a0: &a0 [x]", *levels])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (3 << 20), "larger than 2 MiB"),
        ("[" * 500_000, "nests deeper than 32"),
        ("a: " + "{a: " * 400_000, "nests deeper than 32"),
        (bomb(), "with its aliases expanded"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 1000}]", "with its aliases expanded"),
        ("a: &a [*a]", "has no anchor before it"),
    ],
    ids=["size", "json depth", "yaml depth", "aliases", "long alias", "cycle"],
)
def test_limits(text, message):
    with pytest.raises(ManifestError, match=message):
        load_documents(text.encode(), "m", [])


def test_what_has_no_meaning_here_gets_a_notice():
    manifests = [container(image="cuda"), queue("q", weight=2), job("j", plugins={"ssh": []})]
    manifests.append(claim("c"))
    manifests[-1]["spec"]["shareable"] = True
    _, notices = read(manifests)
    fields = sorted(notice.split(": ")[2] for notice in notices)
    assert fields == [
        "spec.containers[0].image",
        "spec.plugins.ssh",
        "spec.shareable",
        "spec.weight",
    ]


def test_a_cap_that_would_not_count_the_job_gets_a_notice():
    _, (notice,) = read([queue("default", capability={GPU: 1}), job("j", vgpu(100))])
    assert f"the cap on {GPU} does not count {NUMBER}" in notice


def test_defaults_and_min_resources():
    manifest = job("j", replicas=4, minAvailable=3, pod={"requests": {"cpu": 1}})
    del manifest["spec"]["tasks"][0]["name"]
    (workload,) = read(manifest)[0].workloads
    spec = workload.spec
    assert (spec.queue, spec.max_retry, spec.tasks[0].name) == ("default", 3, "default0")
    assert (spec.min_resources, spec.task_minimums()) == ((("cpu", 3000),), [0])


def test_a_claim_reads_alike_with_and_without_exactly():
    old = claim("c", 2, memory="8Gi") | {"apiVersion": "resource.k8s.io/v1beta1"}
    (request,) = old["spec"]["devices"]["requests"]
    request |= request.pop("exactly")
    for manifest in (old, claim("c", 2, memory="8Gi")):
        (workload,) = read([pod("p", **using("c")), manifest])[0].workloads
        charged = {f"deviceclass/{CLASS}": 2, f"memory.deviceclass/{CLASS}": 16 << 30}
        assert dict(workload.spec.tasks[0].demand.devices) == charged
