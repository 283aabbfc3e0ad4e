"""A wheel, the sdist and a git URL each install, and the result enforces a limit."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.support import GIB, ROOT, require
from tests.support.cuda import CONTEXT, assert_room
from tests.support.tools import slow

pytestmark = [slow, pytest.mark.timeout(1800)]
# The mock, and NVIDIA's own files. The simulator's libraries have the same names as NVIDIA's.
NOT_SHIPPED = re.compile(r"nvmock|\.downloads|/(cuda\.h|nvml\.h|nvos\.h|nvidia-smi)$")


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@pytest.fixture
def repository(tmp_path):
    """The checkout as it stands, committed to a repository of its own, with nothing built. Files
    that stand for downloads lie where `make test-mock` leaves them."""
    require((ROOT / ".git").exists(), "this is not a git checkout")
    copy = tmp_path / "repository"
    for name in run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    for name in (".downloads/driver-550/nvidia-smi", "build/nvmock/libnvmock-550.so"):
        (copy / name).parent.mkdir(parents=True)
        (copy / name).touch()
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run("git", *identity, *step, cwd=copy)
    assert not run("git", "ls-files", ".downloads", "build", cwd=copy)
    return copy


def build(repository, form):
    if form == "git":
        return f"git+{repository.as_uri()}"
    run(sys.executable, "-m", "build", f"--{form}", cwd=repository)
    (built,) = (repository / "dist").iterdir()
    if form == "sdist":
        with tarfile.open(built) as archive:
            names = archive.getnames()
        assert not [name for name in names if name.endswith(".so")]
    else:
        with zipfile.ZipFile(built) as archive:
            names = archive.namelist()
    assert not list(filter(NOT_SHIPPED.search, names))
    return built


@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_it_installs_and_works_outside_the_checkout(lab, repository, form, monkeypatch):
    if form != "wheel":  # All three compile the same files, so optimising them once is enough.
        monkeypatch.setenv("CFLAGS", "-O0 -g0")
    (home := lab.folder / "home").mkdir()
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=home)
    pip = sys.executable, "-m", "pip", "--python", home / "venv/bin/python"
    run(*pip, "install", "--no-cache-dir", "--no-compile", build(repository, form), cwd=home)
    shutil.rmtree(repository)
    hamipy = home / "venv/bin/hamipy"
    library, driver = (run(hamipy, "path", what, cwd=home) for what in ("library", "sim"))
    assert library.startswith(str(home))
    assert_room(lab.pod("1g", library=library, LD_LIBRARY_PATH=driver).worker(), GIB - CONTEXT)
    private = ["env", f"HAMIPY_HOME={home}", hamipy]
    smi = run(*private, "run", "--sim", "--memory", "2000m", "--", hamipy, "smi", cwd=home)
    assert "/ 2000MiB" in smi
    manifest = ROOT / "examples/queues/7-deployment.yaml"
    assert "deployment/server" in run(*private, "apply", "--dry-run", "-f", manifest, cwd=home)
    assert json.loads(run(*private, "probe", "--sim", "--memory", "2000m", "--json", cwd=home))
