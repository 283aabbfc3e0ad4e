"""Records to the JSON of the store, and back."""

from __future__ import annotations

import functools
import json
from typing import Any

from hamipy.queues.model import (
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


def state_of(job: Job) -> State:
    return job.status, job.wait, tuple(job.pods)


def decode_state(text: str) -> State:
    status, wait, pods = json.loads(text)
    return Status(*status), Wait(*wait), tuple(map(_pod, pods))


def _pod(values: list[Any]) -> Pod:
    values[3] = tuple([Grant(*grant) for grant in values[3]])
    return Pod(*values)


@functools.lru_cache(maxsize=4096)
def decode_spec(text: str) -> Spec:
    spec = Spec(*_tuples(json.loads(text)))
    return spec._replace(tasks=tuple(map(_task, spec.tasks)), policies=_policies(spec.policies))


def _task(values: Any) -> Task:
    name, replicas, minimum, (charge, gpu, *claim), policies, *rest = values
    demand = Demand(charge, gpu and Gpu(*gpu), *claim)
    return Task(name, replicas, minimum, demand, _policies(policies), *rest)


def _policies(values: Any) -> tuple[Policy, ...]:
    return tuple([Policy(*policy) for policy in values])


def _tuples(values: list[Any]) -> tuple[Any, ...]:
    return tuple([_tuples(value) if type(value) is list else value for value in values])


def decode_node(values: Any) -> Node:
    cpu, memory, cards = values
    return Node(cpu, memory, tuple(Card(*card) for card in cards))
