"""Choosing which slices to park: those that are long idle, and those whose room is wanted."""

from __future__ import annotations

import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hamipy.nvml import CardInfo
from hamipy.slice import CacheError, CacheFile, Card, Snapshot
from hamipy.slice.model import Pulse
from hamipy.slice.parking import MOVING, give_order, obstacle
from hamipy.slice.shared import open_to_all

log = logging.getLogger(__name__)

# All in seconds.
IDLE_ENOUGH = 1.0
"""Without a CUDA call, after which a slice gives way to one that needs its room."""
PATIENCE = 5.0
"""For which an allocation waits for busy slices to fall idle."""
RETRY = 60.0
"""After which a slice that has refused is asked again, and a move counts as stuck."""
_HELP = _SWEEP = 2.0
_UNEXPLAINED, _UNEXPLAINED_EACH = 64 << 20, 8 << 20


class Tenant(NamedTuple):
    """One slice on one card."""

    file: CacheFile
    snapshot: Snapshot
    card: Card


def has_stranger(info: CardInfo, tenants: Sequence[Tenant]) -> bool:
    """By numbers and sizes, since NVML may show other pids than the slices know, or none."""
    known = used = 0
    for _, snapshot, card in tenants:
        if snapshot.format == "hamipy" and snapshot.modes.memory != "off":
            uses = (use for one in snapshot.processes for use in one.uses)
            known += sum(use.card == card.index and use.total > 0 for use in uses)
            used += card.used
    listed = sum(size != 0 for _, size in info.processes)
    return listed > known or (info.used or 0) > used + _UNEXPLAINED + known * _UNEXPLAINED_EACH


class Parker:
    """It only gives orders, one at a time, and never waits for them."""

    def __init__(self, idle: float, shared: Path) -> None:
        self._limit, self._sign, self._sweep_at = idle, shared / "hamipy.parking", 0.0
        self._rests: dict[CacheFile, tuple[float, float]] = {}
        """A slice's latest CUDA call, and until when it is left alone unless it makes another."""
        self._idle: dict[CacheFile, float] = {}
        """Of the slices that may be parked."""
        self._since: dict[object, float] = {}
        self._lasting: dict[object, float] = {}
        self._warned: set[str] = set()

    def look(
        self, pulses: dict[CacheFile, Pulse], cards: Callable[[], list[CardInfo]], now: float
    ) -> None:
        with suppress(OSError):  # a process waits for us only if this is fresh; see full_card.c
            open_to_all(self._sign.parent)
            os.close(os.open(self._sign, os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644))
            has_use = any(pulse.called_at for pulse in pulses.values())
            os.utime(self._sign, (time.time() * has_use, time.time()), follow_symlinks=False)
        self._since, self._lasting = self._lasting, {}
        self._rests = {
            file: rest
            for file, rest in self._rests.items()
            if file in pulses and pulses[file].called_at == rest[0] and now < rest[1]
        }
        self._idle = {
            file: now - max([pulse.called_at, *(card.active_at for card in pulse.cards)])
            for file, pulse in pulses.items()
            if pulse.called_at and file not in self._rests
        }
        is_due = now >= self._sweep_at and any(idle >= self._limit for idle in self._idle.values())
        if not (is_due or any(pulse.awaits_room for pulse in pulses.values())):
            return
        self._sweep_at = now + _SWEEP
        tenants = self._read(pulses, now)
        infos = cards()  # after the files, so that a wish that has come true is not acted on
        for info in (info for info in infos if has_stranger(info, tenants[info.uuid])):
            self._bar(info, tenants[info.uuid], now)
        moving = {
            one.file: stages
            for on_card in tenants.values()
            for one in on_card
            if (stages := {process.stage for process in one.snapshot.processes} & {*MOVING})
            and not any(card.room_awaited for card in one.snapshot.cards)
            and self._age(one.file, now) < RETRY
        }
        victims = [self._choose(info, tenants[info.uuid], moving, now) for info in infos]
        self._sweep_at = now if moving or any(victims) else self._sweep_at
        # Each checks the host's memory for itself alone, so only one leaves at a time.
        victim = next(filter(None, victims), None)
        if victim and all(stages == {"returning"} for stages in moving.values()):
            name, idle = victim.file.path.parent.name, self._idle[victim.file]
            log.info("parking %s, which has been idle for %.0f s", name, idle)
            self._rests[victim.file] = pulses[victim.file].called_at, now + RETRY
            with suppress(CacheError):
                give_order(victim.file, victim.snapshot)

    def close(self) -> None:
        with suppress(OSError):
            self._sign.unlink()

    def _read(self, pulses: dict[CacheFile, Pulse], now: float) -> dict[str, list[Tenant]]:
        tenants = defaultdict(list)
        for file, pulse in pulses.items():
            with suppress(CacheError):
                snapshot = file.read()
                if obstacle(snapshot) or not any(card.used for card in snapshot.cards):
                    self._rests[file] = pulse.called_at, now + RETRY
                    self._idle.pop(file, None)
                for card in snapshot.cards:
                    tenants[card.uuid].append(Tenant(file, snapshot, card))
        return tenants

    def _age(self, what: object, now: float) -> float:
        """For how long this has been so at every look."""
        return now - self._lasting.setdefault(what, self._since.get(what, now))

    def _bar(self, info: CardInfo, tenants: list[Tenant], now: float) -> None:
        """A slice that has just begun looks like a stranger too, until we have found its file."""
        is_sure = self._age(info.uuid, now) >= _SWEEP
        for one in (one for one in tenants if one.card.used and one.file in self._idle):
            self._idle[one.file] = 0
            if is_sure:
                del self._idle[one.file]
            if is_sure and info.uuid not in self._warned:
                self._warned.add(info.uuid)
                log.warning(
                    "card %d has a process without hamipy, so nothing is parked", info.index
                )

    def _choose(
        self, info: CardInfo, tenants: list[Tenant], moving: Container[CacheFile], now: float
    ) -> Tenant | None:
        """It also tells each slice that waits for room whether to go on waiting."""
        idle, free = self._idle, info.free or 0
        is_busy = any(one.file in moving and (one.card.used or one.card.parked) for one in tenants)
        parkable = [one for one in tenants if one.card.used and one.file in idle]
        parkable.sort(key=lambda one: -idle[one.file])
        victim = next((one for one in parkable if idle[one.file] >= self._limit), None)
        # A slice is charged for a request while it tries the driver, before the card gives any.
        used = min(sum(one.card.used for one in tenants), info.used or 0)
        parked = sum(one.card.parked for one in tenants)
        for asker in (one for one in tenants if one.card.room_awaited):
            others = [one for one in parkable if one is not asker]
            wanted = asker.card.room_awaited
            waited = self._age((asker.file, info.uuid, parked), now)  # since the last move
            # If it still waits though the room is there, it may need a little more than it knows.
            short = wanted - free + _UNEXPLAINED * (waited > IDLE_ENOUGH and wanted <= free)
            fixed = used - sum(one.card.used for one in others)
            is_possible = fixed + wanted <= free + (info.used or 0)
            ready = sum(one.card.used for one in others if idle[one.file] >= IDLE_ENOUGH)
            is_served = 0 < short <= ready
            victim = others[0] if is_served else victim
            hopes = is_possible and waited < (PATIENCE if others and short > 0 else IDLE_ENOUGH)
            with suppress(CacheError):
                asker.file.offer_help(_HELP if is_busy or is_served or hopes else 0)
        return None if is_busy else victim
