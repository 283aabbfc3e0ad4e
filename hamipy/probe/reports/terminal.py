"""A live display of progress, and then a table."""

from __future__ import annotations

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from hamipy.probe.checks import Check
from hamipy.probe.model import Report, Result
from hamipy.probe.reports import LABELS, printable, tally, title_of
from hamipy.probe.reports.facts import fact_lines
from hamipy.probe.reports.plain import explanations
from hamipy.probe.runner import Observer
from hamipy.probe.schema import Card

STYLES = {"pass": "green", "fail": "bold red", "skip": "dim", "off": "cyan", "unknown": "yellow"}


class LiveProgress(Observer):
    def __init__(self, console: Console) -> None:
        columns = (BarColumn(24), MofNCompleteColumn(), TimeElapsedColumn())
        doing = TextColumn("{task.description}", markup=False)
        self.progress = Progress(*columns, doing, console=console, transient=True)
        self.task = self.progress.add_task("starting CUDA", total=None)
        self.failures = 0

    def planned(self, count: int) -> None:
        self.progress.update(self.task, total=count)

    def began(self, check: Check, card: Card | None) -> None:
        where = f" on card {card.index}" if card else ""
        failed = f" ({self.failures} failed so far)" if self.failures else ""
        self.progress.update(self.task, description=f"{check.name}{where}{failed}")

    def finished(self, result: Result) -> None:
        self.failures += result.status == "fail"
        self.progress.advance(self.task)


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style, overflow="fold")


def print_table(report: Report, console: Console) -> None:
    for line in fact_lines(report):
        console.print(_text(line), soft_wrap=True)  # so that a hash can be copied whole
    table = Table("Check", "Result", "Seen", box=box.SIMPLE_HEAD, pad_edge=False)
    table.columns[0].no_wrap = table.columns[1].no_wrap = True
    for result in report.results:
        label = Text(LABELS[result.status], STYLES[result.status])
        seen = _text(result.finding.seen, "dim" if result.status == "skip" else "")
        table.add_row(title_of(report, result), label, seen)
    console.print(table)
    for names, result in explanations(report):
        console.print(_text(f"{LABELS[result.status]} {', '.join(names)}", STYLES[result.status]))
        grid = Table.grid(padding=(0, 2))
        grid.add_column(style="dim", no_wrap=True)
        for label_text, text in result.finding.explain():
            grid.add_row(label_text, _text(text))
        console.print(Padding(grid, (0, 0, 1, 2), expand=False))
    console.print(_text(tally(report)))
    console.print(_text(report.headline, f"bold {STYLES[report.verdict]}"))
