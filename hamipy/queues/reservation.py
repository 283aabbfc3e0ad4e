"""Room in a queue for processes that a Python program starts itself.

Submitting forks and takes over signals, which a library must not do to its caller. So a child, the
*submitter*, runs a job whose one command, the *holder*, does nothing but stay. The caller joins
that job's slice. The holder's stdin is a socket to the caller, and whichever of them shuts it ends
the reservation. The holder stops the slice's processes before it goes, and so before the room does.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from hamipy.errors import HamipyError
from hamipy.queues import leftovers, processes
from hamipy.queues.leftovers import JOB_VARIABLE
from hamipy.queues.machine import JOB_LABEL
from hamipy.queues.model import QueueError
from hamipy.slice import CacheFile, Snapshot
from hamipy.slice.capture import GRACE_SECONDS
from hamipy.slice.container import options_position
from hamipy.slice.environment import home_of
from hamipy.slice.launch import Command, Slice, list_slices

_LEAVE = signal.SIGUSR1
"""Asks the submitter to end the job. Unlike a second SIGTERM, a second one does no harm."""
_LOOK_SECONDS = 0.2


class Request(NamedTuple):
    queue: str
    memory: int
    cores: int
    timeout: float | None
    simulated: bool


class QueuedSlice(Slice):
    """The slice of a job that lasts until `close`. Making one waits for room."""

    def __init__(self, request: Request, environment: Mapping[str, str]) -> None:
        home, self._job = home_of(environment), ""
        with contextlib.ExitStack() as stack:
            self._line, theirs = map(stack.enter_context, socket.socketpair())
            self._submitter = subprocess.Popen(
                _python("submit", os.getpid(), *request),
                env={**environment, "HAMIPY_HOME": str(home)},
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                start_new_session=True,
            )
            stack.enter_context(self._submitter)
            stack.callback(self._leave)
            theirs.close()
            self._job = self._await_room()
            pod = next((s for s in list_slices(home) if s.labels.get(JOB_LABEL) == self._job), None)
            if not pod:
                raise QueueError("the job was evicted or deleted as it started")
            # Held open, so that the figures outlast a job that is deleted.
            self._file = stack.enter_context(CacheFile(pod.cache))
            marked = {**environment, JOB_VARIABLE: self._job}
            super().__init__(
                pod.memory, pod.cores, pod.cards, pod.cache, environment=marked, labels=pod.labels
            )
            self._held = stack.pop_all()

    def _await_room(self) -> str:
        """The job's uid."""
        said = "the job ended before it had room"
        for line in self._submitter.stdout or ():
            if line.startswith(f"{JOB_VARIABLE}="):
                return line.partition("=")[2].strip()
            logging.getLogger("hamipy").warning("%s", said := line.strip())
        raise QueueError(said.removeprefix("hamipy: "))

    def _leave(self) -> None:
        self._line.shutdown(socket.SHUT_WR)  # Closing would not do, if the caller has forked.
        if not self._job:
            self._submitter.send_signal(_LEAVE)

    def close(self) -> None:
        """Stop the slice's processes, and give the room back."""
        super().close()
        with contextlib.suppress(AttributeError):  # `Slice.__init__` has failed.
            self._held.close()

    def has_room(self) -> bool:
        return self._line.fileno() >= 0 and not processes.readable([self._line.fileno()], 0)

    def read(self) -> Snapshot:
        return self._file.read() if self._line.fileno() >= 0 else super().read()

    def container_arguments(self) -> list[str]:
        return [f"--label={leftovers.label(self._job, 0)}", *super().container_arguments()]

    def prepare(self, command: Command) -> tuple[list[str], dict[str, str]]:
        if not self.has_room():
            raise QueueError("the slice has no room any more: it was closed, evicted or deleted")
        words = [os.fspath(word) for word in command]
        if at := options_position(words):
            self._line.sendall(f"{json.dumps(words[: at - 1])}\n".encode())
        return super().prepare(words)


def _python(function: str, *arguments: object) -> list[str]:
    """The command that calls a function of this module, whatever its environment and folder."""
    path = list(dict.fromkeys([*map(os.path.abspath, sys.path), str(Path(__file__).parents[2])]))
    call = f"import json, {__name__} as here; here.{function}(*json.loads(sys.argv[1]))"
    program = f"import sys; sys.path[:] = sys.argv[2:]; {call}"
    return [sys.executable, "-c", program, json.dumps(arguments), *path]


def submit(
    caller: int, queue: str, memory: int, cores: int, timeout: float | None, simulated: bool
) -> None:
    from hamipy.queues.foreground import run_queued

    def look(number: int, _: object) -> None:
        if number == _LEAVE or os.getppid() != caller:
            _, was_ticking = signal.setitimer(signal.ITIMER_REAL, 0)
            if was_ticking:  # Only once: a second SIGTERM would end the job without grace.
                signal.raise_signal(signal.SIGTERM)

    for number in (signal.SIGTERM, signal.SIGCHLD):  # The caller may have ignored or blocked them.
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # The kernel's own notice of a parent's death would also come when only its thread ends.
    signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, _LOOK_SECONDS, _LOOK_SECONDS)
    signal.signal(_LEAVE, look)
    try:
        holder = _python("hold", os.getpid())
        run_queued(holder, queue, memory, cores, 1, timeout, simulated, name="gpuslice")
    except (HamipyError, OSError) as error:
        sys.exit(f"hamipy: {error}")


def hold(submitter: int) -> None:
    job, signals, line = os.environ[JOB_VARIABLE], processes.signal_pipe(), socket.socket(fileno=0)
    clients = b""
    with contextlib.suppress(OSError):  # The caller has died.
        os.write(1, f"{JOB_VARIABLE}={job}\n".encode())
        while 0 in processes.readable([0, signals], None) and (more := line.recv(1 << 16)):
            clients += more
    line.shutdown(socket.SHUT_WR)
    if processes.drain(signals):  # Or else an evicted job would start again, for nobody.
        with contextlib.suppress(ProcessLookupError):
            os.kill(submitter, _LEAVE)
    _stop_processes(job)
    for client in set(clients.splitlines()):
        leftovers.stop_containers(json.loads(client), leftovers.label(job, 0), None)


def _stop_processes(job: str) -> None:
    def find(known: Iterable[psutil.Process] = ()) -> set[psutil.Process]:
        # Children too: one that sets its title, as vLLM's do, has written over its variables.
        roots = {*leftovers.processes_of(job), *filter(_is_alive, known)}
        return roots.union(*(filter(_is_alive, processes.descendants(one.pid)) for one in roots))

    processes.send(left := find(), signal.SIGTERM)
    deadline = time.monotonic() + GRACE_SECONDS
    while left and (left := find(left)):
        if time.monotonic() > deadline:
            processes.send(left, signal.SIGKILL)
        time.sleep(0.02)


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False
