"""A comparison as a table, for a terminal or a log, and as a page."""

from __future__ import annotations

import html
import shutil
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from textwrap import wrap

import click

from hamipy.probe.reports import printable
from hamipy.probe.schema import Comparison, Pair
from hamipy.views.page import document

_LOG_WIDTH = 160
"""Wide enough for a SHA-256 in each column."""
_LONGEST_NAME = 36
_ABSENT = "-"
_STYLE = """
body { max-width: 80rem; } table { table-layout: fixed; } thead th:first-child { width: 15rem; }
tbody th { white-space: normal; }
.differs { background: color-mix(in srgb, var(--unknown) 16%, transparent); }
"""


def _cells(pair: Pair) -> list[str]:
    return [printable(text or _ABSENT) for text in (pair.name, pair.a, pair.b)]


def _heading(comparison: Comparison, name: str) -> Pair:
    return Pair(name, f"A: {comparison.files[0]}", f"B: {comparison.files[1]}", differs=False)


def _lines(pair: Pair, widths: Sequence[int]) -> Iterator[str]:
    columns = (
        wrap(text, width, break_on_hyphens=False)
        for text, width in zip(_cells(pair), widths, strict=True)
    )
    for number, parts in enumerate(zip_longest(*columns, fillvalue="")):
        mark = "*" if pair.differs and not number else " "
        yield f"{mark} {'  '.join(map(str.ljust, parts, widths))}".rstrip()


def render_comparison(comparison: Comparison, *, terminal: bool) -> str:
    """With colours, which `click.echo` drops from a log."""
    total = shutil.get_terminal_size().columns if terminal else _LOG_WIDTH
    cells = [_cells(pair) for pair in (*comparison.facts, *comparison.checks)]
    names = min(_LONGEST_NAME, max(len(row[0]) for row in cells))
    each = max(16, (total - names - 6) // 2)
    widths = names, min(each, max(len(row[1]) for row in cells)), each
    lines = []
    for name, pairs in (("Fact", comparison.facts), ("Check", comparison.checks)):
        colour = "cyan" if name == "Fact" else "yellow"
        lines += [click.style(s, bold=True) for s in _lines(_heading(comparison, name), widths)]
        for pair in pairs:
            lines += [
                click.style(s, colour if pair.differs else None) for s in _lines(pair, widths)
            ]
        lines.append("")
    lines += [click.style(f"Warning: {printable(text)}", "red") for text in comparison.warnings]
    lines.append(click.style(printable(comparison.headline), bold=True))
    return "\n".join(lines) + "\n"


def _table(heading: Pair, pairs: Sequence[Pair]) -> str:
    head = "".join(f"<th>{html.escape(text)}</th>" for text in _cells(heading))
    rows = []
    for pair in pairs:
        name, a, b = map(html.escape, _cells(pair))
        start = '<tr class="differs"><th scope="row">* ' if pair.differs else '<tr><th scope="row">'
        rows.append(f"{start}{name}</th><td>{a}</td><td>{b}</td></tr>\n")
    return f'<table class="checks"><thead><tr>{head}</tr></thead>{"".join(rows)}</table>'


def render_comparison_page(comparison: Comparison) -> str:
    title, *warnings = (
        html.escape(printable(text)) for text in (comparison.headline, *comparison.warnings)
    )
    body = f"""<h1>{title}</h1>
{"".join(f'<p class="fail">Warning: {text}</p>' for text in warnings)}
<p>A star marks each fact, and each check's status, that differs.</p>
<h2>What was tested</h2>{_table(_heading(comparison, "Fact"), comparison.facts)}
<h2>Checks</h2>{_table(_heading(comparison, "Check"), comparison.checks)}"""
    return document("hamipy probe: comparison", body, _STYLE)
