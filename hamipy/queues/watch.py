"""Noticing room that appears outside the queues, which no transaction announces.

Of all the supervisors whose jobs wait, one holds a lock and looks at the machine. The others
sleep on that lock, so the kernel hands it on even if its holder is killed.
"""

from __future__ import annotations

import fcntl
import operator
import os
import threading

from msgspec.structs import astuple

from hamipy.queues import machine, session
from hamipy.queues.files import Home
from hamipy.queues.model import Node
from hamipy.queues.store import Store

LOOK_SECONDS = 0.2


def open_lock(home: Home) -> int:
    return home.open(home.root / "watcher.lock", os.O_RDWR)


class Watch:
    def __init__(self, home: Home, uid: str) -> None:
        self._home, self._uid = home, uid
        self._fd = open_lock(home)
        self._queueing, self._revision = False, 0
        self._held = threading.Event()

    def on_duty(self, wanted: bool) -> bool:
        """Join or leave the line for the lock. The supervisor is woken when it gets it."""
        if self._held.is_set() and not wanted:
            self._held.clear()
            self._queueing = False
            fcntl.lockf(self._fd, fcntl.LOCK_UN)
        elif wanted and not self._queueing:
            self._queueing = True
            threading.Thread(target=self._queue_up, daemon=True).start()
        return self._held.is_set()

    def _queue_up(self) -> None:
        fcntl.lockf(self._fd, fcntl.LOCK_EX)
        self._held.set()
        self._home.wake(self._uid)

    def look(self, store: Store) -> None:
        """Schedule if a pass is due, there is more room than the last saw, or a share is lost."""
        node, seen, before = machine.read_node(store), store.setting("node", Node), self._revision
        self._revision = store.revision()
        # Release 0.1.0 runs passes of its own, in which it cannot start every pod.
        is_due = session.is_due(store) or (store.is_schema1 and before != self._revision)
        if is_due or not seen or _has_grown(node, seen) or session.lost_jobs(store):
            with session.change(store, node):
                pass


def _has_grown(node: Node, seen: Node) -> bool:
    if [card.emptied() for card in node.cards] != [card.emptied() for card in seen.cards]:
        return True
    pairs = zip(node.cards, seen.cards, strict=True)
    return any(any(map(operator.lt, astuple(now), astuple(then))) for now, then in pairs)
