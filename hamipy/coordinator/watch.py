"""The standing set of open cache files, kept in step with the folders."""

from __future__ import annotations

import logging
import math
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hamipy.coordinator import scan
from hamipy.slice import CacheError, CacheFile
from hamipy.slice.model import Orders, Pulse

log = logging.getLogger(__name__)

SETTLE = 2.0
"""Seconds for which a folder that has changed is looked at again, as its file may be half made."""
RETRY = 2.0
THOROUGH = 2.0
"""Seconds between looks at the folder of a slice whose file is open already."""


@dataclass(slots=True, eq=False)
class Watched:
    place: scan.Place
    file: CacheFile | None = None
    inode: tuple[int, int] | None = None
    outer: tuple[int, int] | None = None
    status: os.stat_result | None = None
    """Of its folder."""
    changed: int = 0
    settled_at: float = 0
    look_at: float = 0
    faulty: bool = False
    warned: bool = False
    marked: Orders | None = None
    """What was last put on its folder."""
    is_named: bool = False
    retired: bool = False
    """Its pod is over, so it is read only for the metrics."""


class Watcher:
    """Not thread-safe. `release` is given each file just before it is closed."""

    def __init__(
        self, roots: Iterable[Path], release: Callable[[CacheFile], None] | None = None
    ) -> None:
        self.errors = 0
        self._thorough_at = -math.inf
        self._release = release
        self._shelves: dict[scan.Shelf, dict[str, Watched]] = {
            shelf: {} for shelf in scan.shelves(roots)
        }
        self._faulty_shelves: set[scan.Shelf] = set()

    @property
    def unreadable(self) -> int:
        return sum(one.faulty for one in self.all())

    def refresh(self, now: float) -> None:
        is_thorough = now >= self._thorough_at
        self._thorough_at = now + THOROUGH if is_thorough else self._thorough_at
        for shelf, known in self._shelves.items():
            folders = self._list(shelf, {} if is_thorough else _settled(known))
            for name in known.keys() - folders.keys():
                self._close(known.pop(name))
            for name, status in folders.items():
                one = known.get(name) or known.setdefault(name, Watched(scan.Place(shelf, name)))
                one.status = status
                if one.changed != status.st_ctime_ns:
                    one.changed = status.st_ctime_ns
                    is_recent = time.time() - status.st_ctime < SETTLE
                    one.look_at, one.settled_at = now, now + SETTLE * is_recent
                if now >= one.look_at:
                    one.look_at = now if now < one.settled_at else math.inf
                    self._reopen(one, now)

    def pulses(self, now: float) -> list[tuple[Watched, Pulse]]:
        """Each file once. A slice inside another is left out, or it would contend with itself."""
        pulses = []
        files = {one.inode: one for one in self.all() if one.file and not one.retired}
        for one in files.values():
            try:
                if one.file and one.outer not in files:
                    pulses.append((one, one.file.pulse()))
            except CacheError as error:
                self._blame(one, error, now)
        return pulses

    def read(self, now: float) -> list[scan.Found]:
        found = []
        for one in self.all():
            try:
                if one.file:
                    snapshot = scan.read_slice(one.file, details=False)
                    found.append(scan.Found(one.place, one.file.path, snapshot))
            except CacheError as error:
                self._blame(one, error, now)
        return found

    def blame(self, file: CacheFile, error: CacheError, now: float) -> None:
        for one in self.all():
            if one.file is file:
                self._blame(one, error, now)

    def close(self) -> None:
        for one in self.all():
            self._close(one)

    def all(self) -> list[Watched]:
        return [one for known in self._shelves.values() for one in known.values()]

    def _list(
        self, shelf: scan.Shelf, known: dict[str, os.stat_result]
    ) -> dict[str, os.stat_result]:
        folders: dict[str, os.stat_result] = {}
        problem = None
        try:
            with shelf.open() as fd:
                folders, overflows = scan.list_shelf(fd, known)
            problem = scan.describe_overflow(shelf) if overflows else None
        except FileNotFoundError:
            pass
        except OSError as error:
            problem = scan.describe_refusal(shelf.path, error)
        if problem and shelf not in self._faulty_shelves:
            self._faulty_shelves.add(shelf)
            self.errors += 1
            log.warning("%s", problem)
        return folders

    def _reopen(self, one: Watched, now: float) -> None:
        file = None
        try:
            file = scan.open_slice(one.place, write=self._release is not None)
            if file:
                scan.vet(file, file.pulse())
        except CacheError as error:
            if not (file and now < one.settled_at and _is_blank(file)):
                self._blame(one, error, now)
        else:
            one.faulty = False
            one.outer = scan.enclosing_file(one.place) if one.place.kind == "run" else None
            status = file and os.fstat(file.fd)
            inode = (status.st_dev, status.st_ino) if status else None
            if inode != one.inode:
                self._close(one)
                one.file, one.inode, one.retired, file = file, inode, False, None
        finally:
            if file:
                file.close()

    def _blame(self, one: Watched, error: CacheError, now: float) -> None:
        self._close(one)
        self.errors += not one.faulty
        one.faulty, one.look_at = True, min(one.look_at, now + RETRY)
        if not one.warned:
            one.warned = True
            log.warning("%s; that slice is left out", error)

    def _close(self, one: Watched) -> None:
        if file := one.file:
            one.file = one.inode = None
            with file, suppress(CacheError):
                if self._release:
                    self._release(file)


def _settled(known: dict[str, Watched]) -> dict[str, os.stat_result]:
    return {name: one.status for name, one in known.items() if one.file and one.status}


def _is_blank(file: CacheFile) -> bool:
    """The magic number is the last thing written to a new file."""
    with suppress(OSError):
        return not any(os.pread(file.fd, 4, 0))
    return False
