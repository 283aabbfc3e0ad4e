"""Keeping the tests out of any slice that their runner is in. CI runners are often pods."""

import ctypes
import os
import re
from pathlib import Path

VARIABLES = re.compile(
    r"CUDA_DEVICE_\w+|CUDA_(VISIBLE_DEVICES|TASK_PRIORITY)|GPU_CORE_UTILIZATION_POLICY|HAMIPY_\w+"
    r"|NVIDIA_VISIBLE_DEVICES|POD_UID|CONTAINER_(NAME|VGPU_MOUNT)|LIBCUDA_LOG_LEVEL|LD_PRELOAD"
    r"|RECORD_KERNEL_INTERVAL"
)
FILES = (Path("/etc/ld.so.preload"), Path("/etc/hamipy/limits"), Path("/overrideEnv"))
CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000


def files_in_force():
    return [path for path in FILES if path.is_file() and path.stat().st_size]


def leave_slice():
    """Drop the slice's variables, and hide its files from our children where that is allowed."""
    for name in filter(VARIABLES.fullmatch, list(os.environ)):
        del os.environ[name]
    libc = ctypes.CDLL(None)
    if not files_in_force() or not _own_mounts(libc):
        return
    for path in files_in_force():
        libc.mount(b"/dev/null", bytes(path), None, MS_BIND, None)


def _own_mounts(libc):
    uid, gid = os.getuid(), os.getgid()
    if libc.unshare(CLONE_NEWNS) != 0:
        if libc.unshare(CLONE_NEWNS | CLONE_NEWUSER) != 0:
            return False
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    return libc.mount(None, b"/", None, MS_REC | MS_PRIVATE, None) == 0
