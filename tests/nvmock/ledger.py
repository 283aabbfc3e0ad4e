"""What a mock machine holds and has run. Sizes are in bytes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Card:
    uuid: str
    total: int
    """What programs can have: the card's size less what the kernel driver reserves."""
    used: int
    peak: int


@dataclass(frozen=True)
class Use:
    """One process on one card. Memory counts for the process that allocated it, for as long as
    anyone holds it, so the processes' figures add up to the card's."""

    used: int
    peak: int
    gpu_ns: int


@dataclass(frozen=True)
class Process:
    pid: int
    alive: bool
    cards: tuple[Use, ...]

    @property
    def gpu_ns(self) -> int:
        """The time that its kernels have had, on all cards."""
        return sum(use.gpu_ns for use in self.cards)


@dataclass(frozen=True)
class Ledger:
    cards: tuple[Card, ...]
    processes: tuple[Process, ...]
    """Every process that has opened a device, the dead too, oldest first."""

    def process(self, pid: int) -> Process:
        """The latest process with that pid."""
        return {process.pid: process for process in self.processes}[pid]


@dataclass(frozen=True)
class UnknownRequest:
    kind: str
    """One of "ioctl", "control", "class", "heap" and "uvm"."""
    number: int
    pid: int

    def __repr__(self) -> str:
        return f"<{self.kind} {self.number:#x} from process {self.pid}>"


def parse_ledger(report: str) -> Ledger:
    """Read what nvmock_report() gives: a line for each card, and one for each process."""
    cards, processes = [], []
    for kind, name, *words in map(str.split, report.splitlines()):
        numbers = [int(word) for word in words]
        if kind == "card":
            cards.append(Card(name, *numbers))
        else:
            uses = tuple(Use(*numbers[i : i + 3]) for i in range(1, len(numbers), 3))
            processes.append(Process(int(name), bool(numbers[0]), uses))
    return Ledger(tuple(cards), tuple(processes))
