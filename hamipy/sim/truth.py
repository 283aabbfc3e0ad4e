"""What the simulated machine really holds and has run. Sizes are bytes."""

from collections import Counter
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Card:
    """One card. `used` leaves out `reserved`."""

    uuid: str
    total: int
    reserved: int
    used: int
    busy_ns: int


@dataclass(frozen=True)
class Usage:
    """One process on one card. `imported` is another's memory, and no part of `used`."""

    bytes: dict[str, int]
    imported: int
    peak: int
    busy_ns: int
    launched: int
    kernels: int

    @property
    def used(self) -> int:
        """Bytes of every kind."""
        return sum(self.bytes.values())


@dataclass(frozen=True)
class Process:
    """A process that called cuInit. Its properties add up all cards."""

    pid: int
    inner_pid: int
    host_pid: int
    alive: bool
    stale_uses: int
    invalidated_captures: int
    calls: Counter[str]
    cards: tuple[Usage, ...]

    @property
    def bytes(self) -> dict[str, int]:
        """Bytes by kind."""
        return {kind: sum(card.bytes[kind] for card in self.cards) for kind in self.cards[0].bytes}

    @property
    def used(self) -> int:
        """Bytes of every kind."""
        return sum(card.used for card in self.cards)

    @property
    def peak(self) -> int:
        """The sum of each card's highest use."""
        return sum(card.peak for card in self.cards)

    @property
    def busy_ns(self) -> int:
        """Time for which its kernels have occupied a card."""
        return sum(card.busy_ns for card in self.cards)

    @property
    def kernels(self) -> int:
        """Kernels completed."""
        return sum(card.kernels for card in self.cards)


@dataclass(frozen=True)
class Truth:
    """The machine at `now_ns` on the monotonic clock. Processes come oldest first."""

    now_ns: int
    cards: tuple[Card, ...]
    processes: tuple[Process, ...]
    calls: Counter[str]

    def process(self, pid: int) -> Process:
        """Return the newest process with this pid, dead or alive."""
        for process in reversed(self.processes):
            if process.pid == pid:
                return process
        raise KeyError(f"no process with pid {pid} has called cuInit")


def parse_truth(raw: dict[str, Any]) -> Truth:
    """Build the truth from the control library's JSON, in which each library has a record."""
    records = sorted(raw["records"], key=lambda record: record["serial"])
    calls: Counter[str] = Counter()
    nvml_calls: dict[tuple[int, int], Counter[str]] = {}
    for record in records:
        calls.update(record["calls"])
        if not record["cuda"]:
            nvml_calls[record["namespace"], record["inner_pid"]] = Counter(record["calls"])
    processes = tuple(
        _process(record, nvml_calls.get((record["namespace"], record["inner_pid"]), Counter()))
        for record in records
        if record["cuda"]
    )
    return Truth(raw["now_ns"], tuple(Card(**card) for card in raw["cards"]), processes, calls)


def _process(record: dict[str, Any], nvml_calls: Counter[str]) -> Process:
    for usage in record["cards"]:
        usage["bytes"] = {kind.lower(): size for kind, size in usage["bytes"].items()}
    return Process(
        pid=record["pid"],
        inner_pid=record["inner_pid"],
        host_pid=record["host_pid"],
        alive=record["alive"],
        stale_uses=record["stale_uses"],
        invalidated_captures=record["invalidated_captures"],
        calls=Counter(record["calls"]) + nvml_calls,
        cards=tuple(Usage(**usage) for usage in record["cards"]),
    )
