"""One round of steering: from what the cache files say to what is written into them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from hamipy.coordinator.feedback import CROWDED, Contender, Standing, Verdict, decide, rank
from hamipy.coordinator.grace import Grace
from hamipy.coordinator.lending import UNBOUNDED, Claim, Demand, Grant, divide
from hamipy.slice import CacheError, CacheFile
from hamipy.slice.model import CardPulse, Pulse

ACTIVE = 0.4
"""Seconds for which a sign of work counts. Our library gives one at least every 0.2 s."""
LINGER = 5.0
"""HAMi-core gives a sign only when it launches, so its work may run on this long."""
EXPECTED = 600.0
"""Lower priorities keep their queues short for this long after a higher one's last work."""
LEASE = 4.0
GRACE_LEASE = 9.0
"""For release 0.1.0, which reads no orders. It is long enough to bridge a restart."""


@dataclass(slots=True)
class _Slice:
    """What is remembered of one cache file between rounds."""

    file: CacheFile
    pulse: Pulse
    launched_at: float = -math.inf
    stamped_at: float = -math.inf
    grace_due: float = -math.inf
    demands: dict[int, Demand] = field(default_factory=dict)
    caps: dict[int, int] = field(default_factory=dict)
    leases: dict[tuple[str, int], tuple[object, float]] = field(default_factory=dict)

    def is_due(self, key: tuple[str, int], value: object, now: float, seconds: float) -> bool:
        """Whether a lease has to be written: at half time, or if it changes.

        A false `value` stands for no lease.
        """
        if not value:
            return self.leases.pop(key, None) is not None
        held = self.leases.get(key)
        if held and held[0] == value and now < held[1]:
            return False
        self.leases[key] = value, now + seconds / 2
        return True


class _Bid(NamedTuple):
    claim: Claim
    bidder: _Slice
    entry: int


class Controller:
    """If it is to `observe`, it leaves priority and the core limits' switch to HAMi's monitor."""

    def __init__(
        self, *, lend: bool = False, grace: Grace | None = None, observe: bool = False
    ) -> None:
        self._lend, self._grace, self._observe = lend, grace, observe
        self._slices: dict[CacheFile, _Slice] = {}
        self._contenders: list[Contender] = []
        self._verdicts: list[Verdict] = []
        self._standings: list[Standing] = []

    def steer(
        self, pulses: Sequence[tuple[CacheFile, Pulse]], now: float
    ) -> list[tuple[CacheFile, CacheError]]:
        """Returns the files that could not be written."""
        known = self._slices
        self._slices = {file: known.get(file) or _Slice(file, pulse) for file, pulse in pulses}
        slices = list(self._slices.values())
        contenders = [_observe(self._slices[file], pulse, now) for file, pulse in pulses]
        if contenders != self._contenders:  # most rounds are like the last
            self._contenders = contenders
            self._verdicts, self._standings = decide(contenders), rank(contenders)
        verdicts = self._verdicts
        if self._lend:
            _lend(slices, contenders, verdicts, now)
        failures = []
        for one, verdict, standing in zip(slices, verdicts, self._standings, strict=True):
            try:
                if self._grace and one.pulse.format == "hamipy":
                    _lease_grace(one, self._grace, now)
                if self._observe:
                    continue
                if one.pulse.format == "hamipy":
                    self._lease(one, verdict, standing, now)
                else:
                    _write_as_monitor(one, verdict, now)
            except CacheError as error:
                failures.append((one.file, error))
        return failures

    def _lease(self, one: _Slice, verdict: Verdict, standing: Standing, now: float) -> None:
        file = one.file
        # Left there by a monitor, these would outlast our leases.
        _reset_monitor_fields(file, one.pulse)
        if self._lend and not verdict.blocked:
            verdict = CROWDED  # a lone slice gets the card as a loan, not by the switch
        needed = verdict != CROWDED or standing.rank > 0
        if one.is_due(("feedback", 0), needed and (verdict, standing), now, LEASE):
            seconds = LEASE if needed else 0
            file.lease_feedback(**verdict._asdict(), **standing._asdict(), seconds=seconds)
        for card in one.pulse.cards if self._lend else ():
            cap = one.caps.get(card.entry, 0)
            if one.is_due(("cores", card.entry), cap, now, LEASE):
                file.lease_cores(card.entry, cap, LEASE)

    def release(self, file: CacheFile) -> None:
        """Put a slice back on its own limits. Its modes and its grace stay."""
        if self._observe:
            return
        pulse = file.pulse()
        _reset_monitor_fields(file, pulse)
        if pulse.format == "hamipy":
            file.lease_feedback(blocked=False, switch_on=True, seconds=0)
            for card in pulse.cards:
                file.lease_cores(card.entry, 0, 0)


def _lease_grace(one: _Slice, grace: Grace, now: float) -> None:
    if now >= one.grace_due:
        one.grace_due = now + GRACE_LEASE / 2 if one.pulse.cards else now
        for card in one.pulse.cards:
            one.file.lease_grace(card.entry, grace.above(card.limit), GRACE_LEASE)


def _reset_monitor_fields(file: CacheFile, pulse: Pulse) -> None:
    if pulse.recent_kernel < 0:
        file.write_feedback(recent_kernel=0)
    if pulse.utilization_switch != 1:
        file.write_feedback(utilization_switch=1)


def _is_recent(moment: float, now: float) -> bool:
    """The file is read after the clock, so a moment may lie a little ahead; not for ever."""
    return moment > 0 and -LINGER < now - moment < ACTIVE


def _observe(one: _Slice, pulse: Pulse, now: float) -> Contender:
    before, one.pulse = one.pulse, pulse
    if pulse.format == "hamipy":
        active = expected = False
        cards = []
        for card in pulse.cards:
            active = active or _is_recent(card.active_at, now)
            expected = expected or card.active_at > max(now - EXPECTED, 0)
            cards.append((card.uuid, card.busy_page, card.active_at > 0))
        return _our_contender(pulse.priority, active, expected, *cards)
    if pulse.recent_kernel >= 2:
        one.launched_at = now
    # Its newer versions send no heartbeat while they are not throttled, but they do keep this.
    if pulse.last_kernel_time != before.last_kernel_time:
        one.stamped_at = now
    lingering = now - max(one.launched_at, one.stamped_at) < LINGER
    uuids = frozenset([card.uuid for card in pulse.cards])
    return Contender(pulse.priority, uuids, now - one.launched_at < ACTIVE, lingering)


@lru_cache(maxsize=1024)
def _our_contender(
    priority: int, active: bool, expected: bool, *cards: tuple[str, int, bool]
) -> Contender:
    """Each card is its UUID, its busy page, and whether the slice has launched on it."""
    pages = frozenset((uuid, page) for uuid, page, _ in cards if page)
    # Only a slice that has shown a page is known to be able to yield.
    unused = frozenset(uuid for uuid, _, is_used in cards if pages and not is_used)
    uuids = frozenset(uuid for uuid, _, _ in cards)
    return Contender(priority, uuids, active, False, pages, expected, unused)


def _write_as_monitor(one: _Slice, verdict: Verdict, now: float) -> None:
    """The heartbeat counts down as under HAMi's monitor: 2 at a launch, then 1, then 0."""
    heartbeat = -1 if verdict.blocked else int(now - one.launched_at < ACTIVE)
    if heartbeat != one.pulse.recent_kernel:
        one.file.write_feedback(recent_kernel=heartbeat)
    if verdict.switch_on != one.pulse.utilization_switch:
        one.file.write_feedback(utilization_switch=int(verdict.switch_on))


def _lend(
    slices: list[_Slice], contenders: list[Contender], verdicts: list[Verdict], now: float
) -> None:
    bids: dict[str, list[_Bid]] = defaultdict(list)
    for one, contender, verdict in zip(slices, contenders, verdicts, strict=True):
        earlier, one.demands, one.caps = one.demands, {}, {}
        if verdict.blocked or not (contender.active or contender.lingering):
            continue
        for card in one.pulse.cards:
            if claim := _claim(one, card, earlier.get(card.entry), now):
                bids[card.uuid].append(_Bid(claim, one, card.entry))
    for on_card in bids.values():
        for bid, grant in zip(on_card, _divide(*[bid.claim for bid in on_card]), strict=True):
            bid.bidder.caps[bid.entry] = grant.cap
            if demand := bid.bidder.demands.get(bid.entry):
                demand.share = grant.share


@lru_cache(maxsize=64)
def _divide(*claims: Claim) -> list[Grant]:
    """Busy slices make the same claims round after round."""
    return divide(claims)


def _claim(one: _Slice, card: CardPulse, demand: Demand | None, now: float) -> Claim | None:
    is_capped = card.cores and one.pulse.policy != "disable" and one.pulse.cores_mode == "enforce"
    limit = card.cores if is_capped else 100
    if one.pulse.format != "hamipy":
        return Claim(limit, UNBOUNDED, may_borrow=False)  # its use is unknown
    if not _is_recent(card.active_at, now):
        return None
    demand = one.demands[card.entry] = demand or Demand(now)
    wanted = demand.update(now, card.busy_seconds, _is_recent(card.throttled_at, now))
    return Claim(limit, wanted, may_borrow=one.pulse.policy == "default")
