"""Calling csrc/slice."""

from collections.abc import Callable
from typing import Any

from hamipy._native import ffi


def text(characters: Any) -> str:
    decoded: str = ffi.string(characters).decode(errors="replace")
    return decoded


def call(function: Any, *arguments: Any, failure: Callable[[str], Exception]) -> None:
    error = ffi.new("struct hs_error *")
    if function(*arguments, error) != 0:
        raise failure(text(error.text))


def strings(values: list[bytes]) -> list[Any]:
    """A list that cffi passes as a NULL-terminated `char **`."""
    return [*(ffi.new("char[]", value) for value in values), ffi.NULL]
