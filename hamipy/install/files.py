"""Files in a folder that a plugin, and under KAI every tenant, also writes. No link is followed."""

from __future__ import annotations

import fcntl
import os
import re
import signal
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

Origin = Literal["current", "other hamipy", "plugin", "broken"]

PLAIN_NAME = "libvgpu.so"
PRELOAD_NAME = "ld.so.preload"
_NAME = re.compile(r"libvgpu\.so(\.[\w.+-]+)?", re.ASCII)
_BACKUP = re.compile(r".*[._-](bak|backup|old|orig|original|save|tmp)", re.IGNORECASE)
_SONAME = b"libhamipy.so\0"
_VERSION = re.compile(rb"hamipy library ([\w.+-]{1,32})\0")
LARGEST = 64 << 20


def library_names(folder: int | os.PathLike[str]) -> list[str]:
    """HAMi mounts libvgpu.so.VERSION where that exists. An operator's backups are left alone."""
    names = filter(_NAME.fullmatch, os.listdir(folder))
    return sorted(name for name in names if not _BACKUP.fullmatch(name))


def status_of(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None


@contextmanager
def _opened(folder: int, name: str) -> Iterator[int]:
    fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
    try:
        yield fd
    finally:
        os.close(fd)


def origin_of(folder: int, name: str, ours: bytes) -> Origin:
    """By content, so that no record can go out of step with the files."""
    status = status_of(folder, name)
    if status and stat.S_ISLNK(status.st_mode):
        return "plugin"  # the link itself is kept and restored
    if not status or not stat.S_ISREG(status.st_mode) or not status.st_size:
        return "broken"
    content = read(folder, name)
    if content == ours:
        return "current" if status.st_mode & stat.S_IROTH else "other hamipy"
    return "other hamipy" if _SONAME in content else "plugin"


def read(folder: int, name: str) -> bytes:
    with _opened(folder, name) as fd:
        return os.pread(fd, min(os.fstat(fd).st_size, LARGEST), 0)


def version_in(library: bytes) -> str:
    """Of one of ours. The first release does not carry its own."""
    found = _VERSION.search(library)
    return found[1].decode() if found else "0.1.0"


def _lease_is_refused(folder: int, name: str, kind: int) -> bool:
    try:
        with _opened(folder, name) as fd:
            # Whoever opens the file during our lease raises a signal; SIGIO would kill us.
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, kind)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def is_being_written(folder: int, name: str) -> bool:
    return _lease_is_refused(folder, name, fcntl.F_RDLCK)


def is_in_use(folder: int, name: str) -> bool:
    """Whether any process has the file open or mapped, in whatever namespace."""
    return _lease_is_refused(folder, name, fcntl.F_WRLCK)


def remove(folder: int, name: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def write_new(folder: int, name: str, content: bytes, mode: int = 0o755) -> None:
    """Readable by all and on the disk, ready to be renamed into place."""
    remove(folder, name)
    with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=folder), "wb") as file:
        file.write(content)
        file.flush()
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
