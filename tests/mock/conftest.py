"""These tests run NVIDIA's own libraries on the mock kernel driver, tests/nvmock."""

import pytest

from tests.nvmock import DRIVERS
from tests.support import isolation, require
from tests.support.mock import MockLab


@pytest.fixture(params=DRIVERS)
def driver(request):
    """Runs the test once on each driver. It is then the default of `mock`'s machines."""
    return request.param


@pytest.fixture
def mock(request, tmp_path):
    """A private mock machine, used like `lab`."""
    files = isolation.files_in_force()
    require(not files, f"{files} would reach every process, and cannot be hidden here")
    driver = request.getfixturevalue("driver") if "driver" in request.fixturenames else "595"
    with MockLab(tmp_path, driver) as made:
        yield made
