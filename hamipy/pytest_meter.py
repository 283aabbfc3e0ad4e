"""What a stretch of code uses of the GPU in this process, whatever ran before it."""

from __future__ import annotations

import ctypes
import gc
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hamipy.pytest_pools import Pool, Pools, empty_pools
from hamipy.slice.config import MAX_CARDS

# cuBLAS, cuDNN and cuFFT keep about 10 MiB each, outside any pool, from their first use on.
_MOST_HANDLES = 64 << 20


class _Use(ctypes.Structure):
    """As in csrc/shim/hooks/own_use.c."""

    _fields_ = tuple((name, ctypes.c_uint64) for name in ("held", "peak", "busy_ns"))


@dataclass
class Reading:
    measured: bool = False
    """False unless this process has initialised CUDA under the library."""
    peak: int = 0
    """The most that was held beyond what was at the start, in bytes, on the fullest card."""
    seconds: float = 0


def find_own_use() -> Any:
    """The library's function, or None if it is not preloaded."""
    function = getattr(ctypes.CDLL(None), "hamipy_own_use", None)
    if function:
        function.restype, function.argtypes = ctypes.c_bool, (ctypes.c_void_p, ctypes.c_bool)
    return function


class Meter:
    def __init__(self) -> None:
        self._own_use = find_own_use()
        self._handles: Counter[int] = Counter()

    def _read(self, *, anew: bool = False) -> list[_Use]:
        uses = (_Use * MAX_CARDS)()
        return list(uses) if self._own_use and self._own_use(uses, anew) else []

    def _tidy(self) -> list[_Use]:
        empty_pools()
        uses = self._read(anew=True)
        # Garbage that is collected during a test would make room for it. Looking for it is slow.
        if any(use.held > self._handles[device] for device, use in enumerate(uses)):
            gc.collect()
            empty_pools()
            uses = self._read(anew=True)
        return uses

    @contextmanager
    def measure(self) -> Iterator[Reading]:
        """The reading is filled in when the block ends, however it does."""
        reading = Reading()
        start, before = [_Use()] * MAX_CARDS, {}
        with Pools() as pools:
            if self._read():
                start = self._tidy()
                pools.watch()
                before = pools.read()
            try:
                yield reading
            finally:
                end = self._read()
                after = pools.read() if end else {}
                for device, (first, last) in enumerate(zip(start, end, strict=False)):
                    here = [(before.get(k, Pool()), after[k]) for k in after if k[0] == device]
                    reading.measured = True
                    reading.peak = max(reading.peak, self._growth(device, first, last, here))
                    reading.seconds += max(last.busy_ns - first.busy_ns, 0) / 1e9

    def _growth(self, device: int, first: _Use, last: _Use, pools: list[tuple[Pool, Pool]]) -> int:
        growth: int = last.peak - first.held
        reserved = [new.reserved_peak - old.reserved for old, new in pools]
        used = [new.used_peak - old.used for old, new in pools]
        kept = last.held - first.held - sum(new.reserved - old.reserved for old, new in pools)
        if max([0, *reserved, *used]) and 0 < kept <= _MOST_HANDLES:
            self._handles[device] += kept
            growth = max(growth - kept, *reserved)
        # A block that a fixture uses part of cannot be given back, and the rest of it is free room.
        return growth + sum(max(a - max(b, 0), 0) for a, b in zip(used, reserved, strict=True))
