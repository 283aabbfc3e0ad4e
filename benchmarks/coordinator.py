"""What the coordinator costs: `python -m benchmarks.coordinator`. Exits 1 on a missed target.

The slices are files in our format, each with one live process, on the simulator's eight cards.
"""

from __future__ import annotations

import os
import resource
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil

from benchmarks.coordinator_report import Figure, report
from hamipy.sim import Simulator
from tests.coordinator.files import OurFile
from tests.coordinator.running import Daemon, get

MIB = 1 << 20
SCRAPE_EVERY = 15
EVERY_OPTION = [
    "--legacy-metrics",
    "--lend",
    "--grace=10%",
    "--mode=memory=audit",
    "--pod-modes",
    "--prune=7d",
]
# Nothing listens there, so the client is loaded and its memory counts.
KUBECONFIG = """
current-context: none
contexts: [{name: none, context: {cluster: none}}]
clusters: [{name: none, cluster: {server: "http://127.0.0.1:%d"}}]
"""


@contextmanager
def node(count: int, *options: str) -> Iterator[tuple[Any, list[Any]]]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sim = Simulator(folder, cards=[81920] * 8)
        uuids = [card.uuid for card in sim.truth().cards]
        files = []
        for number in range(count):
            path = folder / f"vgpu/containers/{number:036}_main/x.cache"
            files.append(OurFile(path, cores=5, cards=[uuids[number % 8]]))
            stack.callback(os.close, files[-1].join(7, 256 * MIB, 200 * MIB))
        # Bound and never listening: the port is ours, and refuses every connection.
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        (folder / "kubeconfig").write_text(KUBECONFIG % closed.getsockname()[1])
        options += "--kubeconfig", str(folder / "kubeconfig")
        yield stack.enter_context(Daemon(folder / "vgpu", *options, **sim.env)), files


def _cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def scraping(*options: str) -> Iterator[Figure]:
    label = "1,000 slices" + ", every option" * bool(options)
    with node(1000, *options) as (daemon, _):
        process = psutil.Process(daemon.process.pid)
        times: list[float] = []
        costs = []
        for _ in range(5):
            time.sleep(1.1 * max(times, default=2))  # a page is reused for as long as it took
            start, before = time.perf_counter(), _cpu_seconds(process)
            page = get(f"{daemon.url}/metrics")
            times.append(time.perf_counter() - start)
            costs.append(_cpu_seconds(process) - before)
            if page.count("\nhami_vgpu_memory_used_bytes{") != 1000:
                sys.exit("the page lacks some slices")
        status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    yield Figure(f"{label}: a scrape, median", statistics.median(times), "s", most=1)
    yield Figure(f"{label}: CPU in that time", statistics.median(costs), "s", most=1)
    peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    yield Figure(f"{label}: peak memory", peak, "MiB", most=150)


def steering(*options: str) -> Figure:
    with node(100, *options) as (daemon, files):
        process = psutil.Process(daemon.process.pid)
        time.sleep(3)  # new folders are looked at more often
        before, start = _cpu_seconds(process), time.monotonic()
        get(f"{daemon.url}/metrics")
        while (now := time.monotonic()) < start + SCRAPE_EVERY:
            for file in files:
                file.set_card(active_at=int(now * 1e9), throttled_at=int(now * 1e9))
            time.sleep(0.1)
        share = 100 * (_cpu_seconds(process) - before) / (now - start)
    return Figure(
        f"100 busy slices{', every option' * bool(options)}: CPU", share, "% of a core", most=2
    )


def figures() -> Iterator[Figure]:
    yield from scraping()
    yield from scraping(*EVERY_OPTION)
    yield steering()
    yield steering(*EVERY_OPTION)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    sys.exit(report(figures()))
