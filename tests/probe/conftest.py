import pytest


@pytest.fixture(scope="session")
def bytecode(tmp_path_factory):
    return tmp_path_factory.mktemp("bytecode")


@pytest.fixture(autouse=True)
def private_home(tmp_path, bytecode, monkeypatch):
    monkeypatch.setenv("HAMIPY_HOME", str(tmp_path / "home"))
    # Hundreds of workers start here, and each would compile its modules again.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(bytecode))
