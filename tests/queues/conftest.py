import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from hamipy.cli import cli
from hamipy.sim import Simulator
from hamipy.slice.launch import sim_environment
from tests.support import wait_for


class Site:
    """A HAMIPY_HOME of the test's own, on simulated cards."""

    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"

    def start(self, *words, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        command = [sys.executable, "-m", "hamipy", *map(str, words)]
        return subprocess.Popen(command, text=True, cwd=self.folder, **pipes | options)

    def run(self, *words, code=0, given=""):
        """In a process of its own, as whatever forks must be."""
        with self.start(*words, stdin=subprocess.PIPE) as child:
            out, err = child.communicate(given)
        assert child.returncode == code, out + err
        return out + err

    def apply(self, *manifests, wait=False, code=0):
        options = ["--sim", *["--wait"] * wait, "-f", "-"]
        return self.run("apply", *options, given=json.dumps(manifests), code=code)

    def __call__(self, *words):
        """In this process, which is much quicker."""
        result = CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    def get(self, *words):
        found = json.loads(self("get", *words, "-o", "json"))
        return found.get("items", found)

    def wait(self, condition, *words):
        self("wait", f"--for=condition={condition}", "--timeout=60s", *words)

    def phases(self):
        return {j["metadata"]["name"]: j["status"]["state"]["phase"] for j in self.get("job")}

    def card(self):
        return self.get("node")[0]["status"]["cards"][0]["used"]

    def logged(self, pod, text):
        wait_for(lambda: text in self("logs", pod))
        return self("logs", pod)

    @property
    def simulator(self):
        return Simulator.attach(sim_environment()["HAMIPY_SIM_STATE"])

    def processes(self):
        """Supervisors, keepers and workers."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                ours = process.environ().get("HAMIPY_HOME") == str(self.home)
                found += [process] if ours and process.pid != os.getpid() else []
        return found


@pytest.fixture
def site(tmp_path, monkeypatch):
    made = Site(tmp_path)
    monkeypatch.setenv("HAMIPY_HOME", str(made.home))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}")
    try:
        yield made
        made("delete", "--all", "-A")
        wait_for(made.processes, [])
    finally:
        for process in made.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()


@pytest.fixture
def eight_cards(monkeypatch):
    monkeypatch.setenv("HAMIPY_SIM_CARDS", ",".join(["8192"] * 8))
