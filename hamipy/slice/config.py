"""A process's slice, worked out by the very code that the library runs."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from hamipy._native import ffi, lib
from hamipy.errors import HamipyError
from hamipy.slice._calls import call, strings, text
from hamipy.slice.cache import CacheError, CacheFile, orders_of
from hamipy.slice.model import MEMORY_PATHS, POLICIES, MemoryPath, Orders, Policy

MAX_CARDS: int = lib.HS_CARDS
"""In one slice. A machine may have more."""

Origin = Literal["variable", "kai", "search", "default"]
_ORIGINS: tuple[Origin, ...] = ("variable", "kai", "search", "default")

# What belongs to one slice, and so is set aside when another is started inside it.
_OWN = re.compile(
    r"CUDA_DEVICE_(MEMORY|SM)_LIMIT(_\d+)?|CUDA_DEVICE_MEMORY_SHARED_CACHE"
    r"|GPU_CORE_UTILIZATION_POLICY|HAMIPY_DEVICES"
)
_INHERITED = re.compile(
    r"POD_UID|CONTAINER_NAME|CONTAINER_VGPU_MOUNT|CUDA_TASK_PRIORITY|NVIDIA_VISIBLE_DEVICES"
)


class LimitError(HamipyError, ValueError):
    """A limit cannot be read or kept."""


@dataclass(frozen=True, slots=True)
class SliceConfig:
    """What the operator file, the environment and pid 1 state. The cache file has the last word."""

    cache: Path
    origin: Origin
    """How the cache file was found."""
    is_slice: bool
    """False if nothing places the process in a slice."""
    memory: tuple[int | None, ...]
    """By `_N`, up to `_15`: bytes, 0 for none, or None if it is not stated."""
    cores: tuple[int | None, ...]
    from_operator: bool
    devices: tuple[str, ...]
    exclusive: bool
    """`devices` come from HAMIPY_DEVICES, and other cards are refused."""
    policy: Policy
    priority: int | None
    by_plugin: bool = False
    """`devices` are those that the device plugin gave this pod, and other cards are refused."""
    further: tuple[tuple[int | None, int | None], ...] = ((None, None),)
    """Memory and cores from `_16` on. The last pair serves every higher index."""
    memory_path: MemoryPath | None = None
    """The path that is forced, or None if each process finds its own."""
    refuse_graphics: bool = False
    orders: Orders | None = None
    """The modes and the grace that the node has set for it, if any."""
    parkable: bool = False

    def _position(self, uuid: str) -> int | None:
        listed = [device[4:].lower() for device in self.devices]
        return listed.index(uuid[4:].lower()) if uuid[4:].lower() in listed else None

    def admits(self, uuid: str) -> bool:
        """False for a card that the slice was not given."""
        return not (self.exclusive or self.by_plugin) or self._position(uuid) is not None

    def limits_for(self, uuid: str, index: int) -> tuple[int | None, int | None]:
        """Memory and cores of the card with this UUID and NVML index."""
        position = self._position(uuid)
        limits = (*zip(self.memory, self.cores, strict=True), *self.further)
        return limits[min(index if position is None else position, len(limits) - 1)]


def _parse(function: Any, value: str, name: str) -> int:
    result = ffi.new("int64_t *")
    encoded = value.replace("\0", "?").encode(errors="replace")
    call(function, name.encode(), encoded, result, failure=LimitError)
    return int(result[0])


def parse_size(value: str, name: str = "memory") -> int:
    """Bytes, or 0 for no limit. `name` labels the error."""
    return _parse(lib.hs_parse_size, value, name)


def parse_cores(value: str, name: str = "cores") -> int:
    """A percentage, or 0 for no limit."""
    return _parse(lib.hs_parse_cores, value, name)


def _load(environment: Mapping[str, str] | None, root: str | Path) -> Any:
    variables = os.environ if environment is None else environment
    entries = strings([os.fsencode(f"{name}={value}") for name, value in variables.items()])
    chain = ffi.new("struct hs_chain *")
    call(lib.hs_config_load, entries, os.fsencode(root), chain, failure=LimitError)
    return chain


def _stated(value: int) -> int | None:
    return None if value == lib.HS_UNSTATED else value


def _config(level: Any) -> SliceConfig:
    memory = tuple(_stated(limit.value) for limit in level.memory)
    cores = tuple(_stated(limit.value) for limit in level.cores)
    return SliceConfig(
        cache=Path(os.fsdecode(ffi.string(level.cache))),
        origin=_ORIGINS[level.origin],
        is_slice=bool(lib.hs_config_names_slice(ffi.addressof(level))),
        memory=memory[:MAX_CARDS],
        cores=cores[:MAX_CARDS],
        from_operator=any(limit.operators for limit in (*level.memory, *level.cores)),
        devices=tuple(text(uuid) for uuid in level.devices[0 : level.device_count]),
        exclusive=level.exclusive and not level.by_plugin,
        policy=POLICIES[level.policy],
        priority=_stated(level.priority),
        by_plugin=level.by_plugin,
        further=tuple(zip(memory, cores, strict=True))[MAX_CARDS:],
        memory_path=MEMORY_PATHS[level.memory_path],
        refuse_graphics=level.refuse_graphics,
        orders=orders_of(level.orders) if level.orders.modes[0] else None,
        parkable=level.parks,
    )


def load_config(
    environment: Mapping[str, str] | None = None, root: str | Path = ""
) -> list[SliceConfig]:
    """The slice of a process with this environment, then those that it was started in.

    `root` stands for `/` in the fixed paths, such as the operator file's.
    """
    chain = _load(environment, root)
    return [_config(level) for level in chain.level[0 : chain.depth]]


def enclosing_slices(environment: Mapping[str, str]) -> list[SliceConfig]:
    """Every slice that a process with this environment is in, innermost first. It may be none."""
    return [config for config in load_config(environment) if config.is_slice]


def _require_own(path: Path, status: os.stat_result) -> None:
    """A slice is its file's owner's. Any user can write that file, so that containers can join."""
    if os.geteuid() in (0, status.st_uid):
        return
    with suppress(LimitError, OSError):  # a pod's own slice is that of all its users
        pods = lib.hs_is_one_tenant(b"") and load_config()[-1].cache
        if pods and os.path.samestat(status, pods.stat()):
            return
    raise CacheError(
        f"the slice of {str(path)!r} belongs to another user (uid {status.st_uid}): "
        "only that user and root may change or join it"
    )


def owned(file: CacheFile) -> CacheFile:
    """`file`, if this user may change its slice. Otherwise it is closed, with a CacheError."""
    try:
        _require_own(file.path, os.fstat(file.fd))
    except CacheError:
        file.close()
        raise
    return file


def prepare_cache(environment: Mapping[str, str], uuids: Sequence[str]) -> None:
    """Create a slice's file ahead of its first process. `uuids` are all of NVML's, in order."""
    chain = _load(environment, "")
    config = _config(chain.level[0])
    # Joining states limits for all of a slice. A claim's is for whoever's pods name the claim.
    if config.cache.parent.parent.name != "claims":
        with suppress(OSError):
            _require_own(config.cache, config.cache.lstat())
    if len(uuids) > MAX_CARDS:
        # Entries are kept for the cards that are named, or else for those that come to be used.
        uuids = [uuid for uuid in uuids if config.exclusive and config.admits(uuid)]
    cards = strings([uuid.encode() for uuid in uuids])
    call(lib.hs_prepare, chain.level, cards, len(uuids), failure=LimitError)


def nest_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Set the present slice's variables aside, so that the caller can add a new slice's.

    A process with the result is charged to the new slice and to each that encloses it.
    """
    depth = environment.get("HAMIPY_DEPTH", "0")
    if depth not in map(str, range(lib.HS_DEPTH - 1)):
        raise LimitError(f"HAMIPY_DEPTH={depth!r}: slices nest at most {lib.HS_DEPTH - 1} deep")
    nested = {name: value for name, value in environment.items() if not _OWN.fullmatch(name)}
    for name, value in environment.items():
        if _OWN.fullmatch(name) or _INHERITED.fullmatch(name):
            nested[f"HAMIPY_OUTER{depth}_{name}"] = value
    nested["HAMIPY_DEPTH"] = str(int(depth) + 1)
    return nested
