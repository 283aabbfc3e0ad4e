"""The coordinator's metrics and routes."""

import http.client
import json
import socket
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from hamipy.slice import CacheFile
from tests.compat import releases
from tests.coordinator.running import Daemon, get
from tests.support import GIB, MIB, wait_for
from tests.support.cuda import allocate, launch, load_kernel

ROUTES = ("/metrics", "/healthz")


def _kubeconfig(lab, port):
    cluster = {"name": "own", "cluster": {"server": f"http://127.0.0.1:{port}"}}
    context = {"name": "own", "context": {"cluster": "own"}}
    path = lab.folder / "kubeconfig"
    path.write_text(
        json.dumps({"current-context": "own", "clusters": [cluster], "contexts": [context]})
    )
    return path


def describe_metrics(lab):
    """Some series exist only while a slice is over its limit, has grace, or borrows time."""
    root = lab.folder / "root"
    pod = lab.pod("2g", cores=30, CUDA_DEVICE_MEMORY_SHARED_CACHE=root / "containers/a_b/c.cache")
    worker = pod.worker()
    allocate(worker, GIB)
    with CacheFile(pod.cache, write=True) as file:
        file.resize(0, memory=1000 * MIB)
    kernel, found, empty = load_kernel(worker, "spin"), {}, set()
    released = {name for one in releases.RELEASES for name in releases.read(one, "metrics")}

    def still_empty():
        launch(worker, kernel, nanoseconds=20_000_000)
        for family in text_string_to_metric_families(get(f"{daemon.url}/metrics")):
            name = family.name + "_total" * (family.type == "counter")
            empty.add(name)
            for sample in family.samples:
                found[name] = [f"is a {family.type}", *(f"has {n}" for n in sorted(sample.labels))]
        return (empty & released) - found.keys()

    with socket.socket() as closed:  # It stands for a cluster's API that is down.
        closed.bind(("127.0.0.1", 0))
        cluster = "--kubeconfig", _kubeconfig(lab, closed.getsockname()[1])
        options = "--legacy-metrics", "--lend", "--grace", "10%", *cluster
        with Daemon(root, *options, **lab.sim.env) as daemon:
            wait_for(still_empty, set())
    return found


def describe_routes(lab):
    found = {}
    with Daemon(lab.folder / "root", **lab.sim.env) as daemon:
        for method, path in ((method, path) for method in ("GET", "HEAD") for path in ROUTES):
            connection = http.client.HTTPConnection(urlsplit(daemon.url).netloc, timeout=30)
            connection.request(method, path)
            answer = connection.getresponse()
            kind = answer.getheader("Content-Type")
            found[f"{method} {path}"] = [f"answers {answer.status}", f"gives {kind}"]
            connection.close()
    return found
