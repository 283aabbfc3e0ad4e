"""The share of GPU time that capped slices get, by the simulator's ground truth."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.rig import Enforcer, judged, parse_arguments, program, show
from benchmarks.shares import Outcome, Tenant, run_loads

HOG = "us=5000"
LOADS = {
    "30 µs": "us=30",
    "30 µs, waiting": "us=30 wait=1",
    "1 ms": "us=1000",
    "20 ms": "us=20000",
    "20 ms, waiting": "us=20000 wait=1",
    "mixed": "us=30,5000,200,20000,1000",
    "changing": "us=30,20000,300 phase=1300",
}
PATHS = {
    "Ex": "form=ex",
    "cooperative": "form=cooperative grid=500",
    "graph": "form=graph us=10000",
    "_ptsz": "form=ptsz",
    "legacy stream": "streams=0",
    "per-thread streams": "form=ptsz streams=0 threads=2",
    "four streams": "streams=4",
    "three threads": "threads=3",
}
# Measured after 15 s, for an enforcer that has to find its level.
SETTLED = {
    "1 ms, 1 block": "us=1000 grid=1",
    "1 ms, 1,000 blocks": "us=1000 grid=1000",
    "1 ms, 50,000 blocks": "us=1000",
    "20 ms, 1,000,000 blocks": "us=20000",
}
STRANGERS = {"a hog": HOG, "100 µs bursts": "us=100 wait=1"}
LIGHT = {
    "2 ms, then 8 on the host": "us=2000 wait=1 gap=8000",
    "100 µs, then 400 on the host": "us=100 wait=1 gap=400",
    "100 of 100 µs beside 50 ms on the host": "us=100 wait=100 gap=50000 overlap=1",
}


@dataclass(frozen=True)
class Row:
    name: str
    target: str
    tenants: list[Tenant]
    judge: Callable[[list[Tenant], list[Outcome]], str]
    seconds: float = 5
    settings: dict[str, Any] = field(default_factory=dict)


def alone(tenants: list[Tenant], outcomes: list[Outcome]) -> str:
    cap, got = tenants[0].cap or 0, outcomes[0]
    text = f"{got.shares[0]:.1f}; window {got.worst_window:.0f}; {got.longest_launch * 1000:.0f} ms"
    near = abs(got.shares[0] - cap) <= 2
    return judged(text, near and got.worst_window <= cap + 10 and got.longest_launch <= 0.25)


def each_near(points: float, tenants: list[Tenant], outcomes: list[Outcome]) -> str:
    pairs = [(t.cap, s) for t, o in zip(tenants, outcomes, strict=True) if t.cap for s in o.shares]
    text = ", ".join(f"{share:.1f}" for _, share in pairs)
    return judged(text, all(abs(share - cap) <= points for cap, share in pairs))


def not_over(tenants: list[Tenant], outcomes: list[Outcome]) -> str:
    cap, got = tenants[0].cap or 0, outcomes[0]
    text = f"{got.shares[0]:.1f}; window {got.worst_window:.0f}"
    return judged(text, got.shares[0] <= cap and got.worst_window <= cap + 10)


def progress(seconds: float, tenants: list[Tenant], outcomes: list[Outcome]) -> str:
    rounds = outcomes[0].launches / 2 / seconds
    return judged(f"{rounds:.0f} rounds/s at {max(outcomes[0].shares):.1f}", rounds >= 2)


def extra_calls(tenants: list[Tenant], outcomes: list[Outcome]) -> str:
    extra = outcomes[0].driver_calls / outcomes[0].launches - 1
    return judged(f"{extra:.3f}", extra < 0.05)


def background(most: float, tenants: list[Tenant], outcomes: list[Outcome]) -> str:
    return judged(f"{outcomes[0].background:.2%}", outcomes[0].background < most)


def rows() -> Iterator[Row]:
    single = "±2; window +10; launch 250 ms"
    within_3 = partial(each_near, 3)
    for cap in (10, 30, 50, 80):
        for name, load in LOADS.items():
            seconds = 7.8 if "phase" in load else 6  # two whole cycles of its lengths
            yield Row(f"alone, cap {cap}: {name}", single, [Tenant(cap, load)], alone, seconds)
    for name, load in PATHS.items():
        yield Row(f"path, cap 30: {name}", single, [Tenant(30, f"{load} us=500")], alone)
    for name, load in SETTLED.items():
        yield Row(f"settled, cap 30: {name}", single, [Tenant(30, load)], alone, 8, {"settle": 15})
    yield Row("one slice of 30: three processes", "±3", [Tenant(30, "us=1000", 3)], within_3)
    two_cards = {"cards": (8192, 8192)}
    yield Row("one slice of 30: two cards", "±3", [Tenant(30, "cards=2")], within_3, 5, two_cards)
    company = {
        "30 and 60": [Tenant(30, "us=1000"), Tenant(60, "us=3000")],
        "30 and 70": [Tenant(30, "us=1000"), Tenant(70, "us=1000")],
        "30 and 60, waiting": [Tenant(30, "us=1000 wait=1"), Tenant(60, "us=1000 wait=1")],
        "four of 25": [Tenant(25, "us=1000")] * 4,
        "30 beside a hog": [Tenant(30, "us=1000"), Tenant(0, HOG)],
        "30 beside 100 µs bursts": [Tenant(30, "us=1000"), Tenant(0, "us=100 wait=1 gap=100")],
        "10 beside 100 µs bursts": [Tenant(10, "us=1000"), Tenant(0, "us=100 wait=1 gap=100")],
        "30 beside 1 ms bursts": [Tenant(30, "us=1000"), Tenant(0, "us=1000 wait=1")],
    }
    for turn in (1, 2, 4):
        for name, tenants in company.items():
            settings = {"turn_us": turn * 1000}
            yield Row(f"turns of {turn} ms: {name}", "±3", tenants, within_3, 8, settings)
    for name, load in STRANGERS.items():
        pair = [Tenant(30, "us=1000"), Tenant(None, load)]
        name = f"no library next door: {name}"
        yield Row(f"{name}, at first", "never over", pair, not_over)
        yield Row(f"{name}, second minute", "never over", pair, not_over, 60, {"settle": 60})
    long_kernels = [Tenant(30, "us=500000")]
    yield Row("cap 30: 500 ms kernels", "±3", long_kernels, within_3, 30)
    for cap in (20, 40):
        judge = partial(progress, 5)
        ranks = [Tenant(cap, "form=meet us=1000 wait=4", 2)]
        yield Row(f"two ranks, cap {cap}: two processes", "progress", ranks, judge)
        ranks = [Tenant(cap, "form=meet us=1000 cards=2")]
        yield Row(f"two ranks, cap {cap}: one thread", "progress", ranks, judge, 5, two_cards)
    settled = {"settle": 2}
    for cap in (0, 30):
        tiny = [Tenant(cap, "us=4")]
        yield Row(f"extra driver calls a launch, cap {cap}", "0.05", tiny, extra_calls, 3)
        busy = partial(background, 0.02)
        yield Row(f"background CPU, cap {cap}", "2%", [Tenant(cap, "us=1000")], busy, 8, settled)
    idle = [Tenant(30, "count=1")]
    yield Row("background CPU, idle", "next to none", idle, partial(background, 0.002), 8, settled)


def throughput_lost(load: Path, options: str, enforcer: Enforcer) -> str:
    """Both at once, on cards of their own, so that the machine's noise is the same for both."""
    tenants = [Tenant(None, f"{options} device=0"), Tenant(30, f"{options} device=1")]
    bare, capped = run_loads(load, tenants, enforcer, 8, cards=(8192, 8192))
    lost = 1 - capped.shares[1] / bare.shares[0]
    return judged(f"{lost:.1%} of {bare.shares[0]:.0f}", lost < 0.01)


def main() -> None:
    enforcers, only = parse_arguments(__doc__)
    load = program("load")
    table = []

    def add(name: str, target: str, measure: Callable[[Enforcer], str]) -> None:
        if only in name:
            table.append([name, target, *map(measure, enforcers)])
            print(*table[-1], sep=" | ", file=sys.stderr)

    def run(row: Row, enforcer: Enforcer) -> str:
        try:
            outcomes = run_loads(load, row.tenants, enforcer, row.seconds, **row.settings)
        except (ChildProcessError, OSError) as error:
            return str(error)
        return row.judge(row.tenants, outcomes)

    for row in rows():
        add(row.name, row.target, partial(run, row))
    for name, options in LIGHT.items():
        add(f"throughput lost, cap 30: {name}", "1%", partial(throughput_lost, load, options))
    show("Percent of GPU time", enforcers, table)


if __name__ == "__main__":
    main()
