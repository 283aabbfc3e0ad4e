"""The guide to switching: the real API server, Prometheus, Helm, libcuda and PyTorch."""

import json

from tests.cluster.node import Node
from tests.cluster.servers import Cluster, prometheus
from tests.docs.walk import GUIDES, VARYING, Walk
from tests.support import MIB, download, wait_for

# Its stack and its kernels' code are memory that HAMi-core does not count.
TRAINER = """
import ctypes, sys, torch
model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Flatten(), torch.nn.LazyLinear(10))
model, held = model.cuda(), []

def train():
    model(torch.randn(8, 3, 32, 32, device="cuda")).sum().backward()
    torch.cuda.synchronize()

def take(mib):
    held.append(torch.zeros(mib << 20, dtype=torch.uint8, device="cuda"))

def begin():
    assert not ctypes.CDLL("libcuda.so.1").cuCtxSetLimit(0, ctypes.c_size_t(16384))
    train(), take(1500), train()

for line in sys.stdin:
    try:
        exec(line)
        print("= done", flush=True)
    except torch.OutOfMemoryError:
        print("= out of memory", flush=True)
"""


def test_a_node_is_switched_and_taken_back(mock, tmp_path):
    trainer = download("frameworks") / "bin/python", "-c", TRAINER
    with Cluster(tmp_path) as cluster:
        cluster.start()
        cluster.start_controllers()
        node = cluster.enter_context(Node(cluster, tmp_path / "node", mock.sim, mock.sim.folder))
        ask = cluster.enter_context(prometheus(tmp_path, cluster.admin))
        # The sizes depend on PyTorch's version, and are compared with the mock's count below.
        sizes = rf"{VARYING}|\d+(?=m\b| MiB)"
        reader = Walk(GUIDES / "switch.md", tmp_path, cluster.laptop(), varying=sizes)
        cluster.enter_context(reader)

        def row(*source):
            rows = json.loads(cluster.plugin("report", "--json", *source))["workloads"]
            return next((one for one in rows if one["name"] == "train"), {})

        def mode():
            found = ask("query", query='hamipy_mode_info{pod="train"}')["result"]
            return [one["metric"]["memory_mode"] for one in found]

        # Install in audit. A pod that would break runs unharmed.
        reader.follow("Install in audit")
        wait_for(lambda: bool(node.agent()) and node.has_hamipy(), seconds=60)
        pod = node.add_pod("train", trainer, mib=2000)
        assert pod.ask("begin()") == "done"
        held = mock.ledger().cards[0].used
        assert held > 2100 * MIB

        # The report names it, with the request that it needs.
        reader.follow("See who would break")
        found = row()
        assert (found["findings"], found["refusals"]) == (["would be refused"], 0)
        assert not found["took_what_it_saw"]
        assert held <= found["memory_enough"] <= held + 64 * MIB
        wait_for(mode, ["audit"], seconds=60)
        memory = {name: value for name, value in found.items() if name.startswith("memory")}
        wait_for(lambda: memory.items() <= row("--prometheus", ask.url).items())

        # Enforce. Nothing is freed, and an Event explains the next refusal.
        reader.follow("Enforce")
        wait_for(mode, ["enforce"])
        assert (pod.ask("train()"), mock.ledger().cards[0].used) == ("done", held)
        assert pod.ask("take(100)") == "out of memory"
        event = "Out of GPU memory: cuMemAlloc of 100 MiB"
        wait_for(lambda: event in cluster.kubectl("describe", "pod", "train"))
        firing = 'ALERTS{alertname="HamipyMemoryRefused", pod="train"}'
        wait_for(lambda: len(ask("query", query=firing)["result"]), 1)

        # Let that pod off, with no restart. The request that the report gave is enough.
        reader.follow("If a pod is refused")
        assert pod.ask("take(100)") == "done"
        mended = node.add_pod("mended", trainer, mib=found["memory_enough"] // MIB)
        assert (mended.ask("begin()"), mended.ask("take(100)")) == ("done", "out of memory")

        before = node.agent()
        reader.follow("Finish")
        wait_for(lambda: node.agent() not in (None, before), seconds=60)

        # Uninstall. The plugin's library is back, and running pods go on as they were.
        reader.follow("Go back")
        wait_for(node.has_hamipy, False)
        assert (pod.ask("take(100)"), mended.ask("train()")) == ("done", "done")
