"""Worker processes, as the parent sees them. Every wait has an end."""

from __future__ import annotations

import json
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hamipy.probe.model import ProbeError
from hamipy.probe.worker.driver import CudaError, Lacking
from hamipy.probe.worker.paths import BadMemory

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from hamipy.probe.worker.server import serve; serve(int(sys.argv[1]))"
)
_ROOT = str(Path(__file__).resolve().parents[2])
_POLL_SECONDS = 0.05
_EXIT_SECONDS = 5


class Crashed(Exception):
    """The worker ended in the middle of a request."""


class Hung(Exception):
    """The time limit passed in the middle of a request."""


class Interrupted(Exception):
    """The run is being stopped."""


class Patience:
    """A time limit, which `stop` cuts short."""

    def __init__(self, seconds: float, stop: threading.Event | None = None) -> None:
        self.seconds, self.stop = seconds, stop or threading.Event()
        self._began = time.monotonic()

    def insist(self, doing: str) -> None:
        if self.stop.is_set():
            raise Interrupted
        if time.monotonic() - self._began > self.seconds:
            raise Hung(f"no answer within {self.seconds:g} s, in {doing}")


class Worker:
    """A fresh process. Its requests are the methods of worker.server.Session."""

    def __init__(self, environment: Mapping[str, str], patience: Patience) -> None:
        self.patience = patience
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_POLL_SECONDS)
        self._doing = ""
        search = [*filter(None, sys.path), _ROOT]
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-S", "-c", _PROGRAM, str(theirs.fileno()), *search],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches the parent alone, which ends us in order
            )

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def busy(self) -> bool:
        """A request is unanswered, so the next reply would be that one's."""
        return bool(self._doing)

    def ask(self, request: str, **arguments: Any) -> Any:
        self.send(request, **arguments)
        return self.receive()

    def send(self, request: str, **arguments: Any) -> None:
        self.patience.insist(f"the wait before `{request}`")
        self._doing = f"`{request} {arguments['path']}`" if "path" in arguments else f"`{request}`"
        with suppress(ConnectionError):  # `receive` reports it
            self._socket.sendall(json.dumps({"do": request, **arguments}).encode() + b"\n")

    def receive(self) -> Any:
        reply = json.loads(self._line())
        self._doing = ""
        match reply.get("error"):
            case "cuda":
                raise CudaError(reply["call"], reply["code"])
            case "lacking":
                raise Lacking(reply["text"])
            case "memory":
                raise BadMemory(reply["text"])
            case "internal":
                raise ProbeError(f"the probe's worker failed: {reply['text']}")
        return reply["value"]

    def last_words(self) -> str:
        """The last line that the process printed, which is usually the enforcer's."""
        self._log.seek(max(0, self._log.seek(0, 2) - 400))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return f"; it printed: {lines[-1]}" if lines else ""

    def close(self) -> None:
        """Let it free what it holds and exit, unless it is stuck in a request."""
        self._socket.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(0.2 if self.busy else _EXIT_SECONDS)
        self.process.kill()
        with suppress(subprocess.TimeoutExpired):  # a process in the kernel driver may not die
            self.process.wait(_EXIT_SECONDS)
        self._log.close()

    def _line(self) -> bytes:
        line = b""
        while not line.endswith(b"\n"):
            try:
                piece = self._socket.recv(1 << 16)
            except TimeoutError:
                self.patience.insist(self._doing)
                continue
            except ConnectionError:
                piece = b""
            if not piece:
                raise Crashed(f"the process {self._end()} in {self._doing}{self.last_words()}")
            line += piece
        return line

    def _end(self) -> str:
        try:
            status = self.process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return "stopped answering"
        if status >= 0:
            return f"exited with status {status}"
        return f"died of signal {-status} ({signal.strsignal(-status)})"
