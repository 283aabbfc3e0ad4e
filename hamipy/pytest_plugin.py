"""The `gpu_slice` fixture and `pytest --hamipy-probe`. See docs/ci-runners.md.

Every pytest run loads this file, so it imports nothing of hamipy's until it is used.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from hamipy.api import GpuSlice


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("hamipy", "GPU slices").addoption
    add("--hamipy-sim", action="store_true", help="Use a simulated GPU for slices and the probe.")
    add("--hamipy-probe", action="store_true", help="Add the probe's checks as tests.")
    add("--hamipy-memory", metavar="SIZE", help="Probe a new slice of this size, not our own.")
    add("--hamipy-cores", metavar="N", help="Probe a new slice with this cap, not our own.")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("hamipy_probe") and config.getoption("numprocesses", None):
        raise pytest.UsageError("the probe's checks cannot share a card at once: add `-n 0`")


def pytest_report_header(config: pytest.Config) -> str | None:
    return "hamipy: the GPU is simulated" if config.getoption("hamipy_sim") else None


@pytest.hookimpl(tryfirst=True)  # before -k and --deselect
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    if session.config.getoption("hamipy_probe"):
        from hamipy.pytest_probe import Probe

        # First, while no test has left a context in this process.
        items[:0] = session.genitems(Probe.from_parent(session, name="hamipy", nodeid="hamipy"))


@pytest.fixture
def gpu_slice(
    pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory
) -> Callable[..., GpuSlice]:
    """`gpu_slice(memory="2000m", cores=30).run(command)` runs a command in a fresh slice.

    The result has `returncode`, `stdout`, `stderr`, `peak_memory`, `refusals` and `gpu_seconds`.
    """
    from hamipy.api import GpuSlice

    sim = pytestconfig.getoption("hamipy_sim")
    # A simulated machine for each test, so that tests which run at once don't fill each other's.
    private = {"HAMIPY_HOME": str(tmp_path_factory.mktemp("hamipy"))} if sim else None

    def make(
        memory: int | str = 0, cores: int | str = 0, devices: Sequence[int | str] = ()
    ) -> GpuSlice:
        environment = dict(os.environ) | private if private else None
        return GpuSlice(memory, cores, devices, sim=sim, environment=environment)

    return make
