"""Containers that have a card and no library, such as those that were given whole cards."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hamipy.coordinator.objects import Allotment, Pod
from hamipy.coordinator.scan import Found
from hamipy.nvml import CardInfo

_RESERVED = 0.97
"""A plugin may offer this much of a card as all of it."""


class Bare(NamedTuple):
    pod: Pod
    allotment: Allotment
    card: CardInfo | None
    """The card, if this container has it to itself, so that the card's figures are its own."""
    is_whole: bool

    @property
    def name(self) -> str:
        return f"{self.pod.full_name}/{self.allotment.container}"


def bare_containers(
    owners: Mapping[str, Pod], slices: Sequence[Found], cards: Sequence[CardInfo]
) -> Iterator[Bare]:
    """Those that are sure to have no library."""
    return (
        one for one in fileless(owners, slices, cards) if one.is_whole or one.allotment.disabled
    )


def fileless(
    owners: Mapping[str, Pod], slices: Sequence[Found], cards: Sequence[CardInfo]
) -> Iterator[Bare]:
    """Running containers with a card and no cache file. Some have only yet to use the card."""
    pods = {pod.uid: pod for pod in owners.values() if pod.phase == "Running" and not pod.mig}
    known = {card.uuid: card for card in cards}
    sliced = {(found.place.owner, found.place.container) for found in slices}
    tenants = Counter(one.uuid for pod in pods.values() for one in pod.allotments)
    for pod in pods.values():
        for one in (one for one in pod.allotments if (pod.uid, one.container) not in sliced):
            card = known.get(one.uuid)
            has_all = not one.memory or (card and one.memory >= _RESERVED * (card.total or 0))
            is_whole = bool(has_all or one.cores == 100) and tenants[one.uuid] == 1
            if card or not cards:  # any pod can write the annotation
                yield Bare(pod, one, card if tenants[one.uuid] == 1 else None, is_whole)
