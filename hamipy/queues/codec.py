"""Records to the JSON of the store, and back."""

from __future__ import annotations

import functools
import json
from typing import Any

from hamipy.queues.model import (
    Amounts,
    Card,
    Demand,
    Gpu,
    Grant,
    Job,
    Node,
    Pod,
    Policy,
    Spec,
    Status,
    Task,
    Wait,
)

State = tuple[Status, Wait, tuple[Pod, ...]]
encode = json.JSONEncoder(separators=(",", ":")).encode
_decode = json.JSONDecoder().raw_decode


def state_of(job: Job) -> State:
    return job.status, job.wait, tuple(job.pods)


def decode_state(text: str) -> State:
    status, wait, pods = _decode(text)[0]
    return Status._make(status), Wait._make(wait), tuple(map(_pod, pods))


def _pod(values: list[Any]) -> Pod:
    values[3] = tuple(map(Grant._make, values[3]))
    return Pod._make(values)


@functools.lru_cache(maxsize=4096)
def decode_spec(text: str) -> Spec:
    queue, tasks, minimum, resources, *rest, policies = _decode(text)[0]
    tasks = tuple(map(_task, tasks))
    return Spec._make((queue, tasks, minimum, _amounts(resources), *rest, _policies(policies)))


def _task(values: Any) -> Task:
    name, replicas, minimum, (charge, gpu, devices, claim), policies, *rest = values
    if gpu:
        gpu = Gpu._make([tuple(value) if type(value) is list else value for value in gpu])
    demand = Demand(_amounts(charge), gpu, _amounts(devices), claim)
    return Task(name, replicas, minimum, demand, _policies(policies), *rest)


def _policies(values: Any) -> tuple[Policy, ...]:
    return tuple([Policy(action, tuple(events), code) for action, events, code in values])


def _amounts(values: Any) -> Amounts:
    return tuple(map(tuple, values))


def decode_node(values: Any) -> Node:
    cpu, memory, cards = values
    return Node(cpu, memory, tuple(Card(*card) for card in cards))
