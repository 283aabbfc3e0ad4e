"""One simulated machine, as the process that set it up sees it."""

from __future__ import annotations

import ctypes
import json
import os
import re
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hamipy.paths import sim_dir
from hamipy.sim import control
from hamipy.sim.settings import ProcessSettings, Settings, to_variables
from hamipy.sim.truth import Truth, parse_truth

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_FOREVER = 2**62
_PATTERN = re.compile(r"(cu|nvml|\*)[\w*]{0,51}", re.ASCII)


class SimulatorError(RuntimeError):
    """The machine's state file cannot be used, or has no room for what was asked."""


class Simulator:
    """A new machine whose state is kept in `directory`, with cards of the given sizes in MiB."""

    def __init__(
        self,
        directory: str | os.PathLike[str],
        cards: Sequence[float] = (8192,),
        **settings: Unpack[Settings],
    ) -> None:
        variables = to_variables({"cards": cards, **settings}, ["cards", *Settings.__annotations__])
        _check(variables)
        self.path = Path(directory).absolute() / "sim.state"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.path.exists():
            raise SimulatorError(f"{self.path} exists: use another directory, or Simulator.attach")
        self._open(variables)

    @classmethod
    def attach(cls, path: str | os.PathLike[str]) -> Self:
        """Open the machine whose state file is `path`, as HAMIPY_SIM_STATE names it."""
        simulator = cls.__new__(cls)
        simulator.path = Path(path).resolve(strict=True)
        simulator._open({})
        return simulator

    def _open(self, variables: Mapping[str, str]) -> None:
        error = ctypes.create_string_buffer(control.ERROR_SIZE)
        library = control.library()
        self._handle: int = library.sim_control_open(
            os.fsencode(self.path), control.environment(variables), error
        )
        if not self._handle:
            raise SimulatorError(os.fsdecode(error.value))
        weakref.finalize(self, library.sim_control_close, self._handle).atexit = False

    @property
    def env(self) -> dict[str, str]:
        """The variables to add to a child's environment."""
        search = [str(sim_dir()), *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))]
        return {
            "HAMIPY_SIM_STATE": str(self.path),
            "LD_LIBRARY_PATH": ":".join(dict.fromkeys(search)),
            # Simulated machines have the same UUIDs, so each needs a node folder of its own.
            "HAMIPY_BUSY_DIR": str(self.path.parent),
            # There is no kernel driver here, and otherwise each process would say so.
            "HAMIPY_MEMORY_PATH": "api",
            # A pod's list of real cards would deny the simulated ones.
            **({"NVIDIA_VISIBLE_DEVICES": "all"} if "NVIDIA_VISIBLE_DEVICES" in os.environ else {}),
        }

    def env_with(self, **settings: Unpack[ProcessSettings]) -> dict[str, str]:
        """Return `env` with settings for that child alone."""
        variables = to_variables(settings, ProcessSettings.__annotations__)
        _check(variables)
        return self.env | variables

    def truth(self) -> Truth:
        """Read what the machine holds and has run, up to now."""
        text = control.library().sim_control_truth(self._handle)
        if not text:
            raise MemoryError
        try:
            return parse_truth(json.loads(ctypes.string_at(text)))
        finally:
            control.library().sim_control_free(text)

    def fail(
        self, function: str, code: int = 2, *, after: int = 0, times: int | None = 1, pid: int = 0
    ) -> Rule:
        """Let `after` calls pass, then fail the next `times` (None: all) with `code`.

        `function` is a base name, which covers all its versions, an exact symbol, or a pattern with
        `*`. `pid` is a process's own, or 0 for all.
        """
        if not 0 < code < 2**31:
            raise ValueError(f"code must be a CUDA or NVML error number, not {code}")
        return Rule(self, function, (pid, code, 0, False), after, times)

    def delay(
        self,
        function: str,
        seconds: float,
        *,
        late: bool = False,
        after: int = 0,
        times: int | None = None,
        pid: int = 0,
    ) -> Rule:
        """Make calls sleep before they act or, if `late`, between acting and returning."""
        if not 0 <= seconds <= 3600:
            raise ValueError(f"seconds must be from 0 to 3600, not {seconds}")
        return Rule(self, function, (pid, 0, round(seconds * 1e9), late), after, times)

    def add_neighbour(self, mib: float, *, card: int = 0, pid: int = 0) -> Holding:
        """Take memory as a compute process in another container would."""
        return Holding(self, card, mib, pid, graphics=False)

    def add_graphics(self, mib: float, *, card: int = 0, pid: int = 0) -> Holding:
        """Take memory as Vulkan would, with no CUDA call, in the process `pid`."""
        return Holding(self, card, mib, pid, graphics=True)


class Rule:
    """An injected failure or delay. It lasts until `remove`, or the end of a `with` block."""

    def __init__(
        self,
        simulator: Simulator,
        function: str,
        effect: tuple[int, int, int, bool],
        after: int,
        times: int | None,
    ) -> None:
        times = _FOREVER if times is None else times
        if not _PATTERN.fullmatch(function):
            raise ValueError(f"{function!r} is not the name of a CUDA or NVML function")
        if not (0 <= after <= _FOREVER and 0 <= times <= _FOREVER):
            raise ValueError(f"after and times must be counts, not {after} and {times}")
        self._simulator = simulator
        self._final_hits: int | None = None
        self._index: int = control.library().sim_control_add_rule(
            simulator._handle, function.encode(), *effect, after, times
        )
        if self._index < 0:
            raise SimulatorError("64 rules are in force already; remove some")

    @property
    def hits(self) -> int:
        """How many calls the rule has caught, counted as each one's delay begins."""
        if self._final_hits is not None:
            return self._final_hits
        return int(control.library().sim_control_rule_hits(self._simulator._handle, self._index))

    def remove(self) -> None:
        """End the rule."""
        if self._final_hits is None:
            self._final_hits = self.hits
            control.library().sim_control_drop_rule(self._simulator._handle, self._index)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class Holding:
    """Memory taken from outside. It lasts until `release`, or the end of a `with` block."""

    def __init__(
        self, simulator: Simulator, card: int, mib: float, pid: int, *, graphics: bool
    ) -> None:
        cards = simulator.truth().cards
        if not 0 <= card < len(cards):
            raise ValueError(f"there is no card {card}: the machine has {len(cards)}")
        if not 0 < mib <= 2**20:
            raise ValueError(f"mib must be above 0 and at most 1048576, not {mib}")
        self._simulator, self._card = simulator, card
        self._id: int = control.library().sim_control_hold(
            simulator._handle, card, round(mib * 2**20), pid, graphics
        )
        if not self._id:
            raise SimulatorError(f"card {card} has no room for {mib} MiB")

    def release(self) -> None:
        """Give the memory back."""
        control.library().sim_control_release(self._simulator._handle, self._card, self._id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def _check(variables: Mapping[str, str]) -> None:
    error = ctypes.create_string_buffer(control.ERROR_SIZE)
    if not control.library().sim_control_check(control.environment(variables), error):
        raise ValueError(error.value.decode(errors="replace"))
