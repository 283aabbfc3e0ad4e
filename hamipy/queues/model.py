"""What the scheduler and the store know. No command and no variable of a worker is here.

Each `Struct` is stored as JSON under its fields' names, which are the store's schema. A new field
needs a default, and a field that is renamed must keep its stored name with `msgspec.field`.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec import Struct

from hamipy.errors import HamipyError

Amounts = tuple[tuple[str, int], ...]
PodState = Literal["Pending", "Bound", "Running", "Releasing", "Succeeded", "Failed", "Removed"]

LIVE = ("Bound", "Running")
HOLDING = (*LIVE, "Releasing")
READY = (*LIVE, "Succeeded")
FINAL = ("Completed", "Failed", "Aborted", "Terminated")
MAX_BACK_OFF = 60


class QueueError(HamipyError):
    """A request about queues cannot be met."""


class Card(Struct, frozen=True):
    """A card, and what is held on it outside the queues. Memory is in MiB."""

    uuid: str
    name: str
    memory: int
    plain_slots: int = 0
    plain_memory: int = 0
    plain_cores: int = 0
    foreign_memory: int = 0
    """Held by programs in no slice."""

    def emptied(self) -> Card:
        return Card(self.uuid, self.name, self.memory)


class Node(Struct, frozen=True):
    cpu: int
    memory: int
    cards: tuple[Card, ...] = ()


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    capability: Mapping[str, int] = field(default_factory=dict)
    deserved: Mapping[str, int] = field(default_factory=dict)
    guarantee: Mapping[str, int] = field(default_factory=dict)
    reclaimable: bool = True
    priority: int = 0
    open: bool = True


class Gpu(Struct, frozen=True):
    """A pod's request, for each of its cards. No memory and no percentage is a whole card."""

    cards: int
    memory: int = 0
    percent: int = 0
    cores: int = 0
    resource: str = "volcano.sh/vgpu-number"
    """The name under which the cards were asked for."""
    spread: bool = False
    apart: bool = False
    """No two pods of the job share a card."""
    use_types: tuple[str, ...] = ()
    avoid_types: tuple[str, ...] = ()
    use_uuids: tuple[str, ...] = ()
    avoid_uuids: tuple[str, ...] = ()

    @property
    def part(self) -> int:
        """The percentage of a card's memory that it asks for."""
        return self.percent or (0 if self.memory else 100)


class Demand(Struct, frozen=True):
    """What one pod asks for."""

    charge: Amounts = ()
    """Its plain request, which its queue is charged."""
    gpu: Gpu | None = None
    devices: Amounts = ()
    """What its DRA claim is charged."""
    claim: str = ""
    """The namespace and name of a claim that pods share."""
    more: tuple[Gpu, ...] = ()
    """Further containers' requests. The pod's grants are in the same order."""


class Policy(Struct, frozen=True):
    action: str
    events: tuple[str, ...] = ()
    exit_code: int = 0


class Task(Struct, frozen=True):
    name: str
    replicas: int
    min_available: int
    demand: Demand
    policies: tuple[Policy, ...] = ()
    restarts: int = 0
    """How often a failed pod starts again in its place."""
    preemptable: bool = True
    may_reclaim: bool = True
    yields: bool = False
    """It is marked as preemptable, so a more important job of its own queue may evict it too."""
    cooldown: float = 0.0
    """For so many seconds after its start, a pod is not evicted."""
    priority: int = 0
    after: tuple[int, ...] = ()
    """The tasks that must be up before it starts: all of them, or with `after_any` one."""
    after_any: bool = False


class Spec(Struct, frozen=True):
    queue: str
    tasks: tuple[Task, ...]
    min_available: int
    min_resources: Amounts = ()
    priority: int = 0
    max_retry: int = 3
    min_success: int = 0
    policies: tuple[Policy, ...] = ()
    folder: str = ""
    """Where it was applied from, in ASCII. Release 0.1.0 did not record it."""

    @property
    def replicas(self) -> int:
        return sum(task.replicas for task in self.tasks)

    def may_start(self, task: int, ready: Sequence[int] | Counter[int]) -> bool:
        """Whether the tasks that it depends on are up, with so many pods of each `ready`."""
        up = [ready[n] >= self.tasks[n].min_available for n in self.tasks[task].after]
        return not up or (any(up) if self.tasks[task].after_any else all(up))

    def task_minimums(self) -> list[int]:
        """Volcano ignores them all if the job's minimum is below their sum."""
        minimums = [task.min_available for task in self.tasks]
        return minimums if sum(minimums) <= self.min_available else [0] * len(minimums)


class Grant(Struct, frozen=True):
    uuid: str
    memory: int
    cores: int


class Pod(Struct, frozen=True):
    task: int
    replica: int
    state: PodState = "Pending"
    grants: tuple[Grant, ...] = ()
    slice: str = ""
    """Names its cache file; pods with one claim have the same."""
    beside: int = 0
    """The number of the starving job that it was started beside, if any."""
    exit_code: int | None = None
    restarts: int = 0
    started: float = 0.0
    finished: float = 0.0

    def is_up(self, now: float) -> bool:
        """Stands for readiness: it has run for a second, or has succeeded."""
        return self.state == "Succeeded" or (self.state == "Running" and self.started < now - 1)

    def anew(self) -> Pod:
        return Pod(self.task, self.replica)


class Status(Struct, frozen=True):
    phase: str = "Pending"
    since: float = 0.0
    reason: str = ""
    message: str = ""
    ending: str = ""
    """The final phase that the job takes once its workers have gone."""
    retries: int = 0
    bindings: int = 0
    exit_code: int = 0
    """Of the first worker that failed."""
    deleted: bool = False


class Wait(Struct, frozen=True):
    """What the scheduler remembers of a job between passes."""

    enqueued: bool = False
    message: str = ""
    """Volcano's words for why the gang has not started."""
    cause: str = ""
    """Ours."""
    nominated: bool = False
    """Room is being freed for it, and it is served first."""
    overtaken: int = 0


class State(Struct, frozen=True):
    """All of a job that changes as it runs."""

    status: Status
    wait: Wait
    pods: tuple[Pod, ...]


@dataclass(slots=True)
class Job:
    """A Job, a Deployment as a job that never ends, or a bare Pod as a job of one."""

    uid: str
    number: int
    """Counts submissions, so lower is older."""
    kind: str
    namespace: str
    name: str
    owner: int
    created: float
    spec: Spec
    pods: list[Pod]
    status: Status = field(default_factory=Status)
    wait: Wait = field(default_factory=Wait)
    attached: bool = False
    """Started by `hamipy run`, whose terminal gets its output."""

    @property
    def state(self) -> State:
        return State(self.status, self.wait, tuple(self.pods))

    @property
    def finished(self) -> bool:
        return self.status.phase in FINAL

    @property
    def is_holding(self) -> bool:
        return any(pod.state in HOLDING for pod in self.pods)

    @property
    def is_available(self) -> bool:
        """Of a Deployment: all its replicas run."""
        replicas = self.pods[: self.spec.replicas]
        return self.kind == "Deployment" and all(pod.is_up(time.time()) for pod in replicas)

    @property
    def why(self) -> str:
        is_looping = any(pod.state == "Bound" and pod.restarts > 1 for pod in self.pods)
        return self.wait.cause or self.status.message or "a pod keeps ending" * is_looping

    @property
    def group_name(self) -> str:
        return f"{self.name if self.kind == 'Job' else 'podgroup'}-{self.uid}"

    def pod_name(self, position: int) -> str:
        pod = self.pods[position]
        return pod_name(self.kind, self.name, self.spec.tasks[pod.task].name, pod.replica)

    def task(self, position: int) -> Task:
        return self.spec.tasks[self.pods[position].task]

    def is_due(self, position: int, now: float) -> bool:
        """A pod waits for those that it depends on, and a Deployment's backs off."""
        pod = self.pods[position]
        if self.task(position).after:
            up = Counter(other.task for other in self.pods if other.is_up(now))
            return self.spec.may_start(pod.task, up)
        back_off = min(2 ** min(pod.restarts - 2, 9), MAX_BACK_OFF)
        return self.kind != "Deployment" or pod.restarts < 2 or pod.started + back_off <= now

    def cooled(self, position: int, now: float) -> float:
        """From when the pod may be evicted."""
        cooldown = self.task(position).cooldown
        return cooldown and (self.pods[position].started or now) + cooldown

    def demand(self, position: int) -> Demand:
        return self.task(position).demand

    def positions(self, *states: str) -> list[int]:
        return [position for position, pod in enumerate(self.pods) if pod.state in states]


def pod_name(kind: str, name: str, task: str, replica: int) -> str:
    return {"Pod": name, "Job": f"{name}-{task}-{replica}"}.get(kind, f"{name}-{replica}")


def job_labels(name: str, namespace: str, queue: str, task: str, replica: int) -> dict[str, str]:
    keys = ("job-name", "job-namespace", "queue-name", "task-spec", "task-index")
    values = (name, namespace, queue, task, str(replica))
    return {f"volcano.sh/{key}": value for key, value in zip(keys, values, strict=True)}


def new_pods(spec: Spec) -> list[Pod]:
    return [Pod(n, index) for n, task in enumerate(spec.tasks) for index in range(task.replicas)]


class Event(NamedTuple):
    time: float
    job: str
    namespace: str
    kind: str
    name: str
    type: str
    reason: str
    message: str
