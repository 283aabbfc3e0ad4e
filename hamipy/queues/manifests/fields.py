"""A place in a manifest, which knows its file and path for messages."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from hamipy.queues.model import QueueError
from hamipy.queues.resources import parse_amount, suggestion

_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class ManifestError(QueueError):
    """A manifest cannot be read or used."""


@dataclass(frozen=True, slots=True)
class Field:
    value: Any
    source: str
    notices: list[str]
    """Shared by all the fields of one `apply`."""
    path: str = ""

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
        return Field(self._mapping().get(key), self.source, self.notices, path)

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
            Field(value, self.source, self.notices, f"{self.path}[{n}]")
            for n, value in enumerate(self.value or ())
        ]

    def allow(
        self, used: str, ignored: str = "", refused: Mapping[str, str] | None = None
    ) -> Field:
        """Check the keys against lists of words. `refused` says what to do instead of a key."""
        for key, field in self.entries():
            if key in used.split():
                continue
            if key in ignored.split():
                if field.value not in (None, [], {}):
                    field.notice("has no meaning on one machine, and is ignored")
            elif refused and key in refused:
                if field.value not in (None, [], {}):
                    field.fail(f"is not supported; {refused[key]}")
            else:
                known = [*used.split(), *ignored.split(), *(refused or ())]
                field.fail("unknown or unsupported field" + suggestion(key, known))
        return self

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

    def amount(self, resource: str) -> int:
        try:
            return parse_amount(resource, self.text())
        except ValueError as error:
            self.fail(str(error))

    def texts(self) -> dict[str, str]:
        return {key: field.text("") for key, field in self.entries()}
