"""From files to plain data, within limits."""

from __future__ import annotations

import codecs
import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from hamipy.queues.manifests.fields import Field, ManifestError

MAX_BYTES = 2 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000
MAX_EXPANDED_BYTES = 4 * MAX_BYTES

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_PLAIN = {"": None, "~": None, "null": None, "Null": None, "NULL": None}
_TAGS = [None, "!", *(f"tag:yaml.org,2002:{t}" for t in ("str", "int", "float", "bool"))]


def read_paths(paths: Iterable[str]) -> list[Field]:
    """The documents of files, of the manifests in folders, and of `-`."""
    notices: list[str] = []
    documents = []
    for path in paths:
        for source, data in _contents(path):
            documents += load_documents(data, source, notices)
    if not documents:
        raise ManifestError(f"{', '.join(paths)}: no manifest found")
    return documents


def _contents(path: str) -> Iterator[tuple[str, bytes]]:
    if path == "-":
        yield "<stdin>", sys.stdin.buffer.read(MAX_BYTES + 1)
        return
    if not path:  # pathlib would read it as the present folder
        raise ManifestError("-f is empty: name a file, a folder, or - for standard input")
    files = [Path(path)]
    try:
        if files[0].is_dir():
            listed = (f for f in files[0].iterdir() if f.is_file() and not f.name.startswith("."))
            files = sorted(f for f in listed if f.suffix.lower() in (".yaml", ".yml", ".json"))
        for file in files:
            with file.open("rb") as stream:
                yield str(file), stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ManifestError(f"{error.filename or path}: {error.strerror}") from error


def load_documents(data: bytes, source: str, notices: list[str]) -> list[Field]:
    try:
        text = _decode(data)
        values = _from_json(text) or _from_yaml(text)
        _measure(values)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, (error.problem, error.context)))
        # Quoted, so that a tab or a no-break space shows.
        near = "\n".join(row[:60] for row in text.split("\n")[max(0, line - 2) : line])
        raise ManifestError(f"{source}: line {line}: {problem}, near {near!r}") from error
    except (ValueError, yaml.YAMLError) as error:
        raise ManifestError(f"{source}: {' '.join(str(error).split())}") from error
    return [
        document
        for value in values
        if value is not None
        for document in _unwrap(Field(value, source, notices))
    ]


def _unwrap(document: Field) -> list[Field]:
    if isinstance(document.value, list):
        return document.items()
    return document["items"].items() if document["kind"].value == "List" else [document]


def _decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise ValueError(f"is larger than {MAX_BYTES >> 20} MiB")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from error
    # Files joined with `cat` keep a mark each.
    return text.replace("\n\ufeff", "\n")


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key[:60]!r} is given twice")
        mapping[key] = value
    return mapping


def _from_json(text: str) -> list[Any]:
    """One value after another, or nothing if the text is not JSON."""
    decoder = json.JSONDecoder(parse_float=str, parse_constant=str, object_pairs_hook=_unique)
    values, position, space = [], 0, re.compile(r"\s*")
    while (position := space.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, position = decoder.raw_decode(text, position)
        except RecursionError:
            raise ValueError(f"nests deeper than {MAX_DEPTH} levels") from None
        except json.JSONDecodeError:
            return []
        values.append(value)
    return values


def _from_yaml(text: str) -> list[Any]:
    """Built from the parser's events, so that a limit stops it early and `010` stays text."""
    stack: list[tuple[Any, list[Any]]] = [(None, [])]
    anchors: dict[str, Any] = {}
    for count, event in enumerate(yaml.parse(text, LOADER)):
        try:
            _check_limits(len(stack) - 1, count // 2, 0)
            _build(event, stack, anchors)
        except ValueError as error:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise ValueError(f"line {line}: {error}") from None
    return stack[0][1]


def _build(event: Any, stack: list[tuple[Any, list[Any]]], anchors: dict[str, Any]) -> None:
    if isinstance(event, yaml.CollectionStartEvent):
        stack.append((event, []))
        return
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise ValueError(f"the alias *{event.anchor} has no anchor before it")
        stack[-1][1].append(anchors[event.anchor])
        return
    if isinstance(event, yaml.ScalarEvent):
        value = _scalar(event)
    elif isinstance(event, yaml.CollectionEndEvent):
        event, members = stack.pop()
        value = _mapping(members) if isinstance(event, yaml.MappingStartEvent) else members
    else:
        return
    if event.anchor:
        anchors[event.anchor] = value
    stack[-1][1].append(value)


def _scalar(event: Any) -> Any:
    """Only what can be written back exactly becomes a number or a flag."""
    if event.tag not in _TAGS:
        raise ValueError(f"the tag {event.tag} is not supported")
    text: str = event.value
    if not event.implicit[0]:
        return text
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        return int(text)
    return text == "true" if text in ("true", "false") else _PLAIN.get(text, text)


def _mapping(members: list[Any]) -> dict[str, Any]:
    if any(isinstance(key, dict | list) for key in members[::2]):
        raise ValueError("a key must be text; is a template such as {{ name }} left unfilled?")
    mapping = _unique(zip(map(str, members[::2]), members[1::2], strict=True))
    bases = mapping.pop("<<", [])
    for base in bases if isinstance(bases, list) else [bases]:
        if not isinstance(base, dict) or len(base) + len(mapping) > 200:
            raise ValueError("<< takes mappings, of at most 200 keys in all")
        mapping = base | mapping
    return mapping


def _measure(values: list[Any]) -> None:
    """Walk the data as its readers will, with every alias expanded."""
    count = size = 0
    waiting: list[tuple[Any, int]] = [(values, 0)]
    while waiting:
        value, depth = waiting.pop()
        if isinstance(value, dict | list):
            members = [*value, *value.values()] if isinstance(value, dict) else value
            count += len(members)
            size += sum(len(member) for member in members if isinstance(member, str))
            _check_limits(depth, count, size)
            waiting += [(m, depth + 1) for m in members if isinstance(m, dict | list)]


def _check_limits(depth: int, values: int, size: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"nests deeper than {MAX_DEPTH} levels")
    if values > MAX_VALUES or size > MAX_EXPANDED_BYTES:
        raise ValueError(
            f"holds more than {MAX_VALUES} values or {MAX_EXPANDED_BYTES >> 20} MiB of text, "
            "with its aliases expanded"
        )
