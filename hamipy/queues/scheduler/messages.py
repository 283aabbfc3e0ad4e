"""Why a job waits: in Volcano's words, and in plain ones."""

from __future__ import annotations

import functools
from collections import Counter

from hamipy.queues.model import Job, Queue
from hamipy.queues.resources import format_amount, is_device_key
from hamipy.queues.scheduler.gang import Attempt, Gang
from hamipy.queues.scheduler.quota import Refusal


def unschedulable(gang: Gang, attempt: Attempt) -> str:
    job, states = gang.job, tuple([pod.state for pod in gang.job.pods])
    text = _summary(states, job.spec.min_available, sum(gang.ready), len(attempt.seats))
    if attempt.refusal and attempt.refusal.by == "node":
        text += (
            f". Origin reason is {job.pod_name(attempt.refused)}:"
            f" 0/1 nodes are unavailable: 1 Insufficient {attempt.refusal.resource}."
        )
    return text


@functools.lru_cache(maxsize=256)
def _summary(states: tuple[str, ...], minimum: int, ready: int, placed: int) -> str:
    counts = Counter(states)
    pending = {"Schedulable": placed, "Unschedulable": counts["Pending"] - placed}
    return (
        f"{max(1, minimum - ready - placed)}/{len(states)} tasks in gang unschedulable:"
        f" pod group is not ready, {_histogram({**counts, 'minAvailable': minimum})};"
        f" Pending: {_histogram(pending)}"
    )


def _histogram(counts: dict[str, int]) -> str:
    return ", ".join(sorted([f"{count} {name}" for name, count in counts.items() if count]))


def not_enqueued(names: list[str]) -> str:
    return "queue resource quota insufficient: " + ", ".join(f"insufficient {n}" for n in names)


def cause(queue: Queue, refusal: Refusal) -> str:
    """Holds no figure that moves, so that a waiting job's record seldom changes."""
    name = refusal.resource
    if refusal.by == "guarantee":
        return f"the rest of the machine's {name} is guaranteed to other queues"
    if refusal.by != "capability":
        return f"the machine has too little {name} free"
    if is_device_key(name) and name not in queue.capability:
        return f"queue {queue.name} lists the device class without {name}, which refuses the claim"
    limit = format_amount(name, queue.capability[name])
    return f"queue {queue.name} has no room: its capability is {limit} of {name}"


def held_for(job: Job) -> str:
    return f"the room is kept for {job.namespace}/{job.name}, which has waited longer"
