"""Deleting objects."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from hamipy.queues import session
from hamipy.queues.files import DELETE, Unavailable
from hamipy.queues.manifests import Definition
from hamipy.queues.model import LIVE, Job, QueueError
from hamipy.queues.store import Store
from hamipy.queues.views import Item, Query, Snapshot


def choose(snapshot: Snapshot, queries: Sequence[Query], missing_ok: bool) -> list[Item]:
    """What the queries name. A sweep leaves out other users' jobs and the queue `default`."""
    items = []
    for query in queries:
        found = query.find(snapshot, missing_ok=missing_ok)
        items += [item for item in found if query.is_named or _may_sweep(item)]
    jobs = {item.job.uid for item in items if item.job and item.kind in ("Job", "Deployment")}
    return [i for i in items if not (i.kind == "Pod" and i.job and i.job.uid in jobs)]


def _may_sweep(item: Item) -> bool:
    if item.job:
        return item.job.owner == os.geteuid()
    return (item.kind, item.name) != ("Queue", "default")


def delete(store: Store, items: Sequence[Item], *, wait: bool = True) -> None:
    """Delete all, or none. With `wait`, return when their workers have gone."""
    for item in items:
        if item.kind in ("Node", "Event", "PodGroup"):
            hint = "; delete its job" if item.kind == "PodGroup" else ""
            raise QueueError(f"a {item.kind.lower()} cannot be deleted{hint}")
        if item.job:
            session.require_owner(item.job)
    definitions = [item.definition for item in items if item.definition]
    evicted = [i for i in items if i.job and i.kind != i.job.kind]
    doomed = [i.job for i in items if i.job and i.kind == i.job.kind]
    for finished in (job for job in doomed if job.finished and not definitions):
        store.home.remove_job(finished.uid)  # Its logs may be what fills the disk.
    try:
        with session.change(store, thorough=True) as changing:
            for job in filter(None, (store.job(job.uid) for job in doomed)):
                changing.life.delete(changing.include(job))
            for item in evicted:
                owner = changing.jobs.get(item.job.uid if item.job else "")
                if owner and owner.pods[item.position].state in LIVE:
                    changing.life.evict(owner, [item.position], "deletion")
            for definition in definitions:
                staying = (job for job in changing.jobs.values() if not job.status.deleted)
                _require_unused(staying, definition)
    except Unavailable:
        if store.is_schema1 or sum(store.home.is_supervised(j.uid) for j in doomed) < len(items):
            raise
    # A supervisor that is told so stops its pods, and removes the record once it can.
    left = [job.uid for job in doomed]
    for uid in left:
        store.home.wake(uid, DELETE)

    def have_gone() -> bool:
        while left and _has_left(store, left[-1]):
            left.pop()
        return not left and all(_is_evicted(store, item) for item in evicted)

    if wait:
        session.wait_until(store, have_gone)
        session.refresh(store)
    if definitions:
        session.wait_until(store, lambda: not any(_are_leaving(store, d) for d in definitions))
        with session.change(store) as changing:
            for definition in definitions:
                _require_unused(changing.jobs.values(), definition)
                store.undefine(definition)


def _has_left(store: Store, uid: str) -> bool:
    return not store.job(uid) or (store.home.is_supervised(uid) and not store.home.has_workers(uid))


def _is_evicted(store: Store, item: Item) -> bool:
    job = store.job(item.job.uid) if item.job else None
    return not job or job.pods[item.position].state != "Releasing"


def _uses(job: Job, definition: Definition) -> bool:
    kind, namespace, name = definition[:3]
    if kind == "ResourceClaim":
        return any(task.demand.claim == f"{namespace}/{name}" for task in job.spec.tasks)
    return (kind, name) == ("Queue", job.spec.queue)


def _are_leaving(store: Store, definition: Definition) -> bool:
    return any(job.status.deleted and _uses(job, definition) for job in store.unfinished())


def _require_unused(jobs: Iterable[Job], definition: Definition) -> None:
    title = f"{definition.kind.lower()} {definition.name}"
    if title == "queue default":
        raise QueueError("the queue `default` cannot be deleted")
    for job in jobs:
        if not job.finished and _uses(job, definition):
            raise QueueError(f"{title} is in use by {job.name}; delete that first")
