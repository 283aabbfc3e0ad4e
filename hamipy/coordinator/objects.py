"""What hamipy needs of Kubernetes' objects, from their JSON."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from hamipy.grants import HAMI_KEY, VOLCANO_KEY, parse_grants
from hamipy.slice import LimitError
from hamipy.slice.config import MAX_CARDS
from hamipy.slice.modes import ModeChoice, parse_modes

log = logging.getLogger(__name__)

_MODE_KEYS = {"hamipy/mode": "", "hamipy/memory-mode": "memory=", "hamipy/cores-mode": "cores="}
_MIG_KEY = "hami.io/vgpu-mig-allocations"
_MOST_MIG = 64
_MIG_FIELDS = "deviceIndex", "gpuUUID", "migUUID", "profile", "gpuInstanceID", "computeInstanceID"


class Allotment(NamedTuple):
    """One card that the scheduler gave to a container."""

    container: str
    position: int
    uuid: str
    memory: int
    cores: int
    disabled: bool
    """The container sets CUDA_DISABLE_CONTROL, so the plugin may leave the library out."""


class Pod(NamedTuple):
    namespace: str
    name: str
    container: str = ""
    """For a claim: the first container that uses it."""
    uid: str = ""
    workload: str = ""
    """Its controller, as in Deployment/web."""
    phase: str = ""
    """Kubernetes' own, or Deleted."""
    modes: ModeChoice | None = None
    """What its labels and annotations ask for."""
    allotments: tuple[Allotment, ...] = ()
    mig: tuple[tuple[str, ...], ...] = ()
    """For each MIG instance, the container and then HAMi's fields."""

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}".lstrip("/")

    @property
    def owner(self) -> str:
        return f"{self.namespace}/{self.workload or self.name}"

    @property
    def is_over(self) -> bool:
        return self.phase in ("Succeeded", "Failed", "Deleted")


def modes_of(item: Any) -> ModeChoice:
    """A label outranks an annotation, and the key for one limit outranks the key for both."""
    metadata = item["metadata"]
    marks = metadata.get("annotations", {}) | metadata.get("labels", {})
    choice: ModeChoice = {}
    for key, prefix in _MODE_KEYS.items():
        try:
            choice |= parse_modes(prefix + marks[key]) if key in marks else {}
        except LimitError:
            _complain(metadata["name"], key, marks[key][:40])
    return choice


@lru_cache(maxsize=1024)
def _complain(name: str, key: str, value: str) -> None:
    log.warning("%s has %s=%r, which is ignored: write enforce, audit or off", name, key, value)


def read_pod(item: Any) -> Pod:
    metadata = item["metadata"]
    return Pod(
        metadata["namespace"],
        metadata["name"],
        uid=metadata["uid"],
        workload=_workload(metadata),
        phase=item.get("status", {}).get("phase", ""),
        modes=modes_of(item),
        allotments=tuple(_allotments(item)),
        mig=tuple(_mig(item)),
    )


def claims_of(item: Any) -> list[tuple[str, str]]:
    """The name of each of the pod's claims, and the first container that uses it."""
    users = {
        claim["name"]: container["name"]
        for container in reversed(item["spec"]["containers"])
        for claim in container.get("resources", {}).get("claims", [])
    }
    named = item["spec"].get("resourceClaims", [])
    generated = item.get("status", {}).get("resourceClaimStatuses", [])
    return [
        (claim["resourceClaimName"], users.get(claim["name"], ""))
        for claim in [*named, *generated]
        if claim.get("resourceClaimName")
    ]


def selects(daemon_set: Any, node: Any) -> bool:
    """Whether the DaemonSet's selector, required affinity and tolerations admit the node."""
    spec, labels = daemon_set["spec"]["template"]["spec"], node["metadata"].get("labels", {})
    if any(_evicts(taint, spec) for taint in node.get("spec", {}).get("taints", [])):
        return False
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    return spec.get("nodeSelector", {}).items() <= labels.items() and any(
        all(_holds(rule, labels) for rule in term.get("matchExpressions", []))
        and all(_holds(rule, {"metadata.name": node["metadata"]["name"]}) for rule in fields)
        for term in required.get("nodeSelectorTerms", [{}])
        for fields in [term.get("matchFields", [])]
    )


def _evicts(taint: Any, spec: Any) -> bool:
    """A DaemonSet tolerates Kubernetes' own taints without saying so."""
    if taint["effect"] != "NoExecute" or taint["key"].startswith("node.kubernetes.io/"):
        return False
    return not any(
        one.get("key", taint["key"]) == taint["key"]
        and one.get("effect", "NoExecute") == "NoExecute"
        and (one.get("operator") == "Exists" or one.get("value") == taint.get("value"))
        for one in spec.get("tolerations", [])
    )


def _holds(rule: Any, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(rule["key"]), rule.get("values", [])
    if rule["operator"] in ("Gt", "Lt"):
        sign = 1 if rule["operator"] == "Gt" else -1
        return value is not None and value.isdecimal() and sign * (int(value) - int(values[0])) > 0
    is_met = value in values if rule["operator"] in ("In", "NotIn") else value is not None
    return is_met != (rule["operator"] in ("NotIn", "DoesNotExist"))


def _workload(metadata: Any) -> str:
    for owner in (one for one in metadata.get("ownerReferences", []) if one.get("controller")):
        suffix = f"-{metadata.get('labels', {}).get('pod-template-hash')}"
        if owner["kind"] == "ReplicaSet" and owner["name"].endswith(suffix):
            return f"Deployment/{owner['name'].removesuffix(suffix)}"
        return f"{owner['kind']}/{owner['name']}"
    return ""


def _allotments(item: Any) -> Iterator[Allotment]:
    """A tenant can write the annotation, so one that cannot be read counts as none."""
    annotations, spec = item["metadata"].get("annotations", {}), item["spec"]
    with suppress(ValueError):
        entries = parse_grants(annotations.get(HAMI_KEY) or annotations.get(VOLCANO_KEY, ""))
        containers = spec["containers"]
        if HAMI_KEY not in annotations:  # Volcano leaves out those that have no card
            containers = [one for one in containers if "volcano.sh/vgpu-number" in _limits(one)]
        elif len(entries) > len(containers):  # from 2.10, init containers come first
            containers = spec.get("initContainers", []) + containers
        for container, grants in zip(containers, entries, strict=False):
            values = {one["name"]: one.get("value", "") for one in container.get("env", [])}
            value = values.get("CUDA_DISABLE_CONTROL")
            disabled = value is not None and (
                HAMI_KEY not in annotations or value.lower() in ("1", "t", "true")
            )
            for position, (uuid, grant) in enumerate(list(grants.items())[:MAX_CARDS]):
                yield Allotment(container["name"], position, uuid, *grant, disabled)


def _limits(container: Any) -> Any:
    return container.get("resources", {}).get("limits", {})


def _mig(item: Any) -> Iterator[tuple[str, ...]]:
    containers = item["spec"].get("initContainers", []) + item["spec"]["containers"]
    with suppress(ValueError, TypeError, LookupError, RecursionError):
        for one in json.loads(item["metadata"].get("annotations", {}).get(_MIG_KEY, "[]"))[
            :_MOST_MIG
        ]:
            name = containers[one["containerIndex"]]["name"]
            yield name, *(ascii(str(one[field])[:96])[1:-1] for field in _MIG_FIELDS)
