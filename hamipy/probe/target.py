"""The slice under test: how to get a process into it, and what it is said to have."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from hamipy import paths
from hamipy.grants import Grant
from hamipy.probe.child import Crashed, Hung, Patience, Worker
from hamipy.probe.model import ProbeError
from hamipy.probe.schema import Card
from hamipy.probe.survey import Device, take_survey, without_enforcers
from hamipy.slice import (
    CacheError,
    LimitError,
    Modes,
    SliceConfig,
    Snapshot,
    load_config,
    read_cache,
)
from hamipy.slice import Card as CacheCard
from hamipy.slice.environment import loadable, prepend, sim_environment
from hamipy.slice.launch import Slice
from hamipy.slice.modes import container_modes

CACHE_VARIABLE = "CUDA_DEVICE_MEMORY_SHARED_CACHE"


@dataclass(frozen=True)
class Options:
    """See `run_probe`."""

    memory: int | None
    cores: int | None
    sim: bool
    library: str | None
    expect_memory: int | None
    expect_cores: int | None
    expect_exclusive: bool
    grants: list[dict[str, Grant]]
    force: bool
    timeout: float

    @property
    def own_slice(self) -> bool:
        return self.memory is not None or self.cores is not None


def cap(cores: int | None) -> int:
    """A share of 100 is no cap."""
    return cores if cores and cores < 100 else 0


def snapshot_of(config: SliceConfig) -> Snapshot | None:
    try:
        return read_cache(config.cache)
    except CacheError:
        return None


def entry_of(snapshot: Snapshot | None, uuid: str) -> CacheCard | None:
    cards = snapshot.cards if snapshot else ()
    return next((card for card in cards if card.uuid[4:].lower() == uuid[4:].lower()), None)


class Target:
    def __init__(self, options: Options, environment: Mapping[str, str], stack: ExitStack) -> None:
        self.options = options
        self.stop = threading.Event()
        self.pids = {os.getpid()}
        self.contexts: dict[str, int] = {}
        """What a context really costs on each card so far measured; 0 if that cannot be told."""
        self.base = sim_environment(environment) if options.sim else dict(environment)
        chosen = options.own_slice or options.library is not None
        if chosen:
            self.base = without_enforcers(self.base, options.timeout)
        self.environment = self._enter(stack)
        self.configs: list[SliceConfig] = []
        self.unreadable = ""
        try:
            self.configs = load_config(self.environment)
        except LimitError as error:
            self.unreadable = str(error)
        self.survey = take_survey(self.environment, options.timeout, chosen=chosen)
        self.devices = [device for device in self.survey.devices if self._given(device)]
        self.modes, self.grace = self._leniency()
        self.grants = self._own_grants()
        self.cards = sorted(map(self._card, self.devices), key=lambda card: card.index)
        if not self.cards and not (self.survey.fault and self.survey.enforcers):
            raise ProbeError(f"CUDA does not start: {self.survey.fault or 'it has no card'}")
        # A preload that is no enforcer may be what leads to the driver.
        kept = (p.path for p in self.survey.preloads if p.source == "LD_PRELOAD" and not p.file)
        plain = self.base | {"LD_PRELOAD": ":".join(kept)}
        self._outsider = stack.enter_context(Worker(plain, Patience(options.timeout)))
        self._outsider_lock = threading.Lock()
        self.pids.add(self._outsider.process.pid)

    @property
    def library(self) -> Path | None:
        named = self.options.library
        return None if named == "none" else Path(named).absolute() if named else paths.library()

    def new_slice(self, memory: int, cores: int = 0) -> Slice:
        return Slice(memory, cores, library=self.library, environment=self.base)

    def _enter(self, stack: ExitStack) -> dict[str, str]:
        options = self.options
        if options.own_slice:
            return stack.enter_context(self.new_slice(options.memory or 0, options.cores or 0)).env
        if options.library is None or self.library is None:
            return self.base
        if not self.library.is_file():
            raise ProbeError(f"cannot preload {str(self.library)!r}: there is no such file")
        preload = prepend(loadable(self.library), self.base.get("LD_PRELOAD", ""))
        return self.base | {"LD_PRELOAD": preload}

    def _leniency(self) -> tuple[Modes, int]:
        """For each limit, those of the innermost slice that has it. A file proves no library."""
        if not any(enforcer.ours for enforcer in self.survey.enforcers):
            return Modes(), 0
        if self.unreadable:
            return container_modes() if set(container_modes()) == {"off"} else Modes(), 0
        levels = list(filter(None, map(snapshot_of, self.configs)))
        if not levels:
            return Modes(), 0
        memory = next((one for one in levels if any(card.limit for card in one.cards)), levels[0])
        cores = next((one for one in levels if any(card.cores for card in one.cards)), levels[0])
        grace = max((card.grace for card in memory.cards), default=0)
        return Modes(memory.modes.memory, cores.modes.cores), grace

    def _given(self, device: Device) -> bool:
        return all(config.admits(device.uuid) for config in self.configs)

    def injected(self, uuid: str, index: int) -> Grant:
        """The tightest limits of the slice and of those around it."""
        levels = [self._level(config, uuid, index) for config in self.configs]
        return Grant(
            min((level.memory for level in levels if level.memory), default=0),
            min((level.cores for level in levels if level.cores), default=0),
        )

    def _level(self, config: SliceConfig, uuid: str, index: int) -> Grant:
        memory, cores = config.limits_for(uuid, index)
        snapshot = snapshot_of(config)
        resizable = snapshot and snapshot.format == "hamipy"
        if resizable and (entry := entry_of(snapshot, uuid)):  # by `hamipy set`
            memory, cores = entry.limit or memory, entry.cores or cores
        return Grant(memory or 0, cap(cores))

    def _own_grants(self) -> dict[str, Grant]:
        """A pod's annotation does not name its containers, so take the one most like ours."""

        def likeness(grants: dict[str, Grant]) -> tuple[bool, int, int]:
            ours = {d.uuid: self.injected(d.uuid, d.number) for d in self.devices}
            shared = grants.keys() & ours.keys()
            equal = sum(ours[u] == (grants[u].memory, cap(grants[u].cores)) for u in shared)
            return grants.keys() == ours.keys(), len(shared), equal

        return max(self.options.grants, key=likeness, default={})

    def _card(self, device: Device) -> Card:
        options = self.options
        limits = self.grants.get(device.uuid) or self.injected(device.uuid, device.number)
        memory = limits.memory if options.expect_memory is None else options.expect_memory
        cores = limits.cores if options.expect_cores is None else options.expect_cores
        ordinal = self.survey.devices.index(device)
        return Card(
            device.number, ordinal, device.uuid, device.name, device.total, memory, cap(cores)
        )

    def true_memory(self, card: Card) -> dict[str, int] | None:
        with self._outsider_lock:
            if self._outsider.busy:
                raise ProbeError("NVML does not tell the card's free memory")
            self._outsider.patience = Patience(self.options.timeout, self.stop)
            try:
                memory: dict[str, int] | None = self._outsider.ask("true_memory", uuid=card.uuid)
            except (Crashed, Hung) as error:  # no enforcer's fault, and nothing is safe without it
                raise ProbeError(f"NVML does not tell the card's free memory: {error}") from error
        return memory

    def tenants(self, card: Card) -> dict[int, int]:
        """The other processes that share the budget on this card, with the bytes of each."""
        found: dict[int, int] = {}
        for depth, config in enumerate(self.configs):
            snapshot = snapshot_of(config) if config.is_slice else None
            if not snapshot and depth == 0 and not self.options.own_slice:
                found |= dict.fromkeys(self._driver_users(), 0)
            if not snapshot or not (entry := entry_of(snapshot, card.uuid)):
                continue
            held = self._holders(snapshot, entry)
            if depth == 0 or 0 < entry.limit < sum(held.values()) + card.memory:
                found |= held
        return found

    def _holders(self, snapshot: Snapshot, entry: CacheCard) -> dict[int, int]:
        # HAMi-core's file still lists a process that was killed.
        alive: Callable[[int], bool] = bool if snapshot.format == "hamipy" else psutil.pid_exists
        return {
            process.pid: use.total
            for process in snapshot.processes
            for use in process.uses
            if use.card == entry.index and process.pid not in self.pids and alive(process.pid)
        }

    def _driver_users(self) -> list[int]:
        """For an enforcer whose file we cannot read: who has our variable and has loaded CUDA."""
        named, users = self.environment.get(CACHE_VARIABLE), []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if (
                    process.environ().get(CACHE_VARIABLE) == named
                    and b"/libcuda.so" in Path(f"/proc/{process.pid}/maps").read_bytes()
                    and process.pid not in self.pids
                ):
                    users.append(process.pid)
        return users
