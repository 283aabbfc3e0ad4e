"""Holding a manifest to table.yaml, so that no field is dropped in silence."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from hamipy.queues.manifests.documents import LOADER
from hamipy.queues.manifests.fields import Field
from hamipy.queues.resources import suggestion

_NOUNS = dict.fromkeys(("Resources", "Caps", "Guarantee"), "resource")


class Row(NamedTuple):
    name: str
    verdict: str
    text: str = ""
    inner: str = ""


@functools.cache
def _table() -> Any:
    return yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), LOADER)


@functools.cache
def rows(part: str) -> dict[str, Row]:
    found, entries = {}, dict(_table()[part])
    inherited = rows(entries.pop("like")) if "like" in entries else {}
    for verdict, lines in entries.items():
        for names, _, text in (line.partition(" | ") for line in lines):
            for name, _, inner in (word.partition(":") for word in names.split()):
                found[name] = Row(name, verdict, text, inner)
    return found | {name: row for name, row in inherited.items() if name not in found}


def judge(part: str, name: str, field: Field, noun: str, *, empty: bool = False) -> Row | None:
    """The row of a name that is honoured. Any other is remarked on, unless its value is `empty`."""
    known = rows(part)
    matches = (row for row in known.values() if fnmatchcase(name, row.name))
    row = known.get(name) or next(matches, Row("", "refused"))
    if row.verdict == "honoured":
        return row
    hint = "" if name in known else suggestion(name, (n for n in known if "*" not in n))
    if row.verdict == "refused" and not row.text:
        usable = (n for n in known if known[n].verdict == "honoured")
        field.fail(f"unknown {noun}{hint or '; use one of ' + ', '.join(usable)}")
    if row.verdict == "refused" and not empty:
        field.fail(f"is not supported; {row.text}{hint}")
    if not empty:
        field.notice(f"is ignored, since {row.text or 'it has no meaning on one machine'}{hint}")
    return None


def check(document: Field, part: str) -> list[Field]:
    """Judge every field. Gives the honoured ones, which the readers are to look at."""
    return list(_walk(replace(document, seen=set()), part))


def _walk(field: Field, part: str) -> Iterator[Field]:
    for name, member in field.entries():
        noun, empty = _NOUNS.get(part, "or unsupported field"), member.value in (None, [], {})
        if not (row := judge(part, name, member, noun, empty=empty)) or empty or row.name == "*":
            continue
        if not row.inner:
            yield member
        elif isinstance(member.value, list):
            yield from (inner for item in member.items() for inner in _walk(item, row.inner))
        else:
            yield from _walk(member, row.inner)
