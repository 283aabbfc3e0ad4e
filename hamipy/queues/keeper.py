"""The process that runs one pod, and does not end until all that the pod started has.

It reads orders from a pipe of its supervisor's: a byte asks for a graceful stop, and the end of
the pipe, however the supervisor died, for an immediate one.
"""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Sequence

from hamipy.queues import mounts, processes
from hamipy.queues.files import is_disk_fault
from hamipy.queues.model import QueueError
from hamipy.queues.worker import Command, Worker

# The supervisor raises its own, and workers get back what the submitter had.
SUBMITTED_FILE_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)
RETRY_SECONDS = 1.0
MAX_UNWRITTEN = 4 << 20


class Output:
    """The pod writes to a pipe, so that a full disk fails none of its own writes."""

    def __init__(self, worker: Worker) -> None:
        self.worker, self.unwritten, self.log = worker, bytearray(), -1
        self.reader, writer = os.pipe()
        os.set_blocking(self.reader, False)
        if not worker.launch.attached:
            os.dup2(writer, 1)
            os.dup2(writer, 2)
            sys.stderr = self  # We would wait for ever on a full pipe that only we read.

    def write(self, text: str) -> None:
        self.unwritten += processes.drain(self.reader) + text.encode(errors="replace")

    def copy(self) -> None:
        if self.worker.launch.attached:
            return
        self.unwritten += processes.drain(self.reader)
        try:
            self.log = self.log if self.log >= 0 else self.worker.open_log()
            while self.unwritten:
                del self.unwritten[: os.write(self.log, self.unwritten)]
        except OSError as error:
            if len(self.unwritten) > MAX_UNWRITTEN:
                self.unwritten[: -MAX_UNWRITTEN // 2] = b"\nhamipy: output is lost here\n"
            if not is_disk_fault(error):
                self.unwritten.clear()


class Keeper:
    def __init__(self, orders: int, presence: int, worker: Worker, output: Output) -> None:
        self.orders, self.presence, self.worker, self.output = orders, presence, worker, output
        self.signals = processes.signal_pipe()
        resource.setrlimit(resource.RLIMIT_NOFILE, SUBMITTED_FILE_LIMIT)
        self.deadline: float | None = None
        self.is_told_to_stop = False
        self.running: dict[int, tuple[Command, subprocess.Popen[bytes]]] = {}
        self.spared: list[int] = []
        """Sidecars, which a stopping pod keeps until the rest has ended."""
        self.restarts: list[tuple[float, Command]] = []
        processes.adopt_orphans()

    def run(self) -> int:
        """The exit code of the first command that failed, or 0."""
        code = 0
        try:
            for stage in self.worker.stages:
                if (code := self._run_stage(stage)) or self.deadline is not None:
                    break
            if self.running and self.deadline is None:  # sidecars
                self._terminate()
                self._run_stage([])
            return code
        finally:
            processes.kill_descendants()
            self.output.copy()
            self.worker.clean_up()
            self.deadline = None
            self.output.copy()
            while self.output.unwritten and not self.is_told_to_stop and self._sleep():
                pass

    def _run_stage(self, stage: Sequence[Command]) -> int:
        for command in stage:
            if code := self._start(command):
                return code
        failure = 0
        while self._is_busy():
            if self.spared and not processes.descendants(spared=self.spared):
                processes.send(processes.descendants(), signal.SIGTERM)
                self.spared = []
            if not self._sleep():
                return 128 + signal.SIGKILL
            for pid, code in processes.reap():
                if pid in self.running:
                    command, child = self.running.pop(pid)
                    child.returncode = code
                    if command.is_sidecar:
                        self.restarts.append((time.monotonic() + RETRY_SECONDS, command))
                    else:
                        failure = failure or code
            if self.restarts and self.deadline is None and not processes.until(self.restarts[0][0]):
                self._start(self.restarts.pop(0)[1])
        return failure

    def _is_busy(self) -> bool:
        # A stopping pod's grace is for all its processes, though a shell above them dies at once.
        if self.deadline is not None:
            return processes.has_children()
        return any(not command.is_sidecar for command, _ in self.running.values())

    def _start(self, command: Command) -> int:
        try:
            child = processes.start(*command[:3], start_new_session=True, pass_fds=[self.presence])
        except QueueError as error:
            print(f"hamipy: {error}", file=sys.stderr)
            return error.exit_code
        self.running[child.pid] = command, child
        return 0

    def _sleep(self) -> bool:
        """Wait for something to happen. False if the time for SIGKILL has come."""
        retry = time.monotonic() + RETRY_SECONDS if self.restarts or self.output.unwritten else None
        fds = [self.orders, self.signals, self.output.reader]
        ready = processes.readable(fds, processes.until(self.deadline, retry))
        self.output.copy()
        signalled = set(processes.drain(self.signals)) & set(processes.STOP_SIGNALS)
        self.is_told_to_stop |= bool(signalled) or self.orders in ready
        if self.orders in ready and not os.read(self.orders, 64):
            self.deadline = 0
        if self.is_told_to_stop and self.deadline is None:
            self._terminate()
            return True
        return processes.until(self.deadline) != 0

    def _terminate(self) -> None:
        self.deadline = time.monotonic() + self.worker.template.grace
        self.spared = [pid for pid, (command, _) in self.running.items() if command.is_sidecar]
        processes.send(processes.descendants(spared=self.spared), signal.SIGTERM)


def start(worker: Worker, presence: int) -> tuple[int, int]:
    """Fork a keeper. Returns its pid and the pipe for its orders."""
    reader, writer = os.pipe()
    if pid := processes.fork():
        os.close(reader)
        return pid, writer
    code, output = 126, None
    try:
        os.setsid()
        processes.close_all_but([reader, presence])
        if worker.position or not worker.launch.attached:
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        output = Output(worker)
        if worker.failure:
            raise worker.failure
        if worker.has_host_files:
            mounts.enter(worker.launch.files, worker.launch.hosts)
        code = Keeper(reader, presence, worker, output).run()
    except Exception as error:
        print(f"hamipy: cannot start {worker.name}: {error}", file=sys.stderr)
        if output:
            output.copy()
    finally:
        os._exit(code)
