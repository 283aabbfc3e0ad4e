"""From what slices did to findings on workloads. Sizes are bytes, and a limit of 0 is none."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from hamipy.slice.usage import is_most_of

Finding = Literal["would be refused", "refused", "would slow down", "throttled", "asks too much"]
FINDINGS: tuple[Finding, ...] = get_args(Finding)

_MIB = 1 << 20
_SLOWER = 1.1
_LEAST_SPARE = 512 * _MIB
_LEAST_ACTIVE = 1.0
"""Seconds of work, below which a share is noise."""
_LEAST_TO_JUDGE_CAP = 60.0


@dataclass(frozen=True, slots=True)
class Record:
    """One container on one card, over its life."""

    namespace: str = ""
    pod: str = ""
    container: str = ""
    workload: str = ""
    device_uuid: str = ""
    enforcer: str = ""
    mode: str = ""
    running: bool = False
    memory_request: int = 0
    memory_limit: int = 0
    """It differs from the request once `hamipy set` has moved it."""
    memory_peak: int = 0
    memory_needed: int = 0
    memory_queries: int = 0
    refusals: int = 0
    audit_refusals: int = 0
    cores_request: int = 0
    gpu_seconds: float = 0
    active_seconds: float = 0
    throttled_seconds: float = 0
    audit_delay_seconds: float = 0
    started_off: int = 0
    """Processes that the figures leave out."""


@dataclass(frozen=True, slots=True)
class Workload:
    """The worst of its pods and cards. Pods with another request are another row."""

    namespace: str
    name: str
    container: str
    pods: int
    running: int
    modes: tuple[str, ...]
    findings: tuple[Finding, ...]
    memory_request: int
    memory_peak: int
    memory_enough: int
    is_lower_bound: bool
    """An allocation failed, so what the program would have asked for next is unknown."""
    took_what_it_saw: bool
    """The program asked how much there is and took most, so its peak may follow any limit."""
    is_measured: bool
    """False under HAMi-core, whose figures leave memory out, with no library, and if a
    process began in the mode `off`."""
    refusals: int
    audit_refusals: int
    cores_request: int
    share: float | None
    """Percent of the card, while it had work."""
    slowdown: float | None
    """How many times as long its work under `audit` would take under `enforce`."""
    cores_enough: int | None

    @property
    def title(self) -> str:
        return "/".join(filter(None, (self.namespace, self.name, self.container)))

    @property
    def is_at_risk(self) -> bool:
        return bool(set(self.findings) - {"asks too much"})


@dataclass(frozen=True, slots=True)
class Report:
    source: str
    records: Sequence[Record]
    notes: Sequence[str] = ()

    def workloads(self) -> list[Workload]:
        """The most urgent first."""
        groups: dict[tuple[object, ...], list[Record]] = defaultdict(list)
        for one in self.records:
            name = one.namespace, one.workload or one.pod, one.container
            groups[name, one.memory_request, one.cores_request].append(one)
        return sorted(map(_workload, groups.values()), key=_urgency)


def _urgency(one: Workload) -> tuple[int, int, str]:
    rank = min(map(FINDINGS.index, one.findings), default=len(FINDINGS))
    return rank, -abs(one.memory_enough - one.memory_request), one.title


def _most(values: Iterable[float]) -> float | None:
    return max(values, default=None)


def _slowdown(one: Record) -> float | None:
    if one.audit_delay_seconds or one.mode.endswith("audit"):
        return 1 + one.audit_delay_seconds / one.active_seconds
    if one.mode.endswith("off") and one.cores_request:  # it records no delay
        return max(100 * one.gpu_seconds / one.active_seconds / one.cores_request, 1)
    return None


def _workload(records: Sequence[Record]) -> Workload:
    first = records[0]
    request, cap = first.memory_request, first.cores_request
    peak = max(one.memory_peak for one in records)
    needed = max(peak, *(one.memory_needed for one in records))
    refusals = sum(one.refusals for one in records)
    audit_refusals = sum(one.audit_refusals for one in records)
    is_measured = any(one.enforcer == "hamipy" and one.memory_peak for one in records)
    is_complete = is_measured and not any(one.started_off for one in records)
    has_run = any(one.gpu_seconds or not one.running for one in records)
    worked = [one for one in records if one.active_seconds >= _LEAST_ACTIVE]
    share = _most(min(100 * one.gpu_seconds / one.active_seconds, 100) for one in worked)
    slowdown = _most(filter(None, map(_slowdown, worked)))
    is_throttled = any(one.throttled_seconds > (_SLOWER - 1) * one.active_seconds for one in worked)
    is_slowed = slowdown is not None and slowdown >= _SLOWER
    # A cap hides the demand, and a share within the cap may still come in bursts that it slows.
    cores_enough = None if share is None or is_throttled else max(math.ceil(share), 1)
    if is_slowed and cores_enough and cores_enough <= cap:
        cores_enough = None
    spare_memory = (
        is_complete and has_run and not refusals and request - peak >= max(peak, _LEAST_SPARE)
    )
    spare_cores = (
        cores_enough is not None
        and cap - cores_enough >= max(2 * cores_enough, 10)
        and sum(one.active_seconds for one in records) >= _LEAST_TO_JUDGE_CAP
    )
    is_over = 0 < request < peak or (audit_refusals and not request)
    holds = (
        is_measured and is_over,
        refusals,
        is_slowed,
        is_throttled,
        spare_memory or spare_cores,
    )
    return Workload(
        namespace=first.namespace,
        name=first.workload or first.pod,
        container=first.container,
        pods=len({one.pod for one in records}),
        running=len({one.pod for one in records if one.running}),
        modes=tuple(sorted({one.mode or one.enforcer for one in records})),
        findings=tuple(name for name, held in zip(FINDINGS, holds, strict=True) if held),
        memory_request=request,
        memory_peak=peak,
        memory_enough=-(-needed // _MIB) * _MIB,
        is_lower_bound=bool(refusals),
        took_what_it_saw=any(one.memory_queries for one in records) and is_most_of(peak, request),
        is_measured=is_complete,
        refusals=refusals,
        audit_refusals=audit_refusals,
        cores_request=cap,
        share=None if share is None else round(share, 1),
        slowdown=None if slowdown is None else round(slowdown, 2),
        cores_enough=cores_enough,
    )
