"""Feeding a command and collecting its output, until the command itself ends.

`Popen.communicate` waits for the pipes to close, and a child left in the background holds them.
"""

from __future__ import annotations

import io
import locale
import math
import os
import selectors
import signal
import subprocess
import time
from contextlib import suppress

GRACE_SECONDS = 5
_POLL_SECONDS = 0.02
_LARGEST_PIPE = 1 << 20


def finish(
    child: subprocess.Popen[bytes], text: str, timeout: float | None
) -> tuple[str, str, bool]:
    """The child's stdout and stderr, and whether it had to be stopped. Ends its process group."""
    with child, selectors.PollSelector() as selector:
        pipes = _Pipes(child, selector)
        try:
            pipes.offer(text)
            late = not pipes.serve(math.inf if timeout is None else timeout)
        finally:
            # SIGTERM first: a container engine's client passes it on, and cannot pass SIGKILL.
            try:
                _signal_group(child, signal.SIGTERM)
                pipes.serve(GRACE_SECONDS)
            finally:
                _signal_group(child, signal.SIGKILL)
        pipes.move(0)
    stdout, stderr = (
        io.TextIOWrapper(io.BytesIO(b), errors="replace").read() for b in pipes.output
    )
    return stdout, stderr, late


def _signal_group(child: subprocess.Popen[bytes], number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)


class _Pipes:
    def __init__(self, child: subprocess.Popen[bytes], selector: selectors.BaseSelector) -> None:
        self.child, self.selector = child, selector
        self.input, self.output = memoryview(b""), (bytearray(), bytearray())
        for pipe, kept in zip((child.stdout, child.stderr), self.output, strict=True):
            if pipe:
                selector.register(pipe, selectors.EVENT_READ, kept)

    def offer(self, text: str) -> None:
        assert self.child.stdin
        self.input = memoryview(text.encode(locale.getpreferredencoding(False), "replace"))
        os.set_blocking(self.child.stdin.fileno(), False)
        self.selector.register(self.child.stdin, selectors.EVENT_WRITE)

    def serve(self, seconds: float) -> bool:
        """Whether the child ended in that time."""
        deadline = time.monotonic() + seconds
        while self.child.poll() is None and time.monotonic() < deadline:
            self.move(_POLL_SECONDS)
        return self.child.returncode is not None

    def move(self, patience: float) -> None:
        for key, _ in self.selector.select(patience):
            if key.events == selectors.EVENT_READ:
                key.data.extend(more := os.read(key.fd, _LARGEST_PIPE))
                is_done = not more
            else:
                try:
                    self.input = self.input[os.write(key.fd, self.input) :]
                    is_done = not self.input
                except BrokenPipeError:
                    is_done = True
            if is_done:
                self.selector.unregister(key.fd)
                key.fileobj.close()  # type: ignore[union-attr]
