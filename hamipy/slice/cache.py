"""Reading and changing a cache file from outside, whoever wrote it."""

from __future__ import annotations

import errno
import os
import threading
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from hamipy._native import ffi, lib
from hamipy.errors import HamipyError
from hamipy.slice._calls import call, text
from hamipy.slice.model import (
    CAUSES,
    FORMATS,
    MEMORY_PATHS,
    MODES,
    POLICIES,
    STAGES,
    Card,
    CardPulse,
    Failure,
    Holder,
    Kinds,
    Mode,
    Modes,
    Orders,
    Parking,
    Process,
    Pulse,
    Snapshot,
    Use,
)

_buffers = threading.local()
_allocate_untouched = ffi.new_allocator(should_clear_after_alloc=False)


class CacheError(HamipyError):
    """A cache file cannot be read or changed."""


class CacheFile:
    """An open cache file. It is never mapped, and a link in its own place is not followed."""

    def __init__(self, path: str | Path, *, write: bool = False, dir_fd: int | None = None) -> None:
        self.path = Path(path)
        flags = (os.O_RDWR if write else os.O_RDONLY) | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        try:
            self.fd = os.open(path, flags, dir_fd=dir_fd)
        except OSError as error:
            reason = "it is a symbolic link" if error.errno == errno.ELOOP else error.strerror
            raise self._error(str(reason)) from error

    def __enter__(self) -> CacheFile:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
        self.fd = -1

    def read(self, *, details: bool = True) -> Snapshot:
        """Without `details` the processes and failures are left out; the cards' sums stay."""
        return _snapshot(self._copy(lib.hs_read), details)

    def pulse(self) -> Pulse:
        """A read that is cheap enough to repeat several times a second, whatever the file holds."""
        return _pulse(self._copy(lib.hs_read_head))

    def resize(self, card: int, *, memory: int | None = None, cores: int | None = None) -> None:
        """Change a limit, from the slice's next call on; 0 lifts it. Our format only."""
        limits = (lib.HS_UNSTATED if limit is None else limit for limit in (memory, cores))
        self._call(lib.hs_resize, card, *limits)

    def choose_modes(self, choice: Mapping[str, Mode | None]) -> None:
        """Set the mode of "memory", "cores" or both, in place of the node's; None ends that."""
        for limit, mode in choice.items():
            number = MODES.index(mode, 1) if mode else lib.HS_MODE_UNSET
            self._call(lib.hs_choose_mode, Modes._fields.index(limit), number)

    def give_orders(self, orders: Orders) -> None:
        """Store the node's modes and grace. Unlike a lease, they last until others are given."""
        fields = [MODES.index(mode, 1) for mode in orders.modes], orders.grace_mib, orders.grace_ppm
        self._call(lib.hs_give_orders, ffi.new("struct hs_orders *", fields))

    def order_parking(self, order: int) -> None:
        """For `hamipy.slice.park` and `resume`, which say what came of it."""
        self._call(lib.hs_order_parking, order)

    def offer_help(self, seconds: float) -> None:
        """Tell the processes that wait for room on a full card for how much longer to wait."""
        self._call(lib.hs_offer_help, round(seconds * 1000))

    def trim(self) -> bool:
        """Give back the disk space of a slice that has ended for good. Its figures stay."""
        return bool(lib.hs_trim(self.fd))

    def lease_cores(self, card: int, percent: int, seconds: float) -> None:
        """Raise the core limit to `percent` for at most 10 s, except under the policy `force`."""
        self._lease(lib.HS_LEASE_CORES, card, percent, seconds)

    def lease_grace(self, card: int, size: int, seconds: float) -> None:
        """Let the slice pass its memory limit by `size`, in whole MiB, for at most 10 s."""
        self._lease(lib.HS_LEASE_GRACE, card, size >> 20, seconds)

    def lease_feedback(
        self, *, blocked: bool, switch_on: bool, seconds: float, rank: int = 0, yields: bool = False
    ) -> None:
        """Pause launches, or stand in for the monitor's switch, for at most 10 s.

        With a `rank` from 1 to 255, the slice tells the card's other users when it has work. If it
        `yields`, its launches wait while a slice with a smaller rank has work.
        """
        if not 0 <= rank <= 255:
            raise ValueError(f"a rank is from 0 to 255, not {rank}")
        bits = lib.HS_FEEDBACK_BLOCK * blocked | lib.HS_FEEDBACK_SWITCH * switch_on
        bits |= lib.HS_FEEDBACK_YIELD * yields | lib.HS_FEEDBACK_RANK * rank
        self._lease(lib.HS_LEASE_FEEDBACK, 0, bits | lib.HS_FEEDBACK_SET, seconds)

    def write_feedback(
        self, *, recent_kernel: int | None = None, utilization_switch: int | None = None
    ) -> None:
        """Store what HAMi's monitor would, in any format."""
        fields = (recent_kernel, utilization_switch)
        pointers = (ffi.NULL if field is None else ffi.new("int32_t *", field) for field in fields)
        self._call(lib.hs_write_feedback, *pointers)

    def _copy(self, function: Any) -> Any:
        if not hasattr(_buffers, "snapshot"):
            _buffers.snapshot = _allocate_untouched("struct hs_snapshot *")
            _buffers.error = ffi.new("struct hs_error *")
        snapshot = _buffers.snapshot
        if function(self.fd, snapshot, _buffers.error) != 0:
            raise self._error(text(_buffers.error.text))
        return snapshot

    def _lease(self, what: int, card: int, value: int, seconds: float) -> None:
        self._call(lib.hs_lease, what, card, value if seconds else 0, round(seconds * 1000))

    def _call(self, function: Any, *arguments: Any) -> None:
        call(function, self.fd, *arguments, failure=self._error)

    def _error(self, reason: str) -> CacheError:
        return CacheError(f"cannot use the cache file {str(self.path)!r}: {reason}")


def read_cache(path: str | Path) -> Snapshot:
    """Any slice's file: ours, or HAMi-core's in the layouts 0, 1.1, 1.2 and HAMi 2.8.1's."""
    with CacheFile(path) as file:
        return file.read()


def _use(card: int, raw: Any) -> Use:
    time = raw.utilization, raw.busy_ns / 1e9
    return Use(card, raw.total, Kinds(*raw.by_kind), raw.estimated, *time, raw.parked)


def _process(raw: Any, card_count: int) -> Process:
    uses = tuple(
        _use(card, use)
        for card, use in enumerate(raw.on[0:card_count])
        if use.total or use.utilization or use.parked
    )
    name, policy, path = text(raw.name), POLICIES[raw.policy], MEMORY_PATHS[raw.memory_path]
    ids, stage = (raw.pid, raw.host_pid, raw.pid_namespace), STAGES[raw.stage]
    return Process(*ids, name, policy, raw.meter_failed, uses, path, raw.started_off, stage)


def _card(index: int, raw: Any) -> Card:
    return Card(
        index=index,
        uuid=text(raw.uuid),
        denied=raw.denied,
        limit=raw.limit,
        limit_ceiling=raw.limit_ceiling,
        grace=raw.grace,
        used=raw.used,
        by_kind=Kinds(*raw.by_kind),
        estimated=raw.estimated,
        peak=raw.peak or raw.used,
        wanted=raw.wanted,
        refusals=raw.refusals,
        queries=raw.queries,
        cores=raw.cores,
        cores_ceiling=raw.cores_ceiling,
        cores_lent=raw.cores_lent,
        utilization=raw.utilization,
        busy_seconds=raw.busy_ns / 1e9,
        throttled_seconds=raw.throttled_ns / 1e9,
        active_at=raw.active_at / 1e9,
        throttled_at=raw.throttled_at / 1e9,
        limit_stated=raw.limit_stated,
        cores_stated=raw.cores_stated,
        refused_at=raw.refused_at / 1e9,
        audit_refusals=raw.waived,
        audit_delay_seconds=raw.waived_ns / 1e9,
        active_seconds=raw.active_ns / 1e9,
        free_queries=raw.free_queries,
        parked=raw.parked,
        room_awaited=raw.room_awaited,
    )


def _failure(raw: Any) -> Failure:
    return Failure(
        number=raw.number,
        time=raw.time_ns / 1e9,
        pid=raw.pid,
        name=text(raw.name),
        call=text(raw.call),
        card=raw.card,
        cause=CAUSES[raw.cause],
        request=raw.request,
        cost=raw.cost,
        limit=raw.limit,
        used=raw.used,
        by_kind=Kinds(*raw.by_kind),
        holders=tuple(Holder(h.pid, text(h.name), h.bytes) for h in raw.holders if h.bytes),
    )


def _pulse(raw: Any) -> Pulse:
    """The coordinator's hottest code, so it touches each field once."""
    cards, refusals, waived, awaited = [], 0, 0, 0
    for index in range(raw.card_count):
        card = raw.cards[index]
        refusals += card.refusals
        waived += card.waived
        awaited |= card.room_awaited
        if (uuid := text(card.uuid)) and not card.denied:
            times = card.busy_ns / 1e9, card.active_at / 1e9, card.throttled_at / 1e9
            cards.append(CardPulse(index, uuid, card.limit, card.cores, *times, card.busy_page))
    return Pulse(
        FORMATS[raw.format],
        POLICIES[raw.policy],
        raw.priority,
        raw.recent_kernel,
        raw.utilization_switch,
        raw.last_kernel_time,
        cards,
        orders_of(raw.orders),
        MODES[raw.modes[1]],
        refusals,
        waived,
        raw.parking.called_at / 1e9,
        awaited > 0,
    )


def orders_of(raw: Any) -> Orders:
    return _orders(raw.modes[0], raw.modes[1], raw.grace_mib, raw.grace_ppm)


@lru_cache(maxsize=64)
def _orders(memory: int, cores: int, *grace: int) -> Orders:
    first, second = (MODES[mode if mode < len(MODES) else 0] for mode in (memory, cores))
    return Orders(first, second, *grace)


def _snapshot(raw: Any, details: bool) -> Snapshot:
    processes = raw.processes[0 : raw.process_count if details else 0]
    cards = enumerate(raw.cards[0 : raw.card_count])
    switch = raw.feedback & lib.HS_FEEDBACK_SWITCH if raw.feedback else raw.utilization_switch
    living = raw.processes[0 : raw.process_count]
    path = max((one.memory_path for one in living), default=0)
    modes = Modes(*(MODES[mode] for mode in raw.modes))
    is_paused = raw.recent_kernel < 0 or bool(raw.feedback & lib.HS_FEEDBACK_BLOCK)
    return Snapshot(
        format=FORMATS[raw.format],
        policy=POLICIES[raw.policy],
        priority=raw.priority,
        recent_kernel=raw.recent_kernel,
        utilization_switch=raw.utilization_switch,
        last_kernel_time=raw.last_kernel_time,
        blocked=is_paused and modes.cores != "off",
        switch_on=bool(switch),
        cards=tuple(_card(index, card) for index, card in cards if card.uuid[0] != b"\0"),
        processes=tuple(_process(process, raw.card_count) for process in processes),
        failures=tuple(map(_failure, raw.failures[0 : raw.failure_count if details else 0])),
        memory_path=MEMORY_PATHS[path],
        modes=modes,
        own_modes=any(raw.chosen),
        library=text(raw.library) or None,
        started_off=sum(one.started_off for one in living),
        yields=bool(raw.feedback & lib.HS_FEEDBACK_YIELD) and modes.cores != "off",
        waived=_failure(raw.waived) if details and raw.waived.number else None,
        parking=Parking(
            raw.parking.wakes, raw.parking.wake_ns / 1e9, raw.park_order, text(raw.park_refusal)
        ),
    )
