"""Installing, watching and undoing. The plugin's libraries are kept in DIR/.hamipy.

A library is only ever replaced by rename, so a running container keeps the one it started with.
"""

from __future__ import annotations

import fcntl
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from hamipy import paths
from hamipy.errors import HamipyError
from hamipy.install import files

STATE = ".hamipy"
POLL = 0.25
PATIENCE = 10.0

_DESCRIPTIONS: dict[files.Origin, str] = {
    "current": "hamipy",
    "other hamipy": "another build of hamipy",
    "plugin": "the plugin's",
    "broken": "not a library",
}


class InstallError(HamipyError):
    """The plugin's folder cannot be changed."""


class Installation:
    def __init__(
        self, folder: Path, say: Callable[[str], None], library: Path | None = None
    ) -> None:
        self._path, self._say = folder, say
        self._library = (library or paths.library()).read_bytes()
        self._cleanup = ExitStack()
        self._installed: dict[str, tuple[int, int]] = {}
        try:
            self._folder = self._keep_open(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        except OSError as error:
            raise InstallError(
                f"cannot open {str(folder)!r} ({error.strerror}): give --dir the folder in which "
                "the device plugin keeps libvgpu.so"
            ) from error

    def __enter__(self) -> Installation:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def install(self) -> None:
        with self._turn():
            files.remove(self._state, "stop")
            if not _wait_for(self._put_in_place):
                raise InstallError(f"a library in {str(self._path)!r} is being written: try again")

    def watch(self, *, stay: bool = False) -> None:
        """Keep ours in place until an undo or a signal. A signal leaves it installed."""
        stop: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _: stop.append(number))
        with self._lock_file("watcher") as lock:
            if not _wait_for(lambda: _try_lock(lock), 1):
                raise InstallError(f"another watcher is running on {str(self._path)!r}")
            with self._turn():
                files.remove(self._state, "stop")
            self._say(f"watching {self._path}")
            self._keep_in_place(stop)
        if stay and not stop:
            self._say("undone: idle until this process is restarted")
        while stay and not stop:
            time.sleep(POLL)

    def undo(self) -> None:
        with self._turn():
            files.write_new(self._state, "stop", b"")
            names = {*files.library_names(self._folder), *files.library_names(self._state)}
            for name in sorted(names):
                self._say(f"{name}: {self._restore(name)}")
            if not names:
                self._say(f"nothing to undo: {self._path} holds no {files.PLAIN_NAME}")
        if not _wait_for(lambda: not self._is_watched()):
            self._say("the watcher has not exited yet, but it will change nothing more")

    def describe(self) -> None:
        has_state = files.status_of(self._folder, STATE)
        for name in files.library_names(self._folder):
            origin = files.origin_of(self._folder, name, self._library)
            kept = origin != "plugin" and has_state and files.status_of(self._state, name)
            note = f" (the plugin's is kept in {STATE}/)" if kept else ""
            self._say(f"{name}: {_DESCRIPTIONS[origin]}{note}")
        self._say(f"watcher: {'running' if has_state and self._is_watched() else 'not running'}")

    def _keep_in_place(self, stop: list[int]) -> None:
        complaint = ""
        while not stop:
            if not os.fstat(self._state).st_nlink:
                raise InstallError(f"{str(self._path / STATE)!r} was deleted")
            try:
                with self._turn():
                    if files.status_of(self._state, "stop"):
                        return
                    self._put_in_place()
                    self._hide_from_plugin()
                complaint = ""
            except (OSError, InstallError) as error:  # such as a full disk, which may pass
                if str(error) != complaint:
                    self._say(f"still trying: {error}")
                complaint = str(error)
            time.sleep(POLL)

    def _put_in_place(self) -> bool:
        """False if a library has to wait for its writer to finish."""
        done = True
        for name in files.library_names(self._folder) or [files.PLAIN_NAME]:
            version = self._version(name)
            if version and self._installed.get(name) == version:
                continue
            origin = files.origin_of(self._folder, name, self._library)
            if files.is_being_written(self._folder, name) or self._version(name) != version:
                done = False
                continue
            if origin == "current":
                self._note_installed(name)
                self._say(f"{name}: hamipy is in place already")
                continue
            if origin == "plugin":
                self._keep_original(name)
            self._write(name)
            kept = f"; the plugin's is kept in {STATE}/" if origin == "plugin" else ""
            self._say(f"{name}: installed hamipy{kept}")
        return done

    def _hide_from_plugin(self) -> None:
        """A restarting plugin copies over the file, which would crash all who have it mapped.

        So once a container has loaded ours, the name is given to a fresh copy.
        """
        for name, version in list(self._installed.items()):
            where = self._folder, name
            if files.is_in_use(*where) and not files.is_being_written(*where):
                self._write(name, unless_changed_from=version)

    def _keep_original(self, name: str) -> None:
        files.remove(self._state, "link")
        os.link(
            name, "link", src_dir_fd=self._folder, dst_dir_fd=self._state, follow_symlinks=False
        )
        os.rename("link", name, src_dir_fd=self._state, dst_dir_fd=self._state)

    def _write(self, name: str, unless_changed_from: tuple[int, int] | None = None) -> None:
        files.write_new(self._state, "new", self._library)
        written = os.stat("new", dir_fd=self._state)
        if unless_changed_from in (None, self._version(name)):
            os.rename("new", name, src_dir_fd=self._state, dst_dir_fd=self._folder)
            self._installed[name] = written.st_ino, written.st_mtime_ns

    def _restore(self, name: str) -> str:
        origin = files.origin_of(self._folder, name, self._library)
        if origin == "plugin" or files.is_being_written(self._folder, name):
            files.remove(self._state, name)
            return "the plugin's is in place already"
        if files.status_of(self._state, name):
            os.rename(name, name, src_dir_fd=self._state, dst_dir_fd=self._folder)
            return "restored the plugin's"
        if origin == "broken":
            return "not a library, and left as it is"
        files.remove(self._folder, name)
        return "removed hamipy; there was no library before it, so restart the device plugin"

    def _version(self, name: str) -> tuple[int, int] | None:
        status = files.status_of(self._folder, name)
        return (status.st_ino, status.st_mtime_ns) if status else None

    def _note_installed(self, name: str) -> None:
        if version := self._version(name):
            self._installed[name] = version

    @cached_property
    def _state(self) -> int:
        try:
            with suppress(FileExistsError):
                os.mkdir(STATE, 0o700, dir_fd=self._folder)
            flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
            return self._keep_open(os.open(STATE, flags, dir_fd=self._folder))
        except OSError as error:
            raise InstallError(
                f"cannot use {str(self._path / STATE)!r} ({error.strerror}): it must be a plain "
                "folder, and on a node this needs root"
            ) from error

    def _keep_open(self, fd: int) -> int:
        self._cleanup.callback(os.close, fd)
        return fd

    @contextmanager
    def _lock_file(self, name: str) -> Iterator[int]:
        """Locks, unlike pids, mean the same in the watcher's pod and on the host."""
        flags = os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        fd = os.open(name, flags, 0o600, dir_fd=self._state)
        try:
            yield fd
        finally:
            os.close(fd)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock_file("lock") as lock:
            if not _wait_for(lambda: _try_lock(lock)):
                raise InstallError(f"another `hamipy install` is stuck in {str(self._path)!r}")
            yield

    def _is_watched(self) -> bool:
        with self._lock_file("watcher") as lock:
            return not _try_lock(lock, fcntl.LOCK_SH)


def _try_lock(fd: int, kind: int = fcntl.LOCK_EX) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
        return True
    return False


def _wait_for(condition: Callable[[], bool], seconds: float = PATIENCE) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
