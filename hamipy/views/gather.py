"""Putting a slice's view together from its files, its variables and NVML."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hamipy.nvml import CardInfo, NvmlError, find_card, list_cards, loaded_enforcer, split_instances
from hamipy.slice import CacheError, Card, Modes, SliceConfig, Snapshot, load_config, read_cache
from hamipy.slice.config import MAX_CARDS
from hamipy.slice.model import MemoryPath, Orders, Policy
from hamipy.views.model import CardView, ProcessView, SliceView, Throttle
from hamipy.views.terms import mode_note, moves, parking_note, started_off_note
from hamipy.views.text import printable, size

_RECENT_SECONDS = 1.5
_COMMAND_MAX = 1024


class _Level(NamedTuple):
    config: SliceConfig
    snapshot: Snapshot | None


def cards_or_none(environment: Mapping[str, str]) -> list[CardInfo]:
    try:
        return split_instances(list_cards(environment))
    except NvmlError:
        return []


def card_numbers(snapshot: Snapshot, environment: Mapping[str, str]) -> dict[int, int]:
    """What each entry of the file is called: NVML's index, on a machine too large to keep to it."""
    infos = cards_or_none(environment)
    known = {info.uuid: info.index for info in infos if len(infos) > MAX_CARDS}
    return {card.index: known.get(card.uuid, card.index) for card in snapshot.cards}


def enforcer_of(snapshot: Snapshot) -> str:
    if snapshot.format == "hamipy":
        return f"hamipy {printable(snapshot.library or '')}".strip()
    return f"HAMi-core ({snapshot.format.removeprefix('hami-')})"


def count_in_use(snapshots: Iterable[Snapshot]) -> list[tuple[str, int]]:
    """How many slices with a live process each enforcer has."""
    return sorted(Counter(enforcer_of(one) for one in snapshots if one.processes).items())


def _idle_seconds(snapshot: Snapshot, card: Card) -> float | None:
    if snapshot.format != "hamipy":
        return (
            max(time.time() - snapshot.last_kernel_time, 0) if snapshot.last_kernel_time else None
        )
    return max(time.monotonic() - card.active_at, 0) if card.active_at else None


def _command_line(pid: int) -> list[str]:
    """Not through psutil, whose import would add a seventh to smi's time."""
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            return [os.fsdecode(word) for word in file.read(_COMMAND_MAX).split(b"\0") if word]
    except OSError:
        return []


def _own_namespace() -> int:
    with suppress(OSError):
        return os.stat("/proc/self/ns/pid").st_ino
    return -1


def _process(
    pid: int,
    name: str,
    near: bool,
    used: int | None,
    busy: int | None,
    path: MemoryPath | None = None,
    parked: int = 0,
) -> ProcessView:
    words = _command_line(pid) if near else []
    name = words[0] if words else name or "N/A"
    return ProcessView(pid, name, " ".join(words) or name, used, busy, path, parked)


def _processes(snapshot: Snapshot, card: Card, *, own: bool) -> tuple[ProcessView, ...]:
    # HAMi-core's files don't say whose pids they hold; those in our own slice's are ours.
    near = (_own_namespace(), 0) if own else (_own_namespace(),)
    return tuple(
        _process(
            one.pid,
            one.name,
            one.pid_namespace in near,
            use.total,
            use.utilization,
            one.memory_path,
            use.parked,
        )
        for one in snapshot.processes
        for use in one.uses
        if use.card == card.index
    )


def _throttle(snapshot: Snapshot, card: Card, policy: Policy) -> tuple[Throttle, str]:
    cap = f"{card.cores}%" + (f", lent up to {card.cores_lent}%" if card.cores_lent else "")
    if card.parked and not card.used:
        return "parked", "it wakes at its next CUDA call"
    if snapshot.blocked:
        return "paused", "launches wait for a slice of higher priority"
    if not card.cores:
        return "no cap", ""
    if snapshot.modes.cores != "enforce":
        return "cap off", f"the cores are in the mode {snapshot.modes.cores}"
    if policy == "disable":
        return "cap off", "GPU_CORE_UTILIZATION_POLICY is disable"
    if policy == "default" and not snapshot.switch_on:
        return "cap lifted", "the node's monitor sees no rival on the card"
    if snapshot.format != "hamipy":
        return "unknown", "HAMi-core does not record when it throttles"
    if card.throttled_at and time.monotonic() - card.throttled_at < _RECENT_SECONDS:
        return "throttled", f"it wants more GPU time than its cap of {cap}"
    return "under cap", f"no launch is waiting for the cap of {cap}"


def _blank(info: CardInfo, limit: int, cores: int, used: int = 0) -> CardView:
    total = min(filter(None, (limit, info.total)), default=None)
    free = None if total is None else max(total - used, 0)
    if not limit:
        free = info.free
    return CardView(info, total, used, free, utilization=0, limit=limit, cores=cores)


def view_card(
    snapshot: Snapshot, card: Card, info: CardInfo | None, config: SliceConfig | None = None
) -> CardView:
    """`config` is given for the slice that we are in."""
    view = _blank(info or CardInfo(card.index, card.uuid, ""), card.limit, card.cores, card.used)
    view.utilization, view.by_kind, view.estimated = card.utilization, card.by_kind, card.estimated
    view.grace, view.cores_lent = card.grace, card.cores_lent
    view.memory_path = snapshot.memory_path
    view.processes = _processes(snapshot, card, own=config is not None)
    policy = config.policy if config and snapshot.format != "hamipy" else snapshot.policy
    view.throttle, view.throttle_reason = _throttle(snapshot, card, policy)
    view.idle_seconds = _idle_seconds(snapshot, card)
    if snapshot.format == "hamipy":
        view.modes, view.moves = snapshot.modes, tuple(moves(card))
        view.requested = card.limit_stated, card.cores_stated
        view.audit_refusals = card.audit_refusals
        view.audit_delay_seconds = card.audit_delay_seconds
        view.parked, view.parking = card.parked, snapshot.parking
        view.parking_note = parking_note(snapshot, card)
        view.free = max(view.free - card.parked, 0) if view.free and card.limit else view.free
        view.peak, view.refusals = card.peak, card.refusals
        view.gpu_seconds, view.throttled_seconds = card.busy_seconds, card.throttled_seconds
        view.failures = tuple(one for one in snapshot.failures if one.card == card.index)
    return view


def _whole_card(info: CardInfo) -> CardView:
    processes = tuple(_process(pid, "", True, used, None) for pid, used in info.processes)
    return CardView(info, info.total, info.used, info.free, info.utilization, processes=processes)


def _notes(snapshot: Snapshot | None, cards: Sequence[CardView]) -> list[str]:
    modes = next((card.modes for card in cards if card.modes), Modes())
    started_off = snapshot.started_off if snapshot else 0
    notes = list(filter(None, (mode_note(modes), started_off_note(started_off, modes))))
    if snapshot and snapshot.library == "0.1.0" and modes != Modes():
        notes.append("Processes of release 0.1.0 know no modes, and are held as under enforce.")
    if any(card.estimated for card in cards):
        notes.append("~ marks an estimate: NVML cannot measure this slice's processes.")
    if snapshot and snapshot.format != "hamipy":
        notes.append(f"HAMi-core's file ({snapshot.format}): killed processes may still count.")
    if snapshot and any(process.meter_failed for process in snapshot.processes):
        notes.append("A process's GPU time cannot be measured, so it is throttled on an estimate.")
    return notes


def view_snapshot(cache: Path, snapshot: Snapshot, infos: Sequence[CardInfo]) -> SliceView:
    """A slice that we are not in."""
    known = {info.uuid: info for info in infos}
    usable = (card for card in snapshot.cards if not card.denied)
    cards = [view_card(snapshot, card, known.get(card.uuid)) for card in usable]
    simulated = any(card.info.simulated for card in cards)
    view = SliceView(cache, snapshot.format, cards, simulated, notes=_notes(snapshot, cards))
    view.enforcer, view.started_off = enforcer_of(snapshot), snapshot.started_off
    return view


def _read_level(config: SliceConfig, notes: list[str]) -> _Level:
    try:
        return _Level(config, read_cache(config.cache))
    except CacheError as error:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            if config.cache.lstat().st_size:  # otherwise no process has used the GPU yet
                notes.append(f"Use is unknown: {error}.")
        return _Level(config, None)


def _level_card(level: _Level, info: CardInfo, notes: list[str]) -> CardView | None:
    """The card as one slice of the chain has it, or None if that slice refuses it."""
    config, snapshot = level
    if not config.admits(info.uuid):
        return None
    memory, cores = config.limits_for(info.uuid, info.index)
    entries = snapshot.cards if snapshot else ()
    card = next((card for card in entries if card.uuid == info.uuid), None)
    if not snapshot or not card:
        view = _blank(info, memory or 0, (cores or 0) % 100)
        view.modes = snapshot.modes if snapshot else (config.orders or Orders()).modes
        is_held = view.modes.cores == "enforce"
        view.throttle = "no cap" if not view.cores else "under cap" if is_held else "cap off"
        return view
    if memory and memory != card.limit:
        notes.append(
            f"The variables state {size(memory)} for card {info.index}, unlike the cache file: "
            "the slice was resized, or takes them up when it next starts from idle."
        )
    return None if card.denied else view_card(snapshot, card, info, config)


def _tighten(view: CardView, outer: CardView, notes: list[str]) -> None:
    binds = False
    if outer.limit and outer.free is not None and (outer.modes or Modes()).memory != "off":
        binds = view.free is None or outer.free < view.free
        view.limit = min(view.limit or outer.limit, outer.limit)
        view.total = min(filter(None, (view.total, outer.total)))
        if binds:  # what the enclosing slice's other processes hold counts as used, as in NVML
            view.free, view.used = outer.free, max(view.total - outer.free, view.used or 0)
    tighter = outer.throttle not in ("cap off", "cap lifted") and outer.cores
    if tighter and outer.cores < (view.cores or 100):
        view.cores, view.cores_lent, binds = outer.cores, outer.cores_lent, True
        view.throttle, view.throttle_reason = outer.throttle, outer.throttle_reason
    if outer.throttle in ("paused", "throttled") and view.throttle != "paused":
        view.throttle = outer.throttle
        view.throttle_reason = f"in the enclosing slice, {outer.throttle_reason}"
    if binds:
        notes.append(f"On card {view.info.index} an enclosing slice leaves less than this one.")


def _view_own(environment: Mapping[str, str]) -> SliceView:
    notes: list[str] = []
    configs = load_config(environment)
    levels = [_read_level(config, notes) for config in configs]
    config, snapshot = levels[0]
    enforced = loaded_enforcer() is not None
    try:
        infos = split_instances(list_cards(environment))
    except NvmlError as error:
        if not (snapshot and snapshot.cards and (config.is_slice or enforced)):
            raise NvmlError(f"{error}; --sim uses the simulated one") from error
        infos = [CardInfo(card.index, card.uuid, "") for card in snapshot.cards]
    simulated = any(
        info.simulated or (not info.name and "HAMIPY_SIM_STATE" in environment) for info in infos
    )
    if not config.is_slice and not (enforced and snapshot):
        note = "Not in a slice: these are the whole cards. --node lists the machine's slices."
        return SliceView(None, None, list(map(_whole_card, infos)), simulated, notes=[note])

    cards = []
    for info in infos:
        chain = list(filter(None, (_level_card(level, info, notes) for level in levels)))
        if len(chain) == len(levels):
            for outer in chain[1:]:
                _tighten(chain[0], outer, notes)
            cards.append(chain[0])
    if not enforced:
        notes.append("No enforcer is loaded here, so nothing holds these limits: `hamipy doctor`.")
    notes = list(dict.fromkeys(_notes(snapshot, cards) + notes))
    layout = snapshot.format if snapshot else None
    view = SliceView(config.cache, layout, cards, simulated, nested=len(levels) > 1, notes=notes)
    if snapshot:
        view.enforcer, view.started_off = enforcer_of(snapshot), snapshot.started_off
    return view


def view_slice(
    environment: Mapping[str, str], cache: Path | None = None, ids: Sequence[str] = ()
) -> SliceView:
    """The slice in `cache`, or else the one that we are in; only the cards `ids`, if any."""
    if cache:
        view = view_snapshot(cache, read_cache(cache.resolve()), cards_or_none(environment))
    else:
        view = _view_own(environment)
    return narrow(view, ids)


def narrow(view: SliceView, ids: Sequence[str]) -> SliceView:
    if ids:
        by_card = {card.info: card for card in view.cards}
        chosen = dict.fromkeys(find_card(name, list(by_card)) for name in ids)
        view.cards = [by_card[info] for info in chosen]
        view.left_out = len(by_card) - len(view.cards)
    return view
