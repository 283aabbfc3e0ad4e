"""Time that an enforcer adds to a launch on the simulator, and to the start of any program."""

from __future__ import annotations

import os
import statistics
import time
from pathlib import Path

from benchmarks.rig import (
    BARE,
    BUILT,
    Enforcer,
    compile_c,
    judged,
    machine,
    parse_arguments,
    program,
    show,
    take_turns,
)

TURNS = 150
LAUNCHES = (("launch, no cap", 0, 0.5), ("launch, cap of 30", 30, 1.5))


def launch(calls: Path, cores: int, target: float, enforcer: Enforcer) -> str:
    """In calls of clock_gettime, and in nanoseconds."""
    with machine(context_mib=32, kernel_us=0) as rig:
        children = [
            rig.start(calls, "call=clock", BARE, ""),
            rig.start(calls, "call=launch", BARE, ""),
            rig.start(calls, "call=launch", enforcer, "slice", cores),
        ]
        try:
            turns = list(zip(*take_turns(children, TURNS), strict=True))
        except ChildProcessError as error:
            return judged(str(error), False)
    ratio = statistics.median((enforced - bare) / clock for clock, bare, enforced in turns)
    added = statistics.median(enforced - bare for _, bare, enforced in turns)
    return judged(f"{ratio:.2f} ({added:.0f} ns)", ratio <= target)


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
    rows = [
        [name, f"{target:g}", *(launch(calls, cores, target, one) for one in enforcers)]
        for name, cores, target in LAUNCHES
        if only in name
    ]
    if only in (name := "starting a program without CUDA"):
        rows.append([name, "+10%", *map(start_up, enforcers)])
    show("Time added, in calls of clock_gettime", enforcers, rows)


if __name__ == "__main__":
    main()
