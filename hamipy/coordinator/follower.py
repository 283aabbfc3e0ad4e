"""The cluster's latest word on this node. It is watched in the background."""

from __future__ import annotations

import logging
import threading
import time
from typing import Any, NamedTuple, get_args

from hamipy.coordinator.objects import Pod, modes_of
from hamipy.coordinator.pods import Cluster, ClusterError, Kind
from hamipy.slice.modes import ModeChoice

log = logging.getLogger(__name__)

REMEMBER = 900.0
"""Seconds for which a deleted pod keeps its name, so that its last refusal is still put to it."""
SHORTEST_WAIT = 1.0
LONGEST_WAIT = 10.0


class ClusterView(NamedTuple):
    """What was last heard. It stays as it is while the API server is down."""

    owners: dict[str, Pod]
    namespaces: dict[str, ModeChoice]
    node: ModeChoice | None
    """None if the API has no such node, or may not tell."""


class Follower:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.view = ClusterView({}, {}, None)
        self.changed = threading.Event()
        self.is_up = False
        self._objects: dict[Kind, dict[str, Any]] = {kind: {} for kind in get_args(Kind)}
        self._deleted: dict[str, tuple[float, Pod]] = {}
        self._answered: set[Kind] = set()
        self._tried = {kind: threading.Event() for kind in self._objects}
        self._lock = threading.Lock()
        self._complaints: dict[Kind, int | None] = {}

    @property
    def is_informed(self) -> bool:
        """Each kind has been listed since the start."""
        return len(self._answered) == len(self._objects)

    def start(self, patience: float) -> None:
        """It waits for the first answers, or so long."""
        deadline = time.monotonic() + patience
        for kind in self._objects:
            threading.Thread(target=self._run, args=(kind,), name=kind, daemon=True).start()
        for tried in self._tried.values():
            tried.wait(max(deadline - time.monotonic(), 0))

    def _follow(self, kind: Kind, version: str = "0") -> str:
        """List the objects, and take in their changes until the watch ends."""
        try:
            items, version = self.cluster.listing(kind, version)
        except ClusterError:
            if kind == "pods":
                self.is_up = False
            raise
        self._store(kind, dict(self._read(kind, item) for item in items))
        self._answered.add(kind)
        if kind == "pods":
            self.is_up = True
        self._tried[kind].set()
        for item, is_deleted in self.cluster.changes(kind, version):
            key, value = self._read(kind, item)
            objects = self._objects[kind] | {key: value}
            if is_deleted:
                del objects[key]
            self._store(kind, objects)
            version = item["metadata"]["resourceVersion"]
        return version

    def _note_failure(self, kind: Kind, error: ClusterError) -> None:
        if kind == "pods" and error.status != 403:  # it may be only the watch that is forbidden
            self.is_up = False
        if self._complaints.get(kind, 0) != error.status and (kind == "pods" or error.status):
            log.warning("%s; what is known of %s stays as it is meanwhile", error, kind)
        self._complaints[kind] = error.status
        self._tried[kind].set()

    def _read(self, kind: Kind, item: Any) -> tuple[str, Any]:
        if kind == "pods":
            return item["metadata"]["uid"], self.cluster.owners_of(item)
        return item["metadata"]["name"], modes_of(item)

    def _store(self, kind: Kind, objects: dict[str, Any]) -> None:
        with self._lock:
            self._objects[kind] = objects
            pods = reversed(self._objects["pods"].values())
            live = {uid: pod for owners in pods for uid, pod in owners.items()}
            now = time.monotonic()
            for uid, pod in self.view.owners.items():
                self._deleted.setdefault(uid, (now, pod._replace(phase="Deleted")))
            self._deleted = {
                uid: entry
                for uid, entry in self._deleted.items()
                if uid not in live and now - entry[0] < REMEMBER
            }
            owners = {uid: pod for uid, (_, pod) in self._deleted.items()} | live
            node = self._objects["nodes"].get(self.cluster.node)
            view = ClusterView(owners, self._objects["namespaces"], node)
            if view != self.view:
                self.view = view
                self.changed.set()

    def _run(self, kind: Kind) -> None:
        wait, version = SHORTEST_WAIT, "0"
        while True:
            try:
                version, wait = self._follow(kind, version), SHORTEST_WAIT
                self._complaints.pop(kind, None)
            except ClusterError as error:
                self._note_failure(kind, error)
                # The newest, since a restored cluster may never reach the version that we had.
                version, wait = "", min(1.5 * wait, LONGEST_WAIT)
            time.sleep(wait)
