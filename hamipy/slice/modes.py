"""The modes as people write them, and who may change one."""

from __future__ import annotations

from collections.abc import Mapping

from hamipy._native import lib
from hamipy.slice.cache import orders_of
from hamipy.slice.config import LimitError, load_config
from hamipy.slice.model import Mode, Modes

ModeChoice = dict[str, Mode | None]
"""For `memory`, `cores` or both. None gives that limit back to the node's mode."""

_WORDS: dict[str, Mode | None] = {"enforce": "enforce", "audit": "audit", "off": "off"}


def parse_modes(text: str, name: str = "--mode", *, may_inherit: bool = False) -> ModeChoice:
    """`audit` is for both limits; `memory=audit,cores=off` is for those that it names."""
    words = _WORDS | ({"inherit": None} if may_inherit else {})
    choice: ModeChoice = {}
    for part in text.lower().split(","):
        limit, _, word = (piece.strip() for piece in part.rpartition("="))
        if word not in words or limit not in ("", *Modes._fields):
            raise LimitError(
                f"{name}={text!r}: write one of {', '.join(words)}, or one for each limit, "
                "like memory=audit,cores=off"
            )
        choice |= dict.fromkeys([limit] if limit else Modes._fields, words[word])
    return choice


def container_modes() -> Modes:
    """By the node's orders, which hold even where no limit can be read."""
    return orders_of(lib.hs_orders_find(b"", b"")).modes


def is_inside_slice(environment: Mapping[str, str] | None = None) -> bool:
    try:
        configs = load_config(environment)
    except LimitError:  # there are limits, though they cannot be read
        return True
    # A file that was merely found proves nothing: under KAI any tenant can leave one on the node.
    return bool(lib.hs_is_injected(b"")) or any(
        one.is_slice and (one.origin != "search" or any(one.memory + one.cores)) for one in configs
    )


def refuse_loosening(choice: ModeChoice, environment: Mapping[str, str] | None = None) -> None:
    """Even a tightening to `audit` is refused, since it would outrank the node's next `enforce`."""
    if set(choice.values()) - {"enforce"} and is_inside_slice(environment):
        raise LimitError(
            "inside a slice the only mode that can be set is enforce: ask the operator, who can "
            "run `kubectl hamipy set POD --mode ...`, or `hamipy set` on the node"
        )
