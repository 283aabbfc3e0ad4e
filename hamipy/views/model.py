"""What the views show. Sizes are bytes, a limit of 0 is none, and None is not known."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hamipy.nvml import CardInfo
from hamipy.slice.model import Failure, Format, Kinds, MemoryPath, Modes, Parking

Throttle = Literal[
    "no cap", "under cap", "throttled", "paused", "cap off", "cap lifted", "unknown", "parked"
]


@dataclass(frozen=True, slots=True)
class ProcessView:
    pid: int
    name: str
    command: str
    """The whole command line, where this pid namespace can see it."""
    used: int | None
    utilization: int | None
    memory_path: MemoryPath | None = None
    parked: int = 0


@dataclass(slots=True)
class CardView:
    """One slice's part of one card."""

    info: CardInfo
    """The whole card."""
    total: int | None
    """The tightest of the limit, the enclosing slices' limits and the card."""
    used: int | None
    free: int | None
    utilization: int | None
    limit: int = 0
    grace: int = 0
    by_kind: Kinds | None = None
    estimated: bool = False
    peak: int | None = None
    refusals: int | None = None
    cores: int = 0
    cores_lent: int = 0
    gpu_seconds: float | None = None
    throttled_seconds: float | None = None
    throttle: Throttle = "no cap"
    throttle_reason: str = ""
    processes: tuple[ProcessView, ...] = ()
    failures: tuple[Failure, ...] = ()
    memory_path: MemoryPath | None = None
    """The slice's, and so the same on each of its cards."""
    modes: Modes | None = None
    """Likewise. None unless the slice is hamipy's."""
    requested: tuple[int, int] | None = None
    """The memory and core limits before any `hamipy set`."""
    moves: tuple[str, ...] = ()
    idle_seconds: float | None = None
    """Since it last had work on the card; None if it never has."""
    audit_refusals: int = 0
    audit_delay_seconds: float = 0
    parked: int = 0
    parking: Parking = Parking()  # noqa: RUF009 - a tuple
    parking_note: str = ""


@dataclass(slots=True)
class SliceView:
    cache: Path | None
    """None outside any slice, where the cards are whole."""
    format: Format | None
    cards: list[CardView]
    simulated: bool
    name: str = ""
    nested: bool = False
    notes: list[str] = field(default_factory=list)
    left_out: int = 0
    """How many more cards the slice has, which were not asked for."""
    owner: str = ""
    """The pod's workload, or else the pod; or the user of `hamipy run`."""
    enforcer: str = ""
    """With its version."""
    started_off: int = 0


@dataclass(slots=True)
class NodeCard:
    info: CardInfo
    tenants: list[tuple[SliceView, CardView]]

    @property
    def granted(self) -> tuple[int, int]:
        """The sums of the memory and the core limits. A nested slice is part of its outer one."""
        cards = [card for view, card in self.tenants if not view.nested]
        return sum(card.limit for card in cards), sum(card.cores for card in cards)


@dataclass(slots=True)
class NodeView:
    cards: list[NodeCard]
    simulated: bool
    notes: list[str]
