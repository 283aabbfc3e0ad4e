"""Pods' folders: naming them, shrinking the files of those that ended, and pruning."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterable, Mapping
from itertools import islice

from hamipy.coordinator import scan
from hamipy.coordinator.metrics import FORGET
from hamipy.coordinator.nameplate import write_nameplate
from hamipy.coordinator.objects import Pod
from hamipy.coordinator.watch import Watched
from hamipy.slice import CacheError

log = logging.getLogger(__name__)

SETTLE = 5.0
"""Seconds for which a pod must have been over, so that its last refusal has been told."""
SURE = 20.0
"""A new pod is listed within so many seconds, even where pods may not be watched."""


class Cleaner:
    """`prune` is the seconds for which a pod that is gone must have been idle; None is never."""

    def __init__(self, prune: float | None) -> None:
        self._prune = prune
        self._since: dict[Watched, float] = {}
        self._failed: set[str] = set()

    def sweep(self, watched: Iterable[Watched], owners: Mapping[str, Pod], now: float) -> None:
        """Call it only while `owners` is known to have every pod of this node."""
        earlier, self._since = self._since, {}
        for one in watched:
            pod = owners.get(one.place.owner)
            if pod and one.file and not one.is_named:
                one.is_named = True
                write_nameplate(one.place, pod)
            if one.place.kind != "container" or (pod and not pod.is_over):
                one.retired = False
                continue
            over_for = now - self._since.setdefault(one, earlier.get(one, now))
            try:
                if over_for > SETTLE and not one.retired:
                    one.retired = _retire(one, is_known=pod is not None)
                if one.retired and (not pod or pod.phase == "Deleted"):
                    self._prune_if_due(one, over_for)
            except (OSError, CacheError) as error:
                if one.place.name not in self._failed:
                    self._failed.add(one.place.name)
                    log.warning("cannot clean up %r: %s", str(one.place.path), error)

    def _prune_if_due(self, one: Watched, over_for: float) -> None:
        if self._prune is None or over_for < max(min(self._prune, FORGET), SURE):
            return
        if _idle_for(one) < self._prune or not _retire(one, is_known=True):
            return
        with one.place.open() as folder, os.scandir(folder) as entries:
            for entry in islice(entries, scan.MAX_ENTRIES):
                (os.rmdir if entry.is_dir(follow_symlinks=False) else os.unlink)(
                    entry.name, dir_fd=folder
                )
        with one.place.shelf.open() as shelf:
            os.rmdir(one.place.name, dir_fd=shelf)


def _idle_for(one: Watched) -> float:
    last_kernel = one.file.pulse().last_kernel_time if one.file else 0
    return time.time() - max(one.changed / 1e9, last_kernel)


def _retire(one: Watched, *, is_known: bool) -> bool:
    """False if a process may still live in the slice, which HAMi-core's file cannot tell."""
    if not one.file:
        return True
    snapshot = scan.read_slice(one.file)
    if snapshot.format != "hamipy":
        return is_known or _idle_for(one) > FORGET
    if not snapshot.processes and is_known:
        one.file.trim()
    return not snapshot.processes
