"""Every slice on the machine, by card."""

from __future__ import annotations

import pwd
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hamipy.coordinator.bare import Bare, bare_containers
from hamipy.coordinator.lookup import Lookup, read_place, slice_name
from hamipy.coordinator.objects import Pod
from hamipy.coordinator.scan import Place
from hamipy.nvml import CardInfo, find_card
from hamipy.paths import NoHomeError, home
from hamipy.slice import CacheError, read_cache
from hamipy.slice.registry import SliceInfo, list_slices
from hamipy.views.gather import cards_or_none, narrow, view_snapshot
from hamipy.views.model import CardView, NodeCard, NodeView, SliceView

_PROBLEMS_SHOWN = 10


def _user(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except (KeyError, OverflowError):
        return f"uid {uid}"


def _owner(place: Place, pod: Pod | None) -> str:
    if pod and pod.namespace:
        return pod.owner
    return f"{'pod' if place.kind == 'container' else place.kind} {place.owner}"


def _bare_view(one: Bare) -> SliceView:
    pod, given, card, _ = one
    info = card or CardInfo(-1, given.uuid, "")
    part = CardView(info, given.memory or info.total, info.used, info.free, info.utilization)
    part.limit = given.memory or info.total or 0
    enforcer = "whole card, no library" if one.is_whole else "no library, so no limit"
    return SliceView(
        None, None, [part], info.simulated, one.name, owner=pod.owner, enforcer=enforcer
    )


def _run_name(run: SliceInfo) -> str:
    label = run.labels.get("pod") or run.labels.get("job") or run.labels.get("command", "")
    program, _, rest = label.partition(" ")
    return f"run {run.id[:4]} {program.rpartition('/')[2]} {rest}".strip()


def _runs(roots: Sequence[Path], notes: list[str]) -> dict[Path, SliceInfo]:
    try:
        homes = [root.parent if root.name == "slices" else root for root in roots] or [home()]
        return {run.cache.resolve(): run for h in homes for run in list_slices(h, clean=False)}
    except NoHomeError:
        return {}
    except (OSError, RuntimeError) as error:
        notes.append(f"Some runs are left out: {error}")
        return {}


def _slices(lookup: Lookup, infos: Sequence[CardInfo], notes: list[str]) -> Iterator[SliceView]:
    runs = _runs(lookup.roots, notes)
    # Names first: the cluster may take seconds, and a figure that old would look idle.
    owners, found = lookup.names(notes), lookup.scan()
    notes += found.problems
    yield from map(_bare_view, bare_containers(owners, found.slices, infos))
    snapshots = {one.cache: one.snapshot for one in found.slices}
    for one in found.slices:
        # A run's folder may outlast it, until the next run clears it away.
        if one.cache not in runs and (one.place.kind != "run" or one.snapshot.processes):
            view = view_snapshot(one.cache, one.snapshot, infos)
            pod = owners.get(one.place.owner)
            view.name, view.owner = slice_name(one.place, pod), _owner(one.place, pod)
            yield view
    for cache, run in runs.items():
        try:
            view = view_snapshot(cache, snapshots.get(cache) or read_cache(run.cache), infos)
        except CacheError:
            continue
        view.name, view.owner = _run_name(run), _user(run.uid)
        view.nested = (
            run.outer is not None and run.outer.resolve() in snapshots.keys() | runs.keys()
        )
        view.simulated |= bool(run.simulator)
        view.cards = [
            card for card in view.cards if card.info.uuid in run.cards or card.used or card.parked
        ]
        yield view


def view_pod(
    environment: Mapping[str, str], place: Place, pod: Pod, ids: Sequence[str] = ()
) -> SliceView:
    view = view_snapshot(*read_place(place), cards_or_none(environment))
    view.name, view.owner = slice_name(place, pod), _owner(place, pod)
    return narrow(view, ids)


def view_node(environment: Mapping[str, str], lookup: Lookup, ids: Sequence[str] = ()) -> NodeView:
    infos = cards_or_none(environment)
    notes: list[str] = []
    cards = {info.uuid: NodeCard(info, []) for info in infos}
    simulated = any(info.simulated for info in infos)
    for view in _slices(lookup, infos, notes):
        simulated |= view.simulated
        for card in view.cards:
            # NVML doesn't list it here, so its index is not known.
            unlisted = NodeCard(CardInfo(-1, card.info.uuid, ""), [])
            cards.setdefault(card.info.uuid, unlisted).tenants.append((view, card))
    if len(notes) > _PROBLEMS_SHOWN:
        notes[_PROBLEMS_SHOWN:] = [f"And {len(notes) - _PROBLEMS_SHOWN} more that cannot be read."]
    if not infos:
        notes.append("NVML finds no GPU here, so the cards' own figures are missing.")
    known = [card.info for card in cards.values()]
    chosen = [find_card(name, known) for name in ids] or known
    return NodeView([cards[info.uuid] for info in chosen], simulated, notes)
