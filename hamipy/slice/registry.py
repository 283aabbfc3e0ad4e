"""This machine's slices, each a folder of `HAMIPY_HOME/slices`.

A slice is alive while its owner holds the lock on its record, or a process of it uses the GPU.
Other users may write these folders, so a record is checked before it is believed.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import stat
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hamipy import paths
from hamipy.errors import HamipyError
from hamipy.slice.cache import CacheError, read_cache

CACHE_NAME = "slice.cache"
_RECORD_NAME = "slice.json"
_RECORD_MAX = 65536
_BIRTH_SECONDS = 60


@dataclass(frozen=True, slots=True)
class SliceInfo:
    """What a slice was started with. Its cache file has the present limits."""

    id: str
    cache: Path
    cards: tuple[str, ...]
    """UUIDs. With no card named, every card that the slice can reach."""
    memory: tuple[int, ...]
    """Bytes on each of `cards`; 0 is no limit."""
    cores: tuple[int, ...]
    labels: Mapping[str, str]
    outer: Path | None
    """The cache file of the slice that it was started in, which is charged as well."""
    simulator: str
    """The simulated machine's state file, or empty on real cards."""
    pid: int
    uid: int
    started: float


def leave_to_owner(new: Path) -> None:
    """What root has made in a user's own folder, as under `sudo -E`, must not lock the user out."""
    parent = new.parent.stat()
    if not os.geteuid() and parent.st_uid and not parent.st_mode & (stat.S_ISGID | stat.S_IWOTH):
        with suppress(OSError):
            os.lchown(new, parent.st_uid, parent.st_gid)


def make_folder(home: Path, *names: str) -> Path:
    """Make a folder in `home` that the users who share `home` can share too."""
    try:
        missing = [folder for folder in (home, *home.parents) if not folder.exists()]
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in reversed(missing):
            leave_to_owner(folder)
        model, folder = home.stat(), home
        for name in names:
            folder /= name
            with suppress(FileExistsError):
                folder.mkdir()
                leave_to_owner(folder)
                if model.st_mode & stat.S_IWGRP:
                    with suppress(PermissionError):
                        os.chown(folder, -1, model.st_gid)
                # Readable by all, since a container may mount it under any uid.
                folder.chmod(stat.S_IMODE(model.st_mode) | 0o755)
    except OSError as error:
        raise HamipyError(
            f"cannot make {str(error.filename)!r} ({error.strerror}): "
            "set HAMIPY_HOME to a folder that you can write"
        ) from error
    return folder


def kept_cache(home: Path, *, simulated: bool) -> Path:
    """The file of this user's last run in which an allocation failed."""
    return home / "failed" / f"{os.geteuid()}{'-simulated' if simulated else ''}.cache"


class Registration:
    """One slice's folder, and the lock that keeps it alive."""

    def __init__(self, home: Path) -> None:
        self.home, self.id = home, os.urandom(6).hex()
        self.folder = make_folder(home, "slices", self.id)
        self._record = (self.folder / _RECORD_NAME).open("xb", buffering=0)
        os.fchmod(self._record.fileno(), 0o644)
        fcntl.flock(self._record, fcntl.LOCK_EX)

    def publish(self, info: SliceInfo) -> None:
        record = json.dumps(asdict(info), default=str).encode()
        if len(record) > _RECORD_MAX:
            raise HamipyError(f"a slice's labels must fit in {_RECORD_MAX // 1024} KiB")
        self._record.write(record)

    def keep(self, *, simulated: bool) -> None:
        kept = kept_cache(self.home, simulated=simulated)
        make_folder(self.home, kept.parent.name)
        os.link(self.folder / CACHE_NAME, self.folder / "kept")
        os.replace(self.folder / "kept", kept)

    def close(self) -> None:
        """Give the slice up. While processes still use it, its folder is left for a later sweep."""
        if not self._record.closed:
            if not _in_use(self.folder / CACHE_NAME):
                shutil.rmtree(self.folder, ignore_errors=True)
            self._record.close()


def _in_use(cache: Path) -> bool:
    try:
        snapshot = read_cache(cache)
    except CacheError:
        return False
    return snapshot.format == "hamipy" and bool(snapshot.processes)


def _numbers(values: Any, count: int) -> tuple[int, ...]:
    if len(values) != count or not all(type(v) is int and 0 <= v < 2**63 for v in values):
        raise ValueError(values)
    return tuple(values)


def _parse(name: str, content: bytes) -> SliceInfo | None:
    try:
        record = json.loads(content)
        cards = tuple(map(str, record["cards"]))
        pid, uid = _numbers([record["pid"], record["uid"]], 2)
        if "\0" in record["cache"]:
            return None
        return SliceInfo(
            id=name,
            cache=Path(os.fsdecode(os.fsencode(record["cache"]))),
            cards=cards,
            memory=_numbers(record["memory"], len(cards)),
            cores=_numbers(record["cores"], len(cards)),
            labels={key: str(value) for key, value in record["labels"].items()},
            outer=Path(record["outer"]) if record["outer"] else None,
            simulator=str(record["simulator"]),
            pid=pid,
            uid=uid,
            started=float(record["started"]),
        )
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return None


def _inspect(folder: Path) -> tuple[bool, SliceInfo | None]:
    """Whether the owner holds the lock, and the record."""
    try:
        fd = os.open(folder / _RECORD_NAME, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return False, None
    try:
        info = _parse(folder.name, os.pread(fd, _RECORD_MAX, 0))
        try:
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True, info
        return False, info
    except OSError:
        return False, None
    finally:
        os.close(fd)


def list_slices(home: str | Path | None = None, *, clean: bool = True) -> list[SliceInfo]:
    """The live slices, oldest first. Unless `clean` is off, the folders of dead ones go."""
    try:
        entries = list(os.scandir(Path(home or paths.home()) / "slices"))
    except (FileNotFoundError, NotADirectoryError):
        return []
    live = []
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            continue
        folder = Path(entry.path)
        owned, info = _inspect(folder)
        if owned or _in_use(info.cache if info else folder / CACHE_NAME):
            live += [info] if info else []
        elif clean and _is_ours(folder.name):
            with suppress(OSError):
                # A folder without a record may be a slice that is just being made.
                if info or time.time() - entry.stat().st_mtime > _BIRTH_SECONDS:
                    shutil.rmtree(folder)
    return sorted(live, key=lambda info: info.started)


def _is_ours(name: str) -> bool:
    return len(name) == 12 and set(name) <= set("0123456789abcdef")
