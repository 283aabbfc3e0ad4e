"""Running commands in a slice from Python, and learning what they used."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields

from hamipy.errors import HamipyError
from hamipy.nvml import NvmlError
from hamipy.slice import parse_cores, parse_size
from hamipy.slice.launch import Command, Slice, sim_environment
from hamipy.slice.usage import Usage
from hamipy.views.report import render_report
from hamipy.views.why import explain

_GRACE_SECONDS = 5
_STDERR_SHOWN = 2000


@dataclass(frozen=True, slots=True, repr=False)
class Result(Usage):
    """How a command ended, and what it and its children used."""

    args: tuple[str, ...]
    returncode: int
    stdout: str
    stderr: str

    def __repr__(self) -> str:
        return (
            f"<Result returncode={self.returncode} peak_memory={self.peak_memory >> 20} MiB "
            f"refusals={self.refusals} gpu_seconds={self.gpu_seconds:.2f}"
            f"{' simulated' * self.simulated}>"
        )

    @property
    def report(self) -> str:
        """What `hamipy run --report` prints, and why the last allocation to fail did."""
        return "\n".join([render_report(self), *(explain(f).render() for f in self.failures[-1:])])


class CommandError(HamipyError):
    """A command failed, or ran out of time."""

    def __init__(self, what: str, result: Result) -> None:
        parts = (f"`{shlex.join(result.args)}` {what}", result.stderr[-_STDERR_SHOWN:].strip())
        super().__init__("\n".join(filter(None, (*parts, result.report))))
        self.result = result


@dataclass(frozen=True)
class GpuSlice:
    """Limits to run commands under. Each `run` has a fresh slice, so its figures are its own.

    `memory` (bytes, or text such as "2000m") and `cores` hold on each card, and 0 is no limit.
    `devices` are NVML indices or UUIDs. `environment` defaults to ours. A `parkable` one opts in
    to parking.
    """

    memory: int | str = 0
    cores: int | str = 0
    devices: Sequence[int | str] = ()
    sim: bool = False
    environment: Mapping[str, str] | None = None
    parkable: bool = False

    def __post_init__(self) -> None:
        parse_size(str(self.memory))
        parse_cores(str(self.cores))

    def open(self) -> Slice:
        """One slice for several processes. Close it, or use it in a `with` block."""
        environment = sim_environment(self.environment) if self.sim else self.environment
        made = Slice(
            self.memory, self.cores, self.devices, environment=environment, parkable=self.parkable
        )
        if not made.cards and not self.devices:
            made.close()
            raise NvmlError("NVML finds no GPU here: sim=True, or --hamipy-sim, simulates one")
        return made

    def run(
        self,
        command: Command | str,
        *,
        check: bool = False,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        input: str = "",
        capture: bool = True,
    ) -> Result:
        """Run a command to its end. Text is split into words, and no shell sees it.

        `env` adds variables. Raises CommandError past `timeout` seconds, or with `check` if the
        command fails. Whatever it leaves running in its process group is killed.
        """
        command = shlex.split(command) if isinstance(command, str) else command
        words = tuple(os.fspath(word) for word in command)
        if not words:
            raise HamipyError("the command is empty")
        output = subprocess.PIPE if capture else None
        with self.open() as made:
            child = made.popen(
                words,
                env=env,
                cwd=cwd,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                text=True,
                errors="replace",
                start_new_session=True,
            )
            stdout, stderr, late = _finish(child, input, timeout)
            usage = made.usage()
            made.keep_failures()
        figures = {field.name: getattr(usage, field.name) for field in fields(usage)}
        result = Result(
            **figures, args=words, returncode=child.returncode, stdout=stdout, stderr=stderr
        )
        if late:
            raise CommandError(f"was stopped after {timeout} s", result)
        if check and result.returncode:
            raise CommandError(f"ended with status {result.returncode}", result)
        return result


def _signal_group(child: subprocess.Popen[str], number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)


def _finish(
    child: subprocess.Popen[str], text: str, timeout: float | None
) -> tuple[str, str, bool]:
    """The child's output, and whether it had to be stopped."""
    with child:
        try:
            stdout, stderr = child.communicate(text, timeout)
            return stdout or "", stderr or "", False
        except subprocess.TimeoutExpired as late:
            partial = (bytes(part or b"") for part in (late.stdout, late.stderr))
            stdout, stderr = (part.decode(errors="replace") for part in partial)
            return stdout, stderr, True
        finally:
            # SIGTERM first: a container engine's client passes it on, and cannot pass SIGKILL.
            _signal_group(child, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                child.wait(_GRACE_SECONDS)
            _signal_group(child, signal.SIGKILL)
