"""One container of a pod."""

from __future__ import annotations

import os
import re
from collections import Counter
from typing import NamedTuple

import psutil

from hamipy.errors import HamipyError
from hamipy.queues.manifests import table
from hamipy.queues.manifests.fields import Field
from hamipy.queues.manifests.requests import read_amounts, read_gpu
from hamipy.queues.model import Gpu
from hamipy.queues.resources import GPU_NAMES
from hamipy.slice.container import options_position

# A manifest's own values for these would pass for an enclosing slice, or undo this one.
_RESERVED = re.compile(r"CUDA_DEVICE_(MEMORY|SM)_.*|HAMIPY_(DEPTH|DEVICES|OUTER.*|JOB_UID)")
_FIELD_PATH = re.compile(
    r"metadata\.(name|namespace|uid|(labels|annotations)\['[^']+'\])"
    r"|spec\.(nodeName|serviceAccountName)|status\.(pod|host)IPs?"
)


class Variable(NamedTuple):
    name: str
    value: str
    field_path: str = ""


class Container(NamedTuple):
    name: str
    command: tuple[str, ...]
    variables: tuple[Variable, ...]
    directory: str
    gpu: Gpu | None
    charge: Counter[str]
    requests: Counter[str]
    """What is written under `requests`, which alone counts toward a Job's `minResources`."""
    is_sidecar: bool = False
    """It is started again whenever it ends, and stopped once the others have ended."""
    share: int = 0
    """Which of the pod's requests for cards is its own."""


def read_container(field: Field, claims: dict[str, Gpu], implied: dict[str, int]) -> Container:
    """`claims` are the pod's, and `implied` are limits that the pod's annotations give it."""
    if not field["command"].items():
        field["command"].fail(
            "is required, since no image is run here. Name a program of this machine, as in "
            "`command: [python, train.py]`, or `command: [docker, run, --rm, IMAGE]`"
        )
    resources = field["resources"]
    limits, requests = read_amounts(resources["limits"]), read_amounts(resources["requests"])
    for name in requests.keys() & limits.keys():
        if requests[name] > limits[name] or (name in GPU_NAMES and requests[name] < limits[name]):
            relation = "equal" if name in GPU_NAMES else "not be above"
            resources["requests"][name].fail(f"must {relation} its limit")
    charge = implied | limits | requests
    gpu = read_gpu(charge, resources)
    for claim in resources["claims"].items():
        claim["request"].text("")  # A claim has only one.
        if claim["name"].text() not in claims or gpu:
            claim["name"].fail("must be the pod's spec.resourceClaims, and its only GPU request")
        gpu = claims[claim["name"].text()]
    own = [_read_variable(entry, field) for entry in field["env"].items()]
    own = [variable for variable in own if not _RESERVED.fullmatch(variable.name)]
    for rank in (resources[key]["nvidia.com/priority"] for key in ("requests", "limits")):
        own += [Variable("CUDA_TASK_PRIORITY", str(rank.integer(0)))] * rank.given
    command = tuple(word.text() for word in field["command"].items() + field["args"].items())
    try:
        options_position(command if gpu else ())
    except HamipyError as error:
        field["command"].fail(str(error))
    name, directory = field["name"].name("main"), for_system(field["workingDir"].text(""))
    return Container(name, command, tuple(own), directory, gpu, Counter(charge), Counter(requests))


def for_system(text: str) -> str:
    """So that a process gets a manifest's text as UTF-8, whatever the locale."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def _read_variable(field: Field, container: Field) -> Variable:
    name, value, source = field["name"].text(), field["value"].text(""), field["valueFrom"]
    if not name or "=" in name:
        field["name"].fail(f"{name[:60]!r} is not the name of a variable")
    if source["resourceFieldRef"].given:
        value, path = _read_amount(source["resourceFieldRef"], container), ""
    elif (path := source["fieldRef"]["fieldPath"].text("")) or source.given:
        source["fieldRef"]["apiVersion"].choice(["v1"], "v1")
        if not _FIELD_PATH.fullmatch(path):
            source["fieldRef"]["fieldPath"].fail(f"{path[:60]!r} is not one that Kubernetes gives")
    table.judge("Variables", name, field.named(name), "variable")
    return Variable(name, value, path)


def _read_amount(reference: Field, container: Field) -> str:
    own = container["name"].name("main")
    reference["containerName"].choice([own, ""], own)
    known = [f"{side}.{name}" for side in ("limits", "requests") for name in ("cpu", "memory")]
    side, name = reference["resource"].choice(known).split(".")
    written = (container["resources"][key][name] for key in (side, "limits"))
    whole = 1000 * (os.cpu_count() or 1) if name == "cpu" else psutil.virtual_memory().total
    amount = next((one.amount(name) for one in written if one.given), whole * (side == "limits"))
    divisor = reference["divisor"].amount(name, "1") or (1000 if name == "cpu" else 1)
    return str(-(-amount // divisor))
