"""The sentences in which every view tells a slice's mode, and how it differs from its spec."""

from __future__ import annotations

from collections.abc import Iterator

from hamipy.slice import Card, Modes, Snapshot
from hamipy.views.text import count, duration, mib

_MEMORY = {
    "audit": "only the kinds of memory that HAMi-core counted are held to the limit",
    "off": "the memory limit is not held",
}
_CORES = {
    "audit": "the core cap is measured and not held",
    "off": "neither the core cap nor priority is held",
}


def mode_note(modes: Modes) -> str:
    """Empty under `enforce`."""
    parts = filter(None, (_MEMORY.get(modes.memory), _CORES.get(modes.cores)))
    return f"The mode is {modes}: {', and '.join(parts)}." if modes != Modes() else ""


def started_off_note(number: int, modes: Modes) -> str:
    if not number:
        return ""
    rest = "are not counted" if set(modes) == {"off"} else "run unlimited until they are restarted"
    return f"Processes that began in the mode off ({number}) {rest}."


def audit_note(refusals: int, delay: float) -> str:
    if not (refusals or delay):
        return ""
    return f"enforce would have refused {count(refusals, 'request')}, and added {duration(delay)}"


def moves(card: Card) -> Iterator[str]:
    """What `hamipy set` has changed."""
    if card.limit != card.limit_stated:
        yield f"memory set from {mib(card.limit_stated) if card.limit_stated else 'no limit'}"
    if card.cores != card.cores_stated:
        yield f"cap set from {f'{card.cores_stated}%' if card.cores_stated else 'none'}"


def parking_note(snapshot: Snapshot, card: Card) -> str:
    """Empty for a slice that has never been parked."""
    wakes, seconds = snapshot.parking.wakes, snapshot.parking.wake_seconds
    parts = {
        f"{mib(card.parked)} parked in host memory": card.parked,
        f"waiting for {mib(card.room_awaited)} of the card": card.room_awaited,
        "a process has lost its memory": any(one.stage == "lost" for one in snapshot.processes),
        f"the latest wake-up took {duration(seconds)}": wakes,
    }
    return "; ".join(text for text, holds in parts.items() if holds)
