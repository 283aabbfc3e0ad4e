"""The arithmetic of Volcano's `capacity` plugin."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

from hamipy.queues.model import Amounts, Node, Queue
from hamipy.queues.resources import (
    HAMI,
    SHARED_MEMORY,
    SLOTS_PER_CARD,
    VOLCANO,
    WHOLE_CARDS,
    is_device_key,
)

Allocated = Mapping[str, Mapping[str, int]]
UNLIMITED = 2**63


class Refusal(NamedTuple):
    by: Literal["capability", "guarantee", "total", "node"]
    resource: str


def machine_totals(node: Node) -> dict[str, int]:
    count = len(node.cards)
    totals = {"cpu": node.cpu, "memory": node.memory, WHOLE_CARDS: count}
    for dialect in (VOLCANO, HAMI):
        totals[dialect.number] = count * SLOTS_PER_CARD
        totals[dialect.memory] = sum(card.memory for card in node.cards)
        totals[dialect.cores] = count * 100
    return totals | {SHARED_MEMORY: totals[VOLCANO.memory]}


def capability(queue: Queue, name: str) -> int:
    stated = queue.capability.get(name, UNLIMITED)
    return UNLIMITED if not stated and name in ("cpu", "memory") else stated


def device_capability(queue: Queue, name: str) -> int:
    """A class that the queue lists refuses every dimension that it does not."""
    dimension, _, device_class = name.partition("deviceclass/")
    if not dimension:
        return queue.capability.get(name) or UNLIMITED
    listed = any(key.endswith(f"deviceclass/{device_class}") for key in queue.capability)
    return queue.capability.get(name, 0) if listed else UNLIMITED


class Quotas:
    """What each queue may hold on this machine."""

    def __init__(self, node: Node, queues: Mapping[str, Queue]) -> None:
        self.queues = queues
        self.totals = machine_totals(node)
        self.guaranteed: Counter[str] = Counter()
        for queue in queues.values():
            self.guaranteed.update(_plain(queue.guarantee))
        if self.guaranteed[HAMI.number]:
            # It may stand for a slot or for a card, and the guarantee must hold for cards.
            self.totals[HAMI.number] = len(node.cards)
        self.deserved = {name: self._deserved(queue) for name, queue in queues.items()}
        self._age = {name: position for position, name in enumerate(queues)}

    def real_cap(self, queue: Queue, name: str) -> int:
        unpromised = max(0, self.totals.get(name, UNLIMITED) - self.guaranteed[name])
        return min(capability(queue, name), unpromised + queue.guarantee.get(name, 0))

    def _deserved(self, queue: Queue) -> dict[str, int]:
        return {
            name: max(min(amount, self.real_cap(queue, name)), queue.guarantee.get(name, 0))
            for name, amount in _plain(queue.deserved).items()
        }

    def rank(self, queue: str, allocated: Allocated) -> tuple[int, float, bool, int]:
        """Queues are served from the lowest rank, and reclaimed from the highest."""
        deserved, held = self.deserved[queue], allocated[queue]
        shares = (held.get(name, 0) / amount for name, amount in deserved.items() if amount)
        return -self.queues[queue].priority, max(shares, default=1), not deserved, self._age[queue]

    def refusal(self, queue_name: str, charge: Amounts, allocated: Allocated) -> Refusal | None:
        queue, held = self.queues[queue_name], allocated[queue_name]
        for name, amount in charge:
            if held.get(name, 0) + amount > capability(queue, name):
                return Refusal("capability", name)
        for name, amount in charge:
            after = held.get(name, 0) + amount
            if after > self.totals.get(name, UNLIMITED):
                return Refusal("total", name)
            if name in self.guaranteed and self._breaks_guarantee(queue, name, after, allocated):
                return Refusal("guarantee", name)
        return None

    def _breaks_guarantee(self, queue: Queue, name: str, after: int, allocated: Allocated) -> bool:
        """Counts all borrowers together, so that two cannot take what one alone could not."""
        others = [other for other in self.queues.values() if other is not queue]
        held = [allocated[other.name].get(name, 0) for other in others]
        kept = sum(map(max, held, [other.guarantee.get(name, 0) for other in others]))
        return (
            after > queue.guarantee.get(name, 0)
            and kept > sum(held)
            and after + kept > self.totals.get(name, UNLIMITED)
        )

    def device_refusal(self, queue: str, charge: Amounts, allocated: Allocated) -> Refusal | None:
        for name, amount in charge:
            if allocated[queue].get(name, 0) + amount > device_capability(self.queues[queue], name):
                return Refusal("capability", name)
        return None


def _plain(amounts: Mapping[str, int]) -> dict[str, int]:
    """As in Volcano, claims count against `capability` alone."""
    return {name: amount for name, amount in amounts.items() if not is_device_key(name)}
