"""What the coordinator costs: `python -m benchmarks.coordinator`. Exits 1 on a missed target.

The slices are files in our format, each with one live process, on the simulator's eight cards.
Their pods are in a real API server.
"""

from __future__ import annotations

import os
import resource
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
from tests.cluster.servers import Cluster
from tests.coordinator.files import OurFile
from tests.coordinator.running import Daemon, get
from tests.support import Lab, cuda, wait_for

MIB = 1 << 20
SCRAPE_EVERY = 15
EVERY_OPTION = [
    "--legacy-metrics",
    "--lend",
    "--grace=10%",
    "--mode=memory=audit",
    "--pod-modes",
    "--park-idle=10m",
    "--prune=7d",
]


@contextmanager
def node(cluster: Any, count: int, *options: str) -> Iterator[tuple[Any, list[Any]]]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sim = Simulator(folder, cards=[81920] * 8)
        uuids = [card.uuid for card in sim.truth().cards]
        name, files = folder.name.replace("_", "0") + "0", []
        cluster.api_call("POST", "/api/v1/nodes", {"metadata": {"name": name}})
        for number in range(count):
            path = folder / f"vgpu/containers/{add_pod(cluster, name)}_main/x.cache"
            files.append(OurFile(path, cores=5, cards=[uuids[number % 8]]))
            stack.callback(os.close, files[-1].join(7, 256 * MIB, 200 * MIB))
        options += "--kubeconfig", str(cluster.admin), "--node-name", name
        yield stack.enter_context(Daemon(folder / "vgpu", *options, **sim.env)), files


def add_pod(cluster: Any, node_name: str) -> str:
    spec = {"nodeName": node_name, "containers": [{"name": "main", "image": "none"}]}
    pod = {"metadata": {"generateName": "pod-"}, "spec": spec}
    return str(cluster.api_call("POST", "/api/v1/namespaces/default/pods", pod)["metadata"]["uid"])


def _cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def scraping(cluster: Any, *options: str) -> Iterator[Figure]:
    label = "1,000 slices" + ", every option" * bool(options)
    with node(cluster, 1000, *options) as (daemon, _):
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


def steering(cluster: Any, *options: str) -> Figure:
    with node(cluster, 100, *options) as (daemon, files):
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


def switching(cluster: Any, lab: Any) -> Iterator[Figure]:
    """From the request that labels the node until a running process meets the new mode."""
    cluster.api_call("POST", "/api/v1/nodes", {"metadata": {"name": "switch"}})
    root = lab.folder / "vgpu"
    pod = lab.pod_in(root, add_pod(cluster, "switch"), "1g", cores=10)
    worker = pod.worker()
    spin = cuda.load_kernel(worker, "spin")

    def is_held() -> bool:
        start = time.monotonic()
        for _ in range(5):
            cuda.launch(worker, spin, nanoseconds=2_000_000)
        worker.cuCtxSynchronize()
        return time.monotonic() - start > 0.05

    options = "--kubeconfig", cluster.admin, "--node-name", "switch"
    with Daemon(root, *options, "--observe", "--mode=enforce", **lab.sim.env):
        for limit, holds in (
            ("memory", lambda: not cuda.fits(worker, 2 << 30)),
            ("cores", is_held),
        ):
            delays = []
            for mode in ("off", "enforce") * 10:
                start = time.monotonic()
                labels = {"metadata": {"labels": {f"hamipy/{limit}-mode": mode}}}
                cluster.api_call("PATCH", "/api/v1/nodes/switch", labels)
                wait_for(holds, mode == "enforce")
                delays.append(time.monotonic() - start)
            yield Figure(f"A label changes the mode of {limit}: longest", max(delays), "s", most=1)


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        cluster.start()
        with Lab(Path(folder)) as lab:
            yield from switching(cluster, lab)
        for options in ([], EVERY_OPTION):
            yield steering(cluster, *options)
        for options in ([], EVERY_OPTION):
            yield from scraping(cluster, *options)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    sys.exit(report(figures()))
