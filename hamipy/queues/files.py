"""The queues' folder, and the FIFOs by which a job's processes are woken and known to be alive.

A FIFO has a reader for exactly as long as a process holds it open, which stays true across pid
namespaces, pid reuse and reboots.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from hamipy import paths
from hamipy.queues.model import QueueError
from hamipy.slice.registry import CACHE_NAME, leave_to_owner, make_folder

_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{1,12})+")
_SHARED = stat.S_ISGID | stat.S_IWGRP
RESERVE = 4 << 20
DELETE = b"x"


class Unavailable(QueueError):
    """The store is busy, or its disk is full or read-only. A later try may succeed."""


def is_disk_fault(error: Exception) -> bool:
    """By its text, since the library and SQLite give no number."""
    texts = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EROFS)]
    texts += "disk is full", "disk I/O error", "readonly database", "unable to open database"
    return any(text in str(error) for text in texts)


class Home:
    """A group shares it if HAMIPY_HOME is setgid and writable by that group."""

    def __init__(self, home: Path | None = None) -> None:
        home = home or paths.home()
        self.path = make_folder(home)
        self.shared = home.stat().st_mode & _SHARED == _SHARED
        self.root = home / "queues"
        self.make_folder(self.root)
        self.make_folder(self.root / "jobs", 0o1770)

    def make_folder(self, path: Path, mode: int = 0o770) -> Path:
        with contextlib.suppress(FileExistsError), _exact_modes():
            path.mkdir(self.mode(mode))
            leave_to_owner(path)
        return path

    def mode(self, when_shared: int) -> int:
        return when_shared if self.shared else when_shared & 0o700

    def open(self, path: Path, flags: int, mode: int = 0o660) -> int:
        with _exact_modes():
            is_new = not path.exists()
            fd = os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW, self.mode(mode))
        if is_new and mode & 0o070:
            leave_to_owner(path)
        return fd

    def keep_reserve(self) -> None:
        """Hold some disk, which is given up so that `delete` can write when the rest is full."""
        try:
            with open(self.open(self.root / "reserve", os.O_WRONLY), "wb") as file:
                os.posix_fallocate(file.fileno(), 0, RESERVE)
        except OSError as error:
            raise Unavailable(f"cannot write to {self.path}: {error.strerror}") from error

    @contextlib.contextmanager
    def spare_room(self) -> Iterator[None]:
        with contextlib.suppress(OSError):
            os.close(self.open(self.root / "reserve", os.O_WRONLY | os.O_TRUNC))
        try:
            yield
        finally:
            with contextlib.suppress(Unavailable):
                self.keep_reserve()

    def last_words(self, uid: str) -> str:
        """The error with which the job's supervisor ended, if any."""
        with contextlib.suppress(OSError), self.read(self.job(uid) / "error") as file:
            return file.read(300).decode(errors="replace")
        return ""

    def read(self, path: Path) -> IO[bytes]:
        return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")

    def job(self, uid: str) -> Path:
        return self.root / "jobs" / _checked(uid)

    def claim_cache(self, slice_id: str) -> Path:
        """The cache file of a claim that pods share."""
        return make_folder(self.path, "claims", _checked(slice_id)) / CACHE_NAME

    def exec_record(self, uid: str, position: int) -> Path:
        return self.job(uid) / f"{position}.exec"

    def log(self, uid: str, position: int) -> Path:
        return self.job(uid) / f"{position}.log"

    def listen(self, uid: str, name: str) -> int:
        """Make one of a job's FIFOs, and hold it."""
        path = self.make_folder(self.job(uid), 0o750) / name
        with _exact_modes():
            os.mkfifo(path, self.mode(0o620))
        leave_to_owner(path)
        return os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def wake(self, uid: str, message: bytes = b"!") -> None:
        self._knock(uid, "supervisor", message)

    def is_supervised(self, uid: str) -> bool:
        return self._knock(uid, "supervisor")

    def has_workers(self, uid: str) -> bool:
        return self._knock(uid, "workers")

    def _knock(self, uid: str, name: str, message: bytes = b"") -> bool:
        path = f"{self.root}/jobs/{_checked(uid)}/{name}"
        try:
            fd = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY)
        except OSError as error:
            # What cannot be told counts as alive, so that no share is released by mistake.
            return error.errno not in (errno.ENXIO, errno.ENOENT, errno.ELOOP, errno.ENOTDIR)
        try:
            is_fifo = stat.S_ISFIFO(os.fstat(fd).st_mode)
            if is_fifo and message:
                with contextlib.suppress(BlockingIOError, BrokenPipeError):
                    os.write(fd, message)
            return is_fifo
        finally:
            os.close(fd)

    def remove_job(self, uid: str) -> None:
        shutil.rmtree(self.job(uid), ignore_errors=True)

    def remove_claim(self, slice_id: str) -> None:
        shutil.rmtree(self.path / "claims" / _checked(slice_id), ignore_errors=True)


@contextlib.contextmanager
def _exact_modes() -> Iterator[None]:
    """Suspend the umask: a `chmod` afterwards would leave a moment in which others are refused."""
    umask = os.umask(0)
    try:
        yield
    finally:
        os.umask(umask)


def _checked(identifier: str) -> str:
    if not _ID.fullmatch(identifier):
        raise QueueError(f"the queues' store is damaged: {identifier[:60]!r} is not an id")
    return identifier
