"""One view of what is taken on the machine, and whether a pod fits beside it."""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hamipy.queues.model import Amounts, Card, Demand, Gpu, Grant, Node
from hamipy.queues.resources import HAMI, SLOTS_PER_CARD, VOLCANO
from hamipy.queues.scheduler.quota import Quotas, Refusal

# A card still counts as whole while a desktop, say, holds up to this part of it.
WHOLE_CARD_SLACK = 1 / 16


class Seat(NamedTuple):
    """Where one pod of a job is."""

    position: int
    demand: Demand
    grants: tuple[Grant, ...]
    slice: str


class Room:
    def __init__(self, node: Node, quotas: Quotas) -> None:
        self.node, self.quotas = node, quotas
        self.index = {card.uuid: n for n, card in enumerate(node.cards)}
        self.slots = [card.plain_slots for card in node.cards]
        self.memory = [card.plain_memory + card.foreign_memory for card in node.cards]
        self.cores = [card.plain_cores for card in node.cards]
        self.host_free = {"cpu": node.cpu, "memory": node.memory}
        self.allocated: dict[str, dict[str, int]] = {name: {} for name in quotas.queues}
        self.claims: dict[str, Seat] = {}
        # Pods that hold each shared claim, by queue; the queue "" stands for them all.
        self._holders: dict[tuple[str, str], int] = {}

    def copy(self) -> Room:
        twin = copy.copy(self)
        for name in ("slots", "memory", "cores", "host_free", "claims", "_holders"):
            setattr(twin, name, getattr(self, name).copy())
        twin.allocated = {queue: held.copy() for queue, held in self.allocated.items()}
        return twin

    def add(self, queue: str, seat: Seat, sign: int = 1) -> None:
        demand = seat.demand
        self._charge(queue, demand.charge, sign)
        if not demand.claim or self._first_or_last(queue, demand.claim, sign):
            self._charge(queue, demand.devices, sign)
        if not demand.claim:
            self.occupy(seat.grants, sign)
        elif self._first_or_last("", demand.claim, sign):
            self.occupy(self.claims.setdefault(demand.claim, seat).grants, sign)
            if sign < 0:
                del self.claims[demand.claim]

    def remove(self, queue: str, seat: Seat) -> None:
        self.add(queue, seat, -1)

    def _first_or_last(self, queue: str, claim: str, sign: int) -> bool:
        before = self._holders.get((queue, claim), 0)
        self._holders[queue, claim] = before + sign
        return not before or not before + sign

    def _charge(self, queue: str, amounts: Amounts, sign: int) -> None:
        held = self.allocated[queue]
        for name, amount in amounts:
            held[name] = held.get(name, 0) + sign * amount
            if name in self.host_free:
                self.host_free[name] -= sign * amount

    def occupy(self, grants: Sequence[Grant], sign: int) -> None:
        for grant in grants:
            if (n := self.index.get(grant.uuid)) is not None:
                self.slots[n] += sign
                self.memory[n] += sign * grant.memory
                self.cores[n] += sign * grant.cores

    def refusal(self, queue: str, demand: Demand) -> Refusal | None:
        """Why the pod does not fit, its cards aside."""
        if refusal := self.quotas.refusal(queue, demand.charge, self.allocated):
            return refusal
        unpaid = demand.devices and not self._holders.get((queue, demand.claim))
        if unpaid and (
            refusal := self.quotas.device_refusal(queue, demand.devices, self.allocated)
        ):
            return refusal
        for name, amount in demand.charge:
            if amount > self.host_free.get(name, amount):
                return Refusal("node", name)
        return None

    def lacks(self, n: int, memory: int, cores: int) -> str:
        """What card `n` is short of: `number`, `memory`, `cores`, or nothing."""
        if self.memory[n] + memory > self.node.cards[n].memory:
            return "memory"
        if self.slots[n] >= SLOTS_PER_CARD:
            return "number"
        # 100 cores is exclusive in both directions.
        if self.cores[n] + max(cores, 1) > 100 or (cores == 100 and self.slots[n]):
            return "cores"
        return ""

    def takes(self, seat: Seat) -> bool:
        """Whether these very cards have room."""
        if seat.demand.claim in self.claims:
            return True
        lacking = []
        for grant in seat.grants:  # Two containers may be on one card.
            lacking.append(self.lacks(self.index[grant.uuid], grant.memory, grant.cores))
            self.occupy([grant], 1)
        self.occupy(seat.grants, -1)
        return not any(lacking)


def choose_cards(
    rooms: Sequence[Room], gpus: Sequence[Gpu], taken: Collection[str]
) -> tuple[Grant, ...] | Refusal:
    """Cards for each request in turn. The rooms are left as found."""
    grants = _choose(rooms, gpus[0], taken)
    if len(gpus) == 1 or isinstance(grants, Refusal):
        return grants
    for room in rooms:
        room.occupy(grants, 1)
    rest = choose_cards(rooms, gpus[1:], taken)
    for room in rooms:
        room.occupy(grants, -1)
    return rest if isinstance(rest, Refusal) else grants + rest


def _choose(rooms: Sequence[Room], gpu: Gpu, taken: Collection[str]) -> tuple[Grant, ...] | Refusal:
    """Cards that fit in every one of `rooms`, and are not `taken`, in the first room's order."""
    first, fitting, lacking, part = rooms[0], [], "number", gpu.part
    filtered = gpu.use_types or gpu.avoid_types or gpu.use_uuids or gpu.avoid_uuids
    for n, card in enumerate(first.node.cards):
        if card.uuid in taken or (filtered and not _wanted(card, gpu)):
            continue
        memory = max(gpu.memory, _share_of(card, part)) if part else gpu.memory
        for room in rooms:
            if short := room.lacks(n, memory, gpu.cores):
                lacking = short
                break
        else:
            fitting.append((first.slots[n] if gpu.spread else -first.memory[n], n, memory))
    if len(fitting) < gpu.cards:
        return Refusal("node", _resource(gpu, lacking))
    chosen = sorted(sorted(fitting)[: gpu.cards], key=lambda entry: entry[1])
    return tuple(Grant(first.node.cards[n].uuid, memory, gpu.cores) for _, n, memory in chosen)


def _share_of(card: Card, percent: int) -> int:
    whole = card.memory - min(card.foreign_memory, int(card.memory * WHOLE_CARD_SLACK))
    return max(1, whole * percent // 100)


def _wanted(card: Card, gpu: Gpu) -> bool:
    name = card.name.lower()
    if card.uuid in gpu.avoid_uuids or (gpu.use_uuids and card.uuid not in gpu.use_uuids):
        return False
    if gpu.use_types:
        return any(word in name for word in gpu.use_types)
    return not any(word in name for word in gpu.avoid_types)


def _resource(gpu: Gpu, lacking: str) -> str:
    if gpu.resource == VOLCANO.number:
        return str(getattr(VOLCANO, lacking))
    if gpu.resource == HAMI.number and (gpu.memory or gpu.percent):
        return str(getattr(HAMI, lacking))
    return gpu.resource
