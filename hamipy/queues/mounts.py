"""A pod's own /etc, in a private mount namespace: the machine's, and the job's host files."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping
from pathlib import Path

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _FOLLOWER = 0x1000, 0x4000, 0x80000
_libc = ctypes.CDLL(None, use_errno=True)


def _must(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def enter(files: Mapping[str, str], hosts: str) -> None:
    """The caller must have one thread, and cannot go on if this raises OSError."""
    uid, gid = os.geteuid(), os.getegid()
    if _libc.unshare(_NEW_MOUNTS):
        _must(_libc.unshare(_NEW_USERS | _NEW_MOUNTS))
        maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
    _must(_libc.mount(None, b"/", None, _RECURSIVE | _FOLLOWER, None))
    # An overlay would hide what is mounted inside /etc, as resolv.conf is in a container.
    real = Path(f"/proc/self/fd/{os.open('/etc', os.O_PATH)}")
    _must(_libc.mount(b"tmpfs", b"/etc", b"tmpfs", 0, b"mode=755"))
    for entry in real.iterdir():
        twin = Path("/etc", entry.name)
        if entry.name in ("hosts", "volcano"):
            hosts += entry.read_text("latin-1") if entry.name == "hosts" else ""
        elif entry.is_symlink():
            twin.symlink_to(entry.readlink())
        else:
            twin.mkdir() if entry.is_dir() else twin.touch()
            _must(_libc.mount(bytes(entry), bytes(twin), None, _BIND | _RECURSIVE, None))
    Path("/etc/hosts").write_text(hosts, "latin-1")
    Path("/etc/volcano").mkdir()
    for name, text in files.items():
        Path("/etc/volcano", name).write_text(text)


def are_possible() -> bool:
    if not (pid := os.fork()):
        try:
            enter({}, "")
            os._exit(0)
        finally:
            os._exit(1)
    return not os.waitpid(pid, 0)[1]
