"""The slice's charge beside NVML's figures, on each path, and a record of the driver's ioctls."""

import json
from functools import partial

from tests.gpu.frameworks import CARD_NOISE, settled_use
from tests.gpu.rig import MIB, Skip


def _need_a_kernel_driver(rig):
    if rig.level == "simulator":
        raise Skip("the simulator has no kernel driver")


def _steps(rig, environment):
    """Each step of steps.py, with NVML's figure for the process and what the card has lost."""
    before, others = settled_use(rig), dict(rig.outside().processes)
    child = rig.module(environment, "steps")
    step = child.receive()
    while step["step"]:
        lost = None if before is None else settled_use(rig) - before
        # The process may be listed under the host's pid, so it is known as the one that is new.
        listed = sum(size or 0 for pid, size in rig.outside().processes if pid not in others)
        yield step | {"listed": listed or None, "lost": lost}
        step = child.ask()


def compare(path, rig):
    if path == "kernel":
        _need_a_kernel_driver(rig)
    inside, noise = rig.slice(), CARD_NOISE if rig.level == "card" else 0
    steps, gaps, misses = [], [], []
    for step in _steps(rig, inside.env | {"HAMIPY_MEMORY_PATH": path}):
        snapshot = inside.read()
        step["charged"] = sum(card.used for card in snapshot.cards)
        if (paths := [one.memory_path for one in snapshot.processes]) != [path]:
            misses.append(f"after {step['step']}, the paths in use are {paths}")
        steps.append(step)
        if not (figure := step["listed"] or step["lost"]):
            raise Skip("NVML has no figure for the process or for the card")
        gaps.append(gap := step["charged"] - figure)
        # The fallback may charge too much, and misses what no call names.
        if abs(gap) > noise and (path == "kernel" or (gap < 0 and step["named"])):
            misses.append(f"after {step['step']}, the charge is {gap / MIB:+g} MiB from NVML's")
    span = f"{min(gaps) / MIB:+g} to {max(gaps) / MIB:+g}"
    return {"summary": f"the charge is {span} MiB from NVML's", "steps": steps, "misses": misses}


def record(rig):
    _need_a_kernel_driver(rig)
    path = rig.report.resolve().with_name(f"{rig.report.stem}-ioctls.jsonl")
    recorder = f"{rig.compile('ioctls')}:{rig.bare.get('LD_PRELOAD', '')}"
    path.write_text(json.dumps({"level": rig.level, "card": rig.card._asdict()}) + "\n")
    for step in _steps(rig, rig.bare | {"LD_PRELOAD": recorder, "IOCTLS_FILE": str(path)}):
        with path.open("a") as file:
            print(json.dumps(step), file=file)
    count = path.read_text().count('{"request"')
    misses = ["libcuda made no ioctl through libc"] * (not count)
    return {"summary": f"{count} ioctls are in {path}", "file": str(path), "misses": misses}


SECTIONS = {f"charge.{path}": partial(compare, path) for path in ("kernel", "api")}
SECTIONS["charge.ioctls"] = record
