"""Time that an enforcer adds to a call, over the bare simulator, in calls of clock_gettime."""

from __future__ import annotations

import os
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.rig import (
    BARE,
    BUILT,
    Child,
    Enforcer,
    compile_c,
    judged,
    machine,
    parse_arguments,
    program,
    show,
)

BATCHES = 150
FEWEST_BATCHES, SECONDS = 10, 5  # a slow enforcer gets fewer batches


@dataclass(frozen=True)
class Case:
    name: str
    target: float
    options: str
    processes: int = 1
    cores: int = 0


CASES = [
    Case("allocate and free 2 MiB", 8, "call=alloc"),
    Case("allocate and free 512 bytes", 8, "call=small"),
    Case("allocate and free, 10,000 live", 12, "call=alloc live=10000"),
    Case("allocate and free, 100,000 live", 12, "call=alloc live=100000"),
    Case("allocate and free, 64 processes", 12, "call=alloc", processes=64),
    Case("pool: allocate and free", 8, "call=pool"),
    Case("VMM: create and release", 8, "call=vmm"),
    Case("launch, no cap", 0.5, "call=launch rounds=5000"),
    Case("launch, cap of 30", 1.5, "call=launch rounds=5000", cores=30),
]


def added_time(clock: Child, bare: Child, enforced: Child) -> tuple[float, float]:
    """In clock reads and in nanoseconds. Batches take turns on one CPU, whose speed wanders."""
    cpu = {max(os.sched_getaffinity(0))}
    for child in (clock, bare, enforced):
        child.read()
        os.sched_setaffinity(child.pid, cpu)

    def batch(child: Child) -> float:
        child.prompt()
        return float(child.read()[0])

    turns: list[tuple[float, float]] = []
    deadline = time.monotonic() + SECONDS
    while len(turns) < (BATCHES if time.monotonic() < deadline else FEWEST_BATCHES):
        turns.append((batch(clock), batch(enforced) - batch(bare)))
    ratio = statistics.median(added / read for read, added in turns)
    return ratio, statistics.median(added for _, added in turns)


def measure(calls: Path, case: Case, enforcer: Enforcer) -> str:
    with machine(context_mib=32, kernel_us=0) as rig:
        for _ in range(case.processes - 1):
            rig.start(calls, "live=1", enforcer, "slice").read()
        children = [
            rig.start(calls, "call=clock rounds=5000", BARE, ""),
            rig.start(calls, case.options, BARE, ""),
            rig.start(calls, case.options, enforcer, "slice", case.cores),
        ]
        ratio, added = added_time(*children)
    return judged(f"{ratio:.2f} ({added:.0f} ns)", ratio <= case.target)


def bookkeeping(calls: Path, enforcer: Enforcer) -> str:
    """The worst of several counts, since a table is at its emptiest just after it has grown."""
    worst = 0.0
    for live in range(10_000, 16_000, 1_000):
        with machine() as rig:
            pair = (rig.start(calls, f"live={live}", one, "slice") for one in (BARE, enforcer))
            bare, enforced = (int(child.read()[1]) for child in pair)
        worst = max(worst, (enforced - bare) / live)
    return judged(f"{worst:.0f} bytes", worst < 128)


def start_up(enforcer: Enforcer) -> str:
    """Against an empty preload that needs the same libraries as ours."""
    source = BUILT / "empty.c"
    source.write_text("")
    needs = ("-Wl,--no-as-needed", "-l:libdl.so.2", "-l:libpthread.so.0")
    empty = compile_c(source, "empty.so", "-shared", *needs)
    times: dict[Path | None, list[float]] = {empty: [], enforcer.library: []}
    for _ in range(1500):
        for library, taken in times.items():
            began = time.perf_counter()
            pid = os.posix_spawn("/bin/true", ["true"], {"LD_PRELOAD": str(library)})
            if os.waitpid(pid, 0)[1]:
                return "does not start without a driver"
            taken.append(time.perf_counter() - began)
    base, enforced = (statistics.median(taken) for taken in times.values())
    return judged(f"{enforced / base - 1:+.1%}", enforced / base <= 1.1)


def main() -> None:
    enforcers, only = parse_arguments(__doc__)
    calls = program("calls")

    def cell(case: Case, enforcer: Enforcer) -> str:
        try:
            return measure(calls, case, enforcer)
        except ChildProcessError as error:
            return str(error)

    rows = [
        [case.name, f"{case.target:g}", *(cell(case, enforcer) for enforcer in enforcers)]
        for case in CASES
        if only in case.name
    ]
    if only in (name := "bookkeeping for a live allocation"):
        rows.append([name, "128 bytes", *(bookkeeping(calls, one) for one in enforcers)])
    if only in (name := "starting a program without CUDA"):
        rows.append([name, "+10%", *map(start_up, enforcers)])
    show("Time added, in calls of clock_gettime", enforcers, rows)


if __name__ == "__main__":
    main()
