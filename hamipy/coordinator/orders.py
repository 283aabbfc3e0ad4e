"""Giving each slice its modes and its grace.

They go into the file that a starting process reads, and into the cache file of each slice that
has one. Neither is a lease, so both outlast the coordinator.
"""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hamipy.coordinator.follower import ClusterView
from hamipy.coordinator.grace import Grace
from hamipy.coordinator.scan import Shelf
from hamipy.slice.model import Orders
from hamipy.slice.modes import ModeChoice
from hamipy.slice.shared import ORDERS_NAME, open_to_all

log = logging.getLogger(__name__)

TOUCH_EVERY = 2.0
"""Seconds. It tells the installer that the file is current, and keeps /tmp's cleaners off it."""
# A shorter key could occur by chance among another container's mounts.
_UID = re.compile(r"[0-9a-f-]{32,36}")


class Issuer:
    def __init__(
        self,
        folder: Path,
        shelves: Sequence[Shelf],
        modes: ModeChoice,
        grace: Grace,
        *,
        pod_modes: bool = False,
    ) -> None:
        self._path, self._shelves, self._pod_modes = folder / ORDERS_NAME, shelves, pod_modes
        self._base = _with(Orders(grace_mib=grace.mib, grace_ppm=grace.ppm), modes)
        self._default = self._base
        self._by_owner: dict[str, Orders] = {}
        self._view: ClusterView | None = None
        self._text = self._written = ""
        self._touch_at = 0.0
        self._warned = False

    def orders_for(self, owner: str) -> Orders:
        return self._by_owner.get(owner, self._default)

    def has_earlier_orders(self) -> bool:
        """Whether a coordinator before this one left some, perhaps from labels."""
        return not self._written and os.path.lexists(self._path)

    def publish(self, view: ClusterView | None, now: float) -> None:
        if view is not self._view or not self._text:
            self._view = view
            self._decide(view or ClusterView({}, {}, None))
        if self._text == self._written and now < self._touch_at:
            return
        self._touch_at = now + TOUCH_EVERY
        try:
            open_to_all(self._path.parent)
            self._write()
            self._warned = False
        except OSError as error:
            if not self._warned and (self._by_owner or self._default != Orders()):
                log.warning(
                    "cannot write %s (%s), so a new pod gets its mode and grace up to a second "
                    "late: mount that folder of the node here",
                    self._path,
                    error.strerror,
                )
                self._warned = True
        self._written = self._text

    def _decide(self, view: ClusterView) -> None:
        self._default = _with(self._base, view.node)
        self._by_owner = {}
        for uid, pod in view.owners.items():
            orders = _with(self._default, view.namespaces.get(pod.namespace))
            orders = _with(orders, pod.modes if self._pod_modes else None)
            if orders != self._default and _UID.fullmatch(uid):
                self._by_owner[uid] = orders
        places = (f"{shelf.path}/" for shelf in self._shelves)
        others = dict.fromkeys([*filter(str.isprintable, places), "*"], self._default)
        rules = (self._by_owner | others).items()
        self._text = "".join(f"{' '.join(map(str, orders))} {key}\n" for key, orders in rules)

    def _write(self) -> None:
        """Anew each time, since a tenant may have put anything in its place."""
        draft = self._path.with_name(f".{ORDERS_NAME}.{os.urandom(6).hex()}")
        try:
            with draft.open("x", encoding="utf-8") as file:
                os.fchmod(file.fileno(), 0o644)
                file.write(self._text)
            draft.replace(self._path)
        finally:
            with suppress(FileNotFoundError):
                draft.unlink()


def _with(orders: Orders, choice: ModeChoice | None) -> Orders:
    choice = choice or {}
    memory, cores = choice.get("memory") or orders.memory, choice.get("cores") or orders.cores
    return orders._replace(memory=memory, cores=cores)
