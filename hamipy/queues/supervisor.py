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
from hamipy.queues.files import Home
from hamipy.queues.lifecycle import Lifecycle
from hamipy.queues.model import Job
from hamipy.queues.store import Store, StoreBusy
from hamipy.queues.worker import Launch, Worker

TIMED_OUT = 124


@dataclass(slots=True)
class Attachment:
    """Ties a job to the `hamipy run` that waits for it."""

    lifeline: int
    """A pipe that ends when that process does."""
    timeout: float | None
    report: bool


@dataclass(slots=True)
class Kept:
    pid: int
    orders: int
    worker: Worker
    stopping: bool = False


class Supervisor:
    def __init__(self, store: Store, launch: Launch, wake: int, attachment: Attachment | None):
        self.store, self.launch, self.wake, self.attachment = store, launch, wake, attachment
        self.uid = launch.uid
        self.presence = store.home.listen(self.uid, "workers")
        self.signals = processes.signal_pipe()
        self.watch = watch.Watch(store.home, self.uid)
        self.kept: dict[int, Kept] = {}
        self.exits: dict[int, int | None] = {}
        self.abort: tuple[str, str] | None = None
        self.said = ""
        waits = attachment.timeout if attachment else None
        self.deadline = None if waits is None else time.monotonic() + waits
        processes.adopt_orphans()
        most_files = keeper.SUBMITTED_FILE_LIMIT[1]  # Each running pod takes two.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def run(self) -> int:
        """The exit code for `hamipy run`."""
        job = None
        while True:
            with contextlib.suppress(StoreBusy):
                job = self._step()
                if not job or job.finished:
                    return self._verdict(job)
                if not self.exits:
                    self._sleep(job)

    def _step(self) -> Job | None:
        if self.exits or self.abort:
            self._report()
        with self.store.writing():
            job = self.store.job(self.uid)
            if not job:
                return None
            life, bound = Lifecycle(time.time()), job.positions("Bound")
            for position in bound:
                life.started(job, position)
            if bound:
                self.store.save([job])
                self.store.record(life.events)
        self._tell(job, bool(bound))
        workers = [Worker(self.store.home, self.launch, n, job.pods[n]) for n in bound]
        for worker in workers:
            worker.prepare()
        for worker in workers:
            self.kept[worker.position] = Kept(*keeper.start(worker, self.presence), worker)
        for position in job.positions("Releasing"):
            self._stop(position)
        return job

    def _report(self) -> None:
        with session.change(self.store) as changing:
            if job := changing.jobs.get(self.uid):
                if self.abort:
                    changing.life.end(job, "Aborting", "Aborted", *self.abort)
                for position, code in self.exits.items():
                    changing.life.ended(job, position, code)
        self.exits, self.abort = {}, None

    def _stop(self, position: int) -> None:
        kept = self.kept.get(position)
        if not kept:
            self.exits[position] = None
        elif not kept.stopping:
            kept.stopping = True
            with contextlib.suppress(BrokenPipeError):
                os.write(kept.orders, b"!")

    def _sleep(self, job: Job) -> None:
        """Until a keeper ends, the job's record changes, or the job is to be aborted."""
        fds = [self.wake, self.signals, *([self.attachment.lifeline] if self.attachment else [])]
        while not (self.exits or self.abort):
            on_duty = self.watch.on_duty(bool(job.positions("Pending")))
            pauses = [watch.LOOK_SECONDS] * on_duty
            if self.deadline is not None:
                pauses.append(min(3600, max(0, self.deadline - time.monotonic())))
            ready = processes.readable(fds, min(pauses, default=None))
            if self.attachment and self.attachment.lifeline in ready:
                self._abandon()
            if set(processes.drain(self.signals)) & set(processes.STOP_SIGNALS):
                self.abort = "Interrupted", "its supervisor was told to stop"
            self._reap()
            if processes.drain(self.wake):
                return
            if self.deadline is not None and time.monotonic() >= self.deadline:
                self.deadline, self.abort = None, ("Timeout", job.wait.cause)
            elif on_duty and not ready:
                watch.look(self.store)

    def _reap(self) -> None:
        positions = {kept.pid: position for position, kept in self.kept.items()}
        for pid, code in list(processes.reap()):
            if pid in positions:
                kept = self.kept.pop(positions[pid])
                os.close(kept.orders)
                self.exits[positions[pid]] = code
                if code:  # A keeper that was killed has left its pod's processes to us.
                    processes.kill_descendants([other.pid for other in self.kept.values()])
                    kept.worker.clean_up()
                kept.worker.close()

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
        if news and news != self.said and not job.status.ending:
            self.said = news
            self._say(news)

    def _say(self, text: str) -> None:
        if self.attachment:
            shown = "".join(c if c.isprintable() else "?" for c in text)
            with contextlib.suppress(OSError):
                os.write(2, f"hamipy: job {self.launch.workload.name}: {shown}\n".encode())

    def _verdict(self, job: Job | None) -> int:
        if job and job.status.reason == "Timeout":
            self._say(f"gave up waiting: {job.status.message}")
            return TIMED_OUT
        if not job:
            self._say("deleted")
            self.store.home.remove_job(self.uid)
            return 1
        return 0 if job.status.phase == "Completed" else job.status.exit_code or 1


def start(home: Home, launch: Launch, gate: int, attachment: Attachment | None) -> int:
    """Fork a supervisor, which looks for its job's record once the pipe `gate` has ended."""
    wake = home.listen(launch.uid, "supervisor")
    try:
        if pid := processes.fork():
            return pid
        _become_supervisor(home, launch, gate, wake, attachment)
    finally:
        os.close(wake)


def _become_supervisor(
    home: Home, launch: Launch, gate: int, wake: int, attachment: Attachment | None
) -> NoReturn:
    code = 2
    try:
        os.setsid()
        if not attachment:
            log = home.open(home.job(launch.uid) / "supervisor.log", os.O_WRONLY, 0o640)
            for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (log, 1), (log, 2)):
                os.dup2(source, target)
        processes.close_all_but([gate, wake, *([attachment.lifeline] if attachment else [])])
        os.read(gate, 1)
        os.close(gate)
        with Store(home) as store:
            if store.job(launch.uid):
                code = Supervisor(store, launch, wake, attachment).run()
            else:
                home.remove_job(launch.uid)
    except BaseException as error:
        print(f"hamipy: job {launch.workload.name}: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(code)
