"""The ways to show a report. Text from outside (paths, names, messages) is escaped in each."""

from __future__ import annotations

from hamipy.probe.model import Card, Report, Result, mib

LABELS = {"pass": "PASS", "fail": "FAIL", "skip": "skip", "off": "OFF", "unknown": "UNSURE"}


def printable(text: str) -> str:
    """Spell out whatever could steer a terminal, forge a line of a log, or is illegal in XML."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def title_of(report: Report, result: Result) -> str:
    several = len(report.cards) > 1 and result.card is not None
    return f"{result.check} [card {result.card}]" if several else result.check


def describe_card(card: Card) -> str:
    memory = mib(card.memory) if card.memory else "no memory limit"
    cores = f"{card.cores}% of the cores" if card.cores else "no core cap"
    return printable(f"card {card.index}: {card.name}, {memory}, {cores}")


def describe_run(report: Report) -> list[str]:
    driver = "SIMULATED driver, no GPU" if report.simulated else "NVIDIA driver"
    return [
        f"hamipy probe: {driver}, CUDA {report.driver or 'unknown'}",
        printable(f"enforcer: {', '.join(report.enforcers) or 'none'}"),
        *map(describe_card, report.cards),
    ]


def tally(report: Report) -> str:
    words = {"pass": "passed", "fail": "failed", "skip": "skipped", "unknown": "unsure"}
    statuses: list[str] = [result.status for result in report.results]
    counts = (f"{statuses.count(s)} {words.get(s, s)}" for s in LABELS if s in statuses)
    return f"{', '.join(counts)}, in {report.seconds:.1f} s"
