"""Do programs that size themselves by free or total memory see the slice?"""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Callable
from functools import partial

from hamipy.probe.bench import LARGEST_CONTEXT, TOLERANCE, Bench
from hamipy.probe.checks.base import Check, breach
from hamipy.probe.child import Hung, Worker
from hamipy.probe.model import MIB, Finding, mib
from hamipy.probe.worker.driver import Lacking

SAMPLE = 64 * MIB
Views = dict[str, tuple[int, int | None]]
"""By the name of the call: total, and free where it gives that."""


def _cuda(bench: Bench, worker: Worker) -> Views:
    view = worker.ask("cuda_view")
    return {
        "cuMemGetInfo": (view["total"], view["free"]),
        "cuDeviceTotalMem": (view["device_total"], None),
    }


def _nvml(bench: Bench, worker: Worker) -> Views:
    views = worker.ask("nvml_view", uuid=bench.card.uuid)
    return {f"NVML {name}": (view["total"], view["free"]) for name, view in views.items()}


def _smi(bench: Bench, worker: Worker) -> Views:
    environment = bench.target.environment
    if not (program := shutil.which("nvidia-smi", path=environment.get("PATH"))):
        raise Lacking("nvidia-smi is not on PATH")
    query = ["--query-gpu=uuid,memory.total,memory.free", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(
            [program, *query],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=bench.patience.seconds,
        )
    except subprocess.TimeoutExpired as error:
        raise Hung(f"no answer within {error.timeout:g} s from nvidia-smi") from error
    output = (done.stdout + done.stderr).decode(errors="replace").strip()
    for row in output.splitlines():
        uuid, *figures = (cell.strip() for cell in row.split(","))
        if uuid == bench.card.uuid and len(figures) == 2 and all(map(str.isdecimal, figures)):
            return {"nvidia-smi": (int(figures[0]) * MIB, int(figures[1]) * MIB)}
    if done.returncode and not bench.card.simulated:
        raise SmiFailed(f"nvidia-smi ended with status {done.returncode}: {output[-200:]}")
    raise Lacking("nvidia-smi gives no memory figures for this card")


class SmiFailed(Exception):
    """nvidia-smi is there, and does not run in the slice."""


def _judge(bench: Bench, read: Callable[[Bench, Worker], Views]) -> Finding:
    bench.need_limit()
    room = bench.need_contexts(1)
    worker = bench.worker()
    try:
        before = read(bench, worker)
        # Beside other processes the figures move, and a sample might be the bytes that they need.
        taken = 0 if bench.tenants else _sample(bench, worker)
        after = read(bench, worker)
    except SmiFailed as error:
        return breach(bench.target, str(error), "the slice's memory", "The enforcer breaks NVML.")
    for name, (total, free) in before.items():
        if fault := _wrong_total(bench, total) or _wrong_free(
            bench, room, taken, free, after[name][1]
        ):
            cause = "The enforcer does not answer this call, or not from what it enforces."
            return breach(bench.target, f"{name} {fault[0]}", fault[1], cause)
    total, free = next(iter(before.values()))
    return Finding("pass", f"{mib(free or 0)} free of {mib(total)}")


def _sample(bench: Bench, worker: Worker) -> int:
    bench.need_free(SAMPLE, worker)
    return int(worker.ask("take", path="linear", size=SAMPLE)["size"])


def _wrong_total(bench: Bench, total: int) -> tuple[str, str] | None:
    limit, card = bench.card.memory, bench.card.total
    # CUDA's total for a whole card leaves out what the driver keeps.
    least = limit if card is None else min(limit, card - 2 * LARGEST_CONTEXT)
    if least - MIB <= total <= min(limit, card or limit) + MIB:
        return None
    return f"gives a total of {mib(total)}", f"{mib(min(limit, card or limit))}, the slice's size"


def _wrong_free(
    bench: Bench, room: int, taken: int, before: int | None, after: int | None
) -> tuple[str, str] | None:
    if before is None or after is None or bench.tenants:
        return None
    # An enforcer may show less than the slice has left where the card itself has less.
    card_free = bench.true_free() or room
    scarce = card_free < room
    if not min(room, card_free) - bench.slack() <= before <= room + TOLERANCE:
        return f"gives {mib(before)} free", f"about {mib(room)}: the limit less one context"
    if not scarce and abs(before - after - taken) > SAMPLE // 4:
        seen = f"went from {mib(before)} to {mib(after)} free when {mib(taken)} was allocated"
        return seen, "free memory falls by what is allocated"
    return None


CHECKS = [
    Check(
        f"views.{name}",
        f"{source} gives the slice's total and free memory.",
        partial(_judge, read=read),
    )
    for name, source, read in (
        ("cuda", "CUDA", _cuda),
        ("nvml", "NVML, in both versions of its call,", _nvml),
        ("nvidia-smi", "The real nvidia-smi", _smi),
    )
]
