"""Eight notebooks of 3 GiB share 8 GiB of a card, since the idle ones are parked.

python examples/notebooks.py [--sim] [--mib 3072] [--room 8192]

Each has a slice that has opted in to parking, and they have a coordinator of their own. One more
slice holds whatever the card has beyond --room. The host needs memory for those that are parked.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from ctypes import byref, c_size_t, c_uint64
from typing import NamedTuple

from hamipy import GpuSlice, HamipyError
from hamipy.probe.worker.driver import Driver
from hamipy.slice.launch import sim_environment

MIB = 1 << 20
NOTEBOOKS, ROUNDS = 8, 2


class Cell(NamedTuple):
    notebook: int
    seconds: float
    runs: int
    """How many cells the notebook has run, by a count that it keeps in GPU memory."""
    on_card: list[int]


def kernel(mib: int) -> None:
    """A notebook's process, which knows nothing of parking. Below 0, it leaves so much free."""
    cu, count, free = Driver(), c_uint64(), c_size_t()
    cu.cuInit(0)
    cu.cuCtxSetCurrent(cu.get("cuDevicePrimaryCtxRetain", 0))
    cu.cuMemGetInfo_v2(byref(free), byref(c_size_t()))
    size = mib * MIB if mib > 0 else max(free.value + mib * MIB, MIB)
    end = cu.get("cuMemAlloc_v2", size) + size - 8
    for _ in sys.stdin:
        if count.value:
            cu.cuMemcpyDtoH_v2(byref(count), end, 8)
        count.value += 1
        cu.cuMemcpyHtoD_v2(end, byref(count), 8)
        print(count.value, flush=True)
        count.value = 2**32


def run_cell(process: subprocess.Popen[str]) -> int:
    assert process.stdout
    print(file=process.stdin, flush=True)
    if not (answer := process.stdout.readline()):
        raise HamipyError(f"a notebook ended with status {process.wait()}")
    return int(answer)


def share(mib: int, room: int, environment: Mapping[str, str], sim: bool = False) -> Iterator[Cell]:
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="hamipy-notebooks-"))
        env = {name: value for name, value in environment.items() if not name.startswith("KUBE")}
        env |= {"HAMIPY_HOME": home, "HAMIPY_BUSY_DIR": f"{home}/shared"}
        env = sim_environment(env) if sim else env

        def started(process: subprocess.Popen[str]) -> subprocess.Popen[str]:
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        options = ["--park-idle", "10m", "--root", home, "--listen", "127.0.0.1:0"]
        command = [sys.executable, "-m", "hamipy", "coordinator", *options]
        coordinator = started(subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True))
        if not any("serving" in line for line in coordinator.stderr or ()):
            raise HamipyError("the coordinator did not start")

        slices = [
            stack.enter_context(GpuSlice(environment=env, parkable=number > 0).open())
            for number in range(1 + NOTEBOOKS)
        ]

        def start(number: int, size: int) -> subprocess.Popen[str]:
            words = [sys.executable, __file__, f"--kernel={size}"]
            pipe = subprocess.PIPE
            return started(slices[number].popen(words, stdin=pipe, stdout=pipe, text=True))

        run_cell(start(0, -room))
        processes: dict[int, subprocess.Popen[str]] = {}
        for number in [*range(1, 1 + NOTEBOOKS)] * ROUNDS:
            began = time.monotonic()
            processes[number] = processes.get(number) or start(number, mib)
            runs, seconds = run_cell(processes[number]), time.monotonic() - began
            awake = [n for n in processes if any(card.used for card in slices[n].read().cards)]
            yield Cell(number, seconds, runs, awake)


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sim", action="store_true", help="use the simulated driver")
    parser.add_argument("--mib", type=int, default=3072, help="of each notebook (default: 3072)")
    parser.add_argument("--room", type=int, default=8192, help="in MiB, for all (default: 8192)")
    parser.add_argument("--kernel", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not 0 < options.mib < options.room:
        parser.error("--mib must be above 0 and below --room")
    try:
        if options.kernel:
            kernel(options.kernel)
            return None
        print("Notebook  Its cell  Took   On the card", flush=True)
        for number, seconds, runs, awake in share(
            options.mib, options.room, os.environ, options.sim
        ):
            print(f"{number:<10}{runs:<10}{seconds:.1f} s ", *awake, flush=True)
    except HamipyError as error:
        return f"notebooks.py: {error}"
    return None


if __name__ == "__main__":
    sys.exit(main())
