"""Who is paused, and whose core limit applies: the rule of HAMi's monitor, as a pure function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple


class Contender(NamedTuple):
    priority: int
    """Lower is more important."""
    cards: frozenset[str]
    active: bool
    lingering: bool = False
    """It may still have work on the card: enough to crowd its equals, but not to pause anyone."""


class Verdict(NamedTuple):
    blocked: bool
    switch_on: bool


BLOCKED, CROWDED, FREE = Verdict(True, True), Verdict(False, True), Verdict(False, False)


def decide(contenders: Sequence[Contender]) -> list[Verdict]:
    """A slice that is active is so on each of its cards, unless it is paused itself."""
    verdicts = [BLOCKED] * len(contenders)
    taken: set[str] = set()  # by a higher priority
    ranked = sorted(enumerate(contenders), key=lambda entry: entry[1].priority)
    for _, equals in groupby(ranked, key=lambda entry: entry[1].priority):
        running = [(number, one) for number, one in equals if taken.isdisjoint(one.cards)]
        users = Counter(
            card for _, one in running if one.active or one.lingering for card in one.cards
        )
        crowded = {card for card, count in users.items() if count > 1}
        for number, one in running:
            verdicts[number] = FREE if crowded.isdisjoint(one.cards) else CROWDED
            if one.active:
                taken |= one.cards
    return verdicts
