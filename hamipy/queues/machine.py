"""The machine as the scheduler needs it: its cards, and what is held on them outside the queues."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Mapping

import psutil

from hamipy.nvml import CardInfo, NvmlError, list_cards
from hamipy.queues.files import Home
from hamipy.queues.model import Card, Node
from hamipy.queues.resources import MIB
from hamipy.queues.store import Store
from hamipy.slice import CacheError, CacheFile
from hamipy.slice.config import enclosing_slices
from hamipy.slice.environment import home_of
from hamipy.slice.launch import SliceInfo, list_slices

POD_LABEL = "pod"
JOB_LABEL = "job-uid"


def is_simulated(store: Store) -> bool:
    return bool(store.setting("simulated", bool))


def read_node(store: Store, simulated: bool | None = None) -> Node:
    """By default the cards are those that the store's jobs were submitted for."""
    home = store.home
    read = _simulated_cards if (is_simulated(store) if simulated is None else simulated) else _cards
    infos = read(home)
    for _ in range(3):
        # Between two equal readings of the cards, the slices' figures belong with theirs.
        before, busy = infos, any(info.used for info in infos)
        held = _Held(home, busy)
        infos = read(home) if busy else infos
        if [info.used for info in infos] == [info.used for info in before]:
            break
    memory = psutil.virtual_memory().total
    cards = tuple(held.card(info, memory) for info in infos)
    return Node(1000 * (os.cpu_count() or 1), memory, cards)


def _cards(home: Home) -> list[CardInfo]:
    try:
        return list_cards()
    except NvmlError:
        return []


def _simulated_cards(home: Home) -> list[CardInfo]:
    """Through NVML, each reading would take a child process, since ours has the real driver."""
    from hamipy.sim import Simulator, SimulatorError

    try:
        state = os.environ.get("HAMIPY_SIM_STATE") or home.path / "sim/sim.state"
        cards = Simulator.attach(state).truth().cards
    except (OSError, SimulatorError):
        return []
    return [
        CardInfo(n, card.uuid, "Simulated GPU", card.total, card.used, reserved=card.reserved)
        for n, card in enumerate(cards)
    ]


def holds_room(environment: Mapping[str, str]) -> bool:
    """Whether the queues count an enclosing slice. A job might wait for that room for ever."""
    enclosing = {config.cache for config in enclosing_slices(environment)}
    return any(
        info.cache in enclosing
        and any(info.memory)
        and (JOB_LABEL in info.labels or not info.outer)
        for info in list_slices(home_of(environment), clean=False)
    )


class _Held:
    """What slices hold, by card UUID. Sizes are bytes."""

    def __init__(self, home: Home, busy: bool) -> None:
        self.in_slices: Counter[str] = Counter()
        self.slots: Counter[str] = Counter()
        self.memory: Counter[str] = Counter()
        self.cores: Counter[str] = Counter()
        slices = {info.cache: info for info in list_slices(home.path, clean=False)}
        for info in slices.values():
            if not info.outer and (busy or JOB_LABEL not in info.labels):
                self._add(info)

    def _add(self, info: SliceInfo) -> None:
        now = {}
        with contextlib.suppress(CacheError), CacheFile(info.cache) as file:
            now = {card.uuid: card for card in file.read(details=False).cards}
        for uuid, limit, cores in zip(info.cards, info.memory, info.cores, strict=True):
            card = now.get(uuid)
            used = card.used if card else 0
            if JOB_LABEL in info.labels:
                # A pod's grant is in the store. What `hamipy set` has added to it is not.
                self.in_slices[uuid] += min(used, limit or used)
                continue
            if card:
                limit, cores = card.limit, card.cores if cores or card.cores < 100 else 0
            self.in_slices[uuid] += used
            self.slots[uuid] += 1
            self.memory[uuid] += max(limit, used)
            self.cores[uuid] += cores

    def card(self, info: CardInfo, host_memory: int) -> Card:
        uuid = info.uuid
        # A card that reports no memory of its own shares the host's.
        usable = (info.total or host_memory) - (info.reserved or 0)
        foreign = max(0, (info.used or 0) - self.in_slices[uuid])
        plain = self.slots[uuid], -(-self.memory[uuid] // MIB), self.cores[uuid]
        return Card(uuid, info.name, usable // MIB, *plain, -(-foreign // MIB))
