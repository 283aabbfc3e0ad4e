"""The ways to show a report. Text from outside (paths, names, messages) is escaped in each."""

from __future__ import annotations

from hamipy.probe.model import Report, Result

LABELS = {"pass": "PASS", "fail": "FAIL", "skip": "skip", "off": "OFF", "unknown": "UNSURE"}


def printable(text: str) -> str:
    """Spell out whatever could steer a terminal, forge a line of a log, or is illegal in XML."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def title_of(report: Report, result: Result) -> str:
    several = len(report.cards) > 1 and result.card is not None
    return f"{result.check} [card {result.card}]" if several else result.check


def tally(report: Report) -> str:
    words = {"pass": "passed", "fail": "failed", "skip": "skipped", "unknown": "unsure"}
    statuses: list[str] = [result.status for result in report.results]
    counts = (f"{statuses.count(s)} {words.get(s, s)}" for s in LABELS if s in statuses)
    return f"{', '.join(counts)}, in {report.seconds:.1f} s"
