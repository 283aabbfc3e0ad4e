"""Starting pytest again under `hamipy run`, since only a preloaded library can measure."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Mapping
from pathlib import Path

import pytest

from hamipy import paths
from hamipy.nvml import NvmlError, list_cards, loaded_enforcer
from hamipy.pytest_meter import find_own_use
from hamipy.slice.environment import home_of, loadable

# As `-m hamipy`, but with the current folder last, so that a project's modules hide none of ours.
_HAMIPY = "import sys; sys.path.sort(key=''.__eq__); from hamipy.cli import main; main()"


def is_simulated(environment: Mapping[str, str]) -> bool:
    return loadable(paths.sim_dir()) in environment.get("LD_LIBRARY_PATH", "").split(":")


def is_ready(environment: Mapping[str, str], *, sim: bool) -> bool:
    """Whether this process, which began with `environment`, can be measured as it is."""
    return bool(find_own_use()) and (not sim or is_simulated(environment))


def why_not(environment: Mapping[str, str], *, sim: bool, may_restart: bool) -> str | None:
    """What stands in the way of a restart, for a process that is not ready."""
    if not find_own_use() and loadable(paths.library()) in environment.get("LD_PRELOAD", ""):
        return "hamipy's library is in LD_PRELOAD, but was not loaded"
    if not find_own_use() and (enforcer := loaded_enforcer()):
        return f"the slice is enforced by {enforcer}, which cannot measure a test"
    try:
        if not sim and not list_cards(environment):
            raise NvmlError("NVML finds no GPU")
    except NvmlError as error:
        return f"{error}; --hamipy-sim simulates a GPU"
    if not may_restart:
        return (
            "hamipy's library must be loaded from the start, and this pytest cannot start itself "
            f"again. Put `hamipy run{' --sim' * sim} --` before the command that starts it"
        )
    return None


def restart_at_exit(config: pytest.Config, environment: Mapping[str, str]) -> None:
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        if config.option.verbose >= 0:
            terminal.write_line("")
            terminal.write_line("hamipy: starting again under `hamipy run`, to measure GPU memory")
        config.pluginmanager.unregister(terminal)  # it would say that no tests ran
    run = [sys.executable, "-c", _HAMIPY, "run", *["--sim"] * config.option.hamipy_sim, "--"]

    @atexit.register
    def restart() -> None:
        atexit.unregister(restart)
        atexit._run_exitfuncs()  # those that were registered earlier would be lost
        sys.stdout.flush()
        sys.stderr.flush()
        os.chdir(config.invocation_params.dir)
        os.execve(sys.executable, [*run, sys.executable, *sys.orig_argv[1:]], environment)


def with_own_machine(home: str | os.PathLike[str]) -> dict[str, str]:
    """Our environment with a new HAMIPY_HOME, and off the old one's simulated machine."""
    environment = dict(os.environ)
    if Path(environment.get("HAMIPY_SIM_STATE", "")).parent == home_of(environment) / "sim":
        del environment["HAMIPY_SIM_STATE"]
        environment.pop("HAMIPY_BUSY_DIR", None)
    return environment | {"HAMIPY_HOME": os.fspath(home)}
