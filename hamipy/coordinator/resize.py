"""Changing a running slice's limits and modes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from hamipy.errors import HamipyError
from hamipy.slice import CacheFile, Card, Snapshot
from hamipy.slice.modes import ModeChoice


def change_modes(file: CacheFile, choice: ModeChoice) -> list[str]:
    before = file.read(details=False)
    file.choose_modes(choice)
    after = file.read(details=False)
    lines = [f"mode {before.modes} -> {after.modes}"]
    if after.started_off and set(after.modes) != {"off"}:
        lines.append(
            f"  processes that began under off stay so until restarted: {after.started_off}"
        )
    if after.library == "0.1.0" and set(after.modes) != {"enforce"}:
        lines.append("  processes of release 0.1.0 know no modes, and are held as before")
    if after.modes.memory == "enforce" != before.modes.memory:
        lines += filter(None, map(_over_limit, after.cards))
    return lines


def _over_limit(card: Card) -> str:
    if not 0 < card.limit < card.used:
        return ""
    return (
        f"  {_size(card.used)} is in use, and nothing is freed: new allocations are refused "
        f"until use falls below {_size(card.limit + card.grace)}"
    )


def resize(
    file: CacheFile,
    *,
    memory: int | None,
    cores: int | None,
    devices: Sequence[str] = (),
    numbers: Mapping[int, int] | None = None,
) -> list[str]:
    """Change the chosen cards, or none of them, and say what that means for each.

    `numbers` gives a card's index where that differs from its entry in the file.
    """
    before = file.read(details=False)
    shown = {card.index: card.index for card in before.cards} | dict(numbers or {})
    if before.format != "hamipy":
        raise HamipyError(f"{str(file.path)!r} is HAMi-core's, and only hamipy's can be resized")
    cards = _choose(file.path, before, devices, shown)
    for card in cards:
        _check_ceilings(card, shown[card.index], memory, cores)
    for card in cards:
        file.resize(card.index, memory=memory, cores=cores)
    after = file.read(details=False)
    now = {card.index: card for card in after.cards}
    return [
        line
        for old in cards
        for line in _describe(after, shown[old.index], old, now.get(old.index, old), memory, cores)
    ]


def _choose(
    path: Path, snapshot: Snapshot, devices: Sequence[str], shown: Mapping[int, int]
) -> list[Card]:
    cards = [card for card in snapshot.cards if not card.denied]
    if not cards:
        raise HamipyError(f"{str(path)!r} names no card yet: wait for the slice's first CUDA call")
    chosen = {}
    for device in devices:
        wanted = device.strip().lower()
        matches = [
            card
            for card in cards
            if wanted == str(shown[card.index])
            or (len(wanted) > len("gpu-") and card.uuid.lower().startswith(wanted))
        ]
        if len(matches) != 1:
            known = ", ".join(f"{shown[card.index]} ({card.uuid})" for card in cards)
            raise HamipyError(
                f"--device={device!r} does not name one of the slice's cards: {known}"
            )
        chosen[matches[0].index] = matches[0]
    return list(chosen.values()) or cards


def _check_ceilings(card: Card, number: int, memory: int | None, cores: int | None) -> None:
    for asked, ceiling, shown in (
        (memory, card.limit_ceiling, _size(card.limit_ceiling)),
        (cores, card.cores_ceiling, f"{card.cores_ceiling}% of the cores"),
    ):
        if asked is not None and ceiling and not 0 < asked <= ceiling:
            raise HamipyError(
                f"the slice's operator file, /etc/hamipy/limits, allows at most {shown} on card "
                f"{number}; nothing was changed"
            )


def _describe(
    snapshot: Snapshot, number: int, old: Card, new: Card, memory: int | None, cores: int | None
) -> list[str]:
    changes: list[str] = []
    notes: list[str] = []
    if memory is not None:
        changes.append(f"memory {_size(old.limit)} -> {_size(new.limit)}")
        notes += filter(None, [_over_limit(new)] if snapshot.modes.memory == "enforce" else [])
    if cores is not None:
        changes.append(f"cores {_percent(old.cores)} -> {_percent(new.cores)}")
        if new.cores and snapshot.policy == "disable":
            notes.append("  the core limit has no effect: GPU_CORE_UTILIZATION_POLICY is disable")
        elif new.cores and snapshot.modes.cores != "enforce":
            notes.append(f"  the core limit has no effect in the mode {snapshot.modes.cores}")
        elif new.cores and snapshot.policy == "default" and not snapshot.switch_on:
            notes.append("  the core limit applies once another slice is busy on the card")
    return [f"card {number} ({new.uuid}): {', '.join(changes)}", *notes]


def _size(size: int) -> str:
    if not size:
        return "no limit"
    return f"{-(-size // 2**20)} MiB" if size >= 2**20 else f"{size} bytes"


def _percent(cores: int) -> str:
    return f"{cores}%" if cores else "no limit"
