"""Lending and priority by the simulator's ground truth: `python -m benchmarks.coordinator_sharing`.

Real programs run under the library, beside a real coordinator. Exits 1 on a missed target.
"""

from __future__ import annotations

import ctypes
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain, pairwise
from pathlib import Path

from benchmarks.coordinator_report import Figure, report
from hamipy import paths
from hamipy.sim import Simulator
from tests.coordinator.running import Daemon

KERNEL_NS = 2_000_000
SETTLE, SPAN = 2.5, 5.0
WINDOW = 0.25


def load(duty_file: Path) -> None:
    """Keep the card busy for the share of the time that the file gives, in percent."""
    cuda = ctypes.CDLL("libcuda.so.1")
    context, module, kernel, newer, older = (ctypes.c_void_p() for _ in range(5))
    length = ctypes.c_uint64(KERNEL_NS)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(length))
    ptx = b".version 8.0 .entry spin(.param .u64 ns) {}"
    failed = (
        cuda.cuInit(0)
        or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuModuleLoadData(ctypes.byref(module), ptx)
        or cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"spin")
        or cuda.cuEventCreate(ctypes.byref(newer), 0)
        or cuda.cuEventCreate(ctypes.byref(older), 0)
    )
    print(flush=True)
    while not failed:
        duty, start = int(duty_file.read_text()), time.monotonic()
        for _ in range(10 if duty else 0):
            failed |= cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)
        if duty:  # wait only for the batch before, so that the card has no gap
            newer, older = older, newer
            failed |= cuda.cuEventRecord(newer, None) or cuda.cuEventSynchronize(older)
        if duty < 100:
            period = 10 * KERNEL_NS / 1e9 * 100 / duty if duty else 0.005
            time.sleep(max(0, start + period - time.monotonic()))
    sys.exit(f"CUDA error {failed}")


class Tenant:
    def __init__(self, node: Node, name: str, variables: dict[str, str]) -> None:
        self._sim, self._duty_file = node.sim, node.folder / name
        self.want(0)
        variables |= {
            "LD_PRELOAD": str(paths.library()),
            "CUDA_DEVICE_MEMORY_SHARED_CACHE": f"{node.folder}/vgpu/containers/{name}_c/x.cache",
        }
        command = [sys.executable, "-m", "benchmarks.coordinator_sharing", str(self._duty_file)]
        environment = os.environ | node.sim.env | variables
        self._child = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
        node.enter_context(self._child)
        node.callback(self._child.kill)
        assert self._child.stdout
        self._child.stdout.readline()

    def want(self, percent: int) -> None:
        draft = self._duty_file.with_suffix(".new")
        draft.write_text(str(percent))
        draft.replace(self._duty_file)

    def sample(self) -> tuple[int, int]:
        truth = self._sim.truth()
        return truth.now_ns, truth.process(self._child.pid).busy_ns


class Node(ExitStack):
    def __init__(self, *options: str) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.sim = Simulator(self.folder)
        self.daemon = self.enter_context(Daemon(self.folder / "vgpu", *options, **self.sim.env))

    def tenant(self, name: str, cores: int, priority: int = 1, policy: str = "default") -> Tenant:
        variables = {
            "CUDA_DEVICE_SM_LIMIT": str(cores),
            "CUDA_TASK_PRIORITY": str(priority),
            "GPU_CORE_UTILIZATION_POLICY": policy,
        }
        return Tenant(self, name, variables)


def shares(*tenants: Tenant, settle: float = SETTLE, span: float = SPAN) -> list[float]:
    time.sleep(settle)
    before = [tenant.sample() for tenant in tenants]
    time.sleep(span)
    pairs = zip(before, [tenant.sample() for tenant in tenants], strict=True)
    return [100 * (busy - was) / (now - then) for (then, was), (now, busy) in pairs]


def seconds_until(tenant: Tenant, holds: Callable[[float], bool], patience: float = 10) -> float:
    """To the start of the first two windows in a row in which its share is as wanted."""
    samples = [tenant.sample()]
    start = samples[0][0]
    steps = 10
    while samples[-1][0] - start < patience * 1e9:
        samples.append(tenant.sample())
        marks = samples[-2 * steps - 1 :: steps]
        if len(samples) > 2 * steps and all(
            holds(100 * (busy - was) / (now - then)) for (then, was), (now, busy) in pairwise(marks)
        ):
            return (marks[0][0] - start) / 1e9
        time.sleep(WINDOW / steps)
    return math.inf


def lending() -> Iterator[Figure]:
    with Node("--lend") as node:
        small, large = node.tenant("small", 20), node.tenant("large", 40)
        small.want(100)
        yield Figure("a lone slice of 20", shares(small)[0], "%", least=95)
        large.want(100)
        both = shares(small, large)
        yield Figure("20 beside 40", both[0], "%", 30, 36)
        yield Figure("40 beside 20", both[1], "%", 64, 70)
        large.want(0)
        time.sleep(SETTLE)
        node.daemon.process.kill()
        back = seconds_until(small, lambda share: share < 30)
        yield Figure("coordinator killed: a borrower is back on its limit", back, "s", most=5)


def reclaiming() -> Iterator[Figure]:
    with Node("--lend") as node:
        borrower, owner = node.tenant("borrower", 20), node.tenant("owner", 80, policy="force")
        borrower.want(100)
        for duty, state in ((0, "idle"), (20, "using 20")):
            waits = []
            for _ in range(3):
                owner.want(duty)
                time.sleep(SETTLE)
                owner.want(100)
                waits.append(seconds_until(owner, lambda share: share > 70))
            name = f"an owner of 80, {state}, has it back (worst of 3)"
            yield Figure(name, max(waits), "s", most=1)
        owner.want(20)
        light, lent = shares(owner, borrower)
        yield Figure("that owner, using 20", light, "%", 17, 23)
        yield Figure("the slice of 20 beside it", lent, "%", least=60)
        borrower.want(0)
        owner.want(100)
        yield Figure("that owner alone, under the policy force", shares(owner)[0], "%", 77, 83)


def priority() -> Iterator[Figure]:
    with Node() as node:
        high, low = node.tenant("high", 0, priority=0), node.tenant("low", 0)
        low.want(100)
        begins, ends = [], []
        for _ in range(5):
            time.sleep(0.6)
            high.want(100)
            begins.append(seconds_until(low, lambda share: share == 0))
            high.want(0)
            ends.append(seconds_until(low, lambda share: share > 90))
        yield Figure("a block begins (worst of 5)", max(begins), "s", most=1)
        yield Figure("a block ends (worst of 5)", max(ends), "s", most=1)
        high.want(100)
        seconds_until(low, lambda share: share == 0)
        node.daemon.process.kill()
        free = seconds_until(low, lambda share: share > 30)
        yield Figure("coordinator killed: a block ends", free, "s", most=5)


if __name__ == "__main__":
    if sys.argv[1:]:
        load(Path(sys.argv[1]))
    print("Shares of a simulated card")
    sys.exit(report(chain(lending(), reclaiming(), priority())))
