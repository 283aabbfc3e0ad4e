"""Objects in the shapes of Volcano's and Kubernetes' APIs."""

from __future__ import annotations

import functools
import socket
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import asdict

from hamipy.queues import machine
from hamipy.queues.manifests import Definition
from hamipy.queues.model import HOLDING, Job, Node, Pod, job_labels
from hamipy.queues.resources import GPU_NAMES, HAMI, VOLCANO, format_amounts
from hamipy.queues.scheduler.gang import Gang
from hamipy.queues.scheduler.quota import Quotas, machine_totals
from hamipy.queues.scheduler.room import Room
from hamipy.queues.store import Store

Body = dict[str, Any]
_SCHEDULING = "scheduling.volcano.sh/v1beta1"
_POD_PHASES = {"Bound": "Pending", "Releasing": "Running"}
_COUNTED = {"Releasing": "terminating", "Bound": "pending"}


class Item(NamedTuple):
    kind: str
    body: Body
    created: float
    job: Job | None = None
    position: int = 0
    definition: Definition | None = None

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.body["metadata"].get("namespace", ""))

    @property
    def why(self) -> str:
        return self.job.why if self.job else ""

    @property
    def phase(self) -> str:
        status = self.body.get("status", {})
        state = status.get("phase") or status.get("state", "")
        return str(state["phase"] if isinstance(state, dict) else state)


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _metadata(source: Mapping[str, Any], name: str, namespace: str, created: float) -> Body:
    kept = {
        key: {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in source[key].items()}
        for key in ("labels", "annotations")
        if source.get(key)
    }
    place = {"namespace": namespace} if namespace else {}
    return {"name": name, **place, "creationTimestamp": timestamp(created), **kept}


class Snapshot:
    """To be used within one transaction. Each part is read when it is first needed."""

    def __init__(self, store: Store, simulated: bool | None = None, absent_pods: bool = False):
        self.store, self._simulated, self._absent_pods = store, simulated, absent_pods

    @functools.cached_property
    def jobs(self) -> list[Job]:
        return self.store.jobs()

    @functools.cached_property
    def node(self) -> Node:
        return machine.read_node(self.store, self._simulated)

    @functools.cached_property
    def room(self) -> Room:
        """What is taken now."""
        room = Room(self.node, Quotas(self.node, self.store.queues()))
        for gang in (Gang(job) for job in self.jobs if job.is_holding):
            for seat in gang.seats + gang.releasing:
                room.add(gang.queue, seat)
        return room

    def items(self, kind: str) -> list[Item]:
        if kind == "Node":
            return [self._node()]
        if kind == "Event":
            return list(self._events())
        if kind == "Pod":
            return [pod for job in self.jobs for pod in self.pods(job)]
        if kind in ("Job", "Deployment"):
            return [self._job(job) for job in self.jobs if job.kind == kind]
        if kind == "PodGroup":
            return [self.group(job) for job in self.jobs]
        return [self._definition(found) for found in self.store.definitions(kind)]

    def _node(self) -> Item:
        totals, room = machine_totals(self.node), self.room
        cards = [
            {
                "uuid": card.uuid,
                "name": card.name,
                "memory": card.memory,
                "used": {"slots": room.slots[n], "memory": room.memory[n], "cores": room.cores[n]},
                "plainSlicesMemory": card.plain_memory,
                "otherProgramsMemory": card.foreign_memory,
            }
            for n, card in enumerate(self.node.cards)
        ]
        used = {name: totals[name] - free for name, free in room.host_free.items()}
        used |= {VOLCANO.number: sum(room.slots), VOLCANO.memory: sum(room.memory)}
        used |= {VOLCANO.cores: sum(room.cores)}
        status = {
            "capacity": format_amounts(totals),
            "allocatable": format_amounts(totals),
            "allocated": format_amounts(used),
            "conditions": [{"type": "Ready", "status": "True"}],
            "simulated": any("simulated" in card.name.lower() for card in self.node.cards),
            "cards": cards,
        }
        metadata = {"name": socket.gethostname()}
        return Item("Node", _body("v1", "Node", metadata, {}, status), 0)

    def _definition(self, definition: Definition) -> Item:
        kind, namespace, name, manifest, created = definition
        body = manifest | {"metadata": _metadata(manifest["metadata"], name, namespace, created)}
        if kind == "Queue":
            body["status"] = self._queue_status(name)
        return Item(kind, body, created, definition=definition)

    def _queue_status(self, name: str) -> Body:
        jobs = [job for job in self.jobs if job.spec.queue == name]
        state = "Closing" if any(not job.finished for job in jobs) else "Closed"
        return {
            "state": "Open" if self.store.queues()[name].open else state,
            "allocated": format_amounts(_allocated(jobs)),
            **Counter(_group_phase(job).lower() for job in jobs),
        }

    def _job(self, job: Job) -> Item:
        manifest, status = self.store.manifest(job.uid), job.status
        metadata = _metadata(manifest["metadata"], job.name, job.namespace, job.created)
        spec = manifest["spec"] | {
            "queue": job.spec.queue,
            "minAvailable": job.spec.min_available,
            "maxRetry": job.spec.max_retry,
        }
        state = {"phase": status.phase, "lastTransitionTime": timestamp(status.since)}
        state |= {"reason": status.reason, "message": status.message}
        pods = (pod for pod in job.pods if _exists(job, pod))
        shown = {
            "state": {key: value for key, value in state.items() if value},
            "minAvailable": job.spec.min_available,
            "retryCount": status.retries,
            **Counter(_COUNTED.get(pod.state, pod.state.lower()) for pod in pods),
        }
        if job.kind == "Deployment":
            replicas, ready = job.spec.replicas, len(job.positions("Running"))
            spec = manifest["spec"] | {"replicas": replicas}
            available = {"type": "Available", "status": str(job.is_available)}
            shown = {"state": shown["state"], "replicas": replicas, "conditions": [available]}
            shown |= {"readyReplicas": ready, "availableReplicas": ready}
        body = _body(manifest["apiVersion"], job.kind, metadata | {"uid": job.uid}, spec, shown)
        return Item(job.kind, body, job.created, job)

    def group(self, job: Job) -> Item:
        labels = {"labels": self.store.manifest(job.uid)["metadata"].get("labels")}
        metadata = _metadata(labels, job.group_name, job.namespace, job.created)
        metadata["ownerReferences"] = [{"kind": job.kind, "name": job.name, "uid": job.uid}]
        spec = {
            "minMember": job.spec.min_available,
            "minTaskMember": {task.name: task.min_available for task in job.spec.tasks},
            "minResources": format_amounts(dict(job.spec.min_resources)),
            "queue": job.spec.queue,
        }
        counted = ("Running", "Succeeded", "Failed")
        status = {
            "phase": _group_phase(job),
            "conditions": _group_conditions(job),
            **Counter(pod.state.lower() for pod in job.pods if pod.state in counted),
        }
        body = _body(_SCHEDULING, "PodGroup", metadata, spec, status)
        return Item("PodGroup", body, job.created, job)

    def pods(self, job: Job) -> Iterator[Item]:
        manifest = self.store.manifest(job.uid)
        for position, pod in enumerate(job.pods):
            is_wanted = pod.replica < job.task(position).replicas
            if not ((self._absent_pods and is_wanted) or _exists(job, pod)):
                continue
            template = manifest["spec"]["tasks"][pod.task] if job.kind == "Job" else None
            source = (template or manifest["spec"]).get("template", manifest)
            name = job.pod_name(position)
            metadata = _metadata(source.get("metadata") or {}, name, job.namespace, job.created)
            metadata.setdefault("annotations", {})["scheduling.k8s.io/group-name"] = job.group_name
            if template:
                place = job.spec.queue, job.task(position).name, pod.replica
                metadata.setdefault("labels", {}).update(
                    job_labels(job.name, job.namespace, *place)
                )
            body = _body("v1", "Pod", metadata, source["spec"], _pod_status(job, pod))
            yield Item("Pod", body, job.created, job, position)

    def _events(self) -> Iterator[Item]:
        for number, event in enumerate(self.store.events()):
            body = {
                "apiVersion": "v1",
                "kind": "Event",
                "metadata": _metadata({}, f"{event.name}.{number}", event.namespace, event.time),
                "involvedObject": {"kind": event.kind, "name": event.name, "uid": event.job},
                "type": event.type,
                "reason": event.reason,
                "message": event.message,
                "lastTimestamp": timestamp(event.time),
            }
            yield Item("Event", body, event.time)


def _body(version: str, kind: str, metadata: Body, spec: Body, status: Body) -> Body:
    head = {"apiVersion": version, "kind": kind, "metadata": metadata}
    return head | {"spec": spec, "status": status}


def _exists(job: Job, pod: Pod) -> bool:
    """Volcano makes a job's pods only once its group has left Pending."""
    return job.kind == "Pod" or (job.wait.enqueued and pod.state != "Removed")


def _pod_status(job: Job, pod: Pod) -> Body:
    phase = "Failed" if pod.state == "Removed" else _POD_PHASES.get(pod.state, pod.state)
    scheduled: Body = {"type": "PodScheduled", "status": str(pod.state != "Pending")}
    if pod.state == "Pending" and job.wait.cause:
        scheduled |= {"reason": "Unschedulable", "message": job.wait.cause}
    state: Body = {"waiting": {}} if phase == "Pending" else {"running": {}}
    if pod.exit_code is not None:
        state = {"terminated": {"exitCode": pod.exit_code, "finishedAt": timestamp(pod.finished)}}
    return {
        "phase": phase,
        **({"startTime": timestamp(pod.started)} if pod.started else {}),
        "conditions": [scheduled, {"type": "Ready", "status": str(pod.state == "Running")}],
        "containerStatuses": [{"restartCount": pod.restarts, "state": state}],
        "cards": [asdict(grant) for grant in pod.grants],
    }


def _group_phase(job: Job) -> str:
    if job.finished:
        return "Completed"
    if job.wait.message and job.positions("Running"):
        return "Unknown"
    if (
        len(job.positions(*HOLDING, "Succeeded", "Failed")) >= job.spec.min_available
        or job.is_available
    ):
        return "Running"
    return "Inqueue" if job.wait.enqueued else "Pending"


def _group_conditions(job: Job) -> list[Body]:
    if job.wait.message:
        kind, reason = "Unschedulable", "NotEnoughResources"
    elif _group_phase(job) == "Running" or (job.finished and job.status.bindings):
        kind, reason = "Scheduled", "tasks in gang are ready to be scheduled"
    else:
        return []
    return [{"type": kind, "status": "True", "reason": reason, "message": job.wait.message}]


def _allocated(jobs: list[Job]) -> Counter[str]:
    """What pods really have on all their cards, which can be more than their queue is charged."""
    total = Counter({"cpu": 0, "memory": 0})
    claims: set[str] = set()
    for job in jobs:
        for position in job.positions(*HOLDING):
            demand, grants = job.demand(position), job.pods[position].grants
            amounts = dict(demand.charge)
            for dialect in (VOLCANO, HAMI):
                if dialect.number in amounts:
                    amounts = {n: amount for n, amount in amounts.items() if n not in GPU_NAMES}
                    amounts[dialect.number] = len(grants)
                    amounts[dialect.memory] = sum(grant.memory for grant in grants)
                    amounts[dialect.cores] = sum(grant.cores for grant in grants)
            total.update(amounts)
            if demand.claim not in claims:
                total.update(dict(demand.devices))
            claims |= {demand.claim} - {""}
    return total
