"""How fast the queues react, and what waiting costs. The cards are simulated.

Each target is a time that a person would notice, so it is given both as measured and as a ratio to
its budget.
"""

from __future__ import annotations

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

from hamipy.queues import machine, session
from hamipy.queues.manifests import Field, read_bundle
from hamipy.queues.model import Job, new_pods
from hamipy.queues.scheduler import schedule
from hamipy.queues.store import Store
from hamipy.sim import Simulator
from hamipy.slice.launch import sim_environment

ROUNDS = 9
IDLE_JOBS, IDLE_SECONDS = 100, 5
Manifest = dict[str, Any]


def job(name: str, mib: int, script: str, queue: str = "default", replicas: int = 1) -> Manifest:
    limits = {"volcano.sh/vgpu-number": 1, "volcano.sh/vgpu-memory": mib} if mib else {}
    pod = {"containers": [{"command": ["sh", "-c", script], "resources": {"limits": limits}}]}
    return {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"queue": queue, "tasks": [{"replicas": replicas, "template": {"spec": pod}}]},
    }


def hamipy(*words: str, given: object = None) -> None:
    command = [sys.executable, "-m", "hamipy", *words]
    subprocess.run(command, input=json.dumps(given), text=True, check=True, capture_output=True)


def apply(*manifests: Manifest) -> None:
    hamipy("apply", "--sim", "-f", "-", given=manifests)


@contextlib.contextmanager
def fresh_machine(cards: int) -> Iterator[tuple[Path, Simulator]]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(HAMIPY_HOME=folder, HAMIPY_SIM_CARDS=",".join(["8192"] * cards))
        try:
            yield Path(folder), Simulator.attach(sim_environment()["HAMIPY_SIM_STATE"])
        finally:
            hamipy("delete", "--all")


def stamp(path: Path) -> float:
    """The time that a worker writes as its first or last act."""
    while not (path.exists() and path.read_text().endswith("\n")):
        time.sleep(0.02)
    return float(path.read_text())


def start_after_an_exit() -> list[float]:
    with fresh_machine(1) as (folder, _):
        script = "date +%s.%N > {0}.start; sleep 0.3; date +%s.%N > {0}.end"
        apply(*(job(f"j{n}", 8000, script.format(folder / str(n))) for n in range(ROUNDS + 1)))
        return [
            stamp(folder / f"{n + 1}.start") - stamp(folder / f"{n}.end") for n in range(ROUNDS)
        ]


def start_after_a_stranger_leaves() -> list[float]:
    delays = []
    with fresh_machine(1) as (folder, simulator):
        for n in range(ROUNDS):
            with simulator.add_neighbour(8000):
                apply(job(f"j{n}", 8000, f"date +%s.%N > {folder}/{n}"))
                time.sleep(0.3 + 0.2 * n / ROUNDS)  # every phase of the watcher's period
                freed = time.time()
            delays.append(stamp(folder / str(n)) - freed)
    return delays


def timed(action: Callable[[], object]) -> list[float]:
    """In CPU time, which other work on the machine does not stretch."""
    times = []
    for _ in range(ROUNDS):
        started = time.process_time()
        action()
        times.append(time.process_time() - started)
    return times


def one_pass() -> tuple[list[float], list[float]]:
    """Eight full cards, and 1,000 gangs of 1,000 sizes in four queues that all try to reclaim."""
    queue = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue"}
    share = {"deserved": {"volcano.sh/vgpu-memory": 16000}}
    manifests = [queue | {"metadata": {"name": f"q{n}"}, "spec": share} for n in range(4)]
    manifests += [job(f"r{n}", 2000, "", f"q{n % 4}") for n in range(32)]
    waiting = [job(f"w{n}", 3000 + n, "", f"q{n % 4}", 1 + n % 3) for n in range(1000)]
    with fresh_machine(8), Store() as store:
        node = machine.read_node(store, simulated=True)

        def through_the_store(new: Sequence[Manifest] = ()) -> None:
            with store.writing():
                bundle = read_bundle([Field(m, "", []) for m in new], None, store.definitions())
                for definition in bundle.definitions:
                    store.define(definition)
                for kind, space, name, manifest, spec, *_ in bundle.workloads:
                    identity = str(uuid.uuid4()), 0, kind, space, name, os.geteuid(), 0.0
                    store.add(Job(*identity, spec, new_pods(spec)), manifest)
                changing = session.Session(store, node)
                changing.schedule()
                changing.save()

        through_the_store(manifests)
        through_the_store(waiting)
        jobs, queues = store.unfinished(), store.queues()
        assert sum(bool(one.wait.cause) for one in jobs) == 1000
        return timed(lambda: schedule(node, queues, jobs)), timed(through_the_store)


def cost_of_waiting() -> tuple[float, float]:
    """The share of one core that all waiting jobs take, and the MiB that each does."""
    with fresh_machine(1) as (folder, _):
        apply(*(job(f"j{n}", 9000, "true") for n in range(IDLE_JOBS)))
        time.sleep(3)
        ours = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("HAMIPY_HOME") == str(folder):
                    ours.append(process)
        assert len(ours) == IDLE_JOBS

        def spent() -> float:
            return sum(sum(process.cpu_times()[:2]) for process in ours)

        before = spent()
        time.sleep(IDLE_SECONDS)
        memory = statistics.mean(process.memory_full_info().pss for process in ours)
        return (spent() - before) / IDLE_SECONDS, memory / 2**20


def main() -> int:
    pure, stored = one_pass()
    rows = [
        ("start after a worker exits", start_after_an_exit(), 0.5),
        ("start after another program frees memory", start_after_a_stranger_leaves(), 0.5),
        ("one pass over 1,000 waiting jobs (CPU)", pure, 0.1),
        ("  with reading the store (CPU)", stored, 0.1),
    ]
    print(f"{f'Simulated cards, {ROUNDS} rounds':<42}{'median':>9}{'worst':>9}  median / budget")
    for title, times, budget in rows:
        median = statistics.median(times)
        figures = f"{median * 1000:6.0f} ms{max(times) * 1000:6.0f} ms"
        print(f"{title:<42}{figures}  {median / budget:.2f} of {budget * 1000:.0f} ms")
    share, memory = cost_of_waiting()
    print(f"{IDLE_JOBS} waiting jobs: {share:.1%} of one core in all, and {memory:.1f} MiB each")
    return any(statistics.median(times) > budget for _, times, budget in rows) or share > 0.02


if __name__ == "__main__":
    sys.exit(main())
