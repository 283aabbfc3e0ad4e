"""This machine's slices with the names of their owners, for the commands that take --pod."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from hamipy.coordinator import pods, scan
from hamipy.coordinator.objects import Pod
from hamipy.coordinator.scan import Found, Place
from hamipy.errors import HamipyError
from hamipy.slice import CacheFile, Snapshot
from hamipy.slice.registry import list_slices

# As much as `smi --node` shows, so that no pod's name is taken for the start of an id by chance.
_SHORT_ID = {"run": 4, "container": 8, "claim": 8}
_PROBLEMS_SHOWN = 3


class NoSliceError(HamipyError):
    """Nothing on this machine has that name and a cache file."""


class Lookup:
    def __init__(
        self, roots: Sequence[Path] = (), kubeconfig: Path | None = None, node: str | None = None
    ) -> None:
        self.roots, self._kubeconfig, self._node = roots, kubeconfig, node

    @cached_property
    def cluster(self) -> pods.Cluster | None:
        return pods.connect(self._kubeconfig, self._node)

    def owners(self) -> dict[str, Pod] | None:
        """None where there is no Kubernetes to ask. Raises ClusterError."""
        return self.cluster.owners() if self.cluster else None

    def names(self, notes: list[str]) -> dict[str, Pod]:
        """The owners, as far as they can be had."""
        try:
            return self.owners() or {}
        except pods.ClusterError as error:
            notes.append(f"Pods are shown by UID, since {error}.")
            return {}

    def scan(self, *, details: bool = True) -> scan.Scan:
        return scan.scan(self.roots or None, details=details)

    def find(self, name: str, container: str | None) -> tuple[Place, Pod]:
        """`name` is a pod's [NAMESPACE/]NAME, the UID of a pod or claim, or a `hamipy run` id."""
        found = self.scan(details=False)
        owners = None
        if all(name != one.place.owner for one in found.slices):
            owners = self.owners()
            known = (owners or {}) | queued_pods(found.slices)
            if any(name in (pod.name, pod.full_name) for pod in known.values()):
                owners = known
            else:
                name = _whole_id(found.slices, name)
        matches = _matches(found.slices, owners or {}, name, container)
        if len(matches) > 1:
            choices = "; ".join(sorted(matches))
            raise HamipyError(f"{name!r} has several slices; choose one: {choices}")
        if matches:
            return matches.popitem()[1]
        what = f"container {container!r} of {name!r}" if container else repr(name)
        hint = "a slice appears at its first CUDA call"
        if owners is None:
            hint = "give the pod's UID, or --kubeconfig to look its name up"
        problems = "".join(f"; {problem}" for problem in found.problems[:_PROBLEMS_SHOWN])
        raise NoSliceError(f"there is no slice of {what} on this machine: {hint}{problems}")


def open_place(place: Place, *, write: bool = False) -> CacheFile:
    if file := scan.open_slice(place, write=write):
        return file
    raise NoSliceError(f"the slice of {place.name!r} has ended")


def read_place(place: Place) -> tuple[Path, Snapshot]:
    """Its cache file, and what that holds."""
    with open_place(place) as file:
        return file.path, scan.read_slice(file)


def slice_name(place: Place, pod: Pod | None) -> str:
    if pod and pod.namespace:
        return f"{pod.full_name}/{place.container or pod.container}".rstrip("/")
    if place.kind == "container":
        return f"{place.owner[:8]}/{place.container}"
    return f"{place.kind} {place.owner[:8]}"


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


def _whole_id(slices: Sequence[Found], name: str) -> str:
    """The id or UID that `name` is the start of, or else `name`."""
    places = (found.place for found in slices)
    ids = {p.owner for p in places if len(name) >= _SHORT_ID[p.kind] and p.owner.startswith(name)}
    if len(ids) > 1 and name not in ids:
        raise HamipyError(f"{name!r} is the start of several ids: {', '.join(sorted(ids))}")
    return ids.pop() if len(ids) == 1 else name


def _matches(
    slices: Sequence[Found], owners: dict[str, Pod], name: str, container: str | None
) -> dict[str, tuple[Place, Pod]]:
    """By the options that would choose each."""
    matches = {}
    for found in sorted(slices, key=lambda found: found.snapshot.last_kernel_time):
        uid = found.place.owner
        pod = owners.get(uid, Pod("", uid))
        its_container = found.place.container or pod.container
        if name in (uid, pod.name, pod.full_name) and container in (None, its_container):
            claim = f" (claim {uid})" if found.place.kind == "claim" else ""
            matches[f"--pod {pod.full_name} --container {its_container}{claim}"] = found.place, pod
    return matches
