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
from hamipy.coordinator.pods import Names
from hamipy.coordinator.server import Server
from hamipy.coordinator.watch import Watcher

log = logging.getLogger(__name__)

TICK = 0.3
LOOK_AROUND = 0.5
"""Seconds between looks for new slices."""
STALLED = 10.0
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


class Coordinator:
    """Without a `controller` it opens every file read-only."""

    def __init__(
        self,
        roots: Sequence[Path],
        controller: control.Controller | None,
        *,
        names: Names | None = None,
        node: str = "",
        legacy: bool = False,
    ) -> None:
        self._controller, self._names, self._node, self._legacy = controller, names, node, legacy
        self._watcher = Watcher(roots, control.release if controller else None)
        self._files = threading.Lock()
        self._scrape = threading.Lock()
        self._page, self._page_expires = b"", 0.0
        self._ticked_at = time.monotonic()
        self._looked_at = -math.inf
        self._nvml_warned = False

    def tick(self) -> None:
        with self._files:
            if (now := time.monotonic()) >= self._looked_at + LOOK_AROUND:
                self._looked_at = now
                self._watcher.refresh(now)
                if self._names:
                    self._names.expect(self._watcher.owners())
            if self._controller:
                now = time.monotonic()
                for file, error in self._controller.steer(self._watcher.pulses(now), now):
                    self._watcher.blame(file, error, now)
        self._ticked_at = time.monotonic()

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
                owners=self._names.owners if self._names else None,
                api_is_up=bool(self._names and self._names.is_up),
                errors=self._watcher.errors,
                unreadable=self._watcher.unreadable,
            )
        return metrics.families(state, legacy=self._legacy)

    def close(self) -> None:
        with self._files:
            self._watcher.close()

    def serve(self, address: tuple[str, int]) -> None:
        """Run until a signal asks it to stop."""
        _allow_descriptors()
        stop: list[int] = []
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda number, _: stop.append(number))
        with Server(address, self.page, self.is_healthy) as server:
            try:
                self.tick()
                if self._names:
                    self._names.start()
                threading.Thread(target=server.serve_forever, args=(60,), daemon=True).start()
                log.info("serving %s/metrics", server.url)
                while not stop:
                    time.sleep(TICK)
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
