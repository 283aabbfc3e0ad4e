"""The text of `hamipy describe`."""

from __future__ import annotations

import pwd
from collections.abc import Sequence

import yaml

from hamipy.queues.model import Job
from hamipy.queues.resources import SLOTS_PER_CARD, format_amounts
from hamipy.queues.scheduler import never_fits
from hamipy.queues.views.objects import Item, Snapshot
from hamipy.queues.views.tables import Row, align, amounts, event_row, render
from hamipy.views.text import printable

SHOWN_EVENTS = 20
Facts = dict[str, object]


def describe(items: Sequence[Item], snapshot: Snapshot) -> str:
    events = snapshot.items("Event")
    return "\n\n\n".join("\n".join(_lines(item, snapshot, events)) for item in items)


def _lines(item: Item, snapshot: Snapshot, events: list[Item]) -> list[str]:
    metadata = item.body["metadata"]
    facts: Facts = {
        "Name": item.name,
        "Namespace": item.namespace,
        "Kind": item.kind,
        "Labels": ", ".join(f"{key}={value}" for key, value in metadata.get("labels", {}).items()),
        "Created": metadata.get("creationTimestamp"),
        "Status": item.phase,
    }
    sections: dict[str, list[str]] = {}
    if item.job:
        facts |= _job_facts(item.job, snapshot)
        pods = [item] if item.kind == "Pod" else list(snapshot.pods(item.job))
        sections["Pods"] = render(pods).splitlines()
        own = [event for event in events if _concerns(event, item)][-SHOWN_EVENTS:]
        sections["Events"] = align([event_row(event) for event in own]) if own else []
    elif item.kind == "Node":
        facts["Capacity"] = amounts(item.body["status"]["capacity"])
        facts["Allocated"] = amounts(item.body["status"]["allocated"])
        cards = [_card(card) for card in item.body["status"]["cards"]]
        sections["Cards"] = align(cards) if cards else []
    elif item.kind == "Queue":
        facts |= _queue_facts(item, snapshot)
        jobs = [job for job in snapshot.jobs if job.spec.queue == item.name and not job.finished]
        rows: list[Row] = [
            {"NAME": job.name, "STATUS": job.status.phase, "NOTE": job.wait.cause} for job in jobs
        ]
        sections["Jobs"] = align(rows) if rows else []
    else:
        sections["Manifest"] = yaml.safe_dump(item.body, sort_keys=False).splitlines()
    lines = [f"{name + ':':<15}{printable(str(value))}" for name, value in facts.items() if value]
    for title, body in sections.items():
        lines += [f"{title}:", *(f"  {line}" for line in body or ["<none>"])]
    return lines


def _concerns(event: Item, item: Item) -> bool:
    about = event.body["involvedObject"]
    sibling = item.kind == about["kind"] == "Pod" and about["name"] != item.name
    return bool(item.job and about["uid"] == item.job.uid and not sibling)


def _job_facts(job: Job, snapshot: Snapshot) -> Facts:
    queues = snapshot.store.queues()
    waits = job.wait.cause and job.spec.queue in queues
    hopeless = waits and never_fits(snapshot.node, queues, job)
    conditions = snapshot.group(job).body["status"]["conditions"]
    return {
        "Reason": ": ".join(filter(None, (job.status.reason, job.status.message))),
        "Owner": _user(job.owner),
        "Queue": job.spec.queue,
        "Min available": f"{job.spec.min_available} of {job.spec.replicas}",
        "Retries": f"{job.status.retries} of {job.spec.max_retry}",
        "Waiting": job.wait.cause,
        "Note": hopeless and f"it would not start even with nothing else running: {hopeless}",
        "Condition": "; ".join(f"{c['type']} ({c['reason']}) {c['message']}" for c in conditions),
    }


def _user(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


def _queue_facts(item: Item, snapshot: Snapshot) -> Facts:
    queue = snapshot.store.queues()[item.name]
    return {
        "Priority": str(queue.priority),
        "Reclaimable": str(queue.reclaimable).lower(),
        "Capability": ", ".join(map("=".join, format_amounts(queue.capability).items())) or "-",
        "Deserved": amounts(format_amounts(queue.deserved)),
        "Guarantee": amounts(format_amounts(queue.guarantee)),
        "Allocated": amounts(item.body["status"]["allocated"]),
    }


def _card(card: dict[str, object]) -> Row:
    used = card["used"]
    assert isinstance(used, dict)
    return {
        "UUID": card["uuid"],
        "NAME": card["name"],
        "SLOTS": f"{used['slots']}/{SLOTS_PER_CARD}",
        "MIB": f"{used['memory']}/{card['memory']}",
        "CORES": f"{used['cores']}/100",
        "PLAIN-SLICES-MIB": card["plainSlicesMemory"],
        "OTHER-PROGRAMS-MIB": card["otherProgramsMemory"],
    }
