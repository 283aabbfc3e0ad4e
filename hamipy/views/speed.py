"""Why a slice is slow, from two readings of it and of its neighbours."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from hamipy.slice import Card, Snapshot
from hamipy.views.gather import cards_or_none
from hamipy.views.terms import parking_note
from hamipy.views.text import duration, wrap

Reason = Literal["cap", "priority", "neighbours", "idle", "full speed", "unknown", "parked"]

WINDOW = 1.0
_NOTICEABLE = 5
"""Percent of the window."""
_FULL = 80
_HEADLINES: dict[Reason, str] = {
    "cap": "held by its cap",
    "priority": "paused for a higher priority",
    "neighbours": "sharing the card",
    "idle": "not asking for the GPU",
    "full speed": "nothing holds it",
    "parked": "parked, or waiting for room",
    "unknown": "not measured",
}


class Reading(NamedTuple):
    own: Snapshot
    others: Mapping[str, Snapshot] | None
    """By name. None inside a slice, from where they cannot be seen."""


class Neighbour(NamedTuple):
    name: str
    priority: int | None
    share: int


class Speed(NamedTuple):
    """Shares are percentages of the window."""

    card: int
    reason: Reason
    share: int
    cap: int
    held: int
    neighbours: tuple[Neighbour, ...]
    text: str
    mend: str

    def render(self) -> str:
        lines = [f"Speed on card {self.card}: {_HEADLINES[self.reason]}"]
        parts = {"Cause": self.text, "Mend": self.mend}
        return "\n".join(lines + [wrap(text, " " * 10, f"  {n:<8}") for n, text in parts.items()])


def measure_speed(read: Callable[[], Reading], environment: Mapping[str, str]) -> list[Speed]:
    """It takes a second, unless the slice has no live process."""
    before, start = read(), time.monotonic()
    if not before.own.processes:
        return []
    time.sleep(WINDOW)
    after, seconds = read(), time.monotonic() - start
    whole = {card.uuid: card.utilization for card in cards_or_none(environment)}
    cards = [card for card in after.own.cards if not card.denied]
    return [
        _judge(before, after, card, seconds, whole.get(card.uuid) or 0)
        for card in [card for card in cards if card.used or card.parked] or cards[:1]
    ]


def _entry(snapshot: Snapshot | None, uuid: str) -> Card | None:
    return next((card for card in snapshot.cards if card.uuid == uuid), None) if snapshot else None


def _percent(part: float, seconds: float) -> int:
    return round(min(max(100 * part / seconds, 0), 100))


def _neighbours(before: Reading, after: Reading, uuid: str, seconds: float) -> Iterator[Neighbour]:
    for name, snapshot in (after.others or {}).items():
        if card := _entry(snapshot, uuid):
            earlier = _entry((before.others or {}).get(name), uuid) or card
            share = _percent(card.busy_seconds - earlier.busy_seconds, seconds)
            if share := share if snapshot.format == "hamipy" else card.utilization:
                yield Neighbour(name, snapshot.priority, share)


def _listed(neighbours: Sequence[Neighbour]) -> str:
    return ", ".join(
        f"{one.name} ({'' if one.priority is None else f'priority {one.priority}, '}{one.share}%)"
        for one in neighbours[:5]
    ) + (f" and {len(neighbours) - 5} more" if neighbours[5:] else "")


def _judge(before: Reading, after: Reading, card: Card, seconds: float, whole: int) -> Speed:
    own, earlier = after.own, _entry(before.own, card.uuid) or card
    share = _percent(card.busy_seconds - earlier.busy_seconds, seconds)
    held = _percent(card.throttled_seconds - earlier.throttled_seconds, seconds)
    others = sorted(_neighbours(before, after, card.uuid, seconds), key=lambda one: -one.share)
    unexplained = whole - share - sum(one.share for one in others)
    if unexplained > 3 * _NOTICEABLE:  # NVML's figure is for another moment
        who = "other users of the card" if after.others is None else "processes in no slice"
        others.append(Neighbour(who, None, unexplained))
    cap = card.cores_lent or card.cores
    reason, text, mend = _diagnose(own, card, share, held, others)
    if note := parking_note(own, card):
        text += f" Parking: {note}."
    if own.parking.refusal:
        text += f" It refused the last order to park: {own.parking.refusal}."
    if after.others is None and reason in ("priority", "neighbours"):
        mend += " `kubectl hamipy why POD`, or `hamipy why --pod` on the node, names the others."
    return Speed(card.index, reason, share, cap, held, tuple(others), text, mend)


def _diagnose(
    own: Snapshot, card: Card, share: int, held: int, others: Sequence[Neighbour]
) -> tuple[Reason, str, str]:
    got = f"It had {share}% of the card in the last second"
    idle_for = time.monotonic() - card.active_at if card.active_at else math.inf
    is_asking = idle_for < WINDOW
    is_full = share + sum(one.share for one in others) >= _FULL
    higher = [one for one in others if one.priority is None or one.priority < own.priority]
    if own.started_off == len(own.processes):
        text = "Its processes began in the mode off, so nothing holds them or measures them."
        return "unknown", text, "Restart them in another mode to get figures."
    if card.room_awaited:
        mend = "Free some of the card: `hamipy smi --node` shows who has it."
        return "parked", "A CUDA call waits, since the card is full.", mend
    if card.parked and not card.used:
        mend = "`hamipy resume` wakes it now. Without HAMIPY_PARK it is never parked."
        return "parked", "Its next CUDA call will wait for its memory to come back.", mend
    if own.blocked or (own.yields and is_asking and sum(n.share for n in higher) > _NOTICEABLE):
        whom = _listed(higher) or f"a slice with a priority below {own.priority}"
        text = f"{got}. Its priority is {own.priority}, so its launches wait for {whom}."
        mend = "Give it a lower CUDA_TASK_PRIORITY, which is more important, or another card."
        return "priority", text, mend
    if held > _NOTICEABLE:
        text = (
            f"{got}, against a cap of {card.cores_lent or card.cores}%, and its launches waited "
            f"for {held}% of that time."
        )
        mend = "Ask for more cores, or raise them now with `hamipy set --cores N`."
        return "cap", text, mend + " `--lend` would give it idle time." * (own.policy == "default")
    if is_asking and is_full and sum(one.share for one in others) > 2 * _NOTICEABLE:
        text = f"{got}, and took turns with {_listed(others)}."
        return "neighbours", text, "Move one of them, cap the others, or raise its priority."
    if share >= _FULL:
        return "full speed", f"{got}.", "Only a faster card, or less work, would help."
    text = f"{got}, and nothing held it back: it spends the rest outside the GPU."
    if not is_asking:
        since = f"for {duration(idle_for)}" if card.active_at else "yet"
        text = f"It has put no work on the card {since}."
    return "idle", text, "Look at the program's CPU, its data loading and its network."
