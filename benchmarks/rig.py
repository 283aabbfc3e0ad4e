"""Building the benchmarks' programs, and running them under an enforcer on the simulator."""

from __future__ import annotations

import argparse
import os
import platform
import select
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from build_ext import nvidia_headers
from hamipy import paths
from hamipy.sim import Simulator

HERE = Path(__file__).resolve().parent
BUILT = HERE.parent / "build" / "benchmarks"
PATIENCE = 60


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
    partial = BUILT / f"{target}.{os.getpid()}"
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run([*compiler, "-O2", "-Wall", source, "-o", partial, *options], check=True)
    return partial.replace(BUILT / target)


def program(name: str) -> Path:
    driver = paths.sim_dir() / "libcuda.so.1"
    return compile_c(HERE / f"{name}.c", name, *nvidia_headers(), driver, "-pthread")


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


class Rig:
    """One simulated machine."""

    def __init__(self, folder: Path, **settings: Any) -> None:
        self.folder = folder
        self.sim = Simulator(folder, **settings)
        self.children: list[Child] = []

    def cache(self, slice_name: str) -> Path:
        return self.folder / f"{slice_name}.cache"

    def start(
        self, path: Path, options: str, enforcer: Enforcer, slice_name: str, cores: int = 0
    ) -> Child:
        environment = {"PATH": os.defpath, **self.sim.env}
        if enforcer.library:
            environment |= {
                "LD_PRELOAD": str(enforcer.library),
                "CUDA_REDIRECT": str(enforcer.library),
                "CUDA_DEVICE_MEMORY_LIMIT": "6000m",
                "CUDA_DEVICE_SM_LIMIT": str(cores),
                "CUDA_DEVICE_MEMORY_SHARED_CACHE": str(self.cache(slice_name)),
                "GPU_CORE_UTILIZATION_POLICY": "force",
                "LIBCUDA_LOG_LEVEL": "0",
            }
        self.children.append(Child([path, *options.split()], environment))
        return self.children[-1]


@contextmanager
def machine(**settings: Any) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory(prefix="hamipy-bench-") as folder:
        rig = Rig(Path(folder), **settings)
        try:
            yield rig
        finally:
            for child in rig.children:
                with child.process:
                    child.process.kill()


def show(title: str, enforcers: Sequence[Enforcer], rows: Sequence[Sequence[str]]) -> None:
    """Each row is a name, a target, and a cell for each enforcer."""
    where = f"simulated driver, {platform.machine()}, {os.cpu_count()} cores"
    table = Table("Case", "Target", *(e.name for e in enforcers), title=f"{title} ({where})")
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False)
    console.width = console.width if console.is_terminal else 200
    console.print(table)


def judged(text: str, met: bool) -> str:
    return text if met else f"{text}  MISSED"
