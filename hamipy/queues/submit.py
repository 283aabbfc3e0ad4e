"""Applying manifests: all of them, or none."""

from __future__ import annotations

import gc
import os
import sys
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hamipy.queues import machine, session, supervisor
from hamipy.queues.files import Home
from hamipy.queues.manifests import Bundle, Field, Workload, read_bundle
from hamipy.queues.manifests.definitions import read_queue
from hamipy.queues.model import Job, Node, QueueError, Status, new_pods
from hamipy.queues.scheduler import never_fits
from hamipy.queues.store import Store
from hamipy.queues.worker import Launch
from hamipy.slice.launch import sim_environment

KEPT_RUNS = 100


class Outcome(NamedTuple):
    kind: str
    name: str
    verb: str


@dataclass(slots=True)
class Applied:
    outcomes: list[Outcome] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    """All that the manifests name, new or not."""
    supervisors: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def apply(
    documents: Sequence[Field],
    namespace: str | None = None,
    *,
    simulated: bool = False,
    dry_run: bool = False,
    attachment: supervisor.Attachment | None = None,
) -> Applied:
    """Forks a supervisor for each new job, so no `Store` may be open in this process."""
    home = Home()
    with Store(home) as store, store.reading():
        bundle = read_bundle(documents, namespace, store.definitions())
        applied, new = _review(store, bundle, simulated)
    if dry_run:
        return applied
    environment = sim_environment() if simulated else dict(os.environ)
    # Supervisors come first and then look for their records. Were it the other way round, a
    # kill in between would leave records that nobody can run.
    gate, opener = os.pipe()
    try:
        uids = {workload[:3]: str(uuid.uuid4()) for workload in new}
        sys.stdout.flush()
        gc.freeze()  # Keeps the pages that the supervisors share with us shared.
        attached, report = bool(attachment), bool(attachment and attachment.report)
        launches = (Launch(uids[w[:3]], w, environment, attached, report) for w in new)
        pids = [supervisor.start(home, launch, gate, attachment) for launch in launches]
        with Store(home) as store:
            applied = _commit(store, bundle, uids, simulated, attached)
    finally:
        os.close(gate)
        os.close(opener)
    applied.supervisors = pids
    return applied


def _review(store: Store, bundle: Bundle, simulated: bool) -> tuple[Applied, list[Workload]]:
    """What applying would do, and the workloads that it would create."""
    applied, new = Applied(), []
    stored = {definition[:3]: definition.manifest for definition in store.definitions()}
    for definition in bundle.definitions:
        old = stored.get(definition[:3])
        verb = "unchanged" if old == definition.manifest else "configured" if old else "created"
        if verb == "configured" and definition.kind == "ResourceClaim":
            raise QueueError(f"resourceclaim {definition.name} cannot change; delete it first")
        applied.outcomes.append(Outcome(definition.kind, definition.name, verb))
    queues = store.queues()
    queues |= {d.name: read_queue(d.document) for d in bundle.definitions if d.kind == "Queue"}
    for workload in bundle.workloads:
        job = store.named(*workload[:3])
        if job:
            _require_same(store, job, workload, applied)
        elif workload.spec.queue not in queues or not queues[workload.spec.queue].open:
            workload.queue_field.fail(f"the queue {workload.spec.queue} is not open")
        else:
            new.append(workload)
        verb = "unchanged" if job else "created"
        applied.outcomes.append(Outcome(workload.kind, workload.name, verb))
    if (new or simulated) and simulated != machine.is_simulated(store) and store.unfinished():
        raise QueueError(
            f"the jobs in {store.home.path} use {'real' if simulated else 'simulated'} "
            f"cards: {'drop' if simulated else 'add'} --sim, or use another HAMIPY_HOME"
        )
    return applied, new


def _require_same(store: Store, job: Job, workload: Workload, applied: Applied) -> None:
    mend = f"`hamipy delete {job.kind.lower()} {job.name} -n {job.namespace}`"
    if store.manifest(job.uid) != workload.manifest or job.status.deleted:
        source = workload.queue_field.source
        raise QueueError(f"{source}: exists with another manifest; first {mend}")
    if job.finished:
        applied.warnings.append(f"{job.name} is {job.status.phase}; to run it again, first {mend}")
    applied.jobs.append(job)


def _commit(
    store: Store, bundle: Bundle, uids: dict[tuple[str, str, str], str], sim: bool, attached: bool
) -> Applied:
    switch = bool(uids) or sim
    session.refresh(store)
    node = machine.read_node(store, sim if switch else None)
    with session.change(store, node) as changing:
        applied, new = _review(store, bundle, sim)
        if switch:
            store.put_setting("simulated", sim)
        for definition in bundle.definitions:
            store.define(definition)
        for workload in new:
            if workload[:3] not in uids:
                raise QueueError(f"{workload.name} was deleted meanwhile; apply it again")
            job = _new_job(workload, uids[workload[:3]], attached)
            store.add(job, workload.manifest)
            applied.jobs.append(changing.include(job))
        old_runs = store.old_runs(os.geteuid(), KEPT_RUNS) if attached else []
        for uid in old_runs:
            store.remove(uid)
    for uid in old_runs:
        store.home.remove_job(uid)
    applied.warnings += _hopeless(store, node, applied.jobs)
    return applied


def _new_job(workload: Workload, uid: str, attached: bool) -> Job:
    now, spec = time.time(), workload.spec
    identity = uid, 0, workload.kind, workload.namespace, workload.name, os.geteuid(), now
    return Job(*identity, spec, new_pods(spec), Status(since=now), attached=attached)


def _hopeless(store: Store, node: Node, jobs: Sequence[Job]) -> list[str]:
    queues = store.queues()
    waiting = [job for job in jobs if job.wait.cause and job.spec.queue in queues]
    causes = [(job, never_fits(node, queues, job)) for job in waiting]
    no_card = "" if node.cards else " (no GPU was found; --sim simulates one)"
    return [
        f"{job.name} would not start even with nothing else running: {cause}{no_card}"
        for job, cause in causes
        if cause
    ]
