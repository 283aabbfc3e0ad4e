"""nvidia-smi's output for scripts: `-L`, `--query-gpu` and `--query-compute-apps`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from ctypes import c_float

from hamipy.errors import HamipyError
from hamipy.nvml import ask
from hamipy.views.fields import APP_FIELDS, GPU_FIELDS, Field, Row
from hamipy.views.model import SliceView
from hamipy.views.text import MIB, csv_cell, printable

_TABLES = {"gpu": GPU_FIELDS, "compute-apps": APP_FIELDS}


class UnknownQuery(HamipyError):
    """A field or a format that a newer nvidia-smi may have."""


def _words(text: str) -> list[str]:
    return [word.strip().lower() for word in text.split(",") if word.strip()]


def _heading(field: Field) -> str:
    return field.names.split()[0] + (f" [{field.unit}]" if field.unit else "")


def _fields(kind: str, text: str) -> Iterator[Field]:
    known = {name: field for field in _TABLES[kind] for name in field.names.lower().split()}
    for name in _words(text) or [""]:
        if name not in known:
            from difflib import get_close_matches

            meant = "".join(f"did you mean {one}? " for one in get_close_matches(name, known, n=1))
            hint = f"{meant}--help-query-{kind} lists them"
            raise UnknownQuery(f"there is no field {name!r} to query ({hint})")
        yield known[name]


class Query:
    def __init__(self, kind: str, fields: str, form: str, environment: Mapping[str, str]) -> None:
        """`kind` is what follows `--query-`."""
        self._fields, self._environment = list(_fields(kind, fields)), environment
        flags = set(_words(form))
        if "csv" not in flags or flags - {"csv", "noheader", "nounits"}:
            raise UnknownQuery(f"--format is {form!r}, and must be csv[,noheader][,nounits]")
        self._apps, self._units = kind != "gpu", "nounits" not in flags
        self._header_due = "noheader" not in flags

    def lines(self, view: SliceView) -> Iterator[str]:
        """The header comes once, however often this is called."""
        if self._header_due:
            self._header_due = False
            yield ", ".join(map(_heading, self._fields))
        questions = list({one for field in self._fields for one in field.questions})
        # A card that only a cache file names has no name, and its index is not NVML's.
        indices = [card.info.index for card in view.cards if card.info.name]
        answers = ask(self._environment, indices, questions)
        for card in view.cards:
            row = Row(view, card, answers[card.info.index] if card.info.name else {})
            rows = [row._replace(process=one) for one in card.processes] if self._apps else [row]
            for row in rows:
                yield ", ".join(self._cell(field, row) for field in self._fields)

    def _cell(self, field: Field, row: Row) -> str:
        value = field.read(row)
        if value is None or value == "":
            return "[N/A]"
        if isinstance(value, str):
            return csv_cell(value)
        watts = f"{c_float(value / 1000).value:.2f}"  # nvidia-smi rounds from single precision
        number = {"MiB": value // MIB, "W": watts}.get(field.unit, value)
        return f"{number} {field.unit}" if field.unit and self._units else str(number)


def help_lines(kind: str) -> Iterator[str]:
    """Laid out as nvidia-smi's list is, because exporters read their fields from that."""
    yield f"The fields of --query-{kind}. One that cannot be answered is printed as [N/A]."
    for field in _TABLES[kind]:
        calls = " and ".join(question.call for question in field.questions)
        yield ""
        yield " or ".join(f'"{name}"' for name in dict.fromkeys(field.names.split()))
        yield f"Headed {_heading(field)}." + f" It comes from {calls}." * bool(calls)


def list_lines(view: SliceView) -> Iterator[str]:
    for info in (card.info for card in view.cards):
        yield printable(f"GPU {info.index}: {info.name or 'N/A'} (UUID: {info.uuid})")
