"""What a check is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from hamipy.probe.bench import Bench
from hamipy.probe.model import Finding
from hamipy.probe.target import Target


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    """Its group, a dot, and its own name."""
    summary: str
    """One sentence on what a pass shows, for `--list` and the manual."""
    on_card: Callable[[Bench], Finding] | None = None
    on_slice: Callable[[Target], Finding] | None = None
    quick: bool = False
    boundary: bool = False
    """It finds the out-of-memory boundary, so that a pass proves the memory limit."""

    @property
    def group(self) -> str:
        return self.name.partition(".")[0]


def breach(target: Target, seen: str, expected: str, cause: str) -> Finding:
    """A failure whose cause lies in the enforcer, if there is one."""
    enforcers = target.survey.enforcers
    if not enforcers:
        cause, mend = "No enforcer is loaded.", "Preload one, such as `hamipy path library`."
    elif enforcers[0].ours:
        mend = "Report it to hamipy, with the output of --json."
    else:
        mend = "Upgrade the enforcer, or put hamipy's in its place (`hamipy path library`)."
    return Finding("fail", seen, expected, cause, mend)
