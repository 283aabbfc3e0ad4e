"""nvidia-smi's output for scripts: `-L`, `--query-gpu` and `--query-compute-apps`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from hamipy.errors import HamipyError
from hamipy.views.model import CardView, ProcessView, SliceView
from hamipy.views.text import MIB, printable


class _Row(NamedTuple):
    view: SliceView
    card: CardView
    process: ProcessView = ProcessView(0, "", "", None, None)


class _Field(NamedTuple):
    names: str
    """The header's name, then the others that nvidia-smi accepts."""
    read: Callable[[_Row], int | str | None]
    unit: str = ""


def _reserved(card: CardView) -> int | None:
    return 0 if card.limit else card.info.reserved


def _bandwidth(row: _Row) -> int | None:
    return None if row.view.cache else row.card.info.memory_utilization  # not measured by slice


_TIME = _Field("timestamp", lambda _: datetime.now().strftime("%Y/%m/%d %H:%M:%S.%f")[:-3])
GPU_FIELDS = (
    _TIME,
    _Field("driver_version", lambda row: row.card.info.driver_version),
    _Field("count", lambda row: len(row.view.cards) + row.view.left_out),
    _Field("index", lambda row: row.card.info.index),
    _Field("name gpu_name", lambda row: row.card.info.name),
    _Field("uuid gpu_uuid", lambda row: row.card.info.uuid),
    _Field("pci.bus_id gpu_bus_id", lambda row: row.card.info.bus_id),
    _Field("memory.total", lambda row: row.card.total, "MiB"),
    _Field("memory.reserved", lambda row: _reserved(row.card), "MiB"),
    _Field("memory.used", lambda row: row.card.used, "MiB"),
    _Field("memory.free", lambda row: row.card.free, "MiB"),
    _Field("utilization.gpu", lambda row: row.card.utilization, "%"),
    _Field("utilization.memory", _bandwidth, "%"),
    _Field("temperature.gpu", lambda row: row.card.info.temperature),
)
APP_FIELDS = (
    _TIME,
    _Field("gpu_name", lambda row: row.card.info.name),
    _Field("gpu_bus_id", lambda row: row.card.info.bus_id),
    _Field("gpu_uuid", lambda row: row.card.info.uuid),
    _Field("pid", lambda row: row.process.pid),
    _Field("process_name name", lambda row: row.process.name),
    _Field("used_gpu_memory used_memory", lambda row: row.process.used, "MiB"),
)


def _words(text: str) -> list[str]:
    return [word.strip().lower() for word in text.split(",")]


class Query:
    def __init__(self, fields: str, form: str, *, apps: bool) -> None:
        table = APP_FIELDS if apps else GPU_FIELDS
        known = {name: field for field in table for name in field.names.split()}
        for name in _words(fields):
            if name not in known:
                names = ", ".join(field.names.split()[0] for field in table)
                raise HamipyError(f"there is no field {name!r} to query. The fields are: {names}")
        flags = set(_words(form))
        if "csv" not in flags or flags - {"csv", "noheader", "nounits"}:
            raise HamipyError(f"--format is {form!r}, and must be csv[,noheader][,nounits]")
        self._fields = [known[name] for name in _words(fields)]
        self._apps, self._units = apps, "nounits" not in flags
        self._header_due = "noheader" not in flags

    def lines(self, view: SliceView) -> Iterator[str]:
        """The header comes once, however often this is called."""
        if self._header_due:
            self._header_due = False
            yield ", ".join(
                field.names.split()[0] + (f" [{field.unit}]" if field.unit else "")
                for field in self._fields
            )
        rows = [_Row(view, card) for card in view.cards]
        if self._apps:
            rows = [row._replace(process=one) for row in rows for one in row.card.processes]
        for row in rows:
            yield ", ".join(self._cell(field, row) for field in self._fields)

    def _cell(self, field: _Field, row: _Row) -> str:
        value = field.read(row)
        if value is None or value == "":
            return "[N/A]"
        if isinstance(value, str):
            # Scripts split at commas, and know nothing of quotes.
            return printable(value).replace(",", "?").replace('"', "?")
        number = value // MIB if field.unit == "MiB" else value
        return f"{number} {field.unit}" if field.unit and self._units else str(number)


def list_lines(view: SliceView) -> Iterator[str]:
    for info in (card.info for card in view.cards):
        yield printable(f"GPU {info.index}: {info.name or 'N/A'} (UUID: {info.uuid})")
