"""A report from a node's cache files, or from the JSON of other reports."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any, BinaryIO

from hamipy.coordinator.bare import bare_containers
from hamipy.coordinator.lookup import Lookup, queued_pods
from hamipy.coordinator.nameplate import read_nameplate
from hamipy.coordinator.objects import Pod
from hamipy.coordinator.scan import Found
from hamipy.errors import HamipyError
from hamipy.report.model import Record, Report
from hamipy.views.gather import cards_or_none
from hamipy.views.text import count

LARGEST = 64 << 20


def from_node(lookup: Lookup, environment: Mapping[str, str]) -> Report:
    found = lookup.scan()
    owners = lookup.names(found.problems) | queued_pods(found.slices)
    records = [
        record
        for one in found.slices
        for record in _records(one, owners.get(one.place.owner) or read_nameplate(one.place))
    ]
    for pod, given, card, _ in bare_containers(owners, found.slices, cards_or_none(environment)):
        names = pod.namespace, pod.name, given.container, pod.workload, given.uuid, "none"
        peak = (card.used or 0) if card else 0
        records.append(Record(*names, running=True, memory_request=given.memory, memory_peak=peak))
    return Report("this node's files", records, found.problems)


def _records(found: Found, pod: Pod | None) -> Iterator[Record]:
    snapshot, is_ours = found.snapshot, found.snapshot.format == "hamipy"
    pod = pod or Pod("", found.place.owner)
    for card in (card for card in snapshot.cards if not card.denied or card.audit_refusals):
        yield Record(
            namespace=pod.namespace,
            pod=pod.name,
            container=found.place.container or pod.container,
            workload=pod.workload,
            device_uuid=card.uuid,
            enforcer="hamipy" if is_ours else "hami-core",
            mode=str(snapshot.modes) if is_ours else "",
            running=bool(snapshot.processes) and not pod.is_over,
            memory_request=card.limit_stated if is_ours else card.limit,
            memory_limit=card.limit,
            memory_peak=card.peak,
            memory_needed=card.wanted,
            memory_queries=card.free_queries,
            refusals=card.refusals,
            audit_refusals=card.audit_refusals,
            cores_request=card.cores_stated if is_ours else card.cores,
            gpu_seconds=card.busy_seconds,
            active_seconds=card.active_seconds,
            throttled_seconds=card.throttled_seconds,
            audit_delay_seconds=card.audit_delay_seconds,
            started_off=snapshot.started_off,
        )


def from_reports(files: Sequence[BinaryIO]) -> Report:
    """Each file holds what `hamipy report --json` printed, or a list of several such."""
    records: list[Record] = []
    notes: list[str] = []
    number = 0
    for file in files:
        content = file.read(LARGEST + 1)
        if len(content) > LARGEST:
            raise HamipyError(f"{file.name!r} is over {LARGEST >> 20} MiB, which no report is")
        try:
            parsed = json.loads(content)
            for one in parsed if isinstance(parsed, list) else [parsed]:
                records += map(_record, one["slices"])
                notes += map(str, one["notes"])
                number += 1
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise HamipyError(
                f"{file.name!r} is not the output of `hamipy report --json` ({error!r:.80})"
            ) from error
    return Report(f"the reports of {count(number, 'node')}", records, notes)


def _record(given: Any) -> Record:
    if not isinstance(given, dict):
        raise TypeError("a slice is not an object")
    values = {field.name: given.get(field.name, field.default) for field in fields(Record)}
    for field in fields(Record):
        value = values[field.name]
        is_text = isinstance(value, str)
        if is_text != (field.type == "str") or not (is_text or 0 <= value < 2**65):
            raise ValueError(f"{field.name} has a wrong value")
        values[field.name] = int(value) if field.type == "int" else value
    return Record(**values)
