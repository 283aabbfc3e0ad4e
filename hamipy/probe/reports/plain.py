"""Plain text, for logs."""

from __future__ import annotations

from hamipy.probe.model import Report, Result
from hamipy.probe.reports import LABELS, printable, tally, title_of
from hamipy.probe.reports.facts import fact_lines


def explanations(report: Report) -> list[tuple[list[str], Result]]:
    """The results that need more than a line, with those that say the same put together."""
    alike: dict[tuple[object, ...], tuple[list[str], Result]] = {}
    for result in report.results:
        finding = result.finding
        if finding.status == "fail" or finding.mend:
            key = (finding.status, *finding.explain())
            alike.setdefault(key, ([], result))[0].append(title_of(report, result))
    return list(alike.values())


def render_plain(report: Report) -> str:
    titles = [title_of(report, result) for result in report.results]
    width = max(map(len, titles))
    lines = [*fact_lines(report), ""]
    for title, result in zip(titles, report.results, strict=True):
        lines.append(f"{LABELS[result.status]:6}  {title:{width}}  {result.finding.seen}")
    for names, result in explanations(report):
        lines += ["", f"{LABELS[result.status]} {', '.join(names)}"]
        lines += [f"  {label + ':':13} {text}" for label, text in result.finding.explain()]
    lines += ["", tally(report), report.headline]
    return "".join(f"{printable(line)}\n" for line in lines)
