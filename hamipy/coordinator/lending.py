"""Lending a card's idle time. All figures are percentages of the card, and no clock is read."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

UNBOUNDED = math.inf
WINDOW = 0.5
"""Seconds over which a slice's use is measured."""
HOLD = 1.0
"""Seconds for which a slice is taken to want all it can get, after any sign that it does."""


class Claim(NamedTuple):
    limit: int
    """From 1 to 100."""
    demand: float
    may_borrow: bool


class Grant(NamedTuple):
    share: float
    """What is set aside for the slice."""
    cap: int
    """What it may use in place of its limit, or 0 if that is no more than its limit."""


def divide(claims: Sequence[Claim]) -> list[Grant]:
    """Raise all limits by one factor until the card is full, skipping time that nobody wants."""
    wants = [one.demand if one.may_borrow else min(one.demand, one.limit) for one in claims]
    left, weight, factor = 100.0, sum(one.limit for one in claims), UNBOUNDED
    for want, one in sorted(zip(wants, claims, strict=True), key=lambda x: x[0] / x[1].limit):
        if want * weight > left * one.limit:
            factor = left / weight
            break
        left, weight = left - want, weight - one.limit
    grants = []
    for want, one in zip(wants, claims, strict=True):
        cap = round(min(100, factor * one.limit)) if one.may_borrow else 0
        grants.append(Grant(min(want, factor * one.limit), cap if cap > one.limit else 0))
    return grants


class Demand:
    """How much one active slice wants of one card.

    An owner that is crowded out by a borrower is never held back by its own limit, so throttling
    would not show that it wants more. It is left some headroom instead, and using that shows it.
    """

    def __init__(self, now: float) -> None:
        self.share = UNBOUNDED
        """What the last division set aside for it."""
        self._hungry_until = now + HOLD
        self._samples: deque[tuple[float, float]] = deque()

    def update(self, now: float, busy_seconds: float, throttled: bool) -> float:
        samples = self._samples
        samples.append((now, busy_seconds))
        while len(samples) > 2 and now - samples[1][0] >= WINDOW:
            samples.popleft()
        then, before = samples[0]
        use = max(0, 100 * (busy_seconds - before) / (now - then)) if now > then else 0
        if throttled or use >= 0.9 * self.share:
            self._hungry_until = now + HOLD
        return UNBOUNDED if now < self._hungry_until else 1.15 * use + 5
