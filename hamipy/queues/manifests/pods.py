"""A pod, or a task's pod template."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from hamipy.errors import HamipyError
from hamipy.queues.manifests.definitions import Catalog, may_preempt
from hamipy.queues.manifests.fields import Field
from hamipy.queues.manifests.requests import Claim, read_amounts, read_gpu, with_placement
from hamipy.queues.model import Demand, Gpu
from hamipy.queues.resources import GPU_NAMES
from hamipy.slice.container import options_position

MAX_CONTAINERS = 16
METADATA = (
    "name generateName namespace labels annotations"
    " uid creationTimestamp resourceVersion generation managedFields ownerReferences finalizers"
)
_POD = (
    "containers initContainers restartPolicy terminationGracePeriodSeconds resourceClaims"
    " schedulerName priorityClassName preemptionPolicy"
)
_POD_IGNORED = (
    "volumes nodeSelector nodeName tolerations affinity topologySpreadConstraints runtimeClassName"
    " imagePullSecrets serviceAccountName serviceAccount automountServiceAccountToken hostNetwork"
    " hostIPC hostPID hostname subdomain hostAliases dnsPolicy dnsConfig securityContext"
    " enableServiceLinks shareProcessNamespace priority"
)
_CONTAINER_IGNORED = (
    "image imagePullPolicy ports volumeMounts securityContext stdin tty livenessProbe"
    " readinessProbe startupProbe terminationMessagePath terminationMessagePolicy"
)
_FIELD_PATHS = ("metadata.name", "metadata.namespace", "spec.nodeName")
_ADDRESS_PATHS = ("status.podIP", "status.hostIP")


class Variable(NamedTuple):
    name: str
    value: str
    field_path: str = ""


class Container(NamedTuple):
    name: str
    command: tuple[str, ...]
    variables: tuple[Variable, ...]
    directory: str
    has_gpu: bool


class Template(NamedTuple):
    """How a task's pods run. It passes from the submitter to the supervisor in memory only."""

    init: tuple[Container, ...]
    containers: tuple[Container, ...]
    grace: int


class PodSpec(NamedTuple):
    template: Template
    demand: Demand
    requests: dict[str, int]
    """What is written under `requests`, which alone counts toward a Job's `minResources`."""
    restart_policy: str
    preemptable: bool
    may_reclaim: bool


class _Read(NamedTuple):
    container: Container
    charge: Counter[str]
    requests: Counter[str]
    gpu: Gpu | None


def read_pod(pod: Field, namespace: str, catalog: Catalog) -> PodSpec:
    metadata = pod["metadata"].allow(METADATA)
    spec = pod["spec"].allow(
        _POD, _POD_IGNORED, {"activeDeadlineSeconds": "put `timeout SECONDS` before the command"}
    )
    claim_name, shared, claim = _read_claims(spec["resourceClaims"], namespace, catalog)
    init, regular = (
        _read_containers(spec[key], claim_name) for key in ("initContainers", "containers")
    )
    if not regular:
        spec["containers"].fail("a pod needs at least one container")
    gpus = [read.gpu for read in regular if read.gpu] + ([claim.gpu] if claim else [])
    if len(gpus) > 1 or any(read.gpu for read in init):
        spec.fail("a pod has one slice: ask for GPUs in one regular container, or in one claim")
    if claim and not any(read.container.has_gpu for read in init + regular):
        spec["resourceClaims"].fail(f"add `claims: [{{name: {claim_name}}}]` to `resources`")
    charge = sum((read.charge for read in regular), Counter[str]())
    requests = sum((read.requests for read in regular), Counter[str]())
    for read in init:
        charge, requests = charge | read.charge, requests | read.requests
    gpu = with_placement(gpus[0], metadata["annotations"]) if gpus else None
    marks = [metadata[key]["volcano.sh/preemptable"] for key in ("annotations", "labels")]
    metadata["labels"].texts()
    return PodSpec(
        Template(
            tuple(read.container for read in init),
            tuple(read.container for read in regular),
            spec["terminationGracePeriodSeconds"].integer(30, high=86400),
        ),
        Demand(tuple(sorted(charge.items())), gpu, claim.devices if claim else (), shared),
        dict(requests),
        _restart_policy(spec["restartPolicy"]),
        all(mark.flag(True) for mark in marks),
        may_preempt(spec) and catalog.priority(spec["priorityClassName"])[1],
    )


def _restart_policy(field: Field) -> str:
    policy = field.choice(("Never", "OnFailure", "Always"), "Never")
    if policy == "Always":
        field.notice("is taken as OnFailure: a command that succeeds is not run again")
    return policy


def _read_claims(field: Field, namespace: str, catalog: Catalog) -> tuple[str, str, Claim | None]:
    """The pod's name for its claim, the claim's own if pods share it, and the claim."""
    entries = field.items()
    if len(entries) > 1:
        field.fail("a pod has one slice, so one claim; ask for several cards with its count")
    if not entries:
        return "", "", None
    entry = entries[0].allow("name resourceClaimName resourceClaimTemplateName")
    named, template = entry["resourceClaimName"], entry["resourceClaimTemplateName"]
    if named.given == template.given:
        entry.fail("give either resourceClaimName or resourceClaimTemplateName")
    if template.given:
        return entry["name"].name(), "", catalog.claim("ResourceClaimTemplate", namespace, template)
    shared = f"{namespace}/{named.name()}"
    return entry["name"].name(), shared, catalog.claim("ResourceClaim", namespace, named)


def _read_containers(field: Field, claim_name: str) -> list[_Read]:
    if len(field.items()) > MAX_CONTAINERS:
        field.fail(f"holds more than {MAX_CONTAINERS} containers")
    return [_read_container(container, claim_name) for container in field.items()]


def _read_container(field: Field, claim_name: str) -> _Read:
    field.allow(
        "name command args env workingDir resources",
        _CONTAINER_IGNORED,
        {
            "envFrom": "list the variables under `env`, or export them before `hamipy apply`",
            "lifecycle": "put those steps in the command, which is sent SIGTERM to stop",
        },
    )
    if not field["command"].items():
        field["command"].fail(
            "is required, since no image is run here. Name a program of this machine, as in "
            "`command: [python, train.py]`, or `command: [docker, run, --rm, IMAGE]`"
        )
    resources = field["resources"].allow("limits requests claims")
    limits, requests = read_amounts(resources["limits"]), read_amounts(resources["requests"])
    for name in requests.keys() & limits.keys():
        if requests[name] > limits[name] or (name in GPU_NAMES and requests[name] < limits[name]):
            relation = "equal" if name in GPU_NAMES else "not be above"
            resources["requests"][name].fail(f"must {relation} its limit")
    charge = limits | requests
    gpu = read_gpu(charge, resources)
    for claim in resources["claims"].items():
        if claim.allow("name request")["name"].text() != claim_name:
            claim["name"].fail("is not listed in the pod's spec.resourceClaims")
    container = Container(
        field["name"].name("main"),
        tuple(word.text() for word in field["command"].items() + field["args"].items()),
        tuple(map(_read_variable, field["env"].items())),
        field["workingDir"].text(""),
        bool(gpu or resources["claims"].value),
    )
    if container.has_gpu:
        try:
            options_position(container.command)
        except HamipyError as error:
            field["command"].fail(str(error))
    return _Read(container, Counter(charge), Counter(requests), gpu)


def _read_variable(field: Field) -> Variable:
    name = field.allow("name value valueFrom")["name"].text()
    if not name or "=" in name:
        field["name"].fail(f"{name[:60]!r} is not the name of a variable")
    if not field["valueFrom"].given:
        return Variable(name, field["value"].text(""))
    mend = "export the variable before `hamipy apply`; workers inherit it"
    refused = dict.fromkeys(("secretKeyRef", "configMapKeyRef", "resourceFieldRef"), mend)
    reference = field["valueFrom"].allow("fieldRef", "", refused)["fieldRef"]
    path = reference.allow("apiVersion fieldPath")["fieldPath"]
    return Variable(name, "", path.choice(_FIELD_PATHS + _ADDRESS_PATHS))
