"""The checks, in the order in which they run, and choosing among them."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches

from hamipy.probe.checks import compute, implicit, injection, memory, neighbours, sharing, views
from hamipy.probe.checks.base import Check
from hamipy.probe.model import ProbeError

__all__ = ["Check", "list_checks"]

_GROUPS = (injection, views, memory, implicit, sharing, neighbours, compute)
_ALL: tuple[Check, ...] = tuple(check for group in _GROUPS for check in group.CHECKS)


def list_checks(
    only: Iterable[str] = (), skip: Iterable[str] = (), *, quick: bool = False
) -> list[Check]:
    """Every check, or those chosen by group or name. `only` outranks `quick`."""
    wanted = _named(only) or {check.name for check in _ALL if check.quick or not quick}
    wanted -= _named(skip)
    return [check for check in _ALL if check.name in wanted]


def _named(words: Iterable[str]) -> set[str]:
    names: set[str] = set()
    text = words if isinstance(words, str) else ",".join(words)
    for word in text.lower().replace(",", " ").split():
        matches = {check.name for check in _ALL if word in (check.name, check.group)}
        if not matches:
            known = [name for check in _ALL for name in (check.group, check.name)]
            near = [n for n in known if n.endswith(f".{word}")] or get_close_matches(word, known, 1)
            hint = f"did you mean {near[0]}?" if near else "see `hamipy probe --list`"
            raise ProbeError(f"there is no check or group {word!r}: {hint}")
        names |= matches
    return names
