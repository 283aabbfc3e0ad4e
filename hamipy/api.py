"""Running commands in a slice from Python, and learning what they used."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

from hamipy.errors import HamipyError
from hamipy.nvml import NvmlError
from hamipy.slice import parse_cores, parse_size
from hamipy.slice.capture import finish
from hamipy.slice.launch import Command, Slice, cards_needed, sim_environment
from hamipy.slice.usage import Usage
from hamipy.views.report import render_report
from hamipy.views.why import explain

_STDERR_SHOWN = 2000
_NO_GPU = "NVML finds no GPU here: sim=True, or --hamipy-sim, simulates one"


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
    """A command failed, ran out of time, or lost its room in a queue."""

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

    With a `queue`, `run` and `open` first wait for room on one card, as `hamipy run --queue` does,
    and a `memory` of 0 takes the whole card. They log what they wait for, and raise HamipyError
    after `queue_timeout` seconds. A caller in a slice that the queues already count, such as a
    queued job's, does not wait: the new slice takes its room from that one.
    """

    memory: int | str = 0
    cores: int | str = 0
    devices: Sequence[int | str] = ()
    sim: bool = False
    environment: Mapping[str, str] | None = None
    parkable: bool = False
    queue: str | None = None
    queue_timeout: float | None = None

    def __post_init__(self) -> None:
        parse_size(str(self.memory))
        parse_cores(str(self.cores))
        if self.queue is not None and self.devices:
            raise HamipyError("a queue chooses the card itself: leave `devices` out")
        if self.queue is not None and self.parkable:
            raise HamipyError("a queue holds a job to the room that it gave: leave `parkable` out")
        if (seconds := self.queue_timeout) is not None:
            if self.queue is None:
                raise HamipyError("queue_timeout needs a queue; 'default' always exists")
            if not (isinstance(seconds, int | float) and seconds >= 0):
                raise HamipyError(f"queue_timeout={seconds!r}: give a number of seconds, or None")

    def open(self) -> Slice:
        """One slice for several processes. Close it, or use it in a `with` block.

        With a queue it holds its room until then, and its processes are stopped when the room goes.
        """
        base = os.environ if self.environment is None else self.environment
        base = sim_environment(base) if self.sim else base
        if self.queue is not None:
            from hamipy.queues.machine import holds_room
            from hamipy.queues.reservation import QueuedSlice, Request

            if not cards_needed((), base):
                raise NvmlError(_NO_GPU)
            if not holds_room(base):
                limits = parse_size(str(self.memory)), parse_cores(str(self.cores))
                return QueuedSlice(Request(self.queue, *limits, self.queue_timeout, self.sim), base)
        made = Slice(
            self.memory, self.cores, self.devices, environment=base, parkable=self.parkable
        )
        if not made.cards and not self.devices:
            made.close()
            raise NvmlError(_NO_GPU)
        return made

    def run(
        self,
        command: Command | str,
        *,
        check: bool = False,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        input: str | None = "",
        capture: bool = True,
    ) -> Result:
        """Run a command to its end. Text is split into words, and no shell sees it.

        `env` adds variables, as in `Slice.popen`. Raises CommandError once the command has run for
        `timeout` seconds, if its queue takes the room back, or with `check` if it fails. Whatever
        it leaves running in its process group is killed.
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
                start_new_session=True,
            )
            stdout, stderr, late = finish(child, input or "", timeout)
            was_ousted = not made.has_room()
            usage = made.usage()
            made.keep_failures()
        figures = {field.name: getattr(usage, field.name) for field in fields(usage)}
        result = Result(
            **figures, args=words, returncode=child.returncode, stdout=stdout, stderr=stderr
        )
        if was_ousted:
            raise CommandError("was stopped, since its job was evicted or deleted", result)
        if late:
            raise CommandError(f"was stopped after {timeout} s", result)
        if check and result.returncode:
            raise CommandError(f"ended with status {result.returncode}", result)
        return result
