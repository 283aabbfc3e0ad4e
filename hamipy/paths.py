"""Where hamipy's files are."""

import os
from pathlib import Path

from hamipy.errors import HamipyError

_LIB = Path(__file__).resolve().parent / "lib"


class NoHomeError(HamipyError):
    """There is no HOME and no passwd entry, as in a pod that runs under an arbitrary uid."""


def library() -> Path:
    """The library to preload."""
    return _LIB / "libhamipy.so"


def ports_library() -> Path:
    """The library that gives each pod of a queued job its own ports."""
    return _LIB / "libhamipy-ports.so"


def sim_dir() -> Path:
    """The folder of the simulated driver, for LD_LIBRARY_PATH."""
    return _LIB / "sim"


def home() -> Path:
    """The folder for this machine's state: the slices of `hamipy run`, and the queues."""
    # Variable HAMIPY_HOME: The folder for the slices of `hamipy run`, the queues and the simulated
    # machine. The default is `hamipy` in `XDG_STATE_HOME` or in ~/.local/state.
    if named := os.environ.get("HAMIPY_HOME"):
        return Path(named).absolute()
    try:
        return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "hamipy"
    except RuntimeError as error:
        raise NoHomeError("this user has no home: set HAMIPY_HOME to a writable folder") from error
