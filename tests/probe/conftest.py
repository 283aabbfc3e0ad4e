import pytest

from hamipy.probe.checks import compute


@pytest.fixture(scope="session")
def bytecode(tmp_path_factory):
    return tmp_path_factory.mktemp("bytecode")


@pytest.fixture(autouse=True)
def private_home(tmp_path, bytecode, monkeypatch):
    monkeypatch.setenv("HAMIPY_HOME", str(tmp_path / "home"))
    # Hundreds of workers start here, and each would compile its modules again.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(bytecode))


@pytest.fixture
def short_windows(monkeypatch):
    monkeypatch.setattr(compute, "SETTLE_SECONDS", 0.1)
    monkeypatch.setattr(compute, "WINDOWS", (0.5, 1.0))
