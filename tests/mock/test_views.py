"""NVML, nvidia-smi and `hamipy smi` show the slice, and nothing of its neighbour."""

import json
import re

import pytest

from tests.mock.budget import Budget
from tests.support import MIB
from tests.support.commands import hamipy, host
from tests.support.cuda import allocate

NVML = """
    import json, pynvml as n
    n.nvmlInit()
    for card in map(n.nvmlDeviceGetHandleByIndex, range(n.nvmlDeviceGetCount())):
        memories = n.nvmlDeviceGetMemoryInfo(card), n.nvmlDeviceGetMemoryInfo(card, n.nvmlMemory_v2)
        processes = n.nvmlDeviceGetComputeRunningProcesses(card)
        print(json.dumps({
            "memory": [[m.total, m.used, m.free] for m in memories],
            "processes": sorted([p.pid, p.usedGpuMemory] for p in processes),
        }))
"""


class Scene:
    """On each card, two of the slice's processes and a neighbour. The sizes are the ledger's."""

    def __init__(self, mock, limits):
        budget = Budget(mock, *limits)
        self.pod, self.memory, self.processes = budget.pod, [], []
        for card, limit in enumerate(budget.limits):
            workers = [self.pod.worker(device=card) for _ in range(2)]
            allocate(workers[0], 100 * MIB)
            allocate(workers[1], (300 + 50 * card) * MIB)
            allocate(mock.pod("4g").worker(device=card), 3000 * MIB)
            used = self.pod.held(card)
            self.memory.append([limit, used, limit - used])
            uses = ([w.pid, mock.ledger().process(w.pid).cards[card].used] for w in workers)
            self.processes.append(sorted(uses))

    def smi(self, *words):
        result = self.pod.run("nvidia-smi", *words)
        assert (result.returncode, result.stderr) == (0, ""), result.stdout
        return result.stdout

    def query(self, what):
        lines = self.smi(what, "--format=csv,noheader,nounits").splitlines()
        return [line.split(", ") for line in lines]


@pytest.fixture(params=[(2000,), (2000, 1000)], ids=["one card", "two cards"])
def scene(request, mock, driver):
    return Scene(mock, request.param)


def sizes(rows, first=0):
    """Columns of MiB in bytes. Those before `first` are no sizes."""
    return [[int(n) * (MIB if at >= first else 1) for at, n in enumerate(row)] for row in rows]


def test_nvml(scene):
    cards = [json.loads(line) for line in scene.pod.python(NVML).splitlines()]
    assert [card["memory"] for card in cards] == [[memory] * 2 for memory in scene.memory]
    assert [card["processes"] for card in cards] == scene.processes


def test_nvidia_smis_memory(scene):
    shown = sizes(re.findall(r"(\d+)MiB / +(\d+)MiB", scene.smi()))
    assert shown == [[used, limit] for limit, used, _ in scene.memory]
    details = r"FB Memory Usage\s+Total +: (\d+).*?Used +: (\d+).*?Free +: (\d+)"
    assert sizes(re.findall(details, scene.smi("-q", "-d", "MEMORY"), re.DOTALL)) == scene.memory
    assert sizes(scene.query("--query-gpu=memory.total,memory.used,memory.free")) == scene.memory


def test_nvidia_smis_processes(scene):
    ours = sorted(process for card in scene.processes for process in card)
    table = re.findall(r"(\d+) +C +\S+ +(\d+)MiB", scene.smi())
    query = scene.query("--query-compute-apps=pid,used_memory")
    lists = [sorted(sizes(rows, 1)) for rows in (table, query)]
    assert lists == [ours, ours]


def test_hamipy_smi(mock, scene):
    view = json.loads(hamipy(scene.pod, "smi", "--json"))
    assert (view["simulated"], view["notes"]) == (False, [])
    memories = (card["memory"] for card in view["cards"])
    assert [[m["total"], m["used"], m["free"]] for m in memories] == scene.memory
    listed = [sorted([p["pid"], p["used"]] for p in card["processes"]) for card in view["cards"]]
    assert listed == scene.processes
    whole = json.loads(hamipy(host(mock), "smi", "--json"))["cards"]
    assert [card["memory"]["used"] for card in whole] == [c.used for c in mock.ledger().cards]


@pytest.mark.parametrize("where", ["in the slice", "on the host"])
def test_hamipy_smi_answers_scripts_as_nvidia_smi_does(mock, driver, where):
    scene = Scene(mock, (2000, 1000))
    scene.pod = scene.pod if where == "in the slice" else host(mock)
    gpu = "driver_version,count,index,name,uuid,temperature.gpu"
    gpu += ",memory.total,memory.reserved,memory.used,memory.free"
    apps = "gpu_name,gpu_uuid,pid,process_name,used_memory"
    if driver != "550":  # That nvidia-smi looks in /sys/bus/pci, where the mock's cards are not.
        gpu, apps = f"{gpu},pci.bus_id", f"{apps},gpu_bus_id"
    for words in (
        ["-L"],
        [f"--query-gpu={gpu}", "--format=csv"],
        [f"--query-gpu={gpu}", "--format=csv,nounits", "-i", "1"],
        [f"--query-compute-apps={apps}", "--format=csv"],
    ):
        ours, theirs = hamipy(scene.pod, "smi", *words), scene.smi(*words)
        assert sorted(ours.splitlines()) == sorted(theirs.splitlines())
