"""What `hamipy wait --for` waits for."""

from __future__ import annotations

import re
from collections.abc import Callable

from hamipy.queues import session
from hamipy.queues.model import FINAL, QueueError
from hamipy.queues.resources import suggestion
from hamipy.queues.store import Store
from hamipy.queues.views import Item, Query, Snapshot
from hamipy.queues.views.selection import follow_path
from hamipy.views.text import printable

_KNOWN = (
    "Pending Inqueue Running Restarting Unknown Succeeded Open Closed Closing Ready Scheduled"
    " PodScheduled Unschedulable Complete Available"
)
_CONDITIONS = [name.lower() for name in (*_KNOWN.split(), *FINAL)]


class NotMet(QueueError):
    exit_code = 1


def wait(store: Store, query: Query, wanted: str, timeout: float) -> list[str]:
    """The titles of the objects, once each has met the condition."""
    meets = (lambda item: wanted == "create") if wanted in ("create", "delete") else _parse(wanted)
    met: dict[str, Item] = {}
    unmet: list[Item] = []

    def holds() -> bool:
        snapshot = Snapshot(store, absent_pods=wanted not in ("create", "delete"))
        items = query.find(snapshot, missing_ok=wanted in ("create", "delete"))
        met.update((_title(item), item) for item in items if meets(item))
        unmet[:] = [item for item in items if _title(item) not in met]
        if wanted == "delete":
            return not items
        if wanted == "create":
            return len(items) >= len(query.targets)
        if not items:
            raise NotMet("nothing matches")
        for item in unmet:
            if item.job and item.job.finished:
                raise NotMet(printable(f"{_title(item)} has ended as {item.phase}: {item.why}"))
        return not unmet

    if not session.wait_until(store, holds, timeout):
        states = [f"{_title(item)} is {item.phase}: {item.why}".strip(": ") for item in unmet[:3]]
        raise NotMet(printable("; ".join([f"timed out after {timeout:g} s", *states])))
    return [printable(title) for title in met]


def _title(item: Item) -> str:
    place = "" if item.namespace in ("", "default") else f" in {item.namespace}"
    return f"{item.kind.lower()}/{item.name}{place}"


def _parse(wanted: str) -> Callable[[Item], bool]:
    if path := re.fullmatch(r"jsonpath=([^=]+)(?:=(.*))?", wanted):
        follow_path({}, path[1])
        return lambda item: _equals(follow_path(item.body, path[1]), path[2])
    name, _, status = wanted.lower().removeprefix("condition=").partition("=")
    if name not in _CONDITIONS or status not in ("", "true", "false"):
        raise QueueError(f"unknown condition {wanted[:60]!r}{suggestion(name, _CONDITIONS)}")
    finished = ("complete", "completed", "succeeded")
    names = finished if name in finished else (name,)

    def meets(item: Item) -> bool:
        listed = item.body.get("status", {}).get("conditions", ())
        true = [item.phase, *(entry["type"] for entry in listed if entry["status"] == "True")]
        return any(word.lower() in names for word in true) == (status != "false")

    return meets


def _equals(value: object, wanted: str | None) -> bool:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return value is not None and wanted in (None, text)
