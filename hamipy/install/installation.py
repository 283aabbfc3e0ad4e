"""Installing, watching and undoing. The plugin's libraries are kept in DIR/.hamipy.

A library is only ever replaced by rename, so a running container keeps the one it started with.
"""

from __future__ import annotations

import fcntl
import os
import signal
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from hamipy import paths
from hamipy.errors import HamipyError
from hamipy.install import files
from hamipy.slice.shared import open_to_all

STATE = ".hamipy"
POLL = 0.25
PATIENCE = 10.0
MOUNTED_AS = "/usr/local/vgpu/libvgpu.so"

_DESCRIPTIONS: dict[files.Origin, str] = {
    "current": "hamipy {}",
    "other hamipy": "another build of hamipy, {}",
    "plugin": "the plugin's",
    "broken": "not a library",
}


class InstallError(HamipyError):
    """The plugin's folder cannot be changed."""


class Installation:
    """`shared` is the folder that all pods share, and `mounted_as` the library's path in a pod."""

    def __init__(
        self,
        folder: Path,
        say: Callable[[str], None],
        library: Path | None = None,
        *,
        shared: Path | None = None,
        mounted_as: str = MOUNTED_AS,
    ) -> None:
        self._path, self._say, self._shared, self._mounted_as = folder, say, shared, mounted_as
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

    def watch(self, *, stay: bool = False, after_coordinator: bool = False) -> None:
        """Keep ours in place until an undo or a signal. A signal leaves it installed."""
        stop: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _: stop.append(number))
        with self._lock_file("watcher") as lock:
            if not _wait_for(lambda: _try_lock(lock), 1):
                raise InstallError(f"another watcher is running on {str(self._path)!r}")
            with self._turn():
                files.remove(self._state, "stop")
            if after_coordinator and not self._may_begin():
                self._say("waiting for the coordinator, so that no pod starts in a wrong mode")
            while after_coordinator and not (stop or self._is_undone() or self._may_begin()):
                time.sleep(POLL)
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

    def libraries(self) -> dict[str, str]:
        """What each name holds."""
        found = {}
        for name in files.library_names(self._folder):
            origin = files.origin_of(self._folder, name, self._library)
            is_ours = origin in ("current", "other hamipy")
            version = files.version_in(files.read(self._folder, name)) if is_ours else ""
            found[name] = _DESCRIPTIONS[origin].format(version)
        return found

    def has_watcher(self) -> bool:
        return bool(files.status_of(self._folder, STATE)) and self._is_watched()

    def describe(self) -> None:
        has_state = files.status_of(self._folder, STATE)
        for name, description in self.libraries().items():
            is_replaced = has_state and description != _DESCRIPTIONS["plugin"]
            kept = is_replaced and files.status_of(self._state, name)
            note = f" (the plugin's is kept in {STATE}/)" if kept else ""
            self._say(f"{name}: {description}{note}")
        self._say(f"watcher: {'running' if self.has_watcher() else 'not running'}")

    def _is_undone(self) -> bool:
        return bool(files.status_of(self._state, "stop"))

    def _may_begin(self) -> bool:
        """Once ours is in place it needs watching, whatever the coordinator does."""
        if not _try_lock(self._folder):  # a coordinator holds it from its first orders on
            return True
        fcntl.flock(self._folder, fcntl.LOCK_UN)
        return bool(files.library_names(self._state))

    def _keep_in_place(self, stop: list[int]) -> None:
        complaint = ""
        while not stop:
            if not os.fstat(self._state).st_nlink:
                raise InstallError(f"{str(self._path / STATE)!r} was deleted")
            try:
                with self._turn():
                    if self._is_undone():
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
        self._mend_preload()
        if self._shared:
            with suppress(OSError):  # `doctor` tells of it
                open_to_all(self._shared)
        for name in files.library_names(self._folder) or [files.PLAIN_NAME]:
            version = self._version(name)
            if version and self._installed.get(name) == version:
                continue
            origin = files.origin_of(self._folder, name, self._library)
            if self._is_busy(name) or self._version(name) != version:
                done = False
                continue
            if origin == "current":
                self._note_installed(name)
                self._say(f"{name}: hamipy is in place already")
                continue
            if origin == "plugin":
                self._keep_original(name)
            self._move_folder_away(name)
            self._write(name)
            kept = f"; the plugin's is kept in {STATE}/" if origin == "plugin" else ""
            self._say(f"{name}: installed hamipy{kept}")
        return done

    def _mend_preload(self) -> None:
        """A missing file, or one that names something else, is the plugin's to write."""
        name = files.PRELOAD_NAME
        status = files.status_of(self._folder, name)
        if not status or stat.S_ISLNK(status.st_mode):
            return
        has_text = stat.S_ISREG(status.st_mode) and status.st_size
        if (has_text and status.st_mode & stat.S_IROTH) or self._is_busy(name):
            return
        content = files.read(self._folder, name) if has_text else f"{self._mounted_as}\n".encode()
        self._move_folder_away(name)
        files.write_new(self._state, "new", content, 0o644)
        os.rename("new", name, src_dir_fd=self._state, dst_dir_fd=self._folder)
        self._say(f"{name}: mended, since pods could not read the library's name from it")

    def _is_busy(self, name: str) -> bool:
        """Only a regular file is opened to ask, since opening a device can have effects."""
        status = files.status_of(self._folder, name)
        is_file = status is not None and stat.S_ISREG(status.st_mode)
        return is_file and files.is_being_written(self._folder, name)

    def _move_folder_away(self, name: str) -> None:
        status = files.status_of(self._folder, name)
        if status and stat.S_ISDIR(status.st_mode):
            kept = f"folder-{name}-{status.st_ino}"
            os.rename(name, kept, src_dir_fd=self._folder, dst_dir_fd=self._state)
            self._say(f"{name}: was a folder, which is now {STATE}/{kept}")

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
