"""What a slice has used, and the request that would have been enough."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from hamipy.nvml import CardInfo
from hamipy.slice.model import Card, Failure, Snapshot

_MIB = 1 << 20
# JAX takes 75% of what it sees and vLLM about 90%. TensorFlow leaves at most 1800 MiB.
_GREEDY_SHARE = 0.7
_GREEDY_RESERVE = 1800 * _MIB


@dataclass(frozen=True, slots=True)
class CardUsage:
    """Sizes are bytes, and a limit of 0 is none."""

    index: int
    uuid: str
    limit: int
    cores: int
    peak_memory: int
    refusals: int
    gpu_seconds: float
    throttled_seconds: float
    enough_memory: int
    """The limit that would have been enough, in whole MiB."""
    is_lower_bound: bool
    """An allocation failed, so what the program would have asked for next is unknown."""
    took_what_it_saw: bool
    """The program asked how much there is and took most, so its peak may follow any limit."""
    audit_refusals: int = 0
    """The requests that `audit` let pass, and `enforce` would have refused."""
    audit_delay_seconds: float = 0


@dataclass(frozen=True, slots=True)
class Usage:
    """Memory is that of the fullest card, since a limit holds for each; the rest are sums."""

    cards: tuple[CardUsage, ...]
    failures: tuple[Failure, ...]
    """The latest out-of-memory errors, oldest first."""
    seconds: float
    simulated: bool

    @property
    def peak_memory(self) -> int:
        return max((card.peak_memory for card in self.cards), default=0)

    @property
    def enough_memory(self) -> int:
        return max((card.enough_memory for card in self.cards), default=0)

    @property
    def refusals(self) -> int:
        return sum(card.refusals for card in self.cards)

    @property
    def gpu_seconds(self) -> float:
        return sum(card.gpu_seconds for card in self.cards)

    @property
    def throttled_seconds(self) -> float:
        return sum(card.throttled_seconds for card in self.cards)


def is_most_of(peak: int, seen: int) -> bool:
    """Whether a program that sizes itself by the memory that it sees would have taken `peak`."""
    return seen > 0 and peak >= min(_GREEDY_SHARE * seen, max(seen / 2, seen - _GREEDY_RESERVE))


def _card_usage(card: Card, info: CardInfo | None, failures: Sequence[Failure]) -> CardUsage:
    failed = [f for f in failures if f.card == card.index and f.cause != "denied"]
    enough = max(card.peak, card.wanted, *(failure.used + failure.cost for failure in failed))
    seen = min(filter(None, (card.limit, info.total if info else None)), default=0)
    return CardUsage(
        index=info.index if info else card.index,
        uuid=card.uuid,
        limit=card.limit,
        cores=card.cores,
        peak_memory=card.peak,
        refusals=card.refusals,
        gpu_seconds=card.busy_seconds,
        throttled_seconds=card.throttled_seconds,
        enough_memory=-(-enough // _MIB) * _MIB,
        is_lower_bound=bool(failed or card.wanted),
        took_what_it_saw=bool(card.queries) and is_most_of(card.peak, seen),
        audit_refusals=card.audit_refusals,
        audit_delay_seconds=card.audit_delay_seconds,
    )


def measure(
    snapshot: Snapshot, cards: Sequence[CardInfo], seconds: float, simulated: bool
) -> Usage:
    known = {card.uuid: card for card in cards}
    return Usage(
        cards=tuple(
            _card_usage(card, known.get(card.uuid), snapshot.failures)
            for card in snapshot.cards
            if card.peak or card.refusals or (card.uuid in known and not card.denied)
        ),
        failures=snapshot.failures,
        seconds=seconds,
        simulated=simulated,
    )
