"""NVML, nvidia-smi and `hamipy smi` show the slice, and nothing of its neighbour."""

import json
import re
from pathlib import Path

import pytest

from hamipy.cli import smi
from hamipy.errors import HamipyError
from tests.mock.budget import Budget
from tests.nvmock.build import tools_folder
from tests.support import MIB
from tests.support.commands import hamipy, host
from tests.support.cuda import allocate
from tests.support.tools import compile_c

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
    apps = "gpu_name,gpu_serial,gpu_uuid,pid,process_name,used_memory"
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


def fields_listed(text):
    lines = re.findall(r'(?m)^"\S+"(?: or "\S+")*$', text)
    return [name for line in lines for name in re.findall(r'"(\S+)"', line)]


def both_answers(pod, **changes):
    """Ours and the real nvidia-smi's cell, for every field that it lists. The headers agree."""
    names = fields_listed(pod.run("nvidia-smi", "--help-query-gpu").stdout)
    assert len(names) > 150
    words = (f"--query-gpu={','.join(names)}", "--format=csv")
    ours = hamipy(pod, "smi", *words, PATH="/nowhere", **changes).splitlines()
    theirs = pod.run("nvidia-smi", *words, **changes).stdout.splitlines()
    assert ours[0] == theirs[0]
    # These drivers put a label before a fabric field's value, and some N/A have no brackets.
    real = [re.sub(r"^(state  |status )", "", cell) for cell in theirs[1].split(", ")]
    real = [re.sub(r"^(N/A|\[.*\])$", "[N/A]", cell) for cell in real]
    pairs = dict(zip(names, zip(ours[1].split(", "), real, strict=True), strict=True))
    assert len({re.sub(r"\d", "0", time) for time in pairs.pop("timestamp")}) == 1
    return pairs


def differences(pairs):
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


@pytest.mark.parametrize("driver", ["535", "550"])
def test_every_field_in_a_slice_is_nvidia_smis(mock, driver):
    pod = mock.pod("2000m")
    allocate(pod.worker(), 100 * MIB)
    pairs = both_answers(pod)
    assert pairs["memory.total"] == ("2000 MiB", "2000 MiB")
    if driver == "550":  # That nvidia-smi looks in /sys/bus/pci, where the mock's cards are not.
        pairs = {name: pair for name, pair in pairs.items() if not re.match(r"pci\.|gpu_bus", name)}
    del pairs["utilization.gpu"]  # It moves between the two readings.
    # nvidia-smi has this by a private call. The public one came with driver 580.
    assert differences(pairs) == {"addressing_mode": ("[N/A]", "None")}


@pytest.mark.parametrize("driver", ["535", "550"])
def test_every_field_of_a_card_that_answers_is_nvidia_smis(mock, driver):
    # A library that links to this one depends on the real NVML by its path.
    real = tools_folder(driver) / "libnvidia-ml.so.1"
    link = compile_c("", f"-Wl,-soname,{real}", name="link.so")
    source = Path(__file__).with_name("full_card.c")
    library = compile_c(source, "-w", "-Wl,--no-as-needed", link, name=real.name)
    answered = set()
    for seed in range(6):
        pairs = both_answers(host(mock), LD_LIBRARY_PATH=library.parent, CARD_SEED=seed)
        answered |= {name for name, (ours, _) in pairs.items() if ours != "[N/A]"}
        # These drivers' nvidia-smi has both by private calls, which the stand-in does not answer.
        assert differences(pairs) == {
            "addressing_mode": ("HMM", "None"),
            "temperature.gpu.tlimit": ("-3", "[N/A]"),
        }
    assert set(pairs) - answered == {"pcie.link.gen.hostmax"}
    # The card's load is not an idle slice's.
    idle = both_answers(mock.pod("2000m"), LD_LIBRARY_PATH=library.parent, CARD_SEED=seed)
    assert idle["utilization.memory"] == ("0 %", "0 %") != pairs["utilization.memory"]
    assert (idle["utilization.encoder"][0], idle["power.draw"]) == ("[N/A]", pairs["power.draw"])


@pytest.mark.parametrize("driver", ["535", "550"])
def test_other_forms_are_the_real_nvidia_smis(mock, driver):
    pod = mock.pod("2000m")
    for words in (
        ["topo", "-h"],
        ["--query-supported-clocks=memory", "--format=csv"],
        ["--query-gpu=no.such.field", "--format=csv"],
        ["--query-gpu=name", "--format=csv", "-i", "5"],
    ):
        real = pod.run("nvidia-smi", *words)
        assert hamipy(pod, "smi", *words, status=real.returncode) == real.stdout + real.stderr
    assert re.search(r"<fb_memory_usage>\s+<total>2000 MiB", hamipy(pod, "smi", "-q", "-x"))


@pytest.mark.parametrize("driver", ["535", "550"])
def test_no_option_of_nvidia_smi_is_taken_for_a_mistyped_one_of_ours(mock, driver, monkeypatch):
    listed = set(
        re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", host(mock).run("nvidia-smi", "-h").stdout)
    )
    ours = {name for option in smi.command.params for name in option.opts} | {"-h", "--help"}
    monkeypatch.setenv("PATH", "/nowhere")
    assert len(listed - ours) > 50
    for name in listed - ours:
        with pytest.raises(HamipyError, match="no real nvidia-smi is on PATH"):
            smi.command.main([name], standalone_mode=False)
