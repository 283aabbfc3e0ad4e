"""The simulator does what the real libcuda does: every fact of tests/gpu is the same on both."""

import json
import os
import subprocess
import sys

import pytest

from hamipy.paths import sim_dir
from hamipy.sim import Simulator
from tests.gpu.compare import TOPICS
from tests.nvmock import DRIVERS
from tests.nvmock.build import cuda_folder, tools_folder
from tests.support import INT, MIB, ROOT
from tests.support.drivers import base_names, places
from tests.support.tools import exports

CONTEXT = "the mock makes up the buffers that a context takes"
STACK = "a stack's size follows the number of threads, which the mock makes up"
TILING = "an array's tiling depends on the card"

# Facts that differ and are no evidence: {topic: {fact: (the drivers on which it does, why)}}.
NO_EVIDENCE = {
    "sizes": {
        "float array (129, 129, 129)": (DRIVERS, TILING),
        "float mipmap (129, 129, 129)": (DRIVERS, TILING),
    },
    "nvml": {
        "a context, by the card's figure": (DRIVERS, CONTEXT),
        "a context, by the process's figure": (DRIVERS, CONTEXT),
    },
    "contexts": {
        "a second context": (DRIVERS, CONTEXT),
        "launched with a stack of 4 KiB, at return": (DRIVERS, STACK),
        "after a wait": (DRIVERS, STACK),
        "stack limit of 8192": (DRIVERS, STACK),
    },
    "legacy": {
        "cuMemAlloc in a context from the first cuCtxCreate": (
            DRIVERS,
            "the mock lacks ioctl 0x57, with which such a context maps its memory",
        ),
    },
}
# Utilization samples are the mock's own, and differ from run to run.
COMPARED = [topic for topic in TOPICS if topic != "samples"]


def facts_of(topic, environment, card):
    environment = environment | {"CUDA_VISIBLE_DEVICES": card.uuid}
    command = [sys.executable, "-m", "tests.gpu.child", topic]
    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout.removeprefix("@"))
    assert answer["facts"]
    assert "stopped" not in answer["facts"]
    return answer["facts"], answer["version"]


@pytest.mark.parametrize("topic", COMPARED)
def test_the_facts_agree(mock, driver, topic, tmp_path):
    card = mock.ledger().cards[0]
    real, version = facts_of(topic, mock.bare().environment(), card)
    simulator = Simulator(tmp_path / "simulator", (card.total // MIB,), driver_version=version)
    simulated, _ = facts_of(topic, os.environ | simulator.env, simulator.truth().cards[0])
    differences = {
        name: {"libcuda": real.get(name), "simulator": simulated.get(name)}
        for name in real | simulated
        if real.get(name) != simulated.get(name)
    }
    excused = {name for name, (on, _) in NO_EVIDENCE.get(topic, {}).items() if driver in on}
    assert {name: both for name, both in differences.items() if name not in excused} == {}
    assert excused - differences.keys() == set(), "these agree now: take them out of NO_EVIDENCE"


@pytest.mark.parametrize(
    ("part", "folder_of", "library"),
    [("cuda", cuda_folder, "libcuda.so.1"), ("nvml", tools_folder, "libnvidia-ml.so.1")],
)
def test_every_name_is_exported(driver, part, folder_of, library):
    missing = exports(folder_of(driver) / library).keys() - exports(sim_dir() / library).keys()
    assert not missing, f"add a STUB to csrc/sim/{part}/unsupported.c for {sorted(missing)}"


def test_the_resolver_agrees_on_every_name_version_and_flag(mock, driver, tmp_path):
    pod = mock.bare()
    version = pod.process().cuDriverGetVersion(INT)
    simulator = Simulator(tmp_path / "simulator", driver_version=version)
    names = base_names(exports(sim_dir() / "libcuda.so.1"))
    real = set(places(pod, cuda_folder(driver), "table", *names))
    simulated = set(places(pod, sim_dir(), "table", *names, HAMIPY_SIM_STATE=simulator.path))
    assert len(real) > 5000
    mend = "give each API or STUB in csrc/sim/cuda the version that libcuda has, on the left"
    assert sorted(real - simulated) == sorted(simulated - real), mend
