"""The reasons for which a node's pods, or one of them, would run unlimited."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from hamipy.coordinator.bare import Bare, fileless
from hamipy.coordinator.lookup import Lookup, NoSliceError, read_place, slice_name
from hamipy.coordinator.orders import default_orders
from hamipy.coordinator.scan import default_roots
from hamipy.install import Installation, InstallError
from hamipy.install.faults import folder_faults
from hamipy.install.files import PRELOAD_NAME
from hamipy.slice import Modes, Snapshot
from hamipy.slice.model import Orders
from hamipy.slice.shared import shared_folder
from hamipy.views.doctor import Finding, judge_memory, judge_modes, judge_parking
from hamipy.views.gather import cards_or_none, count_in_use, enforcer_of, view_snapshot
from hamipy.views.text import count


def _folder(lookup: Lookup) -> Path:
    return (lookup.roots or default_roots())[0]


def _node_modes(lookup: Lookup) -> Modes:
    return (default_orders(_folder(lookup) / PRELOAD_NAME) or Orders()).modes


def _installation(lookup: Lookup) -> Iterator[Finding]:
    folder = _folder(lookup)
    try:
        with Installation(folder, lambda _: None) as installation:
            faults = list(folder_faults(folder))
            libraries, is_watched = installation.libraries(), installation.has_watcher()
    except (InstallError, OSError) as error:
        mend = "As root, give the device plugin's folder as the first --root."
        yield Finding("FAIL", "library", f"Cannot look at the node's library: {error}.", mend)
        return
    for text, mend in faults:
        yield Finding("FAIL", "library", f"{text} Pods that start now have no limit.", mend)
    for name, description in libraries.items() if not faults else ():
        yield Finding("ok", "library", f"{folder / name} is {description}.")
    if not is_watched and any("hamipy" in one for one in libraries.values()):
        text = "No installer watches the library, so the plugin's restart would overwrite it."
        yield Finding("warn", "library", text, "Keep `hamipy install --watch` running.")
    for one in judge_modes(_node_modes(lookup), 0):
        yield one._replace(text=f"This node: {one.text}")
    shared = shared_folder()
    if shared.is_dir() and not os.stat(shared).st_mode & stat.S_IWOTH:
        text = f"Not every user can write {shared}, so a cap may give less than its share."
        yield Finding("warn", "node", text, f"Run the coordinator, or `chmod 1777 {shared}`.")


def _no_file(name: str) -> Finding:
    text = f"{name} has no cache file: it has yet to use the GPU, or loads no library."
    mend = (
        "If it does use the GPU, run `hamipy doctor` inside it. A musl or static program "
        "loads no library, nor does a pod that began while the node's was broken."
    )
    return Finding("warn", "pods", text, mend)


def _bare(one: Bare) -> Finding:
    name = one.name
    if one.is_whole:
        return Finding("ok", "pods", f"{name} has a whole card, and needs no library.")
    if not one.allotment.disabled:
        return _no_file(name)
    text = f"{name} sets CUDA_DISABLE_CONTROL, so it gets no library and has no limit."
    return Finding("FAIL", "pods", text, "Take the variable out of the pod's spec.")


def _slice(name: str, snapshot: Snapshot, usual: Modes | None = None) -> Iterator[Finding]:
    """Only what leaves it unlimited. The `usual` modes have been told of already."""
    findings = list(judge_modes(snapshot.modes, snapshot.started_off))
    findings = [one for one in findings if snapshot.modes != usual or one.level == "FAIL"]
    cards = [card for card in snapshot.cards if not card.denied]
    if snapshot.policy == "disable" and any(card.cores for card in cards):
        text = "GPU_CORE_UTILIZATION_POLICY=disable turns its core cap off."
        findings.append(Finding("FAIL", "policy", text, "Take it out of the pod or the plugin."))
    for card in (card for card in cards if card.limit_stated and not card.limit):
        text = f"`hamipy set` has lifted its memory limit on card {card.index}."
        findings.append(Finding("warn", "limits", text, "Set it again."))
    return (one._replace(text=f"{name}: {one.text}") for one in findings)


def examine_node(lookup: Lookup, environment: Mapping[str, str]) -> Iterator[Finding]:
    yield from _installation(lookup)
    found = lookup.scan()
    owners = lookup.names(found.problems)
    yield from (Finding("warn", "pods", problem) for problem in found.problems)
    live, usual = [one for one in found.slices if one.snapshot.processes], _node_modes(lookup)
    tally = count_in_use(one.snapshot for one in live)
    parts = (f"{count(number, 'slice')} under {name}" for name, number in tally)
    yield Finding("ok", "pods", f"In use: {', '.join(parts) or 'no slice'}.")
    for one in live:
        name = slice_name(one.place, owners.get(one.place.owner))
        yield from _slice(name, one.snapshot, usual)
        if any(
            card.used and not card.limit and not card.limit_stated for card in one.snapshot.cards
        ):
            yield Finding("warn", "limits", f"{name} has no memory limit.", "Request GPU memory.")
    cards = cards_or_none(environment)
    yield from map(_bare, fileless(owners, found.slices, cards))
    yield from (judge_parking(card, parkable=False) for card in cards[:1])


def examine_pod(
    lookup: Lookup, name: str, container: str | None, environment: Mapping[str, str]
) -> Iterator[Finding]:
    cards = cards_or_none(environment)
    try:
        place, pod = lookup.find(name, container)
    except NoSliceError:
        owners = lookup.owners() or {}
        uids = {pod.uid for pod in owners.values() if name in (pod.name, pod.full_name, pod.uid)}
        if not uids:
            raise
        bare = [one for one in fileless(owners, [], cards) if one.pod.uid in uids]
        yield from map(_bare, bare)
        if not bare:
            yield _no_file(name)
        yield from _installation(lookup)
        return
    cache, snapshot = read_place(place)
    title = slice_name(place, pod)
    yield Finding("ok", "preload", f"{title} is under {enforcer_of(snapshot)}.")
    yield from map(judge_memory, view_snapshot(cache, snapshot, cards).cards)
    yield from _slice(title, snapshot)
    if cards and snapshot.format == "hamipy":
        parkable = any(one.stage for one in snapshot.processes)
        yield judge_parking(cards[0], parkable, snapshot.memory_path)
    if place.kind != "run":
        yield from _installation(lookup)
