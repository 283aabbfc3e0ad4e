"""What it costs to apply and to delete many running jobs, at two sizes. They ask for no GPU."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from benchmarks.queues import apply, fresh_machine, hamipy, job

SIZES = (200, 2000)
MOST_RATIO = 1.5
"""Of the CPU time to delete one job among many, over that among few."""


def cost(action: Callable[[], object]) -> tuple[float, float]:
    """Seconds by the clock, and of the whole machine's CPUs, since the jobs' processes end."""

    def busy() -> float:
        times = psutil.cpu_times()
        return times.user + times.system

    began, before = time.monotonic(), busy()
    action()
    return time.monotonic() - began, busy() - before


def measure(count: int) -> float:
    with fresh_machine(1) as (home, _):
        (up := home / "up").mkdir()

        def start() -> None:
            apply(*(job(f"j{n}", 0, f">{up}/{n}; exec sleep 3600") for n in range(count)))
            while len(os.listdir(up)) < count:
                time.sleep(0.1)

        started, _ = cost(start)
        disk = sum(path.lstat().st_blocks for path in Path(home, "queues/jobs").rglob("*")) / 2
        one, _ = cost(lambda: hamipy("delete", "job", "j0"))
        seconds, cpu = cost(lambda: hamipy("delete", "--all"))
    print(
        f"{count} jobs: all run after {started:.1f} s, with {disk / count:.0f} KiB of disk each; "
        f"to delete one takes {one:.2f} s, and all {seconds:.1f} s "
        f"({1000 * cpu / count:.1f} ms of CPU each)"
    )
    return cpu / count


if __name__ == "__main__":
    few, many = map(measure, SIZES)
    print(f"Among {SIZES[1]}, a job costs {many / few:.2f} times as much (at most {MOST_RATIO})")
    sys.exit(many / few > MOST_RATIO)
