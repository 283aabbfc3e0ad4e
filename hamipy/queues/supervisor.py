"""The process that stays with one job, as the user who submitted it.

It is forked from the submitter, so its commands come from memory. From the store it takes only
numbers, card UUIDs and the states of its own pods, and it signals only its own keepers.
"""

from __future__ import annotations

import contextlib
import os
import resource
import sys
import time
from dataclasses import dataclass
from typing import NoReturn

from hamipy.queues import keeper, processes, session, watch
from hamipy.queues.files import DELETE, Home, Unavailable
from hamipy.queues.launch import Launch
from hamipy.queues.lifecycle import EXPIRED, Lifecycle
from hamipy.queues.model import Job
from hamipy.queues.store import Store
from hamipy.queues.worker import Report, Worker
from hamipy.views.text import printable

TIMED_OUT = 124


@dataclass(slots=True)
class Attachment:
    """Ties a job to the `hamipy run` that waits for it."""

    lifeline: int
    """A pipe that ends when that process does."""
    timeout: float | None
    report: Report | None


@dataclass(slots=True)
class Kept:
    pid: int
    orders: int
    worker: Worker
    stopping: bool = False


class Supervisor:
    def __init__(self, home: Home, launch: Launch, fifos: list[int], attachment: Attachment | None):
        self.home, self.launch, self.attachment = home, launch, attachment
        self.uid, self.name, (self.wake, self.presence) = launch.uid, launch.workload.name, fifos
        self.signals = processes.signal_pipe()
        self.watch = watch.Watch(home, self.uid)
        self.unstarted: dict[int, Worker] = {}
        self.kept: dict[int, Kept] = {}
        self.exits: dict[int, int | None] = {}
        self.expiries: dict[int, float] = {}
        self.abort: tuple[str, str] | None = None
        self.is_deleted = self.was_seen = False
        self.said = ""
        waits = attachment.timeout if attachment else None
        self.deadline = None if waits is None else time.monotonic() + waits
        processes.adopt_orphans()
        most_files = keeper.SUBMITTED_FILE_LIMIT[1]  # Each running pod takes two.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def run(self) -> int:
        """The exit code for `hamipy run`. What cannot be recorded now is kept until it can."""
        self._listen(0)
        while True:
            try:  # A connection that has met a read-only disk stays read-only.
                with Store(self.home, patient=True) as store:
                    while (job := self._step(store)) and not job.finished:
                        self._sleep(store, job)
                    return self._verdict(job)
            except Unavailable as error:
                self._say(f"waiting: {error}")
                if self.is_deleted and not self.kept:  # `delete` waits for this to close.
                    os.dup2(self.signals, self.presence, inheritable=False)
                self._listen(keeper.RETRY_SECONDS)

    def _step(self, store: Store) -> Job | None:
        if self.exits or self.abort:
            self._report(store)
            if not store.job(self.uid):  # Spares a deleted job another wait for the write lock.
                return None
        with store.writing():
            if not (job := store.job(self.uid)):
                return None
            life = Lifecycle(time.time())
            due = [n for n in job.positions("Bound") if job.is_due(n, life.now)]
            for position in due:
                life.started(job, position)
            if due:
                store.save([job])
                store.record(life.events)
        self._tell(job, bool(due))
        self.was_seen, self.is_deleted = True, self.is_deleted or job.status.deleted
        # Not `due`: a commit that reported a failure may have been kept all the same.
        for n in set(job.positions("Running")) - {*self.kept, *self.unstarted}:
            self.unstarted[n] = Worker(self.home, self.launch, n, job)
        for position in job.positions("Releasing"):
            self._stop(position)
        for worker in self.unstarted.values():
            worker.prepare()
        for position in sorted(self.unstarted):
            worker = self.unstarted.pop(position)
            if worker.template.lifetime and not job.pods[position].restarts:
                self.expiries[position] = time.monotonic() + worker.template.lifetime
            self.kept[position] = Kept(*keeper.start(worker, self.presence), worker)
        return job

    def _report(self, store: Store) -> None:
        # Jobs are deleted by the thousand, so the pass that follows is left to the watcher.
        tasks = self.launch.workload.spec.tasks
        is_quick = self.is_deleted and not (store.is_schema1 or any(t.demand.claim for t in tasks))
        with session.transaction(store, None) if is_quick else session.change(store) as changing:
            if found := store.job(self.uid):
                job = changing.include(found)
                if self.is_deleted:
                    changing.life.delete(job)
                elif self.abort:
                    changing.life.end(job, "Aborting", "Aborted", *self.abort)
                for position in sorted(self.exits.keys() & job.positions("Running", "Releasing")):
                    changing.life.ended(job, position, self.exits[position])
        self.exits, self.abort = {}, None

    def _stop(self, position: int) -> None:
        if worker := self.unstarted.pop(position, None):
            worker.close()
        kept = self.kept.get(position)
        if not kept:
            self.exits[position] = None
        elif not kept.stopping:
            kept.stopping = True
            with contextlib.suppress(BrokenPipeError):
                os.write(kept.orders, b"!")

    def _sleep(self, store: Store, job: Job) -> None:
        """Until a keeper ends, the job's record changes, or the job is to be aborted."""
        needs_room, awaits_start = bool(job.positions("Pending")), bool(job.positions("Bound"))
        while not (self.exits or self.abort):
            on_duty = self.watch.on_duty(needs_room)
            if self._listen(watch.LOOK_SECONDS if on_duty or awaits_start else None):
                return
            if processes.until(self.deadline) == 0:
                self.deadline, self.abort = None, ("Timeout", job.wait.cause)
            elif on_duty and not self.exits:
                self.watch.look(store)
            if awaits_start:
                return

    def _listen(self, seconds: float | None) -> bool:
        """Do all that needs no store. True if the job's record may have changed."""
        fds = [self.wake, self.signals, *([self.attachment.lifeline] if self.attachment else [])]
        times = [self.expiries.get(n) for n, kept in self.kept.items() if not kept.stopping]
        times.append(self.deadline if seconds is None else time.monotonic() + seconds)
        ready = processes.readable(fds, processes.until(*times))
        if self.attachment and self.attachment.lifeline in ready:
            self._abandon()
        if set(processes.drain(self.signals)) & set(processes.STOP_SIGNALS):
            self.abort = "Interrupted", "its supervisor was told to stop"
        if DELETE in (news := processes.drain(self.wake)) and not self.is_deleted:
            self.is_deleted, self.abort = True, ("Deleted", "")
        self._reap()
        for position in self.kept:
            if self.abort or self._has_expired(position):
                self._stop(position)
        return b"!" in news

    def _has_expired(self, position: int) -> bool:
        return processes.until(self.expiries.get(position)) == 0

    def _reap(self) -> None:
        positions = {kept.pid: position for position, kept in self.kept.items()}
        for pid, code in list(processes.reap()):
            if pid in positions:
                kept = self.kept.pop(positions[pid])
                os.close(kept.orders)
                self.exits[positions[pid]] = EXPIRED if self._has_expired(positions[pid]) else code
                if code:  # A keeper that was killed has left its pod's processes to us.
                    processes.kill_descendants([other.pid for other in self.kept.values()])
                    kept.worker.clean_up()
                kept.worker.close(self.attachment.report if self.attachment else None)

    def _abandon(self) -> None:
        """`hamipy run` has gone, so nobody waits for a graceful end."""
        for kept in self.kept.values():
            kept.stopping = True
            os.dup2(self.presence, kept.orders, inheritable=False)  # Ends the pipe.
        self.attachment, self.abort = None, ("Interrupted", "`hamipy run` was killed")

    def _tell(self, job: Job, starting: bool) -> None:
        if starting:
            self.deadline = None
        news = f"waiting: {job.wait.cause}" if job.wait.cause else ""
        if job.positions("Releasing") and not job.status.ending:
            news = "evicted; the command will start again when there is room"
        elif starting and self.said:
            news = "starting"
        if news and not job.status.ending:
            self._say(news)

    def _say(self, text: str) -> None:
        if self.attachment and text != self.said:
            self.said = text
            with contextlib.suppress(OSError):
                os.write(2, f"hamipy: job {self.name}: {printable(text)}\n".encode())

    def _verdict(self, job: Job | None) -> int:
        if job and job.status.reason == "Timeout":
            self._say(f"gave up waiting: {job.status.message}")
            return TIMED_OUT
        if not job:
            if self.was_seen:
                self._say("deleted")
            self.home.remove_job(self.uid)
            return 1
        return 0 if job.status.phase == "Completed" else job.status.exit_code or 1


def start(home: Home, launch: Launch, gate: int, attachment: Attachment | None) -> int:
    """Fork a supervisor, which looks for its job's record once the pipe `gate` has ended."""
    with contextlib.ExitStack() as stack:
        # Made here, so that a disk with no room for them refuses the job.
        os.close(watch.open_lock(home))
        fds = [home.listen(launch.uid, name) for name in ("supervisor", "workers")]
        fds.append(home.open(home.job(launch.uid) / "error", os.O_WRONLY, 0o640))
        for fd in fds:
            stack.callback(os.close, fd)
        return processes.fork() or _become_supervisor(home, launch, gate, fds, attachment)


def _become_supervisor(
    home: Home, launch: Launch, gate: int, fds: list[int], attachment: Attachment | None
) -> NoReturn:
    code = 2
    try:
        os.setsid()
        for target in () if attachment else range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), target)
        processes.close_all_but([gate, *fds, *([attachment.lifeline] if attachment else [])])
        os.read(gate, 1)
        os.close(gate)
        code = Supervisor(home, launch, fds[:2], attachment).run()
    except BaseException as error:
        os.write(fds[2], (str(error) or repr(error)).encode(errors="replace"))
        print(f"hamipy: job {launch.workload.name}: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(code)
