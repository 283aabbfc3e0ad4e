"""One change to the store, and the scheduling that follows from it.

There is no scheduler process: whoever changes something runs the pass, in the same transaction.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator

from hamipy.queues import leftovers, machine
from hamipy.queues.files import Unavailable
from hamipy.queues.lifecycle import Lifecycle
from hamipy.queues.model import HOLDING, LIVE, Job, Node, QueueError
from hamipy.queues.scheduler import schedule
from hamipy.queues.store import Store

POLL_SECONDS = 0.05


class Session:
    """With no `node` it knows only the jobs that are included, and leaves the pass for later."""

    def __init__(self, store: Store, node: Node | None) -> None:
        self.store, self.node, self.life = store, node, Lifecycle(time.time())
        self.jobs = {job.uid: job for job in store.unfinished()} if node else {}
        self._before = {uid: job.state for uid, job in self.jobs.items()}

    def include(self, job: Job) -> Job:
        """The session's own copy of a job, which may be new or finished."""
        self._before.setdefault(job.uid, job.state)
        return self.jobs.setdefault(job.uid, job)

    def recover(self, job: Job) -> None:
        """Fail a job that has lost its supervisor, and release its share once nothing is left."""
        self.life.lose(job, self.store.home.last_words(job.uid))
        if job.is_holding and not leftovers.remain(self.store.home, job.uid):
            for position in job.positions(*HOLDING):
                self.life.ended(job, position, None)

    def schedule(self) -> None:
        if not self.node:
            return self.store.put_setting("due", self.life.now)
        queues, now = self.store.queues(), self.life.now
        jobs = [job for job in self.jobs.values() if not job.finished]
        tasks = [task for job in jobs for task in job.spec.tasks]
        may_evict = any(queue.deserved for queue in queues.values()) or any(t.yields for t in tasks)
        while True:
            plan = schedule(self.node, queues, jobs, now)
            self.life.follow(plan, self.jobs)
            # What one pass starts, only the next can evict.
            if not (plan.bindings and may_evict):
                break
        ends = (job.cooled(n, now) for job in jobs for n in job.positions(*LIVE))
        self.store.put_setting("due", min((end for end in ends if end > now), default=0))
        self.store.put_setting("node", self.node)

    def save(self) -> list[Job]:
        """Returns the jobs that changed."""
        changed = [j for j in self.jobs.values() if j.state != self._before[j.uid]]
        self.store.save(changed)
        self.store.record(self.life.events)
        for job in changed:
            if job.finished and job.status.deleted:
                self.store.remove(job.uid)
            before = self._before[job.uid]
            # Before the commit, so that a kill in between cannot lose it. A woken supervisor
            # takes the write lock, and so waits for this transaction.
            if job.attached or (job.status, job.state.pods) != (before.status, before.pods):
                self.store.home.wake(job.uid)
        return changed

    def freed_slices(self, changed: list[Job]) -> set[str]:
        before = (pod for job in changed for pod in self._before[job.uid].pods)
        freed = {pod.slice for pod in before if pod.state in HOLDING and pod.slice}
        pods = (pod for job in self.jobs.values() for pod in job.pods) if freed else ()
        return freed - {pod.slice for pod in pods if pod.state in HOLDING}


@contextlib.contextmanager
def change(store: Store, node: Node | None = None, *, thorough: bool = False) -> Iterator[Session]:
    """Nothing is kept if the block raises. `thorough` checks waiting jobs' supervisors too."""
    lost = lost_jobs(store, thorough=thorough)
    for job in lost:
        if job.is_holding:
            leftovers.clear(store.home, job.uid)
    with transaction(store, node or machine.read_node(store)) as session:
        for job in lost:
            if job.uid in session.jobs:
                session.recover(session.jobs[job.uid])
        yield session


@contextlib.contextmanager
def transaction(store: Store, node: Node | None) -> Iterator[Session]:
    home = store.home
    with store.writing():
        yield (session := Session(store, node))
        session.schedule()
        changed = session.save()
    for slice_id in session.freed_slices(changed):
        home.remove_claim(slice_id)
    for job in changed:
        if job.finished and job.status.deleted:
            home.remove_job(job.uid)


def lost_jobs(store: Store, *, thorough: bool = False) -> list[Job]:
    jobs = store.unfinished() if thorough else store.holding()
    return [job for job in jobs if not store.home.is_supervised(job.uid)]


def is_due(store: Store) -> bool:
    """Whether a pass was put off, or a pod's cooldown has ended."""
    return 0 < (store.setting("due", float) or 0) <= time.time()


def refresh(store: Store) -> None:
    """Make the records true before they are shown."""
    store.catch_up()
    if is_due(store) or lost_jobs(store, thorough=True):
        with contextlib.suppress(Unavailable), change(store, thorough=True):
            pass


def wait_until(store: Store, condition: Callable[[], bool], timeout: float | None = None) -> bool:
    """Ask again whenever the store changes. False if the time ran out."""
    started = time.monotonic()
    seen, next_check = None, started + 1
    while True:
        if seen != (revision := store.revision()):
            seen = revision
            with store.reading():
                if condition():
                    return True
        now = time.monotonic()
        if timeout is not None and now - started >= timeout:
            return False
        if now > next_check:  # It reads every job, so among thousands it is done less often.
            spent = time.process_time()
            refresh(store)
            seen, next_check = None, now + max(1, 50 * (time.process_time() - spent))
        time.sleep(POLL_SECONDS if now - started < 5 else 4 * POLL_SECONDS)


def require_owner(job: Job) -> None:
    if os.geteuid() not in (0, job.owner):
        raise QueueError(f"{job.kind.lower()} {job.name} belongs to another user (uid {job.owner})")
