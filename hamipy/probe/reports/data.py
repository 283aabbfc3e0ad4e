"""JSON and JUnit XML, for programs."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any
from xml.etree import ElementTree

from hamipy.probe.model import Report
from hamipy.probe.reports import printable, title_of
from hamipy.probe.reports.facts import document_of, fact_lines, facts_of
from hamipy.probe.schema import VERSION, Comparison, Outcome

_ELEMENTS = {"fail": "failure", "unknown": "error", "skip": "skipped", "off": "skipped"}


def to_document(report: Report) -> dict[str, Any]:
    return asdict(document_of(report))


def to_json(record: Outcome | Comparison) -> str:
    return json.dumps(asdict(record), indent=2) + "\n"


def render_json(report: Report) -> str:
    return to_json(document_of(report))


def render_error_json(message: str) -> str:
    return to_json(Outcome(VERSION, "error", 2, message))


def render_junit(report: Report) -> str:
    document = document_of(report)
    suite = ElementTree.Element("testsuite", name="hamipy probe", timestamp=document.started[:19])
    suite.set("time", f"{report.seconds:.3f}")
    properties = ElementTree.SubElement(suite, "properties")
    for label, text in (facts_of(document) | {"verdict": report.headline}).items():
        ElementTree.SubElement(properties, "property", name=label, value=printable(text))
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
    # Some CI systems show no properties.
    summary = map(printable, [*fact_lines(report), report.headline])
    ElementTree.SubElement(suite, "system-out").text = "\n".join(summary)
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    body = ElementTree.tostring(root, encoding="unicode")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'
