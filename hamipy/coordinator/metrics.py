"""The coordinator exports the metrics of HAMi's monitor under their names, and adds its own.

A slice's series have the labels `namespace`, `pod`, `container`, `vdevice_index`, `device_uuid` and
`zone`. The old names have `podnamespace`, `podname`, `ctrname`, `vdeviceid` and `deviceuuid`. Go by
the UUID where a slice can see over 16 cards. Without Kubernetes, `pod` is a UID or a run's id.

A slice under HAMi-core has only the `hami_` series, `hamipy_slice_info`, `hamipy_slice_blocked` and
`hamipy_core_limit_percent`. A container with no library has `enforcer="none"`, and shows its card's
use if it has the card to itself. A deleted pod is exported for five minutes after its last use.

The names are those of HAMi 2.10 and of Volcano's plugin 1.12. Temperature, power and ECC errors
came to HAMi later, and their names are from published descriptions. Host series need NVML.
"""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

from prometheus_client.core import Metric

from hamipy.coordinator.bare import bare_containers
from hamipy.coordinator.objects import Pod
from hamipy.coordinator.scan import Found
from hamipy.nvml import CardInfo
from hamipy.slice import Card, Snapshot

FORGET = 300
"""Seconds after its last kernel or refusal at which the slice of a pod that is gone is left out."""

_NO_ENFORCER = {"enforcer": "none", "format": "", "policy": "", "priority": "", "library": ""}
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
    pod: Pod


class _BareRow(NamedTuple):
    """A container without a library, on one card."""

    labels: tuple[str, ...]
    values: dict[str, int | None]
    pod: Pod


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
    _Series(
        "hamipy_active_seconds_total",
        "Time in which the slice had work, without pauses of over a second.",
        lambda row: row.card.active_seconds,
    ),
    _Series(
        "hamipy_memory_last_refusal_timestamp_seconds",
        "When the limit last refused a request; absent if it never has. Alert on this, since a "
        "counter shows no rise if the first refusal came before the first scrape.",
        lambda row: row.card.refused_at or None,
    ),
    _Series(
        "hamipy_memory_queries_total",
        "Times that a program asked CUDA how much memory is free; absent if none has.",
        lambda row: row.card.free_queries or None,
    ),
    _Series(
        "hamipy_memory_requested_bytes",
        "The memory limit of the pod's spec; absent unless `hamipy set` has moved it.",
        lambda row: None if row.card.limit_stated == row.card.limit else row.card.limit_stated,
    ),
    _Series(
        "hamipy_core_requested_percent",
        "The core limit of the pod's spec; absent unless `hamipy set` has moved it.",
        lambda row: (
            None if row.card.cores_stated == row.card.cores else row.card.cores_stated or 100
        ),
    ),
    _Series(
        "hamipy_audit_refusals_total",
        "Requests that audit let pass and enforce would have refused; absent if none.",
        lambda row: row.card.audit_refusals or None,
    ),
    _Series(
        "hamipy_audit_delay_seconds_total",
        "Time that enforce would have added to the work done under audit; absent if none.",
        lambda row: row.card.audit_delay_seconds or None,
    ),
    _Series(
        "hamipy_processes_started_off",
        "Live processes that began in the mode off, and so stay in it; absent if none.",
        lambda row: row.snapshot.started_off or None,
    ),
    _Series(
        "hamipy_parked_bytes",
        "GPU memory that is parked in host memory; absent until the slice has been parked.",
        lambda row: row.card.parked if row.card.parked or row.snapshot.parking.wakes else None,
    ),
    _Series(
        "hamipy_wakes_total",
        "Times that a parked process has woken; absent if none has.",
        lambda row: row.snapshot.parking.wakes or None,
    ),
    _Series(
        "hamipy_last_wake_seconds",
        "How long the latest wake-up took, with any wait for room; absent if there was none.",
        lambda row: row.snapshot.parking.wake_seconds or None,
    ),
)


def families(state: NodeState, *, legacy: bool = False) -> Iterator[Metric]:
    bare = list(_bare_rows(state))
    taken = {row.labels for row in bare}
    rows = [row for row in _rows(state) if row.labels not in taken]
    labelled = [(_named(_LABELS, row.labels), row) for row in rows]
    ours = [entry for entry in labelled if entry[1].snapshot.format == "hamipy"]
    for table, entries in ((_FOR_EVERY_FORMAT, labelled), (_FOR_OUR_FORMAT, ours)):
        for one in table:
            samples = [(names, one.value(row)) for names, row in entries]
            yield _family(one.name, one.help, samples + _bare_samples(bare, one.name, _LABELS))
    yield _family(
        "hamipy_slice_info",
        "1, with the labels enforcer, library, format, policy, priority, workload and pod_uid.",
        [(names | _facts(row.snapshot) | _owner(row.pod), 1) for names, row in labelled]
        + [(_named(_LABELS, row.labels) | _NO_ENFORCER | _owner(row.pod), 1) for row in bare],
    )
    yield _family(
        "hamipy_mode_info",
        "1, with the labels memory_mode and cores_mode: enforce, audit or off.",
        (
            (names | _named(("memory_mode", "cores_mode"), row.snapshot.modes), 1)
            for names, row in ours
        ),
    )
    yield _family(
        "hamipy_memory_path_info",
        "1, with the label memory_path: kernel, or api if any process is on the fallback.",
        (
            (names | {"memory_path": path}, 1)
            for names, row in ours
            if (path := row.snapshot.memory_path)
        ),
    )
    if legacy:
        yield from _old_families(rows, bare)
    yield from _mig_families(state, legacy)
    yield from _host_families(state, legacy)
    yield from _own_families(state)


def _named(names: Sequence[str], values: Sequence[str]) -> dict[str, str]:
    return dict(zip(names, values, strict=False), **_ZONE)


def _bare_rows(state: NodeState) -> Iterator[_BareRow]:
    for pod, given, card, _ in bare_containers(state.owners or {}, state.slices, state.cards):
        values = {
            "hami_vgpu_memory_used_bytes": card.used if card else None,
            "hami_container_device_memory_bytes": card.used if card else None,
            "hami_vgpu_memory_limit_bytes": given.memory or (card.total if card else None),
            "hami_container_device_utilization_ratio": card.utilization if card else None,
        }
        labels = pod.namespace, pod.name, given.container, str(given.position), given.uuid
        yield _BareRow(labels, values, pod)


def _bare_samples(
    rows: list[_BareRow], name: str, labels: Sequence[str]
) -> list[tuple[dict[str, str], float | None]]:
    return [(_named(labels, row.labels), row.values[name]) for row in rows if name in row.values]


def _mig_families(state: NodeState, legacy: bool) -> Iterator[Metric]:
    pods = (pod for pod in (state.owners or {}).values() if not pod.is_over)
    rows = sorted({(pod.namespace, pod.name, *one) for pod in pods for one in pod.mig})
    labels = *_LABELS, "mig_uuid", "profile", "gpu_instance_id", "compute_instance_id"
    text = "The MIG instance that HAMi gave a container."
    yield _family("hami_mig_device_info", text, ((_named(labels, row), 1) for row in rows))
    if legacy:
        old = sorted({(*row[:5], row[7]) for row in rows})
        yield _family("MigInfo", text, ((_named((*_OLD_LABELS, "instanceid"), r), 1) for r in old))


def _family(name: str, text: str, samples: Iterable[tuple[dict[str, str], float | None]]) -> Metric:
    base = name.removesuffix("_total")
    family = Metric(base, text, "gauge" if base == name else "counter")
    for labels, value in samples:
        if value is not None:
            family.add_sample(name, labels, value)
    return family


def _rows(state: NodeState) -> list[_Row]:
    """Prometheus refuses a series that comes twice, so a live pod has it, or the last to run."""

    def precedence(found: Found) -> tuple[bool, int]:
        pod = (state.owners or {}).get(found.place.owner)
        return not pod or pod.phase != "Deleted", found.snapshot.last_kernel_time

    rows = {}
    for found in sorted(state.slices, key=precedence):
        place = found.place
        pod = (state.owners or {}).get(place.owner)
        if (not pod or pod.phase == "Deleted") and _is_forgotten(found, state):
            continue
        pod = pod or Pod("", place.owner)
        container = place.container or pod.container
        for card in found.snapshot.cards:
            labels = pod.namespace, pod.name, container, str(card.index), card.uuid
            if not card.denied:
                rows[labels] = _Row(labels, found.snapshot, card, state.now, pod)
    return list(rows.values())


def _is_forgotten(found: Found, state: NodeState) -> bool:
    snapshot = found.snapshot
    if not state.api_is_up or found.place.kind == "run":
        return False
    is_alive = snapshot.format == "hamipy" and any(c.used or c.parked for c in snapshot.cards)
    last = max([snapshot.last_kernel_time, *(card.refused_at for card in snapshot.cards)])
    return not is_alive and state.now - last > FORGET


def _facts(snapshot: Snapshot) -> dict[str, str]:
    is_ours = snapshot.format == "hamipy"
    return {
        "enforcer": "hamipy" if is_ours else "hami-core",
        "format": snapshot.format,
        "policy": snapshot.policy if is_ours else "",
        "priority": str(snapshot.priority),
        "library": snapshot.library or "",
    }


def _owner(pod: Pod) -> dict[str, str]:
    return {"workload": pod.workload, "pod_uid": pod.uid}


def _old_families(rows: list[_Row], bare: list[_BareRow]) -> Iterator[Metric]:
    labelled = [(_named(_OLD_LABELS, row.labels), row) for row in rows]
    described = [(names | _parts(row), row) for names, row in labelled]
    for one in _FOR_EVERY_FORMAT:
        entries = described if one.old_name == "Device_memory_desc_of_container" else labelled
        if one.old_name:
            samples = [(names, one.value(row)) for names, row in entries]
            yield _family(
                one.old_name, one.help, samples + _bare_samples(bare, one.name, _OLD_LABELS)
            )


def _parts(row: _Row) -> dict[str, str]:
    kinds = row.card.by_kind
    parts = {"context": kinds.context, "module": kinds.unannounced, "data": _buffers(row)}
    parts["offset"] = max(0, row.card.used - sum(parts.values()))
    return {name: str(size) for name, size in parts.items()}


def _host_families(state: NodeState, legacy: bool) -> Iterator[Metric]:
    def identity(card: CardInfo) -> tuple[str, ...]:
        model = card.name if card.name.startswith("NVIDIA-") else f"NVIDIA-{card.name}"
        return str(card.index), card.uuid, model, state.node

    def per_card(
        name: str, text: str, labels: Sequence[str], value: Callable[[CardInfo], float | None]
    ) -> Metric:
        return _family(name, text, ((_named(labels, identity(c)), value(c)) for c in state.cards))

    memory, use = "Memory in use on the whole card.", "Use of the whole card, from 0 to 100."
    new = "device_index", "device_uuid", "device_type", "node"
    yield per_card("hami_host_gpu_memory_used_bytes", memory, new, lambda card: card.used)
    yield per_card("hami_host_gpu_utilization_ratio", use, new, lambda card: card.utilization)
    yield per_card(
        "hami_host_gpu_memory_controller_utilization_ratio",
        "Use of the card's memory controller, from 0 to 100.",
        new,
        lambda card: card.memory_utilization,
    )
    yield per_card(
        "hami_host_gpu_temperature_celsius",
        "The card's temperature.",
        new,
        lambda card: card.temperature,
    )
    yield per_card(
        "hami_host_gpu_power_usage_watts",
        "The card's power draw.",
        new,
        lambda card: card.milliwatts and card.milliwatts / 1000,
    )
    yield _family(
        "hami_host_gpu_ecc_errors_total",
        "ECC errors over the card's life.",
        (
            (_named(new, identity(card)) | {"error_type": kind}, errors)
            for card in state.cards
            for kind, errors in zip(("corrected", "uncorrected"), card.ecc_errors, strict=True)
        ),
    )
    if legacy:
        old = "deviceidx", "deviceuuid", "devicetype", "nodeid"
        yield per_card("HostGPUMemoryUsage", memory, old, lambda card: card.used)
        yield per_card("HostCoreUtilization", use, old, lambda card: card.utilization)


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
