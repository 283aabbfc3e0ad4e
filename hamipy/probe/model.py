"""What the probe finds. Sizes are bytes, shares are percent, and a limit of 0 is none."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from hamipy.errors import HamipyError
from hamipy.slice import Modes

MIB = 1 << 20
Status = Literal["pass", "fail", "skip", "off", "unknown"]
"""`skip`: it does not apply. `off`: policy, a mode or grace has set the limit aside.
`unknown`: could not tell."""


class ProbeError(HamipyError):
    """The probe could not run."""


def mib(size: int) -> str:
    return f"{round(size / MIB)} MiB"


@dataclass(frozen=True, slots=True)
class Boundary:
    """How far a fill got."""

    limit: int
    other: int
    """What the slice held besides: contexts, other paths and other processes."""
    written: int
    refused: bool


@dataclass(frozen=True, slots=True)
class Share:
    """Work done in a load that wants the whole card."""

    cap: int
    measured: float
    available: float | None
    """What the same load got past the enforcer."""
    series: tuple[tuple[float, float], ...]
    """Seconds since the load began, and the share in the stretch that ended then."""


@dataclass(frozen=True, slots=True)
class Finding:
    status: Status
    seen: str
    expected: str = ""
    cause: str = ""
    mend: str = ""
    boundary: Boundary | None = None
    share: Share | None = None

    def explain(self) -> list[tuple[str, str]]:
        parts = (("expected", self.expected), ("seen", self.seen))
        more = (("likely cause", self.cause), ("mend", self.mend))
        return [(label, text) for label, text in (*parts, *more) if text]


class Concluded(Exception):
    """Ends a check early."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.seen)
        self.finding = finding


@dataclass(frozen=True, slots=True)
class Result:
    check: str
    card: int | None
    """NVML's index, or None if the check is about the whole slice."""
    finding: Finding
    seconds: float

    @property
    def status(self) -> Status:
        return self.finding.status


@dataclass(frozen=True, slots=True)
class Card:
    index: int
    ordinal: int
    uuid: str
    name: str
    total: int | None
    memory: int
    """The limit under test: what was expected, or else what was injected."""
    cores: int

    @property
    def simulated(self) -> bool:
        return "simulated" in self.name.lower()


@dataclass(frozen=True, slots=True)
class Report:
    simulated: bool
    driver: str
    """The CUDA version that the driver supports."""
    enforcers: tuple[str, ...]
    cards: tuple[Card, ...]
    results: tuple[Result, ...]
    started: float
    seconds: float
    proved: tuple[str, ...] = field(default=())
    """Which of `memory` and `cores` were seen to hold, on every card that has such a limit."""
    doubt: str = ""
    """Why there is no verdict, if no single result says it."""
    modes: Modes = Modes()  # noqa: RUF009 - a tuple
    grace: int = 0
    """How far the operator lets the slice pass its memory limit."""

    def having(self, status: Status) -> list[Result]:
        return [result for result in self.results if result.status == status]

    @property
    def exit_code(self) -> int:
        if self.having("fail"):
            return 1
        return 2 if self.doubt or self.having("unknown") else 0

    @property
    def verdict(self) -> str:
        return ("pass", "fail", "unknown")[self.exit_code]

    @property
    def headline(self) -> str:
        where = " (simulated driver)" if self.simulated else ""
        if failed := self.having("fail"):
            return f"The limits do not hold{where}: {_names(failed)} failed."
        if self.exit_code:
            return f"Could not tell{where}: {self.doubt or self.having('unknown')[0].finding.seen}."
        by_policy = self.modes.cores == "enforce" and any(
            result.check.startswith("compute.") for result in self.having("off")
        )
        off = " The core cap is off by policy." * by_policy
        claims = {
            ("memory", "cores"): "The memory limit and the core cap hold",
            ("memory",): "The memory limit holds",
            ("cores",): "The core cap holds",
        }
        if aside := _aside(self.modes, self.grace):
            held = f"{claims[self.proved]}." if self.proved else "No limit was proved."
            return f"{aside}{where}. {held}{off}"
        claim = claims.get(self.proved, "The checks that ran passed, but prove no limit")
        return f"{claim}{where}.{off}"


def _aside(modes: Modes, grace: int) -> str:
    parts = [f"is in the mode {modes}"] * (modes != Modes())
    parts += [f"has {mib(grace)} of grace"] * bool(grace and modes.memory == "enforce")
    return f"The slice {' and '.join(parts)}" if parts else ""


def _names(results: Iterable[Result]) -> str:
    names = list(dict.fromkeys(result.check for result in results))
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
