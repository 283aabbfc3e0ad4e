"""The coordinator: a control loop in the main thread, and scrapes beside it."""

from __future__ import annotations

import logging
import math
import resource
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from prometheus_client import generate_latest
from prometheus_client.core import Metric

from hamipy import nvml
from hamipy.coordinator import control, metrics, scan
from hamipy.coordinator.cleanup import Cleaner
from hamipy.coordinator.events import Announcer
from hamipy.coordinator.follower import Follower
from hamipy.coordinator.orders import Issuer
from hamipy.coordinator.parker import Parker
from hamipy.coordinator.server import Server
from hamipy.coordinator.watch import Watched, Watcher
from hamipy.slice import CacheError
from hamipy.slice.model import Orders, Pulse

log = logging.getLogger(__name__)

TICK = 0.3
LOOK_AROUND = 0.5
"""Seconds between looks for new slices."""
CLEAN_EVERY = 2.0
FIRST_ANSWER = 6.0
"""Seconds for which the start waits for the API server."""
STALLED = 10.0
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


class Coordinator:
    """Without a `controller` it opens every file read-only."""

    def __init__(
        self,
        roots: Sequence[Path],
        controller: control.Controller | None,
        *,
        follower: Follower | None = None,
        issuer: Issuer | None = None,
        announcer: Announcer | None = None,
        cleaner: Cleaner | None = None,
        parker: Parker | None = None,
        node: str = "",
        legacy: bool = False,
    ) -> None:
        self._controller, self._follower, self._issuer = controller, follower, issuer
        self._announcer, self._cleaner, self._node, self._legacy = announcer, cleaner, node, legacy
        self._parker = parker
        self._watcher = Watcher(roots, controller.release if controller else None)
        self._files = threading.Lock()
        self._scrape = threading.Lock()
        self._page, self._page_expires = b"", 0.0
        self._ticked_at = time.monotonic()
        self._looked_at = self._cleaned_at = -math.inf
        self._nvml_warned = False

    def tick(self) -> None:
        with self._files:
            if (now := time.monotonic()) >= self._looked_at + LOOK_AROUND:
                self._looked_at = now
                self._watcher.refresh(now)
            now = time.monotonic()
            pulses = self._watcher.pulses(now) if self._controller or self._announcer else []
            self._give_orders(pulses, now)
            if self._controller:
                files = [(one.file, pulse) for one, pulse in pulses if one.file]
                for file, error in self._controller.steer(files, now):
                    self._watcher.blame(file, error, now)
                if self._parker:
                    self._parker.look(dict(files), lambda: nvml.split_instances(self._cards()), now)
            if self._follower:
                self._serve_pods(self._follower, pulses, now)
        self._ticked_at = time.monotonic()

    def _give_orders(self, pulses: list[tuple[Watched, Pulse]], now: float) -> None:
        issuer, follower = self._issuer, self._follower
        if not issuer or (follower and not follower.is_informed and issuer.would_undo_labels()):
            return
        issuer.publish(follower.view if follower else None, now)
        for one in self._watcher.all():
            if not one.file and not one.retired and one.place.kind != "run":
                orders = issuer.orders_for(one.place.owner)
                if orders != (one.marked or Orders()):
                    one.marked = orders
                    issuer.mark(one.place, orders)
        for one, pulse in pulses:
            orders = issuer.orders_for(one.place.owner)
            if one.file and pulse.orders != orders and pulse.format == "hamipy":
                try:
                    one.file.give_orders(orders)
                except CacheError as error:
                    self._watcher.blame(one.file, error, now)

    def _serve_pods(
        self, follower: Follower, pulses: list[tuple[Watched, Pulse]], now: float
    ) -> None:
        view = follower.view
        if self._announcer:
            self._announcer.look([pair for pair in pulses if pair[0].file], view.owners, now)
        # With a wrong node name no pod would be listed, and each would seem to be gone.
        is_sure = follower.is_up and view.node is not None
        if self._cleaner and is_sure and now >= self._cleaned_at + CLEAN_EVERY:
            self._cleaned_at = now
            self._cleaner.sweep(self._watcher.all(), view.owners, now)

    def is_healthy(self) -> bool:
        return time.monotonic() - self._ticked_at < STALLED

    def page(self) -> bytes:
        """A page is reused for as long as it took, so that scrapes cannot starve the loop."""
        with self._scrape:
            start = time.monotonic()
            if start >= self._page_expires:
                self._page = generate_latest(self)
                self._page_expires = 2 * time.monotonic() - start
            return self._page

    def collect(self) -> Iterator[Metric]:
        cards = self._cards()
        with self._files:
            state = metrics.NodeState(
                now=time.time(),
                slices=self._watcher.read(time.monotonic()),
                node=self._node,
                cards=cards,
                owners=self._follower.view.owners if self._follower else None,
                api_is_up=bool(self._follower and self._follower.is_up),
                errors=self._watcher.errors,
                unreadable=self._watcher.unreadable,
            )
        return metrics.families(state, legacy=self._legacy)

    def close(self) -> None:
        with self._files:
            self._watcher.close()
            if self._issuer:
                self._issuer.close()
            if self._parker:
                self._parker.close()

    def serve(self, address: tuple[str, int]) -> None:
        """Run until a signal asks it to stop."""
        _allow_descriptors()
        stop: list[int] = []
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda number, _: stop.append(number))
        with Server(address, self.page, self.is_healthy) as server:
            try:
                if self._follower:
                    self._follower.start(FIRST_ANSWER)
                if self._announcer:
                    self._announcer.start()
                self.tick()
                threading.Thread(target=server.serve_forever, args=(60,), daemon=True).start()
                log.info("serving %s/metrics", server.url)
                # A new pod's mode must be in the orders before its container starts.
                changed = self._follower.changed if self._follower else threading.Event()
                while not stop:
                    changed.wait(TICK)
                    changed.clear()
                    self.tick()
            finally:
                self.close()

    def _cards(self) -> list[nvml.CardInfo]:
        try:
            return nvml.list_cards()
        except nvml.NvmlError as error:
            if not self._nvml_warned:
                log.info("%s, so there are no metrics of whole cards", error)
            self._nvml_warned = True
            return []


def _allow_descriptors() -> None:
    """Each slice's file stays open, and the usual soft limit is 1024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = max(soft, min(hard, 16 * scan.MAX_SLICES))
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
