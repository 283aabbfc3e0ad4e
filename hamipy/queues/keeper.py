"""The process that runs one pod, and does not end until all that the pod started has.

It reads orders from a pipe of its supervisor's: a byte asks for a graceful stop, and the end of
the pipe, however the supervisor died, for an immediate one.
"""

from __future__ import annotations

import contextlib
import functools
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Sequence

from hamipy.queues import processes
from hamipy.queues.worker import Command, Worker

# The supervisor raises its own, and workers get back what the submitter had.
SUBMITTED_FILE_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)


class Keeper:
    def __init__(self, orders: int, presence: int, grace: float) -> None:
        self.orders, self.presence, self.grace = orders, presence, grace
        self.signals = processes.signal_pipe()
        resource.setrlimit(resource.RLIMIT_NOFILE, SUBMITTED_FILE_LIMIT)
        self.deadline: float | None = None
        processes.adopt_orphans()

    def run(self, worker: Worker) -> int:
        """The exit code of the first command that failed, or 0."""
        try:
            if worker.failure:
                print(f"hamipy: {worker.failure}", file=sys.stderr)
                return 126
            for stage in worker.stages:
                if code := self._run_stage(stage):
                    return code
                if self.deadline is not None:
                    break
            return 0
        finally:
            processes.kill_descendants()
            worker.clean_up()

    def _run_stage(self, stage: Sequence[Command]) -> int:
        running = {}
        for command in stage:
            try:
                child = self._start(command)
            except OSError as error:
                print(f"hamipy: cannot run {error.filename}: {error.strerror}", file=sys.stderr)
                return 127 if isinstance(error, FileNotFoundError) else 126
            running[child.pid] = child
        failure = 0
        # A stopping pod's grace is for all its processes, though a shell above them dies at once.
        while running or (self.deadline is not None and processes.has_children()):
            if not self._sleep():
                return 128 + signal.SIGKILL
            for pid, code in processes.reap():
                if pid in running:
                    running.pop(pid).returncode = code
                    failure = failure or code
        return failure

    def _start(self, command: Command) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command.words,
            env=command.environment,
            cwd=command.directory or None,
            start_new_session=True,
            pass_fds=[self.presence],
            preexec_fn=functools.partial(processes.die_with, os.getpid()),
        )

    def _sleep(self) -> bool:
        """Wait for something to happen. False if the time for SIGKILL has come."""
        timeout = None if self.deadline is None else max(0.0, self.deadline - time.monotonic())
        ready = processes.readable([self.orders, self.signals], timeout)
        if not ready or (self.orders in ready and not os.read(self.orders, 64)):
            return False
        signalled = set(processes.drain(self.signals)) & set(processes.STOP_SIGNALS)
        if (signalled or self.orders in ready) and self.deadline is None:
            self.deadline = time.monotonic() + self.grace
            processes.send(processes.descendants(), signal.SIGTERM)
        return True


def start(worker: Worker, presence: int) -> tuple[int, int]:
    """Fork a keeper. Returns its pid and the pipe for its orders."""
    reader, writer = os.pipe()
    if pid := processes.fork():
        os.close(reader)
        return pid, writer
    code = 126
    try:
        os.setsid()
        worker.redirect()
        processes.close_all_but([reader, presence])
        code = Keeper(reader, presence, worker.template.grace).run(worker)
    except Exception as error:
        with contextlib.suppress(OSError):
            print(f"hamipy: cannot start {worker.name}: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(code)
