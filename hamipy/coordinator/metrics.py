"""The metrics: those of HAMi's monitor under its names, then our own. See docs/coordinator.md."""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

from prometheus_client.core import Metric

from hamipy.coordinator.pods import Pod
from hamipy.coordinator.scan import Found
from hamipy.nvml import CardInfo
from hamipy.slice import Card, Snapshot

FORGET = 300
"""Seconds after its last kernel at which the slice of a pod that is gone is left out."""

_ZONE = {"zone": "vGPU"}
_LABELS = ("namespace", "pod", "container", "vdevice_index", "device_uuid")
_OLD_LABELS = ("podnamespace", "podname", "ctrname", "vdeviceid", "deviceuuid")


@dataclass(frozen=True, slots=True)
class NodeState:
    now: float
    """On the wall clock."""
    slices: Sequence[Found]
    node: str = ""
    cards: Sequence[CardInfo] = ()
    owners: Mapping[str, Pod] | None = None
    """None where there is no Kubernetes to ask."""
    api_is_up: bool = False
    errors: int = 0
    unreadable: int = 0


class _Row(NamedTuple):
    """One slice on one card."""

    labels: tuple[str, ...]
    snapshot: Snapshot
    card: Card
    now: float


class _Series(NamedTuple):
    name: str
    help: str
    value: Callable[[_Row], float | None]
    old_name: str = ""


def _buffers(row: _Row) -> int:
    kinds = row.card.by_kind
    return kinds.allocations + kinds.pools + kinds.graphs


def _since_kernel(row: _Row) -> int | None:
    last = row.snapshot.last_kernel_time
    return max(0, int(row.now) - last) if last else None


_FOR_EVERY_FORMAT = (
    _Series(
        "hami_vgpu_memory_used_bytes",
        "Memory charged to the slice.",
        lambda row: row.card.used,
        "vGPU_device_memory_usage_in_bytes",
    ),
    _Series(
        "hami_vgpu_memory_limit_bytes",
        "The memory limit; 0 is none.",
        lambda row: row.card.limit,
        "vGPU_device_memory_limit_in_bytes",
    ),
    _Series(
        "hami_container_device_memory_bytes",
        "Memory charged to the slice.",
        lambda row: row.card.used,
        "Device_memory_desc_of_container",
    ),
    _Series(
        "hami_vgpu_memory_context_bytes",
        "Memory of contexts.",
        lambda row: row.card.by_kind.context,
    ),
    _Series(
        "hami_vgpu_memory_module_bytes",
        "Memory of code, stacks, the device heap and graphics.",
        lambda row: row.card.by_kind.unannounced,
    ),
    _Series("hami_vgpu_memory_buffer_bytes", "Memory of allocations, pools and graphs.", _buffers),
    _Series(
        "hami_container_device_utilization_ratio",
        "The slice's use of the card, from 0 to 100.",
        lambda row: row.card.utilization,
        "Device_utilization_desc_of_container",
    ),
    _Series(
        "hami_container_last_kernel_elapsed_seconds",
        "Time since the slice last launched a kernel.",
        _since_kernel,
        "Device_last_kernel_of_container",
    ),
    _Series(
        "hamipy_core_limit_percent",
        "The core limit; 100 is none.",
        lambda row: row.card.cores or 100,
    ),
    _Series(
        "hamipy_slice_blocked",
        "1 while launches are paused for a higher priority.",
        lambda row: row.snapshot.blocked,
    ),
)
_FOR_OUR_FORMAT = (
    _Series(
        "hamipy_memory_refusals_total",
        "Requests refused by the limit.",
        lambda row: row.card.refusals,
    ),
    _Series("hamipy_memory_peak_bytes", "The most memory ever charged.", lambda row: row.card.peak),
    _Series(
        "hamipy_memory_needed_bytes",
        "The smallest limit that covers the peak and each refused request.",
        lambda row: max(row.card.peak, row.card.wanted),
    ),
    _Series(
        "hamipy_memory_over_limit_bytes",
        "How far the peak is above the limit; absent if it is not.",
        lambda row: row.card.peak - row.card.limit if 0 < row.card.limit < row.card.peak else None,
    ),
    _Series(
        "hamipy_memory_grace_bytes",
        "How far the slice may pass its limit now; absent if not at all.",
        lambda row: row.card.grace or None,
    ),
    _Series("hamipy_gpu_seconds_total", "GPU time used.", lambda row: row.card.busy_seconds),
    _Series(
        "hamipy_throttled_seconds_total",
        "Time for which the core limit held launches back.",
        lambda row: row.card.throttled_seconds,
    ),
    _Series(
        "hamipy_core_lent_percent",
        "The cap that is lent in place of the core limit; absent if none is.",
        lambda row: row.card.cores_lent or None,
    ),
)


def families(state: NodeState, *, legacy: bool = False) -> Iterator[Metric]:
    rows = _rows(state)
    labelled = [(dict(zip(_LABELS, row.labels, strict=True), **_ZONE), row) for row in rows]
    ours = [entry for entry in labelled if entry[1].snapshot.format == "hamipy"]
    for table, entries in ((_FOR_EVERY_FORMAT, labelled), (_FOR_OUR_FORMAT, ours)):
        for one in table:
            yield _family(one.name, one.help, ((names, one.value(row)) for names, row in entries))
    yield _family(
        "hamipy_slice_info",
        "The slice's enforcer and settings.",
        ((names | _facts(row.snapshot), 1) for names, row in labelled),
    )
    yield _family(
        "hamipy_memory_path_info",
        "Where memory is charged: kernel, or api if any process is on the fallback.",
        (
            (names | {"memory_path": path}, 1)
            for names, row in ours
            if (path := row.snapshot.memory_path)
        ),
    )
    if legacy:
        yield from _old_families(rows)
    yield from _host_families(state, legacy)
    yield from _own_families(state)


def _family(name: str, text: str, samples: Iterable[tuple[dict[str, str], float | None]]) -> Metric:
    base = name.removesuffix("_total")
    family = Metric(base, text, "gauge" if base == name else "counter")
    for labels, value in samples:
        if value is not None:
            family.add_sample(name, labels, value)
    return family


def _rows(state: NodeState) -> list[_Row]:
    """Prometheus refuses a series that comes twice, so the slice that ran last has it."""
    rows = {}
    for found in sorted(state.slices, key=lambda found: found.snapshot.last_kernel_time):
        place = found.place
        pod = (state.owners or {}).get(place.owner)
        if not pod and _is_forgotten(found, state):
            continue
        pod = pod or Pod("", place.owner)
        container = place.container or pod.container
        for card in found.snapshot.cards:
            labels = pod.namespace, pod.name, container, str(card.index), card.uuid
            if not card.denied:
                rows[labels] = _Row(labels, found.snapshot, card, state.now)
    return list(rows.values())


def _is_forgotten(found: Found, state: NodeState) -> bool:
    snapshot = found.snapshot
    if not state.api_is_up or found.place.kind == "run":
        return False
    is_alive = snapshot.format == "hamipy" and any(card.used for card in snapshot.cards)
    return not is_alive and state.now - snapshot.last_kernel_time > FORGET


def _facts(snapshot: Snapshot) -> dict[str, str]:
    is_ours = snapshot.format == "hamipy"
    return {
        "enforcer": "hamipy" if is_ours else "hami-core",
        "format": snapshot.format,
        "policy": snapshot.policy if is_ours else "",
        "priority": str(snapshot.priority),
    }


def _old_families(rows: list[_Row]) -> Iterator[Metric]:
    labelled = [(dict(zip(_OLD_LABELS, row.labels, strict=True), **_ZONE), row) for row in rows]
    described = [(names | _parts(row), row) for names, row in labelled]
    for one in _FOR_EVERY_FORMAT:
        entries = described if one.old_name == "Device_memory_desc_of_container" else labelled
        if one.old_name:
            samples = ((names, one.value(row)) for names, row in entries)
            yield _family(one.old_name, one.help, samples)


def _parts(row: _Row) -> dict[str, str]:
    kinds = row.card.by_kind
    parts = {"context": kinds.context, "module": kinds.unannounced, "data": _buffers(row)}
    parts["offset"] = max(0, row.card.used - sum(parts.values()))
    return {name: str(size) for name, size in parts.items()}


def _host_families(state: NodeState, legacy: bool) -> Iterator[Metric]:
    def per_card(name: str, text: str, labels: Sequence[str], field: str) -> Metric:
        samples = []
        for card in state.cards:
            model = card.name if card.name.startswith("NVIDIA-") else f"NVIDIA-{card.name}"
            values = str(card.index), card.uuid, model, state.node
            samples.append((dict(zip(labels, values, strict=False), **_ZONE), getattr(card, field)))
        return _family(name, text, samples)

    memory, use = "Memory in use on the whole card.", "Use of the whole card, from 0 to 100."
    new = "device_index", "device_uuid", "device_type", "node"
    yield per_card("hami_host_gpu_memory_used_bytes", memory, new, "used")
    yield per_card("hami_host_gpu_utilization_ratio", use, new, "utilization")
    yield per_card(
        "hami_host_gpu_memory_controller_utilization_ratio",
        "Use of the card's memory controller, from 0 to 100.",
        new[:3],
        "memory_utilization",
    )
    if legacy:
        old = "deviceidx", "deviceuuid", "devicetype", "nodeid"
        yield per_card("HostGPUMemoryUsage", memory, old, "used")
        yield per_card("HostCoreUtilization", use, old, "utilization")


@cache
def _build() -> dict[str, str]:
    return {"version": f"hamipy-{version('hamipy')}", "platform": f"linux/{platform.machine()}"}


def _own_families(state: NodeState) -> Iterator[Metric]:
    yield _family("hami_build_info", "The coordinator's version.", [(_build(), 1)])
    for name, text, value in (
        ("hamipy_slice_errors_total", "Times that a slice became unreadable.", state.errors),
        ("hamipy_slices_unreadable", "Slices that are left out now.", state.unreadable),
        (
            "hamipy_kubernetes_up",
            "1 if the last request for pod names was answered.",
            None if state.owners is None else state.api_is_up,
        ),
    ):
        yield _family(name, text, [({}, value)])
