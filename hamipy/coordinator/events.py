"""Telling a pod of its refusals, by Events that `kubectl describe pod` shows."""

from __future__ import annotations

import hashlib
import logging
import math
import queue
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from hamipy.coordinator.objects import Pod
from hamipy.coordinator.pods import Cluster, ClusterError
from hamipy.coordinator.scan import read_slice
from hamipy.coordinator.watch import Watched
from hamipy.slice import CacheError, Failure, Snapshot
from hamipy.slice.model import Pulse
from hamipy.views.text import count, printable, size
from hamipy.views.why import explain, explain_audit

log = logging.getLogger(__name__)

QUIET_FOR = 300.0
"""Seconds between two Events of one reason for one slice."""
FRESH = 3600.0
"""An older refusal gets none: the API server would have dropped its Event by now."""
SETTLE = 3.0
"""Under `audit` a slice's use is left this long to grow, so that the Event has its peak."""
SPACING = 0.2
"""Seconds between any two Events of this node."""
_REFUSED, _AUDITED = "GPUMemoryRefused", "GPUMemoryAudit"


@dataclass(slots=True)
class _Told:
    number: int = 0
    due: float = -math.inf


class Announcer:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._told: dict[tuple[Watched, str], _Told] = {}
        self._outbox: queue.Queue[dict[str, Any]] = queue.Queue(256)

    def start(self) -> None:
        threading.Thread(target=self._send, name="events", daemon=True).start()

    def look(
        self, pulses: list[tuple[Watched, Pulse]], owners: Mapping[str, Pod], now: float
    ) -> None:
        earlier, self._told = self._told, {}
        for one, pulse in pulses:
            if not (pulse.refusals or pulse.waived) or not (pod := owners.get(one.place.owner)):
                continue
            for reason, number, wait in (
                (_REFUSED, pulse.refusals, 0),
                (_AUDITED, pulse.waived, SETTLE),
            ):
                if number:
                    told = earlier.get((one, reason)) or _Told(due=now + wait)
                    self._told[one, reason] = told
                    if number != told.number and now >= told.due:
                        with suppress(CacheError, queue.Full):
                            self._tell(one, pod, reason)
                            told.number, told.due = number, now + QUIET_FOR

    def _tell(self, one: Watched, pod: Pod, reason: str) -> None:
        assert one.file
        failure, message = _news(read_slice(one.file), reason)
        if not failure or abs(time.time() - failure.time) > FRESH:
            return
        container = one.place.container or pod.container
        when = datetime.fromtimestamp(failure.time, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
        # The same name after a restart, so that nothing is told twice.
        mark = hashlib.sha256(f"{one.place.name} {reason} {failure.time}".encode()).hexdigest()
        about = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
        about |= {"apiVersion": "v1", "kind": "Pod", "fieldPath": f"spec.containers{{{container}}}"}
        event = {
            "metadata": {"namespace": pod.namespace, "name": f"hamipy.{mark[:24]}"},
            "involvedObject": about,
            "type": "Warning",
            "reason": reason,
            "message": printable(message)[:1000],
            "source": {"component": "hamipy", "host": self._cluster.node},
        }
        self._outbox.put_nowait(event | {"firstTimestamp": when, "lastTimestamp": when, "count": 1})

    def _send(self) -> None:
        warned = False
        while True:
            event = self._outbox.get()
            try:
                self._cluster.post_event(event)
            except ClusterError as error:
                if not error.status or error.status >= 429:  # it may get through later
                    time.sleep(2)
                    with suppress(queue.Full):
                        self._outbox.put_nowait(event)
                elif error.status != 409 and not warned:
                    log.warning("%s, so a refusal has no Event", error)
                    warned = True
            time.sleep(SPACING)


def _news(snapshot: Snapshot, reason: str) -> tuple[Failure | None, str]:
    if reason == _AUDITED:
        return snapshot.waived, explain_audit(snapshot)
    failure = next((one for one in reversed(snapshot.failures) if one.cause != "card"), None)
    if not failure:
        return None, ""
    why = explain(failure)
    total = count(sum(card.refusals for card in snapshot.cards), "refusal")
    return failure, (
        f"Out of GPU memory: {failure.call} of {size(failure.request)} by {failure.name} was "
        f"refused ({total} so far). {why.cause} {why.mend}"
    )
