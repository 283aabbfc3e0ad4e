"""A place in a manifest, which knows its file and path for messages."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from hamipy.duration import duration
from hamipy.queues.model import QueueError
from hamipy.queues.resources import parse_amount

_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")
_FLAGS = dict.fromkeys(("true", "t", "1", "yes", "on"), True)
_FLAGS |= dict.fromkeys(("false", "f", "0", "no", "off"), False)


class ManifestError(QueueError):
    """A manifest cannot be read or used."""


@dataclass(frozen=True, slots=True)
class Field:
    value: Any
    source: str
    notices: list[str]
    """Shared by all the fields of one `apply`."""
    path: str = ""
    seen: set[str] = field(default_factory=set)
    """The paths in its document that have been looked at."""

    @property
    def given(self) -> bool:
        return self.value is not None

    def _say(self, text: str) -> str:
        line = ": ".join(filter(None, (self.source, self.path, text)))
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)

    def fail(self, text: str) -> NoReturn:
        raise ManifestError(self._say(text))

    def notice(self, text: str) -> None:
        self.notices.append(self._say(text))

    def __getitem__(self, key: str) -> Field:
        step = key[:100] if re.fullmatch(r"\w+", key) else f"[{key[:100]}]"
        path = f"{self.path}.{step}" if self.path and step[0] != "[" else self.path + step
        self.seen.add(path)
        return Field(self._mapping().get(key), self.source, self.notices, path, self.seen)

    def _mapping(self) -> Mapping[str, Any]:
        if not isinstance(self.value, dict | None):
            self.fail(f"expected a mapping, not {self._shown()}")
        return self.value or {}

    def _shown(self) -> str:
        shapes: dict[type, str] = {dict: "a mapping", list: "a list"}
        return shapes.get(type(self.value)) or repr(self.value)[:60]

    def entries(self) -> Iterator[tuple[str, Field]]:
        return ((key, self[key]) for key in self._mapping())

    def items(self) -> list[Field]:
        if not isinstance(self.value, list | None):
            self.fail(f"expected a list, not {self._shown()}")
        return [
            Field(value, self.source, self.notices, f"{self.path}[{n}]", self.seen)
            for n, value in enumerate(self.value or ())
        ]

    def named(self, name: str) -> Field:
        """The same place, for a message about a name in it."""
        return replace(self, path=f"{self.path} ({name[:100]})")

    def text(self, default: str | None = None) -> str:
        if self.value is None:
            return self.fail("is required") if default is None else default
        if isinstance(self.value, dict | list):
            self.fail(f"expected text, not {self._shown()}")
        text = str(self.value).lower() if isinstance(self.value, bool) else str(self.value)
        if re.search("[\0\ud800-\udc7f\udd00-\udfff]", text):
            self.fail("holds a NUL or half a surrogate pair")
        return text

    def name(self, default: str | None = None) -> str:
        text = self.text(default) or default or ""
        if not _NAME.fullmatch(text):
            self.fail(f"{text[:70]!r} is not a name: use up to 63 of a-z, 0-9, '-' and '.'")
        return text

    def choice(self, choices: Collection[str], default: str | None = None) -> str:
        text = self.text(default)
        if text not in choices:
            self.fail(f"{text[:60]!r} is not supported; use one of {', '.join(choices)}")
        return text

    def integer(self, default: int | None = None, low: int = 0, high: int = 2**31 - 1) -> int:
        if self.value is None and default is not None:
            return default
        match = re.fullmatch(r"([-+]?(?:0|[1-9][0-9]{0,17}))(\.0*)?", self.text().strip())
        if not match or not low <= int(match[1]) <= high:
            self.fail(f"expected a whole number from {low} to {high}, not {self._shown()}")
        return int(match[1])

    def flag(self, default: bool) -> bool:
        text = self.text(str(default)).strip().lower()
        if text not in _FLAGS:
            self.fail(f"expected true or false, not {self._shown()}")
        return _FLAGS[text]

    def amount(self, resource: str, default: str | None = None) -> int:
        try:
            return parse_amount(resource, self.text(default))
        except ValueError as error:
            self.fail(str(error))

    def seconds(self) -> float:
        try:
            return duration(self.text("0"))
        except ValueError as error:
            self.notice(f"is ignored, as in Volcano: {error}")
            return 0

    def texts(self) -> dict[str, str]:
        """The entries, which do not count as looked at."""
        return {key: entry.text("") for key, entry in replace(self, seen=set()).entries()}
