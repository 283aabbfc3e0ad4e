import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support import Lab, download, isolation  # noqa: E402
from tests.support.mock import MockLab  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def pytest_configure():
    isolation.leave_slice()


@pytest.fixture
def lab(tmp_path):
    """A private simulated machine; see tests/support."""
    if files := isolation.files_in_force():
        pytest.skip(f"{files[0]} would reach every process, and cannot be hidden here")
    with Lab(tmp_path) as made:
        yield made


@pytest.fixture
def nvidia_lab(lab):
    """For a test that initialises NVIDIA's libcuda, which as root would make device nodes."""
    download("driver-535"), download("driver-13")
    with MockLab(lab.folder) as made:
        yield made
