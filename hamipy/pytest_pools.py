"""The frameworks' own caches of GPU memory, which would charge one test for another.

A framework is touched only if the tests have imported it. After a failed kernel it raises at every
call, which is left for the tests to find.
"""

from __future__ import annotations

import gc
import sys
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple


class Pool(NamedTuple):
    """Bytes on one card. The peaks are those since `Pools.watch`."""

    reserved: int = 0
    used: int = 0
    reserved_peak: int = 0
    used_peak: int = 0


def _torch() -> Any:
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda and cuda.is_initialized() else None


def empty_pools() -> None:
    """Give back all that no tensor or array uses."""
    with suppress(RuntimeError):
        if cuda := _torch():
            cuda.empty_cache()
            # cuBLAS's workspaces come back on demand, but a graph may have captured their address.
            if any(map(cuda.memory_reserved, range(cuda.device_count()))) and not any(
                type(one) is cuda.CUDAGraph for one in gc.get_referrers(cuda.CUDAGraph)
            ):
                sys.modules["torch"]._C._cuda_clearCublasWorkspaces()
                cuda.empty_cache()
    with suppress(RuntimeError):
        if cupy := sys.modules.get("cupy"):
            cupy.get_default_memory_pool().free_all_blocks()


class Pools(ExitStack):
    """Follows PyTorch's pools, and CuPy's on its current card, until it is closed."""

    _cupy_peak = 0

    def watch(self) -> None:
        with suppress(RuntimeError):
            for device in range(cuda.device_count()) if (cuda := _torch()) else ():
                cuda.reset_peak_memory_stats(device)
        if cupy := sys.modules.get("cupy"):
            pool = cupy.get_default_memory_pool()

            def note(*_: object, **__: object) -> None:
                self._cupy_peak = max(self._cupy_peak, pool.used_bytes())

            hook = {"name": "hamipy", "malloc_postprocess": note}
            self.enter_context(type("Peak", (cupy.cuda.MemoryHook,), hook)())

    def read(self) -> dict[tuple[int, str], Pool]:
        """By CUDA's ordinal and the framework."""
        found = {}
        with suppress(RuntimeError):
            for device in range(cuda.device_count()) if (cuda := _torch()) else ():
                stats = cuda.memory_stats_as_nested_dict(device)
                parts = stats["reserved_bytes"]["all"], stats["allocated_bytes"]["all"]
                figures = (part[when] for when in ("current", "peak") for part in parts)
                found[device, "torch"] = Pool(*figures)
        with suppress(RuntimeError):
            if cupy := sys.modules.get("cupy"):
                pool = cupy.get_default_memory_pool()
                total, used = pool.total_bytes(), pool.used_bytes()
                device = cupy.cuda.runtime.getDevice()
                found[device, "cupy"] = Pool(total, used, total, self._cupy_peak)
        return found
