"""A report as its document, and the facts that every format shows of that."""

from __future__ import annotations

from datetime import datetime, timezone

from hamipy.probe.identity import evidence_of
from hamipy.probe.model import Report, mib
from hamipy.probe.schema import VERSION, Document, Evidence, ModePair, Row, Tested
from hamipy.slice import Modes

UNKNOWN = "unknown"
_EVIDENCE: dict[Evidence, str] = {
    "simulator": "SIMULATED driver, no GPU",
    "mock": "NVIDIA's libcuda on a MOCK kernel driver, no GPU",
    "card": "a card, on which a kernel computed a result",
    "unknown": "unknown: no kernel was seen to compute a result",
}


def document_of(report: Report) -> Document:
    rows = (
        Row(
            check=result.check,
            card=result.card,
            seconds=round(result.seconds, 3),
            status=result.status,
            seen=result.finding.seen,
            expected=result.finding.expected,
            cause=result.finding.cause,
            mend=result.finding.mend,
            boundary=result.finding.boundary,
            share=result.finding.share,
        )
        for result in report.results
    )
    return Document(
        version=VERSION,
        verdict=report.verdict,
        exit_code=report.exit_code,
        headline=report.headline,
        proved=report.proved,
        not_run=report.not_run,
        tested=report.tested,
        mode=ModePair(*report.modes),
        grace=report.grace,
        simulated=report.simulated,
        cuda_version=report.driver,
        enforcers=report.enforcers,
        started=datetime.fromtimestamp(report.started, timezone.utc).isoformat(timespec="seconds"),
        seconds=round(report.seconds, 3),
        cards=report.cards,
        results=tuple(rows),
    )


def evidence_in(document: Document) -> Evidence:
    if document.tested and not document.simulated:
        return document.tested.evidence
    return evidence_of(document.simulated, document.cards, computed=())


def facts_of(document: Document, *, numbered: bool = False) -> dict[str, str]:
    """By their labels. The text is from outside, and is not yet escaped."""
    tested = document.tested or Tested()
    facts = {
        "evidence": _EVIDENCE[evidence_in(document)],
        **_enforcers(document),
        "driver": f"{tested.driver_version or UNKNOWN}, CUDA {document.cuda_version or UNKNOWN}",
    }
    for card in document.cards:
        number = f" {card.index}" * (numbered or len(document.cards) > 1)
        size = mib(card.total) if card.total else "size unknown"
        memory = mib(card.memory) if card.memory else "no memory limit"
        cores = f"{card.cores}% of the cores" if card.cores else "no core cap"
        facts[f"card{number}"] = f"{card.name}, {size}, {card.uuid}"
        facts[f"limits{number}"] = f"{memory}, {cores}"
    if not document.cards:
        facts |= {"card": UNKNOWN, "limits": UNKNOWN}
    mode = Modes(document.mode.memory, document.mode.cores) if document.mode else UNKNOWN
    chosen = len({row.check for row in document.results})
    return facts | {
        "mode": f"{mode}" + f", with {mib(document.grace)} of grace" * bool(document.grace),
        "node": tested.node or UNKNOWN,
        "host name": tested.host or UNKNOWN,
        "pod": "/".join(filter(None, (tested.namespace, tested.pod))) if tested.pod else UNKNOWN,
        "time": document.started,
        "probe": f"hamipy {tested.probe_version}" if tested.probe_version else UNKNOWN,
        "checks": f"{chosen} of {chosen + len(document.not_run) if document.tested else UNKNOWN}",
    }


def _enforcers(document: Document) -> dict[str, str]:
    known = document.tested.enforcers if document.tested else ()
    found = [(f"{e.file}, by {e.source}", e.version, e.sha256) for e in known]
    found = found or [(path, None, None) for path in document.enforcers]
    facts = {}
    for place, (file, version, sha256) in enumerate(found, 1):
        label = "enforcer" + f" {place}" * (place > 1)
        facts[label] = file
        facts[f"{label} version"] = f"hamipy {version}" if version else UNKNOWN
        facts[f"{label} SHA-256"] = sha256 or UNKNOWN
    return facts or {"enforcer": "none is preloaded"}


def fact_lines(report: Report) -> list[str]:
    facts = facts_of(document_of(report))
    width = max(map(len, facts)) + 1
    return [f"{label + ':':{width}} {text}" for label, text in facts.items()]
