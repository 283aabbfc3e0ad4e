"""The pytest plugin: GPU memory budgets, slices for workers and commands, and the probe.

Every pytest run loads this file, so it imports nothing of hamipy's until it is used.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from hamipy.api import GpuSlice

# Before any conftest.py has changed it.
_ENVIRONMENT = dict(os.environ)
# What xdist's controller and its workers tell each other.
_MAY_RESTART, _NEEDS_RESTART = "hamipy_may_restart", "hamipy_needs_restart"
_BUDGETS = "hamipy-budgets"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("hamipy", "GPU slices").addoption
    add(
        "--hamipy-sim",
        action="store_true",
        help="Use a simulated GPU for budgets, slices and the probe.",
    )
    add(
        "--hamipy-top",
        metavar="N",
        type=int,
        help="Measure every test, end with the N that used the most GPU memory and the most GPU "
        "time (0 for all), and put each test's figures in JUnit's properties.",
    )
    add(
        "--hamipy-worker-memory",
        metavar="SIZE",
        help="Give each xdist worker a slice of this size on each card, or with `auto` an equal "
        "share of what the card or the enclosing slice has free. Stop if the slices cannot fit.",
    )
    add(
        "--hamipy-worker-cores", metavar="N", help="Cap each xdist worker at N%% of the GPU's time."
    )
    add("--hamipy-probe", action="store_true", help="Add the probe's checks as tests.")
    add("--hamipy-memory", metavar="SIZE", help="Probe a new slice of this size, not our own.")
    add("--hamipy-cores", metavar="N", help="Probe a new slice with this cap, not our own.")


def _may_restart(config: pytest.Config) -> bool:
    """Only if this run is all that its process does: not in pytest.main(), nor under a debugger."""
    if hasattr(config, "workerinput"):
        return bool(config.workerinput.get(_MAY_RESTART))
    arguments = list(config.invocation_params.args)
    command = sys.orig_argv[-len(arguments) - 1 :]
    return (
        command[1:] == arguments
        and os.path.basename(command[0]) in ("pytest", "py.test", "-mpytest")
        and os.environ.get("PYTEST_CURRENT_TEST") == _ENVIRONMENT.get("PYTEST_CURRENT_TEST")
        and "pydevd" not in sys.modules
        # The probe would test the new slice, and not the one that it was asked about.
        and (config.option.hamipy_sim or not config.option.hamipy_probe)
    )


def _workers_get_slices(config: pytest.Config) -> bool:
    """Then they have the library. A slice around ours would hide their limits from the queues."""
    limits = config.option.hamipy_worker_memory, config.option.hamipy_worker_cores
    return limits != (None, None) and bool(config.getoption("tx", None))


def _prepare(config: pytest.Config, *, may_restart: bool) -> tuple[bool, str | None]:
    """Whether this process must start again to be measured, or else why it cannot be measured."""
    from hamipy.pytest_restart import is_ready, why_not

    if is_ready(_ENVIRONMENT, sim=config.option.hamipy_sim):
        return False, None
    obstacle = why_not(_ENVIRONMENT, sim=config.option.hamipy_sim, may_restart=may_restart)
    return not obstacle, obstacle


def _start_again(config: pytest.Config) -> None:
    """The caller ends this run in the usual way, so that every plugin cleans up."""
    from hamipy.pytest_restart import restart_at_exit

    if hasattr(config, "workeroutput"):
        config.workeroutput[_NEEDS_RESTART] = True
    else:
        restart_at_exit(config, _ENVIRONMENT)


def _measure(config: pytest.Config, *, may_restart: bool) -> None:
    from hamipy.pytest_budget import Budgets

    needs_restart, obstacle = _prepare(config, may_restart=may_restart)
    if needs_restart:
        _start_again(config)
        pytest.exit("hamipy starts pytest again")
    budgets = Budgets(record=config.option.hamipy_top is not None, obstacle=obstacle)
    config.pluginmanager.register(budgets, _BUDGETS)


def pytest_cmdline_main(config: pytest.Config) -> pytest.ExitCode | None:
    """With --hamipy-top the need is known at once, which saves collecting twice."""
    option = config.option
    if option.hamipy_top is None or option.collectonly or hasattr(config, "workerinput"):
        return None
    if _workers_get_slices(config) or not _prepare(config, may_restart=_may_restart(config))[0]:
        return None
    _start_again(config)
    return pytest.ExitCode.INTERRUPTED


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        'gpu_memory(size): Fail the test if its peak of GPU memory passes this size, like "500m".',
    )
    option = config.option
    if option.hamipy_probe and config.getoption("numprocesses", None):
        raise pytest.UsageError("the probe's checks cannot share a card at once: add `-n 0`")
    if (option.hamipy_top or 0) < 0:
        raise pytest.UsageError("--hamipy-top takes a number of tests, or 0 for all")
    if hasattr(config, "workerinput") or option.collectonly:
        return
    if option.hamipy_top is not None:
        from hamipy.pytest_budget import Top
        from hamipy.pytest_restart import is_simulated

        simulated = option.hamipy_sim or is_simulated(_ENVIRONMENT)
        obstacle = None if _workers_get_slices(config) else _prepare(config, may_restart=False)[1]
        config.pluginmanager.register(Top(option.hamipy_top, simulated, obstacle))
    limits = option.hamipy_worker_memory, option.hamipy_worker_cores
    if limits != (None, None):
        from hamipy.pytest_workers import Workers

        config.pluginmanager.register(Workers(*limits, sim=option.hamipy_sim))


def pytest_report_header(config: pytest.Config) -> str | None:
    return "hamipy: the GPU is simulated" if config.getoption("hamipy_sim") else None


@pytest.hookimpl(tryfirst=True)  # before -k and --deselect
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    if session.config.getoption("hamipy_probe"):
        from hamipy.pytest_probe import Probe

        # First, while no test has left a context in this process.
        items[:0] = session.genitems(Probe.from_parent(session, name="hamipy", nodeid="hamipy"))


@pytest.hookimpl(tryfirst=True)  # before a worker offers its tests to the controller
def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    # pytest calls this from a `finally`, so also after Ctrl-C, which must not start a new run.
    if config.option.collectonly or isinstance(sys.exc_info()[1], KeyboardInterrupt):
        return
    is_marked = any(item.get_closest_marker("gpu_memory") for item in session.items)
    if is_marked or config.option.hamipy_top is not None:
        _measure(config, may_restart=_may_restart(config))


@pytest.hookimpl(trylast=True)  # after the fixtures, which may have added the marker
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu_memory") and not item.config.pluginmanager.has_plugin(_BUDGETS):
        _measure(item.config, may_restart=False)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput[_MAY_RESTART] = _may_restart(node.config)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """Only the workers collect, so only they can have found a marker."""
    if getattr(node, "workeroutput", {}).get(_NEEDS_RESTART):
        if not _prepare(node.config, may_restart=True)[0]:
            raise pytest.UsageError(
                "GPU memory cannot be measured in xdist's workers: they are on another machine, "
                "or something has changed their LD_PRELOAD or LD_LIBRARY_PATH"
            )
        _start_again(node.config)
        pytest.exit("hamipy starts pytest again")


@pytest.fixture
def gpu_slice(
    pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory
) -> Callable[..., GpuSlice]:
    """`gpu_slice(memory="2000m", cores=30).run(command)` runs a command in a fresh slice.

    The result has `returncode`, `stdout`, `stderr`, `peak_memory`, `refusals` and `gpu_seconds`.
    With `queue`, it first waits there for room, for at most `queue_timeout` seconds.
    """
    from hamipy.api import GpuSlice
    from hamipy.pytest_restart import with_own_machine

    sim = pytestconfig.getoption("hamipy_sim")
    # A simulated machine for each test, so that tests which run at once don't fill each other's.
    home = tmp_path_factory.mktemp("hamipy") if sim else None

    def make(
        memory: int | str = 0,
        cores: int | str = 0,
        devices: Sequence[int | str] = (),
        *,
        queue: str | None = None,
        queue_timeout: float | None = None,
    ) -> GpuSlice:
        return GpuSlice(
            memory,
            cores,
            devices,
            sim=sim,
            environment=with_own_machine(home) if home else None,
            queue=queue,
            queue_timeout=queue_timeout,
        )

    return make
