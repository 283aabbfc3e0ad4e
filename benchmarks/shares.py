"""Running loads side by side, and reading from the simulator what each really got."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.rig import BARE, Enforcer, machine

WINDOW = 2.0


@dataclass(frozen=True)
class Tenant:
    cap: int | None
    """0 for an uncapped slice, and None for a neighbour without the library."""
    load: str
    """Options of load.c."""
    processes: int = 1


@dataclass(frozen=True)
class Outcome:
    shares: list[float]
    """Percent of each card's time."""
    worst_window: float
    longest_launch: float
    launches: int
    driver_calls: int
    background: float
    """The part of a core used by threads that are not the program's own."""


def _threads(pid: int) -> list[Path]:
    return sorted(Path(f"/proc/{pid}/task").iterdir(), key=lambda task: int(task.name))


def _background_seconds(pid: int, own: Sequence[Path]) -> float:
    others = (task for task in _threads(pid) if task not in own)
    return sum(int((task / "schedstat").read_text().split()[0]) for task in others) / 1e9


def _worst_window(times: Sequence[float], busy: Sequence[float]) -> float:
    worst, start = 0.0, 0
    for end, when in enumerate(times):
        while when - times[start + 1] >= WINDOW:
            start += 1
        if when - times[start] >= WINDOW:
            worst = max(worst, (busy[end] - busy[start]) / (when - times[start]))
    return 100 * worst


def run_loads(
    load: Path,
    tenants: Sequence[Tenant],
    enforcer: Enforcer,
    seconds: float,
    settle: float = 0,
    **settings: Any,
) -> list[Outcome]:
    with machine(context_mib=32, **settings) as rig:
        groups = [
            [
                rig.start(
                    load,
                    f"{tenant.load} rank={rank}" if tenant.processes > 1 else tenant.load,
                    BARE if tenant.cap is None else enforcer,
                    f"slice{index}",
                    tenant.cap or 0,
                )
                for rank in range(tenant.processes)
            ]
            for index, tenant in enumerate(tenants)
        ]
        for child in rig.children:
            child.read()
        # load.c starts its threads before its first CUDA call, so an enforcer's come after.
        own = [task for group in groups for task in _threads(group[0].pid)[:2]]
        background = [_background_seconds(group[0].pid, own) for group in groups]
        truths = [rig.sim.truth()]
        for child in rig.children:
            child.prompt()
        if settle:
            time.sleep(settle)
            background = [_background_seconds(group[0].pid, own) for group in groups]
            truths = [rig.sim.truth()]
        while truths[-1].now_ns - truths[0].now_ns < seconds * 1e9:
            time.sleep(0.05)
            truths.append(rig.sim.truth())
        times = [(truth.now_ns - truths[0].now_ns) / 1e9 for truth in truths]
        outcomes = []
        for group, before in zip(groups, background, strict=True):
            used = _background_seconds(group[0].pid, own) - before
            series = [
                [sum(t.process(c.pid).cards[card].busy_ns for c in group) / 1e9 for t in truths]
                for card in range(len(truths[0].cards))
            ]
            first, last = (
                sum(t.process(group[0].pid).calls.values()) for t in truths[:: len(truths) - 1]
            )
            reports = [child.finish() for child in group]
            outcomes.append(
                Outcome(
                    shares=[100 * (busy[-1] - busy[0]) / times[-1] for busy in series],
                    worst_window=max(_worst_window(times, busy) for busy in series),
                    longest_launch=max(int(report[-1]) for report in reports) / 1e9,
                    launches=sum(int(report[-2]) for report in reports),
                    driver_calls=last - first,
                    background=used / times[-1],
                )
            )
        return outcomes
