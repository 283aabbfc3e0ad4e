"""The report as a table and as JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict

from hamipy.report.model import Report, Workload
from hamipy.views.text import MIB, count, printable, wrap

VERSION = 1
HEADINGS = (
    *("Workload", "Pods", "Mode", "Request", "Peak", "Refused", "Enough"),
    *("Share/Cap", "Slower", "Cores", "Finding"),
)
LEGEND = (
    "Pods are those running, of all. Refused counts requests; in brackets are those that audit "
    "let pass and enforce would refuse. Share is GPU time while there was work. Slower is how "
    "many times as long that work would take under enforce. Enough and Cores are the requests "
    "that would have covered it."
)
_MARKS = {
    "+": "An allocation failed, so the program may need more still.",
    "*": "The program asked how much memory is free and took most of it, as vLLM and JAX do. "
    "Under enforce it sees less, and may take less: try that before you raise its request.",
    "?": "hamipy has not measured it: it ran under HAMi-core, with no library, or began in off.",
}
_LEFT = (0, 2, 10)


def _mib(amount: int) -> str:
    return f"{-(-amount // MIB)}m"


def _marks(one: Workload) -> str:
    is_in_doubt = one.took_what_it_saw and "would be refused" in one.findings
    return "+" * one.is_lower_bound + "*" * is_in_doubt + "?" * (not one.is_measured)


def cells(one: Workload) -> list[str]:
    share = "-" if one.share is None else f"{one.share:.0f}%"
    return [
        printable(one.title),
        f"{one.running}/{one.pods}",
        printable(" ".join(one.modes)),
        _mib(one.memory_request) if one.memory_request else "none",
        _mib(one.memory_peak),
        f"{one.refusals}" + f" ({one.audit_refusals})" * bool(one.audit_refusals),
        _mib(one.memory_enough) * one.is_measured + _marks(one),
        f"{share}/{f'{one.cores_request}%' if one.cores_request else 'none'}",
        "-" if one.slowdown is None else f"{one.slowdown:.1f}x",
        "-" if one.cores_enough is None else str(one.cores_enough),
        ", ".join(one.findings) or "ok" * one.is_measured,
    ]


def headline(workloads: Sequence[Workload]) -> str:
    at_risk = sum(one.is_at_risk for one in workloads)
    large = sum("asks too much" in one.findings for one in workloads)
    unknown = sum(not one.is_measured for one in workloads)
    return (
        f"{count(len(workloads), 'workload')}: {at_risk} refused or slowed under enforce, "
        f"{large} asking for far more than used{f', {unknown} not measured' * bool(unknown)}."
    )


def footnotes(report: Report, workloads: Sequence[Workload]) -> list[str]:
    used = "".join(map(_marks, workloads))
    marks = [f"{mark} {text}" for mark, text in _MARKS.items() if mark in used]
    return [*[LEGEND] * bool(workloads), *marks, *report.notes]


def render_table(report: Report) -> str:
    workloads = report.workloads()
    rows = [list(HEADINGS), *map(cells, workloads)] if workloads else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = "\n".join(
        "  ".join(
            (cell.ljust if n in _LEFT else cell.rjust)(widths[n]) for n, cell in enumerate(row)
        ).rstrip()
        for row in rows
    )
    head = f"{headline(workloads)}\n{wrap(f'From {report.source}.')}"
    return "\n\n".join(filter(None, [head, table, *map(wrap, footnotes(report, workloads))]))


def render_json(report: Report) -> str:
    document = {
        "version": VERSION,
        "source": report.source,
        "workloads": [asdict(one) for one in report.workloads()],
        "slices": [asdict(one) for one in report.records],
        "notes": report.notes,
    }
    return json.dumps(document, indent=2)
