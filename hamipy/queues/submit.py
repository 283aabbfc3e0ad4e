"""Applying manifests: all of them, or none."""

from __future__ import annotations

import gc
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from hamipy.queues import machine, mounts, session, supervisor
from hamipy.queues.files import DELETE, Home, Unavailable
from hamipy.queues.launch import Launch
from hamipy.queues.manifests import Bundle, Field, Workload, read_bundle
from hamipy.queues.manifests.definitions import read_queue
from hamipy.queues.model import Job, Node, QueueError, Status, new_pods
from hamipy.queues.scheduler import never_fits
from hamipy.queues.store import Store
from hamipy.slice.launch import sim_environment

KEPT_RUNS = 100
MAX_EXPANSION = 64 << 20
"""Of the commands and variables of all the pods of one `apply`."""


@dataclass(slots=True)
class Applied:
    outcomes: list[tuple[str, str, str]] = field(default_factory=list)
    """The kind and the name of each object, and what became of it."""
    jobs: list[Job] = field(default_factory=list)
    """All that the manifests name, new or not."""
    scaled: list[tuple[Job, Workload]] = field(default_factory=list)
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
    launches, room = [], MAX_EXPANSION
    for workload in new:
        launches.append(Launch(workload, bool(attachment)))
        room = launches[-1].check(room)
    for _, workload in applied.scaled:
        room = Launch(workload).check(room)
    with_files = [launch for launch in launches if launch.files and not attachment]
    for launch in with_files if with_files and not mounts.are_possible() else ():
        launch.files.clear()
        documents[0].notices.append("there is no /etc/volcano: no mount namespace can be made here")
    if dry_run:
        return applied
    home.keep_reserve()
    environment = sim_environment() if simulated else dict(os.environ)
    for launch in launches:
        launch.environment = environment
    # Supervisors come first and then look for their records. Were it the other way round, a
    # kill in between would leave records that nobody can run.
    gate, opener = os.pipe()
    try:
        sys.stdout.flush()
        gc.freeze()  # Keeps the pages that the supervisors share with us shared.
        pids = [supervisor.start(home, launch, gate, attachment) for launch in launches]
        with Store(home) as store:
            uids = {launch.workload[:3]: launch.uid for launch in launches}
            applied = _commit(store, bundle, uids, simulated, bool(attachment))
    except Unavailable:
        for launch in launches:  # The commit may have been kept all the same.
            home.wake(launch.uid, DELETE)
        raise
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
        applied.outcomes.append((definition.kind, definition.name, verb))
    queues = store.queues()
    queues |= {d.name: read_queue(d.document) for d in bundle.definitions if d.kind == "Queue"}
    for workload in bundle.workloads:
        job, verb = store.named(*workload[:3]), "created"
        if job:
            verb = _apply_again(store, job, workload, applied)
        elif workload.spec.queue not in queues or not queues[workload.spec.queue].open:
            workload.queue_field.fail(f"the queue {workload.spec.queue} is not open")
        else:
            new.append(workload)
        applied.outcomes.append((workload.kind, workload.name, verb))
    if (new or simulated) and simulated != machine.is_simulated(store) and store.unfinished():
        raise QueueError(
            f"the jobs in {store.home.path} use {'real' if simulated else 'simulated'} "
            f"cards: {'drop' if simulated else 'add'} --sim, or use another HAMIPY_HOME"
        )
    return applied, new


def _apply_again(store: Store, job: Job, workload: Workload, applied: Applied) -> str:
    mend = f"`hamipy delete {job.kind.lower()} {job.name} -n {job.namespace}`"
    old, new = store.manifest(job.uid), workload.manifest
    is_scaled = job.kind == "Deployment" and not job.finished and old != new
    if is_scaled:
        old, new = (one | {"spec": one["spec"] | {"replicas": 0}} for one in (old, new))
    source = workload.queue_field.source
    if job.owner != os.geteuid():
        raise QueueError(f"{source}: another user (uid {job.owner}) has that name; choose another")
    if job.spec.folder not in ("", _folder()):
        raise QueueError(f"{source}: was applied from the folder {job.spec.folder}; first {mend}")
    if old != new or job.status.deleted:
        raise QueueError(f"{source}: exists with another manifest; first {mend}")
    if job.finished:
        applied.warnings.append(f"{job.name} is {job.status.phase}; to run it again, first {mend}")
    applied.jobs.append(job)
    if is_scaled:
        applied.scaled.append((job, workload))
    return "configured" if is_scaled else "unchanged"


def _folder() -> str:
    return ascii(os.getcwd())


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
        for job, workload in applied.scaled:
            task = replace(job.spec.tasks[0], replicas=workload.spec.replicas)
            changing.life.scale(job := changing.include(job), replace(job.spec, tasks=(task,)))
            store.rewrite(job, workload.manifest)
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
    now, spec = time.time(), replace(workload.spec, folder=_folder())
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
