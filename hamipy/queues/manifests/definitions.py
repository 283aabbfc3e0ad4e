"""The objects that jobs refer to: queues, claims and priority classes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

from hamipy.queues.manifests.fields import Field
from hamipy.queues.manifests.requests import Claim, read_amounts, read_claim
from hamipy.queues.model import Queue
from hamipy.queues.resources import format_amount, is_device_key, suggestion

NAMESPACED = ("ResourceClaim", "ResourceClaimTemplate")
KINDS = ("Queue", "PriorityClass", *NAMESPACED)
_ZERO_IS_UNLIMITED = ("cpu", "memory", "deviceclass")


class Definition(NamedTuple):
    kind: str
    namespace: str
    name: str
    manifest: dict[str, Any]
    created: float = 0.0

    @property
    def document(self) -> Field:
        return Field(self.manifest, f"stored {self.kind} {self.name}", [])


class Level(NamedTuple):
    """A priority class."""

    value: int = 0
    may_preempt: bool = True
    is_default: bool = False
    is_critical: bool = False


_CRITICAL = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
DEFAULT_QUEUE = {
    "apiVersion": "scheduling.volcano.sh/v1beta1",
    "kind": "Queue",
    "metadata": {"name": "default"},
    "spec": {"reclaimable": True},
}


class Catalog:
    """Definitions by name; a later one replaces an earlier."""

    def __init__(self, definitions: Iterable[Definition]) -> None:
        self._all = {definition[:3]: definition for definition in definitions}
        levels = [_level(d.document) for d in self._all.values() if d.kind == "PriorityClass"]
        self._default = min((level for level in levels if level.is_default), default=Level())

    def find(self, kind: str, namespace: str, name: str, field: Field) -> Field:
        """The named object. `field` is where a manifest names it."""
        namespace = namespace if kind in NAMESPACED else ""
        if (kind, namespace, name) not in self._all:
            known = [key[2] for key in self._all if key[:2] == (kind, namespace)]
            hint = suggestion(name, known) or f"; apply a {kind} of that name first"
            field.fail(f"there is no {kind} {name!r}{hint}")
        return self._all[kind, namespace, name].document

    def claim(self, kind: str, namespace: str, field: Field) -> Claim:
        return _claim_of(kind, self.find(kind, namespace, field.name(), field))

    def priority(self, field: Field) -> Level:
        if not (name := field.text("")):
            return self._default
        if name in _CRITICAL and ("PriorityClass", "", name) not in self._all:
            return Level(_CRITICAL[name], is_critical=True)
        return _level(self.find("PriorityClass", "", field.name(), field))


def read_definition(document: Field, kind: str, namespace: str) -> Definition:
    name = document["metadata"]["name"].name()
    if kind == "PriorityClass":
        _level(document)
    elif kind == "Queue":
        read_queue(document)
    else:
        _claim_of(kind, document)
    return Definition(kind, namespace if kind in NAMESPACED else "", name, document.value)


def _level(document: Field) -> Level:
    document["description"].text("")
    value = document["value"].integer(low=-(2**31))
    return Level(value, may_preempt(document), document["globalDefault"].flag(False))


def may_preempt(field: Field) -> bool:
    policies = ("PreemptLowerPriority", "Never")
    return field["preemptionPolicy"].choice(policies, policies[0]) != "Never"


def _claim_of(kind: str, document: Field) -> Claim:
    return read_claim(document["spec"] if kind == "ResourceClaim" else document["spec"]["spec"])


def read_queue(document: Field) -> Queue:
    name = document["metadata"]["name"]
    if name.name() == "root":
        name.fail("the queue `root` is Volcano's own; choose another name")
    spec = document["spec"]
    if spec["parent"].text("") not in ("", "root"):
        spec["parent"].fail("queues cannot be nested here; remove it")
    guarantee = spec["guarantee"]
    if guarantee["resource"].given:
        guarantee = guarantee["resource"]
    elif guarantee.value:
        guarantee.notice("is understood, but Volcano's CRD needs it under guarantee.resource")
    fields = (guarantee, spec["deserved"], spec["capability"])
    levels = [read_amounts(field) for field in fields]
    _check_order(fields, levels)
    state = spec["state"] if spec["state"].given else document["status"]["state"]
    return Queue(
        name.name(),
        guarantee=levels[0],
        deserved=levels[1],
        capability=levels[2],
        reclaimable=spec["reclaimable"].flag(True),
        priority=spec["priority"].integer(0, low=-(2**31)),
        open=state.choice(("Open", "Closed", "Closing"), "Open") == "Open",
    )


def _check_order(fields: tuple[Field, ...], levels: list[dict[str, int]]) -> None:
    for name in levels[0]:
        if name not in levels[1] and not is_device_key(name):
            fields[0][name].fail("a guaranteed resource must also be listed in spec.deserved")
    for low, high in itertools.combinations(range(3), 2):
        for name, amount in levels[low].items():
            limit = levels[high].get(name, amount)
            no_cap = high == 2 and not limit and name.split("/")[0] in _ZERO_IS_UNLIMITED
            if amount > limit and not no_cap:
                shown = format_amount(name, limit)
                fields[low][name].fail(f"is more than {fields[high].path}, which is {shown}")
    for field, amounts in zip(fields[:2], levels, strict=False):
        if any(map(is_device_key, amounts)):
            field.notice("as in Volcano, claims are held to `capability` alone and never reclaim")
