"""Every slice on the machine, by card."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hamipy.coordinator.scan import Place, scan
from hamipy.nvml import CardInfo, find_card
from hamipy.paths import NoHomeError, home
from hamipy.slice import CacheError, read_cache
from hamipy.slice.registry import SliceInfo, list_slices
from hamipy.views.gather import cards_or_none, view_snapshot
from hamipy.views.model import NodeCard, NodeView, SliceView

_PROBLEMS_SHOWN = 10


def _place_name(place: Place) -> str:
    if place.kind == "container":
        return f"{place.owner[:8]}/{place.container}"
    return f"{place.kind} {place.owner[:8]}"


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


def _slices(
    roots: Sequence[Path], infos: Sequence[CardInfo], notes: list[str]
) -> Iterator[SliceView]:
    runs = _runs(roots, notes)
    found = scan(roots or None)
    notes += found.problems
    snapshots = {one.cache: one.snapshot for one in found.slices}
    for one in found.slices:
        # A run's folder may outlast it, until the next run clears it away.
        if one.cache not in runs and (one.place.kind != "run" or one.snapshot.processes):
            view = view_snapshot(one.cache, one.snapshot, infos)
            view.name = _place_name(one.place)
            yield view
    for cache, run in runs.items():
        try:
            view = view_snapshot(cache, snapshots.get(cache) or read_cache(run.cache), infos)
        except CacheError:
            continue
        view.name = _run_name(run)
        view.nested = (
            run.outer is not None and run.outer.resolve() in snapshots.keys() | runs.keys()
        )
        view.simulated |= bool(run.simulator)
        view.cards = [card for card in view.cards if card.info.uuid in run.cards or card.used]
        yield view


def view_node(
    environment: Mapping[str, str], roots: Sequence[Path] = (), ids: Sequence[str] = ()
) -> NodeView:
    infos = cards_or_none(environment)
    notes: list[str] = []
    cards = {info.uuid: NodeCard(info, []) for info in infos}
    simulated = any(info.simulated for info in infos)
    for view in _slices(roots, infos, notes):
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
