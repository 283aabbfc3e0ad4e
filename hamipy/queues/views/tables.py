"""The tables of `hamipy get`."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Mapping, Sequence

from hamipy.queues.resources import HAMI, VOLCANO
from hamipy.queues.views.objects import Item
from hamipy.views.text import printable

Row = dict[str, object]
_POD_STATUS = {"Succeeded": "Completed", "Failed": "Error", "Releasing": "Terminating"}
_POD_STATUS |= {"Bound": "Starting", "Removed": "Stopped"}


def align(rows: Sequence[Row]) -> list[str]:
    cells = [list(rows[0]), *([printable(str(value)) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["   ".join(map(str.ljust, line, widths)).rstrip() for line in cells]


def age(seconds: float) -> str:
    elapsed = max(0, int(time.time() - seconds))
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if elapsed >= 2 * size:
            return f"{elapsed // size}{unit}"
    return f"{elapsed}s"


def amounts(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items() if value != "0") or "-"


def render(items: Sequence[Item], *, namespaces: bool = False) -> str:
    groups = [list(group) for _, group in itertools.groupby(items, lambda item: item.kind)]
    tables = [[_row(item, namespaces, len(groups) > 1) for item in group] for group in groups]
    return "\n\n".join("\n".join(align(rows)) for rows in tables)


def _row(item: Item, namespaces: bool, with_kind: bool) -> Row:
    row: Row = {"NAMESPACE": item.namespace} if namespaces and item.namespace else {}
    if item.kind != "Event":
        row["NAME"] = f"{item.kind.lower()}/{item.name}" if with_kind else item.name
    return row | (
        _COLUMNS[item.kind](item) if item.kind in _COLUMNS else {"AGE": age(item.created)}
    )


def _node(item: Item) -> Row:
    status = item.body["status"]
    used, total = status["allocated"], status["capacity"]
    columns = {"SLOTS": VOLCANO.number, "GPU-MIB": VOLCANO.memory, "CORES": VOLCANO.cores}
    return {
        "CARDS": f"{len(status['cards'])}{' (simulated)' if status['simulated'] else ''}",
        **{title: f"{used[name]}/{total[name]}" for title, name in columns.items()},
        "CPU": f"{used['cpu']}/{total['cpu']}",
    }


def _queue(item: Item) -> Row:
    status = item.body["status"]
    hidden = {HAMI.cores, VOLCANO.cores} - {
        *((item.body.get("spec") or {}).get("capability") or ())
    }
    return {
        "STATE": status["state"],
        "WAITING": status.get("pending", 0) + status.get("inqueue", 0),
        "RUNNING": status.get("running", 0) + status.get("unknown", 0),
        "ALLOCATED": amounts({n: v for n, v in status["allocated"].items() if n not in hidden}),
    }


def _job(item: Item) -> Row:
    status = item.body["status"]
    return {
        "STATUS": item.phase,
        "QUEUE": item.body["spec"]["queue"],
        "MINAVAILABLE": status["minAvailable"],
        "RUNNINGS": status.get("running", 0),
        "AGE": age(item.created),
        "NOTE": item.why,
    }


def _deployment(item: Item) -> Row:
    ready = "{readyReplicas}/{replicas}".format_map(item.body["status"])
    return {"READY": ready, "AGE": age(item.created), "NOTE": item.why}


def _group(item: Item) -> Row:
    return {
        "STATUS": item.phase,
        "MINMEMBER": item.body["spec"]["minMember"],
        "RUNNINGS": item.body["status"].get("running", 0),
        "AGE": age(item.created),
    }


def _pod(item: Item) -> Row:
    assert item.job
    pod = item.job.pods[item.position]
    cards = ", ".join(f"{g.uuid[:12]} {g.memory}MiB {g.cores}%" for g in pod.grants)
    return {
        "STATUS": _POD_STATUS.get(pod.state, pod.state),
        "RESTARTS": pod.restarts,
        "AGE": age(item.created),
        "CARDS": cards or "-",
    }


def event_row(item: Item) -> Row:
    body, about = item.body, item.body["involvedObject"]
    return {
        "AGE": age(item.created),
        "TYPE": body["type"],
        "REASON": body["reason"],
        "OBJECT": f"{about['kind'].lower()}/{about['name']}",
        "MESSAGE": body["message"],
    }


_COLUMNS: dict[str, Callable[[Item], Row]] = {
    "Node": _node,
    "Queue": _queue,
    "Job": _job,
    "Deployment": _deployment,
    "PodGroup": _group,
    "Pod": _pod,
    "Event": event_row,
}
