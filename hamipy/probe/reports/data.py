"""JSON and JUnit XML, for programs."""

from __future__ import annotations

import json
from dataclasses import asdict
from datetime import datetime, timezone
from typing import Any
from xml.etree import ElementTree

from hamipy.probe.model import Report
from hamipy.probe.reports import describe_run, printable, title_of

VERSION = 1
"""Raised when a field goes or changes its meaning. New fields may come at any time."""
_ELEMENTS = {"fail": "failure", "unknown": "error", "skip": "skipped", "off": "skipped"}


def started_at(report: Report) -> str:
    return datetime.fromtimestamp(report.started, timezone.utc).isoformat(timespec="seconds")


def to_document(report: Report) -> dict[str, Any]:
    return {
        "version": VERSION,
        "verdict": report.verdict,
        "exit_code": report.exit_code,
        "headline": report.headline,
        "proved": report.proved,
        "mode": report.modes._asdict(),
        "grace": report.grace,
        "simulated": report.simulated,
        "cuda_version": report.driver,
        "enforcers": report.enforcers,
        "started": started_at(report),
        "seconds": round(report.seconds, 3),
        "cards": [asdict(card) for card in report.cards],
        "results": [
            {"check": r.check, "card": r.card, "seconds": round(r.seconds, 3), **asdict(r.finding)}
            for r in report.results
        ],
    }


def render_json(report: Report) -> str:
    return json.dumps(to_document(report), indent=2) + "\n"


def render_error_json(message: str) -> str:
    document = {"version": VERSION, "verdict": "error", "exit_code": 2, "headline": message}
    return json.dumps(document, indent=2) + "\n"


def render_junit(report: Report) -> str:
    suite = ElementTree.Element("testsuite", name="hamipy probe", timestamp=started_at(report)[:19])
    suite.set("time", f"{report.seconds:.3f}")
    for result in report.results:
        group = f"hamipy.probe.{result.check.partition('.')[0]}"
        case = ElementTree.SubElement(suite, "testcase", classname=group)
        case.attrib |= {"name": title_of(report, result), "time": f"{result.seconds:.3f}"}
        detail = ElementTree.SubElement(case, _ELEMENTS.get(result.status, "system-out"))
        if result.status in _ELEMENTS:
            detail.set("message", printable(result.finding.seen))
        detail.text = "\n".join(printable(f"{a}: {b}") for a, b in result.finding.explain())
    if report.doubt:  # or a run that told nothing would be green
        case = ElementTree.SubElement(suite, "testcase", classname="hamipy.probe", name="verdict")
        ElementTree.SubElement(case, "error", message=printable(report.headline))
    counted = {"tests": ".", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for name, tag in counted.items():
        suite.set(name, str(len(suite.findall(f"testcase/{tag}"))))
    summary = [*describe_run(report), printable(report.headline)]
    ElementTree.SubElement(suite, "system-out").text = "\n".join(summary)
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    body = ElementTree.tostring(root, encoding="unicode")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'
