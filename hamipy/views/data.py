"""The views as JSON. A version gains keys, and never loses or changes one."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from hamipy.nvml import CardInfo
from hamipy.slice import Failure
from hamipy.views.model import CardView, NodeCard, NodeView, SliceView

VERSION = 1


def failure_data(failure: Failure) -> dict[str, Any]:
    return asdict(failure) | {"by_kind": failure.by_kind._asdict()}


def _identity(info: CardInfo) -> dict[str, Any]:
    return {
        "index": info.index if info.index >= 0 else None,
        "uuid": info.uuid,
        "name": info.name or None,
        "bus_id": info.bus_id or None,
    }


def _use(card: CardView) -> dict[str, Any]:
    memory = ("limit", "grace", "total", "used", "free", "peak", "refusals", "estimated")
    by_kind = card.by_kind._asdict() if card.by_kind else None
    return {
        "memory": {name: getattr(card, name) for name in memory} | {"by_kind": by_kind},
        "memory_path": card.memory_path,
        "mode": card.modes._asdict() if card.modes else None,
        "requested": dict(zip(("memory", "cores"), card.requested or (None, None), strict=True)),
        "idle_seconds": card.idle_seconds,
        "audit": {"refusals": card.audit_refusals, "delay_seconds": card.audit_delay_seconds},
        "parking": {
            "parked": card.parked,
            "wakes": card.parking.wakes,
            "wake_seconds": card.parking.wake_seconds or None,
        },
        "cores": {
            "limit": card.cores,
            "lent": card.cores_lent,
            "utilization": card.utilization,
            "gpu_seconds": card.gpu_seconds,
            "throttled_seconds": card.throttled_seconds,
            "state": card.throttle,
            "reason": card.throttle_reason,
        },
        "processes": [asdict(process) for process in card.processes],
    }


def _file(view: SliceView) -> dict[str, Any]:
    cache = str(view.cache) if view.cache else None
    return {
        "cache": cache,
        "format": view.format,
        "nested": view.nested,
        "owner": view.owner or None,
        "enforcer": view.enforcer or None,
        "started_off": view.started_off,
    }


def _node_card(card: NodeCard) -> dict[str, Any]:
    info = card.info
    return _identity(info) | {
        "memory": {"total": info.total, "used": info.used, "free": info.free},
        "utilization": info.utilization,
        "granted": dict(zip(("memory", "cores"), card.granted, strict=True)),
        "slices": [{"name": view.name} | _file(view) | _use(part) for view, part in card.tenants],
    }


def view_data(view: SliceView | NodeView) -> dict[str, Any]:
    head = {"version": VERSION, "simulated": view.simulated, "notes": view.notes}
    if isinstance(view, NodeView):
        return head | {"cards": [_node_card(card) for card in view.cards]}
    return head | _file(view) | {"cards": [_identity(c.info) | _use(c) for c in view.cards]}
