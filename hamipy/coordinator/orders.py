"""Giving each slice its modes and its grace.

They go into the attributes that a starting process reads, and into the cache file of each slice
that has one. Neither is a lease, so both outlast the coordinator.
"""

from __future__ import annotations

import errno
import fcntl
import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from hamipy.coordinator.follower import ClusterView
from hamipy.coordinator.grace import Grace
from hamipy.coordinator.scan import Place
from hamipy.install.files import PRELOAD_NAME
from hamipy.slice.model import Orders
from hamipy.slice.modes import ModeChoice
from hamipy.slice.shared import open_to_all

log = logging.getLogger(__name__)

ATTRIBUTE = "user.hamipy.orders"
CHECK_EVERY = 2.0
"""Seconds. A plugin's restart may put a new file in the place of one that had the orders."""
_BY_LABELS = b"# labels\n"
# The start of a UID. A shorter key could occur by chance among another container's mounts.
_KEY = re.compile(r"[0-9a-f-]{18}")


def stored_orders(path: Path) -> bytes:
    """Empty if it has none."""
    try:
        return os.getxattr(path, ATTRIBUTE, follow_symlinks=False)
    except OSError:
        return b""


def default_orders(path: Path) -> Orders | None:
    """Those for a pod that the stored orders do not name."""
    word = "(enforce|audit|off)"
    found = re.search(rf"(?m)^{word} {word} (\d+) (\d+) \*$", stored_orders(path).decode("latin-1"))
    return found and Orders(found[1], found[2], int(found[3]), int(found[4]))  # type: ignore[arg-type]


class Issuer:
    """`roots` are the device plugins' folders, and `shared` the one that all pods share."""

    def __init__(
        self,
        roots: Sequence[Path],
        modes: ModeChoice,
        grace: Grace,
        *,
        pod_modes: bool = False,
        shared: Path | None = None,
    ) -> None:
        self._roots = [Path(os.path.realpath(root)) for root in roots]
        self._pod_modes, self._shared = pod_modes, shared
        self._base = _with(Orders(grace_mib=grace.mib, grace_ppm=grace.ppm), modes)
        self._default = self._base
        self._by_owner: dict[str, Orders] = {}
        self._view: ClusterView | None = None
        self._text = self._written = b""
        self._check_at = 0.0
        self._failed: set[Path] = set()
        self._locked: set[Path] = set()
        self._locks = ExitStack()

    def close(self) -> None:
        self._locks.close()

    def orders_for(self, owner: str) -> Orders:
        return self._by_owner.get(owner, self._default)

    def would_undo_labels(self) -> bool:
        """Whether a coordinator before this one left orders that only the API server can repeat."""
        return not self._written and any(_BY_LABELS in stored_orders(p) for p in self._roots)

    def publish(self, view: ClusterView | None, now: float) -> None:
        if view is not self._view or not self._text:
            self._view = view
            self._decide(view or ClusterView({}, {}, None))
        if self._text == self._written and now < self._check_at:
            return
        self._check_at, self._written = now + CHECK_EVERY, self._text
        if self._shared:
            with suppress(OSError):  # `doctor` tells of it
                open_to_all(self._shared)
        for root in filter(os.path.isdir, self._roots):
            self._store(root / PRELOAD_NAME)
            self._store(root)
            self._announce(root)

    def mark(self, place: Place, orders: Orders) -> None:
        """For a container that is given its folder, and not the plugin's ld.so.preload."""
        with suppress(OSError), place.open() as fd:
            os.setxattr(fd, ATTRIBUTE, _line(orders, "*"))

    def _decide(self, view: ClusterView) -> None:
        self._default = _with(self._base, view.node)
        self._by_owner = {}
        keys = defaultdict(list)
        for uid, pod in view.owners.items():
            orders = _with(self._default, view.namespaces.get(pod.namespace))
            orders = _with(orders, pod.modes if self._pod_modes else None)
            if orders != self._default:
                self._by_owner[uid] = orders
                if not pod.is_over and (key := _KEY.match(uid)):
                    keys[orders].append(key[0])
        lines = [_line(orders, *sorted(listed)) for orders, listed in keys.items()]
        lines += [_BY_LABELS] * bool(self._by_owner or self._default != self._base)
        self._text = b"".join([*lines, _line(self._default, "*")])

    def _store(self, path: Path) -> None:
        try:
            if stored_orders(path) != self._text:
                os.setxattr(path, ATTRIBUTE, self._text, follow_symlinks=False)
            self._failed.discard(path)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.E2BIG):  # too many pods have their own
                with suppress(OSError):
                    short = _BY_LABELS + _line(self._default, "*")
                    os.setxattr(path, ATTRIBUTE, short, follow_symlinks=False)
            matters = error.errno != errno.ENOENT and (self._by_owner or self._default != Orders())
            if matters and path not in self._failed:
                self._failed.add(path)
                log.warning(
                    "cannot keep the orders on %r (%s), so a new pod may get its mode and grace "
                    "up to a second late",
                    str(path),
                    error.strerror,
                )

    def _announce(self, root: Path) -> None:
        """`hamipy install --after-coordinator` waits for this lock."""
        if root not in self._locked:
            with suppress(OSError), ExitStack() as stack:
                fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, fd)
                fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
                self._locks.push(stack.pop_all())
                self._locked.add(root)


def _line(orders: Orders, *keys: str) -> bytes:
    return f"{' '.join(map(str, (*orders, *keys)))}\n".encode()


def _with(orders: Orders, choice: ModeChoice | None) -> Orders:
    choice = choice or {}
    memory, cores = choice.get("memory") or orders.memory, choice.get("cores") or orders.cores
    return orders._replace(memory=memory, cores=cores)
