"""Keeping hold of every process that a worker starts."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from subprocess import Popen
from typing import Any

import psutil

from hamipy.queues.model import QueueError

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_libc = ctypes.CDLL(None, use_errno=True)
_HAS_LISTS = os.path.exists("/proc/thread-self/children")  # an option of the kernel
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def adopt_orphans() -> None:
    """Descendants whose parent dies become our children, whatever their session."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def start(words: Sequence[str], env: dict[str, str], folder: str, **options: Any) -> Popen[bytes]:
    """A child that is killed when we end. The error's exit code is a shell's."""

    def die_with(parent: int = os.getpid()) -> None:
        _libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
        if os.getppid() != parent:
            os._exit(128 + signal.SIGKILL)

    try:
        return Popen(words, env=env, cwd=folder or None, preexec_fn=die_with, **options)
    except OSError as error:
        failure = QueueError(f"cannot run {error.filename}: {error.strerror}")
        failure.exit_code = 127 if isinstance(error, FileNotFoundError) else 126
        raise failure from error


def close_all_but(kept: Iterable[int]) -> None:
    for fd in {int(name) for name in os.listdir("/proc/self/fd")} - {0, 1, 2, *kept}:
        with contextlib.suppress(OSError):
            os.close(fd)


def signal_pipe() -> int:
    """A descriptor from which the numbers of stop signals and of SIGCHLD can be read."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in (*STOP_SIGNALS, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    return reader


def fork() -> int:
    """The child has signals blocked until its `signal_pipe`, so that none goes to the parent's."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    pid = -1
    try:
        pid = os.fork()
        return pid
    finally:
        if pid:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def readable(fds: Iterable[int], seconds: float | None) -> list[int]:
    poll = select.poll()
    for fd in fds:
        poll.register(fd, select.POLLIN)
    return [fd for fd, _ in poll.poll(None if seconds is None else 1000 * seconds)]


def until(*times: float | None) -> float | None:
    """Seconds to the first of these monotonic times, but at most an hour."""
    waits = (min(3600, max(0, then - time.monotonic())) for then in times if then is not None)
    return min(waits, default=None)


def drain(fd: int) -> bytes:
    try:
        return os.read(fd, 1 << 20)
    except BlockingIOError:
        return b""


def exit_code(status: int) -> int:
    """As a shell reports it."""
    code = os.waitstatus_to_exitcode(status)
    return 128 - code if code < 0 else code


def reap() -> Iterator[tuple[int, int]]:
    """The pid and exit code of each child that has ended."""
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            yield ended[0], exit_code(ended[1])


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def _children(pid: int) -> list[int]:
    if not _HAS_LISTS:  # psutil reads every process of the machine.
        return [child.pid for child in psutil.Process(pid).children()]
    found: list[int] = []
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):  # The thread has ended.
            found += map(int, (thread / "children").read_text().split())
    return found


def descendants(pid: int = 0, spared: Collection[int] = ()) -> list[psutil.Process]:
    found = []
    with contextlib.suppress(OSError, psutil.Error):
        for child in set(_children(pid or os.getpid())).difference(spared):
            with contextlib.suppress(psutil.Error):
                found += [psutil.Process(child), *descendants(child)]
    return found


def kill_descendants(spared: Collection[int] = ()) -> None:
    """Return when all have gone, but for the `spared` children and theirs."""
    pause = 0.002
    while has_children():
        if not (children := descendants(spared=spared)) and spared:
            return
        send(children, signal.SIGKILL)
        time.sleep(pause)
        pause = min(2 * pause, 0.5)  # One that cannot be killed, say under sudo, is waited for.
        for child in children:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child.pid, os.WNOHANG)
