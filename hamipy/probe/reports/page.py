"""One self-contained HTML page: no script, and nothing to fetch."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable, Sequence

from hamipy.probe.model import Report, Result, mib, sentences
from hamipy.probe.reports import LABELS, printable, tally, title_of
from hamipy.probe.reports.facts import document_of, facts_of
from hamipy.probe.schema import Boundary, Share
from hamipy.views.page import document

_LEFT, _TOP, _WIDTH, _HEIGHT = 70, 14, 860, 220


def _escape(text: str) -> str:
    return html.escape(printable(text))


def _bar(result: Result, boundary: Boundary) -> str:
    held, written = boundary.other, boundary.written
    scale = 100 / max(boundary.limit * 1.1, held + written)
    mark = f"{boundary.limit * scale:.2f}%"
    return (
        f'<tr><th scope="row">{result.check}</th><td class="{result.status}">'
        '<svg height="18" aria-hidden="true">'
        f'<rect y="3" height="12" width="{held * scale:.2f}%" fill="var(--held)"/>'
        f'<rect y="3" height="12" x="{held * scale:.2f}%" width="{written * scale:.2f}%" '
        'fill="currentColor"/>'
        f'<line x1="{mark}" x2="{mark}" y2="18" stroke="var(--ink)" stroke-width="2"/></svg></td>'
        f'<td class="figure {result.status}">{"" if boundary.refused else "no refusal at "}'
        f"{mib(held + written)}</td></tr>"
    )


def _boundaries(index: int, results: Sequence[Result]) -> str:
    found = [(result, b) for result in results if (b := result.finding.boundary)]
    if not found:
        return ""
    return (
        f"<h2>Memory boundaries on card {index}</h2><p>Grey was held beforehand, contexts "
        f"included; colour was allocated and written. The line is the limit, "
        f'{mib(found[0][1].limit)}.</p><table class="bars">'
        f"{''.join(_bar(*pair) for pair in found)}</table>"
    )


def _plot(shares: Sequence[Share]) -> str:
    seconds = math.ceil(max((at for share in shares for at, _ in share.series), default=1))

    def x(at: float) -> str:
        return f"{_LEFT + _WIDTH * at / seconds:.1f}"

    def y(percent: float) -> str:
        return f"{_TOP + _HEIGHT * (1 - percent / 100):.1f}"

    def level(percent: float, style: str) -> str:
        return f'<path d="M{_LEFT} {y(percent)}h{_WIDTH}" {style}/>'

    parts = [
        level(percent, 'stroke="var(--rule)"')
        + f'<text x="{_LEFT - 8}" y="{y(percent)}" dy="4" text-anchor="end">{percent}%</text>'
        for percent in range(0, 101, 25)
    ]
    parts += [
        f'<text x="{x(at)}" y="{y(0)}" dy="24" text-anchor="middle">{at} s</text>'
        for at in range(0, seconds + 1, math.ceil(seconds / 10))
    ]
    parts.append(level(shares[0].cap, 'stroke="var(--ink)" stroke-dasharray="6 5"'))
    for n, share in enumerate(shares):
        points = " ".join(f"{x(at)},{y(percent)}" for at, percent in share.series)
        # Each is thinner than the last, since a cap that holds lays them on one another.
        width = 2 * (len(shares) - n) + (n < len(shares) - 1)
        style = f'fill="none" stroke="currentColor" stroke-width="{width}" stroke-linejoin="round"'
        parts.append(f'<polyline class="s{n}" points="{points}" {style}/>')
    label = 'role="img" aria-label="Share of GPU time against seconds"'
    return f'<svg viewBox="0 0 960 270" {label}>{"".join(parts)}</svg>'


def _shares(index: int, results: Sequence[Result]) -> str:
    found = {result.check: share for result in results if (share := result.finding.share)}
    if not found:
        return ""
    shares = list(found.values())
    legend = "".join(
        f'<li><b class="s{n}">&#9473;</b> {name}: {share.measured:.1f}%</li>'
        for n, (name, share) in enumerate(found.items())
    )
    return (
        f"<h2>Share of GPU time on card {index}</h2><p>Work done by a load that wants the whole "
        f"card. The dashed line is the cap, {shares[0].cap}%.</p>{_plot(shares)}<ul>{legend}</ul>"
    )


def _terms(parts: Iterable[tuple[str, str]]) -> str:
    terms = "".join(f"<dt>{label}</dt><dd>{_escape(text)}</dd>" for label, text in parts)
    return f"<dl>{terms}</dl>"


def _row(report: Report, result: Result) -> str:
    parts = result.finding.explain()
    detail = _terms(parts) if len(parts) > 1 else _escape(result.finding.seen)
    return (
        f'<tr><th scope="row">{_escape(title_of(report, result))}</th>'
        f'<td class="label {result.status}">{LABELS[result.status]}</td><td>{detail}</td></tr>'
    )


def render_page(report: Report) -> str:
    figures = ""
    for card in report.cards:
        results = [result for result in report.results if result.card == card.index]
        figures += _boundaries(card.index, results) + _shares(card.index, results)
    verdict, *coverage = sentences(report)
    rows = "\n".join(_row(report, result) for result in report.results)
    body = f"""<h1 class="{report.verdict}">{_escape(verdict)}</h1>
<p>{_escape(" ".join(coverage))}</p>
{_terms(facts_of(document_of(report)).items())}
{figures}
<h2>Checks</h2><p>{tally(report)}</p><table class="checks">{rows}</table>"""
    return document(f"hamipy probe: {report.verdict}", body)
