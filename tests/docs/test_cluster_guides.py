"""The guides for Kubernetes, on a real API server and a simulated card.

tests/mock/test_switch.py follows the guide to switching, with PyTorch.
"""

import shutil
import sys

import pytest

from tests.cluster.node import Node
from tests.cluster.servers import CHART, Cluster
from tests.docs.walk import GUIDES, Walk
from tests.support import ROOT, wait_for
from tests.support.tools import slow

FILL = (ROOT / "examples/fill_memory.py").read_text().replace("sys.exit(main())", "main(), input()")
BUSY = sys.executable, "-c", (ROOT / "examples/busy.py").read_text(), "--seconds=600"


@slow
@pytest.mark.timeout(400)
def test_a_reader_sees_what_the_guides_show(lab):
    """One after another, since a cluster takes long to start."""

    def add_node(name):
        made = Node(cluster, lab.folder / name, lab.sim, lab.sim.path.parent, name)
        return cluster.enter_context(made)

    def walk(name):
        return Walk(GUIDES / f"{name}.md", lab.folder / name, cluster.laptop())

    def clear():
        cluster.kubectl("delete", "pods", "--all")
        for folder in lab.folder.glob("node-?/host/usr/local/vgpu/containers/*"):
            shutil.rmtree(folder)

    def follow(name):
        with walk(name) as reader:
            reader.follow()
        clear()

    with Cluster(lab.folder) as cluster:
        cluster.start()
        cluster.start_controllers()
        node = add_node("node-1")
        with walk("check-isolation") as reader:
            reader.follow("Run it as a pod")
            other = add_node("node-2")
            cluster.helm("install", "hamipy", CHART)
            wait_for(lambda: all(n.agent() and n.has_hamipy() for n in (node, other)), seconds=60)
            reader.follow()
        clear()

        node.add_pod("train", (sys.executable, "-c", FILL))
        follow("out-of-memory")
        node.add_pod("server", BUSY, env={"CUDA_TASK_PRIORITY": "0"})
        node.add_pod("batch", BUSY)
        follow("inference-beside-batch")
        node.add_pod("train", BUSY, cores=30, env={"GPU_CORE_UTILIZATION_POLICY": "force"})
        follow("slow")
