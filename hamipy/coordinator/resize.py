"""Changing a running slice's limits, and finding the slice by its pod."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hamipy.coordinator.pods import Pod
from hamipy.coordinator.scan import Found
from hamipy.errors import HamipyError
from hamipy.slice import CacheFile, Card, Snapshot
from hamipy.slice.registry import list_slices

# As much as `smi --node` shows, so that no pod's name is taken for the start of an id by chance.
_SHORT_ID = {"run": 4, "container": 8, "claim": 8}


def whole_id(slices: Sequence[Found], name: str) -> str:
    """The id or UID that `name` is the start of, or else `name`."""
    places = (found.place for found in slices)
    ids = {p.owner for p in places if len(name) >= _SHORT_ID[p.kind] and p.owner.startswith(name)}
    if len(ids) > 1 and name not in ids:
        raise HamipyError(f"{name!r} is the start of several ids: {', '.join(sorted(ids))}")
    return ids.pop() if len(ids) == 1 else name


def queued_pods(slices: Sequence[Found]) -> dict[str, Pod]:
    """The pods of this machine's queues, by the ids of their slices that have a card."""
    named = {}
    for home in {found.place.shelf.path.parent for found in slices if found.place.kind == "run"}:
        with suppress(OSError):
            for run in list_slices(home, clean=False):
                namespace, _, name = run.labels.get("pod", "").partition("/")
                if name and run.cards and (namespace + name).isprintable():
                    named[run.id] = Pod(namespace, name)
    return named


def find_slice(
    slices: Sequence[Found], owners: Mapping[str, Pod] | None, name: str, container: str | None
) -> Found:
    """`name` is a pod's [NAMESPACE/]NAME, the UID of a pod or claim, or a `hamipy run` id."""
    matches = {}
    for found in sorted(slices, key=lambda found: found.snapshot.last_kernel_time):
        uid = found.place.owner
        pod = (owners or {}).get(uid, Pod("", uid))
        full_name = f"{pod.namespace}/{pod.name}".lstrip("/")
        its_container = found.place.container or pod.container
        if name in (uid, pod.name, full_name) and container in (None, its_container):
            claim = f" (claim {uid})" if found.place.kind == "claim" else ""
            matches[f"--pod {full_name} --container {its_container}{claim}"] = found
    if len(matches) > 1:
        raise HamipyError(f"{name!r} has several slices; choose one: {'; '.join(sorted(matches))}")
    if not matches:
        what = f"container {container!r} of {name!r}" if container else repr(name)
        hint = "a slice appears at its first CUDA call"
        if owners is None:
            hint = "give the pod's UID, or --kubeconfig to look its name up"
        raise HamipyError(f"there is no slice of {what} on this machine: {hint}")
    return next(iter(matches.values()))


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
    changes, notes = [], []
    if memory is not None:
        changes.append(f"memory {_size(old.limit)} -> {_size(new.limit)}")
        if 0 < new.limit < new.used:
            notes.append(
                f"  {_size(new.used)} is in use, and nothing is freed: new allocations are refused "
                f"until use falls below {_size(new.limit + new.grace)}"
            )
    if cores is not None:
        changes.append(f"cores {_percent(old.cores)} -> {_percent(new.cores)}")
        if new.cores and snapshot.policy == "disable":
            notes.append("  the core limit has no effect: GPU_CORE_UTILIZATION_POLICY is disable")
        elif new.cores and snapshot.policy == "default" and not snapshot.switch_on:
            notes.append("  the core limit applies once another slice is busy on the card")
    return [f"card {number} ({new.uuid}): {', '.join(changes)}", *notes]


def _size(size: int) -> str:
    if not size:
        return "no limit"
    return f"{-(-size // 2**20)} MiB" if size >= 2**20 else f"{size} bytes"


def _percent(cores: int) -> str:
    return f"{cores}%" if cores else "no limit"
