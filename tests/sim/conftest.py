"""Each test body runs in a child on the simulated driver, since a process loads only one."""

import inspect
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from hamipy.sim import Simulator

HERE = Path(__file__).parent


class Machine:
    """A simulator, and the children that a test has started on it."""

    def __init__(self, directory, **settings):
        self.sim = Simulator(directory, **settings)
        self.children = []

    def start(self, function, *arguments, env=None, prefix=(), packages=()):
        """Run a function, which sees only the names in driver.py, in a new process."""
        source = textwrap.dedent(inspect.getsource(function))
        program = f"from driver import *\n{source}\n{function.__name__}(*{arguments!r})"
        path = os.pathsep.join(map(str, [*packages, HERE, HERE.parent.parent]))
        child = subprocess.Popen(
            [*prefix, sys.executable, "-c", program],
            env=os.environ | self.sim.env | {"PYTHONPATH": path} | (env or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.children.append(child)
        return child

    def run(self, function, *arguments, **options):
        child = self.start(function, *arguments, **options)
        output, _ = child.communicate(timeout=60)
        assert child.returncode == 0
        return output


@pytest.fixture
def machine(tmp_path):
    made = []

    def make(**settings):
        made.append(Machine(tmp_path / str(len(made)), **settings))
        return made[-1]

    yield make
    for child in (child for each in made for child in each.children):
        with child:
            child.kill()
