"""A card's true memory, from NVML's own functions. Unlike hamipy.nvml it takes a MIG instance too,
and reads nothing else, since it is asked before every allocation."""

from __future__ import annotations

import ctypes
import functools
from ctypes import byref, c_uint64, c_void_p
from typing import Any

from hamipy.probe.worker.driver import invoke, plain_dlsym

_MEMORY_V2 = 0x02000028


@functools.cache
def _nvml() -> int:
    try:
        handle = ctypes.CDLL("libnvidia-ml.so.1")._handle
    except OSError:
        return 0
    return handle if _succeeds(handle, "nvmlInitWithFlags", 0) else 0


def _succeeds(handle: int, symbol: str, *arguments: Any) -> bool:
    address = handle and plain_dlsym(handle, symbol)
    return bool(address) and not invoke(address, *arguments)


def true_memory(uuid: str) -> dict[str, int] | None:
    device, memory = c_void_p(), (c_uint64 * 5)(_MEMORY_V2)
    if not (
        _succeeds(_nvml(), "nvmlDeviceGetHandleByUUID", uuid.encode(), byref(device))
        and _succeeds(_nvml(), "nvmlDeviceGetMemoryInfo_v2", device, memory)
    ):
        return None
    return dict(zip(("total", "reserved", "free", "used"), memory[1:], strict=True))
