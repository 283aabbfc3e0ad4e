"""How long the commands take to answer, on the simulator, beside a Python that does nothing."""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

from hamipy.slice.launch import Slice, sim_environment

ROUNDS = 21
PROCESSES = 4
SMI_TARGET = 0.3
HAMIPY = [sys.executable, "-m", "hamipy"]
COMMANDS = {
    "python -c pass": [sys.executable, "-c", "pass"],
    "hamipy smi": [*HAMIPY, "smi"],
    "hamipy smi --query-gpu": [*HAMIPY, "smi", "--query-gpu=memory.used", "--format=csv"],
    "hamipy run -- true": [*HAMIPY, "run", "--memory", "1g", "--", "true"],
}
HOLDER = (
    "from cuda.bindings import driver as d;"
    "d.cuInit(0); d.cuDevicePrimaryCtxRetain(0); print(flush=True); open(0).read()"
)


def time_once(command: list[str], made: Slice) -> tuple[float, float]:
    """Seconds by the clock, and of CPU, which a busy machine changes less."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, env=made.env, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, sum(after[:2]) - sum(before[:2])


def time_commands(made: Slice) -> dict[str, list[float]]:
    """The commands take turns, so that a busy spell slows them all."""
    rounds = [
        {name: time_once(words, made) for name, words in COMMANDS.items()} for _ in range(ROUNDS)
    ]
    return {
        name: [statistics.median(one[name][i] for one in rounds) for i in (0, 1)]
        for name in COMMANDS
    }


def main() -> None:
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        environment = sim_environment({"HAMIPY_HOME": home})
        made = stack.enter_context(Slice("2000m", 30, environment=environment))
        for _ in range(PROCESSES):
            holder = made.popen(
                [sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            stack.enter_context(holder)
            assert holder.stdout
            holder.stdout.readline()
        medians = time_commands(made)
    print(f"Simulated driver, {PROCESSES} processes in the slice, median of {ROUNDS}")
    for name, (seconds, cpu) in medians.items():
        ratio = seconds / medians["python -c pass"][0]
        goal = f"  {'met' if seconds < SMI_TARGET else 'MISSED'} ({SMI_TARGET} s)"
        verdict = goal if "smi" in name else ""
        print(f"{name:<24}{seconds:6.3f} s{ratio:5.1f} x{cpu:7.3f} s of CPU{verdict}")


if __name__ == "__main__":
    main()
