"""Why the loader would pass over the library. It then only warns, and the pod runs unlimited."""

from __future__ import annotations

import os
import platform
import re
import stat
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hamipy.install import files

_MACHINES = {"x86_64": 62, "aarch64": 183}
_ELF = struct.Struct("<4sB11xHH20xQ10xHH2x")
_REINSTALL = "Run `hamipy install`, and restart the pods that began meanwhile."
_RESTART = (
    "Restart the device plugin's pod, which writes it, and then the pods that began meanwhile."
)


class Fault(NamedTuple):
    text: str
    mend: str


def file_fault(path: Path) -> str:
    """Why not every user can read something from it, or nothing."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return "is a link that leads nowhere" if path.is_symlink() else "is missing"
    except OSError as error:
        return f"cannot be reached ({error.strerror})"
    if stat.S_ISDIR(status.st_mode):
        return "is a folder, as a container runtime makes where a mounted file is missing"
    if not stat.S_ISREG(status.st_mode):
        return "is not a regular file"
    if not status.st_mode & stat.S_IROTH:
        return f"has mode {stat.S_IMODE(status.st_mode):04o}, so not every user can read it"
    return "" if status.st_size else "is empty"


def library_fault(path: Path) -> str:
    if fault := file_fault(path):
        return fault
    with path.open("rb") as file:
        content = file.read(files.LARGEST)
    if not content.startswith(b"\x7fELF"):
        return "is not a shared library"
    _, bits, kind, machine, table, size, number = _ELF.unpack(content[:64].ljust(64, b"\0"))
    if len(content) < max(table + size * number, _ELF.size):
        return "is cut short"
    if bits != 2 or machine != _MACHINES.get(platform.machine()):
        return "was built for another kind of processor"
    if kind != 3 or b"cuMemAlloc_v2" not in content:
        return "is not a library that enforces GPU limits"
    if os.statvfs(path).f_flag & os.ST_NOEXEC:
        return "is on a file system that is mounted noexec"
    return ""


def preload_entries(path: Path) -> list[str]:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        return re.findall(r"[^ \t\n:]+", re.sub("#.*", "", file.read(65536)))


def folder_faults(folder: Path) -> Iterator[Fault]:
    """Of the device plugin's folder on a node."""
    for name in files.library_names(folder) or [files.PLAIN_NAME]:
        if fault := library_fault(folder / name):
            mend = "Mount it without noexec." if "noexec" in fault else _REINSTALL
            yield Fault(f"{folder / name} {fault}.", mend)
    preload = folder / files.PRELOAD_NAME
    if fault := file_fault(preload):
        yield Fault(f"{preload} {fault}.", _REINSTALL if os.path.lexists(preload) else _RESTART)
    elif not any(entry.endswith(f"/{files.PLAIN_NAME}") for entry in preload_entries(preload)):
        yield Fault(f"{preload} does not name {files.PLAIN_NAME}.", _RESTART)
