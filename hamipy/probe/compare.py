"""Two reports side by side. It needs no driver, and trusts neither file."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from hamipy.probe.model import ProbeError
from hamipy.probe.reports import LABELS
from hamipy.probe.reports.facts import evidence_in, facts_of
from hamipy.probe.schema import VERSION, Comparison, Document, Outcome, Pair, Row
from hamipy.views.text import count

LARGEST = 4 << 20
MOST_ENTRIES = 2000
"""Of results, cards and enforcers together. A whole run on 16 cards has about 600."""
_LONGEST_TEXT = 500


def read_document(path: Path) -> Document:
    name = repr(str(path))
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST + 1)
    except OSError as error:
        raise ProbeError(f"cannot read {name}: {error.strerror}") from error
    if len(content) > LARGEST:
        raise ProbeError(f"{name} is over {LARGEST >> 20} MiB, which no report is")
    try:
        parsed = json.loads(content, parse_int=_integer)  # which takes UTF-16 and a BOM too
        outcome = msgspec.convert(parsed, Outcome)
        if outcome.version != VERSION:
            raise ProbeError(f"{name} has the format {outcome.version}: use a newer hamipy")
        if outcome.verdict == "error":
            raise ProbeError(f"{name} is of a probe that could not run: {_cut(outcome.headline)}")
        document = msgspec.convert(parsed, Document)
        _check_entries(document)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        message = f"{name} is not the output of `hamipy probe --json`: {_cut(reason)}"
        raise ProbeError(message) from error
    return document


def _integer(digits: str) -> int:
    if len(digits) > 20:
        raise ValueError("a number has over 20 digits")
    return int(digits)


def _check_entries(document: Document) -> None:
    rows, cards = document.results, document.cards
    known = document.tested.enforcers if document.tested else ()
    if sum(map(len, (rows, cards, document.enforcers, known))) > MOST_ENTRIES:
        raise ValueError(f"it has over {MOST_ENTRIES} results, cards and enforcers")
    # A second entry would hide the first.
    if len(_by_title(document, several=len(cards) > 1)) < len(rows):
        raise ValueError("it has two results of one check on one card")
    if len({card.index for card in cards}) < len(cards):
        raise ValueError("it has two cards with one index")
    if {row.card for row in rows} - {None, *(card.index for card in cards)}:
        raise ValueError("it has a result on a card that it does not list")


def compare(first: Path, second: Path) -> Comparison:
    a, b = read_document(first), read_document(second)
    warnings = list(_warnings(a, b))
    several = max(len(a.cards), len(b.cards)) > 1
    if several and _indices(a) != _indices(b):
        warnings.append("The cards are paired in order, and numbered from 0.")
        a, b = _renumbered(a), _renumbered(b)
    facts = _facts(*(facts_of(one, numbered=several) | {"verdict": one.headline} for one in (a, b)))
    of_a, of_b = _by_title(a, several), _by_title(b, several)
    checks = [_check(title, of_a.get(title), of_b.get(title)) for title in _merged(of_a, of_b)]
    shared = len(of_a.keys() & of_b.keys())
    alone = len(checks) - shared
    differing = sum(pair.differs for pair in checks) - alone
    headline = f"Results in both reports: {shared - differing} alike, {differing} different."
    headline += f" In only one: {alone}." * bool(alone)
    if a.verdict != b.verdict:
        headline += f" The verdict is {_cut(a.verdict)} for A, and {_cut(b.verdict)} for B."
    return Comparison(
        version=VERSION,
        exit_code=int(bool(differing or alone or a.verdict != b.verdict)),
        headline=headline,
        files=(str(first), str(second)),
        warnings=tuple(warnings),
        facts=facts,
        checks=tuple(checks),
    )


def _warnings(a: Document, b: Document) -> Iterator[str]:
    levels = evidence_in(a), evidence_in(b)
    if levels[0] != levels[1]:
        yield f"The levels of evidence differ: {levels[0]} for A, and {levels[1]} for B."
    elif "unknown" in levels:
        yield "Neither report shows that it ran on a card."
    if len(a.cards) != len(b.cards):
        yield f"A has {count(len(a.cards), 'card')}, and B has {len(b.cards)}."
    pairs = zip(a.cards, b.cards, strict=False)
    if any((one.memory, one.cores) != (other.memory, other.cores) for one, other in pairs):
        yield "The limits differ."
    if a.grace != b.grace or (a.mode and b.mode and a.mode != b.mode):
        yield "The modes or the grace differ."
    if {row.check for row in a.results} != {row.check for row in b.results}:
        yield "The runs made different checks."
    if len({one.tested and one.tested.probe_version for one in (a, b)}) > 1:
        yield "The probes are of different versions, which may judge a check differently."


def _indices(document: Document) -> list[int]:
    return [card.index for card in document.cards]


def _renumbered(document: Document) -> Document:
    """Two pods are seldom given the cards of the same index."""
    places: dict[int | None, int] = {index: n for n, index in enumerate(_indices(document))}
    cards = tuple(replace(card, index=places[card.index]) for card in document.cards)
    rows = tuple(replace(row, card=places.get(row.card)) for row in document.results)
    return replace(document, cards=cards, results=rows)


def _by_title(document: Document, several: bool) -> dict[str, Row]:
    return {
        row.check + f" [card {row.card}]" * (several and row.card is not None): row
        for row in document.results
    }


def _merged(a: Mapping[str, object], b: Mapping[str, object]) -> list[str]:
    """The keys of both, in an order that suits each."""
    keys, place = list(a), 0
    for key in b:
        if key not in a:
            keys.insert(place, key)
        place = keys.index(key) + 1
    return keys


def _facts(a: Mapping[str, str], b: Mapping[str, str]) -> tuple[Pair, ...]:
    return tuple(
        Pair(label, _cut(a.get(label, "")), _cut(b.get(label, "")), a.get(label) != b.get(label))
        for label in _merged(a, b)
    )


def _check(title: str, a: Row | None, b: Row | None) -> Pair:
    left, right = (_cut(f"{LABELS[row.status]}: {row.seen}") if row else "" for row in (a, b))
    return Pair(_cut(title), left, right, not (a and b) or a.status != b.status)


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 3] + "..."
