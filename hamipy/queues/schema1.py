"""Schema 1 of the store, in which release 0.1.0 keeps each record as a list of values.

While a supervisor of that release runs, records are written in both forms: its list, and on a
second line the named fields. It reads as far as the end of the list.
"""

from __future__ import annotations

import json
import re
from typing import Any

from msgspec.structs import replace

from hamipy.queues import model
from hamipy.queues.resources import GPU_NAMES, SHARED_MEMORY, is_device_key

_FIELDS: dict[type, str] = {
    model.Card: "uuid name memory plain_slots plain_memory plain_cores foreign_memory",
    model.Node: "cpu memory cards",
    model.Gpu: "cards memory percent cores resource spread apart"
    " use_types avoid_types use_uuids avoid_uuids",
    model.Demand: "charge gpu devices claim",
    model.Policy: "action events exit_code",
    model.Task: "name replicas min_available demand policies restarts preemptable may_reclaim",
    model.Spec: "queue tasks min_available min_resources priority max_retry min_success policies",
    model.Grant: "uuid memory cores",
    model.Pod: "task replica state grants slice beside exit_code restarts started finished",
    model.Status: "phase since reason message ending retries bindings exit_code deleted",
    model.Wait: "enqueued message cause nominated overtaken",
    model.State: "status wait pods",
}
_ONE = {"gpu": model.Gpu, "demand": model.Demand, "status": model.Status, "wait": model.Wait}
_MANY: dict[str, type] = {"cards": model.Card, "policies": model.Policy, "tasks": model.Task}
_MANY |= {"grants": model.Grant, "pods": model.Pod}


def named(values: list[Any], kind: type) -> dict[str, Any]:
    record = dict(zip(_FIELDS[kind].split(), values, strict=True))
    for name, value in record.items():
        if isinstance(value, list) and name in _ONE:
            record[name] = named(value, _ONE[name])
        elif isinstance(value, list) and name in _MANY:
            record[name] = [named(each, _MANY[name]) for each in value]
    return record


def check_queue(manifest: dict[str, Any]) -> None:
    """The release's supervisors would end at a queue with a resource that they do not know."""
    for name in re.findall(r'"([^"]+/[^"]+)":', json.dumps(manifest.get("spec"))):
        if name == SHARED_MEMORY or not (name in GPU_NAMES or is_device_key(name)):
            raise model.QueueError(
                f"a queue can name {name} once the jobs of hamipy 0.1.0 have ended"
            )


def _listed(record: object) -> list[Any]:
    if isinstance(record, model.Demand) and record.gpu and record.more:
        record = replace(record, gpu=replace(record.gpu, use_uuids=("",)))  # It cannot place these.
    return [getattr(record, name) for name in _FIELDS[type(record)].split()]


encode = json.JSONEncoder(default=_listed).encode
