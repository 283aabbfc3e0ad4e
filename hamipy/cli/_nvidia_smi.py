"""Handing what `hamipy smi` lacks to the real nvidia-smi."""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from hamipy.cli._inherited import undo_python
from hamipy.errors import HamipyError

# Variable HAMIPY_SMI_TRIED: `smi` sets it for the nvidia-smi that it hands over to, so that a
# wrapper around `hamipy smi` cannot loop.
_TRIED = "HAMIPY_SMI_TRIED"


def _calls_hamipy(program: str) -> bool:
    """Such a script is never started: through sudo or `env -i` it would lose what was tried."""
    with suppress(OSError), open(program, "rb") as file:
        return bool(re.search(rb"(?m)^[^#]*?hamipy(\W+smi\b|\.cli\b)", file.read(4096)))
    return False


def hand_over(words: Sequence[str], lack: str) -> NoReturn:
    """Become the first nvidia-smi on PATH that does not lead back here."""
    tried = os.environ.get(_TRIED, "").split(os.pathsep)
    for folder in os.get_exec_path():
        program = shutil.which("nvidia-smi", path=folder)
        if program and program not in tried and not _calls_hamipy(program):
            undo_python()
            marked = os.environ | {_TRIED: os.pathsep.join([*filter(None, tried), program])}
            os.execve(program, [program, *words], marked)
    raise HamipyError(f"{lack}; no real nvidia-smi is on PATH to hand this to")
