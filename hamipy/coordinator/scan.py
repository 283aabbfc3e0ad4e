"""Finding every slice on the machine.

Everything below a root is a tenant's to write, so no link is followed there, every listing is
bounded, and a fault belongs to one slice alone.
"""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from hamipy import paths
from hamipy.coordinator.record import read_record
from hamipy.slice.cache import CacheError, CacheFile
from hamipy.slice.config import owned
from hamipy.slice.model import Pulse, Snapshot
from hamipy.slice.registry import CACHE_NAME

Kind = Literal["container", "claim", "run"]

MAX_SLICES = 4096
"""In one folder of slices."""
MAX_ENTRIES = 64
"""In one slice's folder."""
MAX_FILE_SIZE = 64 << 20

# HAMi, KAI and Volcano up to 1.11; Volcano from 1.12; the DRA driver; `hamipy run`.
_SHELVES: dict[str, Kind] = {
    "containers": "container",
    "vgpu/containers": "container",
    "claims": "claim",
    "slices": "run",
}
_NAME = re.compile(r"[\w.-]+", re.ASCII)
_VOLCANO = Path("/tmp/vgpu")
_FOLDER = os.O_RDONLY | os.O_DIRECTORY


@dataclass(frozen=True, slots=True)
class Shelf:
    """A folder that holds one folder for each slice."""

    root: Path
    below: str
    kind: Kind

    @property
    def path(self) -> Path:
        return self.root / self.below

    @contextmanager
    def open(self) -> Iterator[int]:
        if _is_planted(self.root):
            raise PermissionError(errno.EPERM, f"{_VOLCANO} belongs to another user")
        fd = os.open(self.root, _FOLDER)
        try:
            for part in filter(None, self.below.split("/")):
                parent, fd = fd, os.open(part, _FOLDER | os.O_NOFOLLOW, dir_fd=fd)
                os.close(parent)
            yield fd
        finally:
            os.close(fd)


@dataclass(frozen=True, slots=True)
class Place:
    """One slice's folder. Its name is safe to print only once `open_slice` has accepted it."""

    shelf: Shelf
    name: str

    @property
    def path(self) -> Path:
        return self.shelf.path / self.name

    def open(self) -> AbstractContextManager[int]:
        return Shelf(self.shelf.root, f"{self.shelf.below}/{self.name}", self.kind).open()

    @property
    def kind(self) -> Kind:
        return self.shelf.kind

    @property
    def owner(self) -> str:
        """The UID of the pod or the claim, or the id that `hamipy run` gave."""
        return self.name.partition("_")[0] if self.kind == "container" else self.name

    @property
    def container(self) -> str:
        return self.name.partition("_")[2] if self.kind == "container" else ""


@dataclass(frozen=True, slots=True)
class Found:
    place: Place
    cache: Path
    snapshot: Snapshot


@dataclass(frozen=True, slots=True)
class Scan:
    slices: list[Found]
    problems: list[str]
    """One printable line for each slice or folder that could not be read."""


def default_roots() -> list[Path]:
    roots = [Path("/usr/local/vgpu"), _VOLCANO]
    with suppress(paths.NoHomeError):
        roots.append(paths.home())
    return roots


def _is_planted(root: Path) -> bool:
    """Any user can make Volcano's folder, and a slice there could outrank the real ones."""
    with suppress(OSError):
        return root == _VOLCANO and root.lstat().st_uid not in (0, os.geteuid())
    return False


def shelves(roots: Iterable[str | Path]) -> list[Shelf]:
    """A root is a plugin's or hamipy's own folder, or one of the folders of slices in it."""
    found: dict[Path, Shelf] = {}
    for named in map(Path, roots):
        root = named if _is_planted(named) else Path(os.path.realpath(named))
        inside = [Shelf(root, below, kind) for below, kind in _SHELVES.items()]
        for shelf in [Shelf(root, "", _SHELVES[root.name])] if root.name in _SHELVES else inside:
            found.setdefault(shelf.path, shelf)
    return list(found.values())


def list_shelf(
    fd: int, known: Mapping[str, os.stat_result]
) -> tuple[dict[str, os.stat_result], bool]:
    """The slices' folders by name, and whether there were too many, so that the oldest are out.

    The status of a `known` one is not read again.
    """
    folders = {}
    with os.scandir(fd) as entries:
        for entry in islice(entries, 4 * MAX_SLICES):
            try:
                if entry.is_symlink() or entry.is_dir(follow_symlinks=False):
                    folders[entry.name] = known.get(entry.name) or entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
    if len(folders) <= MAX_SLICES:
        return folders, False
    newest = sorted(folders.items(), key=lambda item: item[1].st_mtime, reverse=True)
    return dict(newest[:MAX_SLICES]), True


def describe_overflow(shelf: Shelf) -> str:
    return f"{str(shelf.path)!r} holds over {MAX_SLICES} slices: delete those of pods that are gone"


def describe_refusal(path: Path, error: OSError) -> str:
    reason = "it is a link or a file" if isinstance(error, NotADirectoryError) else error.strerror
    return f"cannot list {str(path)!r}: {reason}"


def open_slice(place: Place, *, write: bool = False) -> CacheFile | None:
    """The slice's cache file, or None if no process has made one yet. Raises CacheError."""
    file = _open_slice(place, write)
    return owned(file) if file and write else file


def _open_slice(place: Place, write: bool) -> CacheFile | None:
    if not _NAME.fullmatch(place.name):
        raise CacheError(f"the name of {str(place.path)!r} is not that of a slice")
    try:
        with place.open() as fd:
            names = _cache_names(place, fd)
            if not names and place.kind == "run":
                return _open_recorded(fd, write)
            if len(names) > 1:
                names.sort(key=lambda name: _last_use(place, name, fd), reverse=True)
            return _open_file(place, names[0], fd, write) if names else None
    except FileNotFoundError:
        return None
    except OSError as error:
        raise CacheError(describe_refusal(place.path, error)) from error


def enclosing_file(place: Place) -> tuple[int, int] | None:
    """The device and inode of the slice that this `hamipy run` was started in."""
    with suppress(OSError), place.open() as fd:
        if record := read_record(fd):
            status = os.stat(record.outer)
            return status.st_dev, status.st_ino
    return None


def vet(file: CacheFile, reading: Pulse | Snapshot) -> None:
    """Refuse what would be unsafe in a label or on a terminal."""
    for card in reading.cards:
        if not _NAME.fullmatch(card.uuid):
            raise _refusal(file.path, "a card's UUID is garbage")


def read_slice(file: CacheFile, *, details: bool = True) -> Snapshot:
    _check_file(file.path, os.fstat(file.fd))
    snapshot = file.read(details=details)
    vet(file, snapshot)
    return snapshot


def scan(roots: Iterable[str | Path] | None = None, *, details: bool = True) -> Scan:
    """Read every slice once, writing nothing. `details` is as in `CacheFile.read`."""
    result = Scan([], [])
    for shelf in shelves(default_roots() if roots is None else roots):
        for name in sorted(_slice_names(shelf, result.problems)):
            place = Place(shelf, name)
            try:
                if file := open_slice(place):
                    with file:
                        snapshot = read_slice(file, details=details)
                    result.slices.append(Found(place, file.path, snapshot))
            except CacheError as error:
                result.problems.append(str(error))
    return result


def _slice_names(shelf: Shelf, problems: list[str]) -> Iterable[str]:
    try:
        with shelf.open() as fd:
            folders, overflows = list_shelf(fd, {})
    except FileNotFoundError:
        return []
    except OSError as error:
        problems.append(describe_refusal(shelf.path, error))
        return []
    if overflows:
        problems.append(describe_overflow(shelf))
    return folders


def _cache_names(place: Place, fd: int) -> list[str]:
    with os.scandir(fd) as entries:
        names = [entry.name for entry in islice(entries, MAX_ENTRIES + 1)]
    if len(names) > MAX_ENTRIES:
        raise CacheError(f"{str(place.path)!r} holds over {MAX_ENTRIES} files")
    if place.kind == "run":  # in a shared home, another user can leave a file beside it
        return [name for name in names if name == CACHE_NAME]
    return sorted(name for name in names if name.endswith(".cache"))


def _open_recorded(folder: int, write: bool) -> CacheFile | None:
    """The file of `hamipy run --cache`. A user's record cannot point root at another's file."""
    record = read_record(folder)
    if not record:
        return None
    _check_file(record.cache, os.lstat(record.cache))
    file = CacheFile(record.cache, write=write)
    if record.author not in (0, os.fstat(file.fd).st_uid):
        file.close()
        raise _refusal(record.cache, "it belongs to another user than its slice")
    return file


def _last_use(place: Place, name: str, fd: int) -> tuple[int, float]:
    """Volcano up to 1.11 leaves an earlier allocation's file beside the present one."""
    with suppress(CacheError, OSError), _open_file(place, name, fd, write=False) as file:
        return file.pulse().last_kernel_time, os.fstat(file.fd).st_mtime
    return -1, 0


def _open_file(place: Place, name: str, fd: int, write: bool) -> CacheFile:
    path = place.path / name
    if not _NAME.fullmatch(name):
        raise _refusal(path, "its name is not that of a cache file")
    # Before the open, since merely opening a device can have effects.
    _check_file(path, os.stat(name, dir_fd=fd, follow_symlinks=False))
    try:
        file = CacheFile(name, write=write, dir_fd=fd)
    except CacheError as error:
        raise _refusal(path, str(getattr(error.__cause__, "strerror", error))) from error
    file.path = path
    return file


def _check_file(path: Path, status: os.stat_result) -> None:
    if stat.S_ISLNK(status.st_mode):
        raise _refusal(path, "it is a symbolic link")
    if not stat.S_ISREG(status.st_mode):
        raise _refusal(path, "it is not a regular file")
    if status.st_size > MAX_FILE_SIZE:
        raise _refusal(path, f"it is over {MAX_FILE_SIZE >> 20} MiB")


def _refusal(path: Path, reason: str) -> CacheError:
    return CacheError(f"cannot use the cache file {str(path)!r}: {reason}")
