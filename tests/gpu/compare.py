"""Driver facts, side by side with the simulator's. A difference is a finding, not a failure."""

import glob
import sys
from functools import partial

from hamipy.nvml import list_cards
from tests.gpu.rig import Skip

TOPICS = ("sizes", "resolver", "pools", "graphs", "capture", "nvml", "contexts", "lifetimes")
TOPICS += ("streams", "releases", "code", "handles", "primary", "legacy", "samples")
FAKE_TOTAL_MIB = 1234


def compare(topic, rig):
    others = [card.uuid for card in list_cards(rig.host) if card.uuid != rig.card.uuid]
    real = rig.host | {"CUDA_VISIBLE_DEVICES": ",".join([rig.card.uuid, *others])}
    plain = {name: value for name, value in rig.host.items() if "HAMIPY_SIM_" not in name}
    answer = rig.module(real, "child", topic).receive()
    model = plain | rig.model.env_with(driver_version=answer["version"])
    model["CUDA_VISIBLE_DEVICES"] = rig.model.truth().cards[0].uuid
    driver, simulator = answer["facts"], rig.module(model, "child", topic).receive()["facts"]
    differences = {
        name: {"driver": driver.get(name), "simulator": simulator.get(name)}
        for name in driver | simulator
        if driver.get(name) != simulator.get(name)
    }
    return {
        "summary": f"{len(driver)} facts, of which {len(differences)} differ on the simulator",
        "facts": driver,
        "differences": differences,
        "misses": [f"not all were recorded: {driver['stopped']}"] if "stopped" in driver else [],
    }


def find_cudart(rig):
    """Any that is no newer than the driver, or it would refuse to start."""
    folders = [f"{entry}/nvidia/*/lib" for entry in sys.path] + ["/usr/local/cuda*/lib64"]
    for major in range((rig.card.cuda_version or 12000) // 1000, 11, -1):
        for folder in folders:
            if found := glob.glob(f"{folder}/libcudart.so.{major}"):
                return found[0]
    raise Skip("there is no libcudart for this driver")


def cudart(rig):
    environment = rig.bare | {"LD_PRELOAD": str(rig.compile("trace"))}
    child = rig.module(environment, "child", "cudart", find_cudart(rig))
    facts = child.receive()["facts"]
    lines = child.stderr().splitlines()
    facts["calls"] = [line[7:] for line in lines if line.startswith("trace: ")]
    rig.need_cudart()
    follows = facts.pop("totalGlobalMem") == FAKE_TOTAL_MIB
    visible = any("Retain" in call for call in facts["calls"])
    return {
        "summary": f"retain is visible: {visible}; totalGlobalMem follows a hook: {follows}",
        "facts": facts | {"totalGlobalMem follows cuDeviceTotalMem": follows},
        "misses": [] if facts["first use"] == 0 else [f"cudaFree returned {facts['first use']}"],
    }


SECTIONS = {f"facts.{topic}": partial(compare, topic) for topic in TOPICS} | {
    "facts.cudart": cudart
}
