"""Building the benchmarks' programs, and running them under an enforcer on a test driver."""

from __future__ import annotations

import argparse
import os
import platform
import random
import select
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from build_ext import nvidia_headers
from hamipy import paths
from hamipy.sim import Simulator
from tests.nvmock import Machine

HERE = Path(__file__).resolve().parent
BUILT = HERE.parent / "build" / "benchmarks"
PATIENCE = 60
WARM_UP = 3
MISSED = "MISSED"
_temporary = partial(tempfile.TemporaryDirectory, prefix="hamipy-bench-")


@dataclass(frozen=True)
class Enforcer:
    name: str
    library: Path | None


BARE = Enforcer("bare", None)
OURS = Enforcer("hamipy", paths.library())


def parse_arguments(description: str | None) -> tuple[list[Enforcer], str]:
    """The enforcers to measure, and the text that a row's name must contain."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--library", type=Path, action="append", default=[], help="measure this enforcer too"
    )
    parser.add_argument("--only", default="", help="run the rows whose name contains this")
    chosen = parser.parse_args()
    for library in chosen.library:
        if not library.is_file():
            parser.error(f"--library {library}: no such file")
    others = [Enforcer(library.name, library.resolve()) for library in chosen.library]
    return [OURS, *others], chosen.only


def compile_c(source: Path, target: str, *options: str | Path) -> Path:
    BUILT.mkdir(parents=True, exist_ok=True)
    draft = BUILT / f"{target}.{os.getpid()}"
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run([*compiler, "-O2", "-Wall", source, "-o", draft, *options], check=True)
    return draft.replace(BUILT / target)


def program(name: str) -> Path:
    driver = paths.sim_dir() / "libcuda.so.1"
    return compile_c(HERE / f"{name}.c", name, *nvidia_headers(), driver, "-pthread", "-ldl")


class Child:
    """A program that prints a line when it is ready, and is then driven by its input."""

    def __init__(self, command: Sequence[str | Path], environment: Mapping[str, str]) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe)
        self.pid = self.process.pid

    def read(self) -> list[str]:
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], PATIENCE)[0]:
            raise ChildProcessError(f"no answer in {PATIENCE} s")
        if line := self.process.stdout.readline():
            return line.decode().split()
        raise ChildProcessError(f"it ended with status {self.process.wait()}")

    def prompt(self) -> None:
        assert self.process.stdin
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()

    def finish(self) -> list[str]:
        try:
            output = self.process.communicate(timeout=PATIENCE)[0]
        except subprocess.TimeoutExpired:
            raise ChildProcessError(f"no answer in {PATIENCE} s") from None
        if self.process.returncode:
            raise ChildProcessError(f"it ended with status {self.process.returncode}")
        return output.decode().split()


def take_turns(children: Sequence[Child], turns: int) -> list[list[float]]:
    """Each child's figure in each turn. They run on one CPU, whose speed wanders.

    A card takes none of that CPU, so the mock's is put on another.
    """
    cpus = os.sched_getaffinity(0)
    figures: dict[Child, list[float]] = {child: [] for child in children}
    for child in children:
        child.read()
        os.sched_setaffinity(child.pid, {max(cpus)})
        for name in Path(f"/proc/{child.pid}/task").glob("*/comm"):
            if name.read_text() == "nvmock-gpu\n":
                os.sched_setaffinity(int(name.parent.name), {min(cpus)})
    for _ in range(WARM_UP + turns):
        for child in random.sample(children, len(children)):
            child.prompt()
            figures[child].append(float(child.read()[0]))
    return [taken[WARM_UP:] for taken in figures.values()]


class Rig:
    """The programs on one machine."""

    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        self.folder = folder
        self.environment = {"PATH": os.defpath, **environment}
        self.children: list[Child] = []

    def close(self) -> None:
        for child in self.children:
            with child.process:
                child.process.kill()

    def cache(self, slice_name: str) -> Path:
        return self.folder / f"{slice_name}.cache"

    def start(
        self, path: Path, options: str, enforcer: Enforcer, slice_name: str, cores: int = 0
    ) -> Child:
        environment = dict(self.environment)
        if enforcer.library:
            environment |= {
                "LD_PRELOAD": f"{enforcer.library} {environment.get('LD_PRELOAD', '')}".strip(),
                "CUDA_REDIRECT": str(enforcer.library),
                "CUDA_DEVICE_MEMORY_LIMIT": "6000m",
                "CUDA_DEVICE_SM_LIMIT": str(cores),
                "CUDA_DEVICE_MEMORY_SHARED_CACHE": str(self.cache(slice_name)),
                "GPU_CORE_UTILIZATION_POLICY": "force",
                "LIBCUDA_LOG_LEVEL": "0",
                "HAMIPY_PARK": os.environ.get("HAMIPY_PARK", "off"),
            }
        self.children.append(Child([path, *options.split()], environment))
        return self.children[-1]


@dataclass(frozen=True)
class Usage:
    """A test driver's ground truth, by pid."""

    now_ns: int
    busy_ns: dict[int, list[int]]
    calls: dict[int, int]


class SimulatedRig(Rig):
    def __init__(self, folder: Path, **settings: Any) -> None:
        self.sim = Simulator(folder, **settings)
        super().__init__(folder, self.sim.env)

    def usage(self) -> Usage:
        truth = self.sim.truth()
        busy = {one.pid: [card.busy_ns for card in one.cards] for one in truth.processes}
        calls = {one.pid: sum(one.calls.values()) for one in truth.processes}
        return Usage(truth.now_ns, busy, calls)


class MockRig(Rig):
    def __init__(self, folder: Path, mock: Machine) -> None:
        self.mock = mock
        super().__init__(folder, mock.env)

    def usage(self) -> Usage:
        processes = self.mock.ledger().processes
        busy = {one.pid: [card.gpu_ns for card in one.cards] for one in processes}
        return Usage(time.monotonic_ns(), busy, {})


@contextmanager
def machine(**settings: Any) -> Iterator[SimulatedRig]:
    with _temporary() as folder, closing(SimulatedRig(Path(folder), **settings)) as rig:
        yield rig


@contextmanager
def on_mock(**settings: Any) -> Iterator[MockRig]:
    with (
        Machine(**settings) as mock,
        _temporary() as folder,
        closing(MockRig(Path(folder), mock)) as rig,
    ):
        yield rig


def show(
    title: str,
    enforcers: Sequence[Enforcer],
    rows: Sequence[Sequence[str]],
    driver: str = "simulated driver",
) -> None:
    """Each row is a name, a target, and a cell for each enforcer. A miss of ours ends the run."""
    where = f"{driver}, {platform.machine()}, {os.cpu_count()} cores"
    table = Table("Case", "Target", *(e.name for e in enforcers), title=f"{title} ({where})")
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False)
    console.width = console.width if console.is_terminal else 200
    console.print(table)
    if any(MISSED in row[2 + enforcers.index(OURS)] for row in rows):
        sys.exit("hamipy missed a target")


def judged(text: str, met: bool) -> str:
    return text if met else f"{text}  {MISSED}"
