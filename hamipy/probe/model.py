"""What the probe finds. Sizes are bytes, shares are percent, and a limit of 0 is none."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from hamipy.errors import HamipyError
from hamipy.probe.schema import Boundary, Card, Share, Status, Tested
from hamipy.slice import Modes

MIB = 1 << 20
_LIMITS = {"memory": "memory limit", "cores": "core cap"}
# The injection and the views can be at fault while the limits hold.
_TESTED_BY = {"memory": "memory", "sharing": "memory", "neighbours": "memory", "compute": "cores"}


class ProbeError(HamipyError):
    """The probe could not run."""


def mib(size: int) -> str:
    return f"{round(size / MIB)} MiB"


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
    tested: Tested = field(default_factory=Tested)
    not_run: tuple[str, ...] = ()
    """The checks that were not chosen."""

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
        """The verdict, and then what it does not cover."""
        return " ".join(sentences(self))


def sentences(report: Report) -> list[str]:
    """The first is the verdict. The others say what was and was not checked."""
    where = evidence_note(report)
    if failed := {result.check for result in report.having("fail")}:
        limits = {_TESTED_BY.get(_group(check)) for check in failed}
        fault = _claim(limits, "does not hold", "do not hold") or "The slice has a fault"
        first = [f"{fault}{where}: {_names(report, failed)} failed."]
    elif report.exit_code:
        reason = report.doubt or report.having("unknown")[0].finding.seen
        first = [f"Could not tell{where}: {reason}."]
    else:
        first = [*_passed(report, where), *_unproved(report)]
    return [*first, *_coverage(report)]


def evidence_note(report: Report) -> str:
    if report.simulated:
        return " (simulated driver)"
    if report.tested.evidence == "mock":
        return " (mock kernel driver)"
    return " (not shown to be a card)" * bool(report.proved and report.tested.evidence != "card")


def _group(check: str) -> str:
    return check.partition(".")[0]


def _limit_of(check: str) -> str | None:
    """The limit without which a check has nothing to do."""
    return "memory" if _group(check) == "views" else _TESTED_BY.get(_group(check))


def _cards_with(report: Report, limit: str) -> list[Card]:
    return [card for card in report.cards if getattr(card, limit)]


def _claim(limits: Collection[str | None], singular: str, plural: str) -> str:
    names = [name for limit, name in _LIMITS.items() if limit in limits]
    return f"The {' and the '.join(names)} {plural if names[1:] else singular}" if names else ""


def _gaps(report: Report) -> dict[str, set[str]]:
    """The checks that told nothing on some card, although it has the limit that they test."""

    def applies(check: str, index: int | None = None) -> bool:
        limit = _limit_of(check)
        return not limit or any(index in (None, card.index) for card in _cards_with(report, limit))

    def ended(status: Status) -> set[str]:
        return {r.check for r in report.having(status) if applies(r.check, r.card)}

    gaps = {"Unsure": ended("unknown"), "Skipped": ended("skip"), "Off": ended("off")}
    return gaps | {"Not run": set(filter(applies, report.not_run))}


def _passed(report: Report, where: str) -> list[str]:
    claim = _claim(report.proved, "holds", "hold")
    untried = {_limit_of(check) for checks in _gaps(report).values() for check in checks}
    if untried.intersection(report.proved) or (claim and _left_out(report)):
        claim += " as far as checked"
    aside = [f"is in the mode {report.modes}"] * (report.modes != Modes())
    if report.grace and report.modes.memory == "enforce":
        aside.append(f"has {mib(report.grace)} of grace")
    if aside:
        return [f"The slice {' and '.join(aside)}{where}.", f"{claim or 'No limit was proved'}."]
    return [f"{claim or 'The checks that ran passed, but prove no limit'}{where}."]


def _unproved(report: Report) -> Iterator[str]:
    for limit, name in _LIMITS.items():
        limited = _cards_with(report, limit)
        statuses = {r.status for r in report.results if _limit_of(r.check) == limit}
        if not limited:
            yield f"No {name} is set."
        elif free := [str(card.index) for card in report.cards if card not in limited]:
            yield f"No {name} is set on card {', '.join(free)}."
        if limit == "cores" and "off" in statuses and report.modes.cores == "enforce":
            yield "The core cap is off by policy."
        elif limited and limit not in report.proved:
            yield f"The {name} was not {'proved' if 'pass' in statuses else 'checked'}."


def _left_out(report: Report) -> int:
    """How many cards the probe could not reach, as under CUDA_VISIBLE_DEVICES."""
    return max(0, (report.tested.cards_present or 0) - len(report.cards))


def _coverage(report: Report) -> Iterator[str]:
    if _left_out(report):
        yield f"Cards probed: {len(report.cards)} of {report.tested.cards_present}."
    gaps = _gaps(report)
    passed = {r.check for r in report.having("pass")}
    passed -= {r.check for r in report.having("fail")}.union(*gaps.values())
    if passed and gaps["Not run"]:
        yield f"Passed: {_names(report, passed)}."
    for label, checks in gaps.items():
        if checks:
            yield f"{label}: {_names(report, checks)}."


def _names(report: Report, checks: Collection[str]) -> str:
    """In few words: a whole group by its name, and many checks of one group by their number."""
    groups: dict[str, list[str]] = {}
    for check in dict.fromkeys([*(result.check for result in report.results), *report.not_run]):
        groups.setdefault(_group(check), []).append(check)
    parts = []
    for group, members in groups.items():
        named = [check for check in members if check in checks]
        if len(named) > 1 and named == members:
            parts.append(group)
        else:
            parts += [f"{len(named)} of the {len(members)} {group} checks"] if named[2:] else named
    return ", ".join(parts)
