"""A pod, or the pod template of a task or a Deployment."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hamipy.queues.manifests.containers import Container, read_container
from hamipy.queues.manifests.definitions import Catalog, may_preempt
from hamipy.queues.manifests.fields import Field
from hamipy.queues.manifests.requests import Claim, read_fraction, with_placement
from hamipy.queues.model import Demand, Gpu, Task

MAX_CONTAINERS = 16


class Template(NamedTuple):
    """How a task's pods run. It passes from the submitter to the supervisor in memory only."""

    init: tuple[Container, ...]
    containers: tuple[Container, ...]
    grace: int
    lifetime: int
    """Seconds after which a pod fails, or 0."""
    fields: dict[str, str]
    """What a variable's `fieldRef` can name, and all of the pods have in common."""


class PodSpec(NamedTuple):
    template: Template
    task: Task
    """One replica with no policy."""
    requests: Counter[str]


def read_pod(pod: Field, owner: Field, namespace: str, catalog: Catalog) -> PodSpec:
    """`owner` is the object that holds the template, or the pod itself."""
    metadata, spec, kind = pod["metadata"], pod["spec"], owner["kind"].value
    note_scheduler(spec["schedulerName"], is_needed=kind == "Deployment")
    claim_name, shared, claim = _read_claims(spec["resourceClaims"], namespace, catalog)
    init, regular = _read_containers(pod, {claim_name: claim.gpu} if claim else {})
    if kind == "Deployment":  # The first container's end restarts the pod.
        regular[1:] = [container._replace(is_sidecar=True) for container in regular[1:]]
    if claim and {one.gpu for one in init + regular} - {None} != {claim.gpu}:
        mend = f"`claims: [{{name: {claim_name}}}]` to `resources`, and ask for no other GPU"
        spec["resourceClaims"].fail(f"add {mend}")
    shares = [claim.gpu] if claim else _share_out(init, regular)
    gpus = [with_placement(share, metadata["annotations"]) for share in shares]
    charge = tuple(sorted(_most(init, regular, lambda one: one.charge).items()))
    devices = claim.devices if claim else ()
    demand = Demand(charge, gpus[0] if gpus else None, devices, shared, tuple(gpus[1:]))
    fields = {"spec.serviceAccountName": spec["serviceAccountName"].text("default")}
    for key in ("labels", "annotations"):
        fields |= {f"metadata.{key}['{k}']": text for k, text in metadata[key].texts().items()}
    grace = spec["terminationGracePeriodSeconds"].integer(30, high=86400)
    lifetime = spec["activeDeadlineSeconds"].integer(0, low=1) if kind != "Deployment" else 0
    level = catalog.priority(spec["priorityClassName"])
    preemptable = mark("volcano.sh/preemptable", owner, pod)
    task = Task(
        "pod",
        1,
        1,
        demand,
        restarts=_restarts(spec["restartPolicy"], kind),
        preemptable=preemptable.flag(True) and not level.is_critical and namespace != "kube-system",
        may_reclaim=may_preempt(spec) and level.may_preempt,
        yields=preemptable.flag(False),
        cooldown=mark("volcano.sh/cooldown-time", owner, pod).seconds(),
        priority=level.value,
    )
    template = Template(tuple(init), tuple(regular), grace, lifetime, fields)
    return PodSpec(template, task, _most(init, regular, lambda one: one.requests))


def mark(name: str, *places: Field, keys: Sequence[str] = ("annotations", "labels")) -> Field:
    """The first that is given. An annotation outranks a label."""
    marks = [place["metadata"][key][name] for key in keys for place in places]
    return next((found for found in marks if found.given), marks[0])


def note_scheduler(field: Field, is_needed: bool = False) -> None:
    if field.text("") != "volcano" and (field.text("") or is_needed):
        field.notice("is not volcano, but Volcano's queues and gangs apply here all the same")


def _restarts(field: Field, kind: str) -> int:
    if kind == "Deployment":
        field.choice(["Always"], "Always")
    elif not field.given:
        field.notice("is taken as Never, though a cluster would take Always")
    elif field.choice(("Never", "OnFailure", "Always")) == "Always":
        field.notice("is taken as OnFailure: a command that succeeds is not run again")
    return 0 if field.text("Never") == "Never" else 3


def _read_claims(field: Field, namespace: str, catalog: Catalog) -> tuple[str, str, Claim | None]:
    """The pod's name for its claim, the claim's own if pods share it, and the claim."""
    entries = field.items()
    if len(entries) > 1:
        field.fail("a pod can have one claim; ask for several cards with its count")
    if not entries:
        return "", "", None
    entry = entries[0]
    named, template = entry["resourceClaimName"], entry["resourceClaimTemplateName"]
    if named.given == template.given:
        entry.fail("give either resourceClaimName or resourceClaimTemplateName")
    if template.given:
        return entry["name"].name(), "", catalog.claim("ResourceClaimTemplate", namespace, template)
    shared = f"{namespace}/{named.name()}"
    return entry["name"].name(), shared, catalog.claim("ResourceClaim", namespace, named)


def _read_containers(pod: Field, claims: dict[str, Gpu]) -> tuple[list[Container], list[Container]]:
    first, rest = (pod["spec"][key].items() for key in ("initContainers", "containers"))
    if not rest or max(len(first), len(rest)) > MAX_CONTAINERS:
        pod["spec"].fail(f"a pod has 1 to {MAX_CONTAINERS} containers, and as many init containers")
    chosen, fraction = read_fraction(pod, rest + first)
    found = [read_container(f, claims, fraction if f is chosen else {}) for f in first + rest]
    for n, policy in enumerate(field["restartPolicy"] for field in first):
        found[n] = found[n]._replace(is_sidecar=bool(policy.given and policy.choice(["Always"])))
    return found[: len(first)], found[len(first) :]


def _share_out(init: list[Container], regular: list[Container]) -> list[Gpu]:
    """The pod's requests for cards. The first serves the init containers, and then the first
    regular container and any others that fit within it."""
    turns = [one.gpu for one in init if one.gpu and not one.is_sidecar]
    asking = [(regular, n, one.gpu) for n, one in enumerate(regular) if one.gpu]
    turns[:0] = [gpu for *_, gpu in asking[:1]]
    shares, spare = turns[:1], 0
    if len(turns) > 1:
        most = {key: max(getattr(g, key) for g in turns) for key in ("cards", "memory", "cores")}
        shares = [replace(turns[0], percent=max(gpu.part for gpu in turns), **most)]
        spare = most["memory"] - turns[0].memory if asking and turns[0].memory else 0
    sidecars = [(init, n, one.gpu) for n, one in enumerate(init) if one.gpu and one.is_sidecar]
    for group, n, gpu in asking[1:] + sidecars:
        fits = group is regular and 0 < gpu.memory <= spare and gpu.cards == 1
        if fits and shares[0].cores + gpu.cores < 100:
            shares[0] = replace(shares[0], cores=shares[0].cores + gpu.cores)
            spare -= gpu.memory
        else:
            group[n] = group[n]._replace(share=len(shares))
            shares.append(gpu)
    return shares


def _most(
    init: list[Container], regular: list[Container], of: Callable[[Container], Counter[str]]
) -> Counter[str]:
    """The most that is in use at any one stage of the pod."""
    peak, beside = Counter[str](), Counter[str]()
    for container in init:
        peak |= beside + of(container)
        beside += of(container) if container.is_sidecar else Counter()
    return peak | sum(map(of, regular), beside)
