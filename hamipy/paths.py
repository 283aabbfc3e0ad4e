"""Where hamipy's files are."""

import os
from pathlib import Path

_LIB = Path(__file__).resolve().parent / "lib"


def library() -> Path:
    """The library to preload."""
    return _LIB / "libhamipy.so"


def sim_dir() -> Path:
    """The folder of the simulated driver, for LD_LIBRARY_PATH."""
    return _LIB / "sim"


def home() -> Path:
    """The folder for this machine's state: the slices of `hamipy run`, and the queues."""
    if named := os.environ.get("HAMIPY_HOME"):
        return Path(named).absolute()
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "hamipy"
