"""The report as one page, with a plot of memory and one of GPU time."""

from __future__ import annotations

from collections.abc import Sequence

from hamipy.report.forms import HEADINGS, cells, footnotes, headline
from hamipy.report.model import Report, Workload
from hamipy.views.page import document, escape
from hamipy.views.text import MIB

PLOTTED = 60
_STYLE = """
body { max-width: 80rem; } .wide { overflow-x: auto; } .wide td { white-space: nowrap; }
.bars th { white-space: normal; width: 30%; }
"""


def _bar(name: str, style: str, used: float, mark: float, most: float, figure: str) -> str:
    at = f"{100 * mark / most:.2f}%"
    line = f'<line x1="{at}" x2="{at}" y2="18" stroke="var(--ink)" stroke-width="2"/>'
    return (
        f'<tr><th scope="row">{escape(name)}</th><td class="{style}">'
        f'<svg height="18" aria-hidden="true"><rect y="3" height="12" '
        f'width="{100 * used / most:.2f}%" fill="currentColor"/>{line * bool(mark)}</svg></td>'
        f'<td class="figure {style}">{figure}</td></tr>'
    )


def _plot(title: str, text: str, bars: Sequence[str]) -> str:
    rest = f" These are the first {PLOTTED} of {len(bars)}." * (len(bars) > PLOTTED)
    rows = "\n".join(bars[:PLOTTED])
    return f'<h2>{title}</h2><p>{text}{rest}</p><table class="bars">{rows}</table>' * bool(bars)


def _memory(workloads: Sequence[Workload]) -> str:
    most = 1.02 * max(max(one.memory_enough, one.memory_request, 1) for one in workloads)
    bars = []
    for one in workloads:
        need, request = one.memory_enough, one.memory_request
        style = "skip" if not one.is_measured else "fail" if 0 < request < need else "pass"
        figure = f"{need // MIB}{f' of {request // MIB}' * bool(request)} MiB"
        bars.append(_bar(one.title, style, need, request, most, figure))
    return _plot("Memory", "The bar is what it needed, and the line is its request.", bars)


def _time(workloads: Sequence[Workload]) -> str:
    bars = []
    for one in (one for one in workloads if one.share is not None):
        style = "fail" if {"would slow down", "throttled"} & set(one.findings) else "pass"
        figure = f"{one.share:.0f}%{f', cap {one.cores_request}%' * bool(one.cores_request)}"
        bars.append(_bar(one.title, style, one.share or 0, one.cores_request, 102, figure))
    return _plot("GPU time", "The bar is its share while it had work; the line is its cap.", bars)


def _row(one: Workload) -> str:
    *figures, finding = map(escape, cells(one))
    style = "fail" if one.is_at_risk else "unknown" if one.findings else "pass"
    plain = "".join(f"<td>{cell}</td>" for cell in figures)
    return f'<tr>{plain}<td class="{style}">{finding}</td></tr>'


def render_page(report: Report) -> str:
    workloads = report.workloads()
    parts = [f"<h1>{escape(headline(workloads))}</h1><p>From {escape(report.source)}.</p>"]
    if workloads:
        head = "".join(f'<th scope="col">{name}</th>' for name in HEADINGS)
        rows = "\n".join(map(_row, workloads))
        parts += _memory(workloads), _time(workloads), "<h2>Workloads</h2>"
        parts.append(
            f'<div class="wide"><table class="checks"><thead><tr>{head}</tr></thead>'
            f"<tbody>{rows}</tbody></table></div>"
        )
    parts += (f"<p>{escape(note)}</p>" for note in footnotes(report, workloads))
    return document("hamipy report", "\n".join(parts), _STYLE)
