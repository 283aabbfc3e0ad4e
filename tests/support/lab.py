"""A private simulated machine, the slices on it, and their processes."""

import itertools
import os
import subprocess
import sys
import textwrap

from hamipy import paths
from hamipy.sim import Simulator
from hamipy.slice import read_cache
from tests.support.tools import PATIENCE
from tests.support.worker import Switchboard, worker_program


class Lab:
    """Everything that it starts is killed by `close`."""

    def __init__(self, folder):
        self.folder = folder
        self.switchboard = Switchboard()
        self.children = []
        self._numbers = itertools.count()
        self._sim = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self.switchboard.close()
        for child in self.children:
            child.kill()
        for child in self.children:
            child.wait()

    def new_path(self, stem):
        return self.folder / f"{stem}{next(self._numbers)}"

    def machine(self, **settings):
        """Make the simulator with other than its default settings. Pods made later are on it."""
        self._sim = Simulator(self.new_path("machine"), **settings)
        return self._sim

    @property
    def sim(self):
        return self._sim or self.machine()

    def pod(self, memory=None, *, cores=None, library=None, **variables):
        """A slice with a cache file of its own. A variable that is None is left out."""
        stated = {
            "LD_PRELOAD": library or paths.library(),
            "CUDA_DEVICE_MEMORY_SHARED_CACHE": self.new_path("pod") / "slice.cache",
            "CUDA_DEVICE_MEMORY_LIMIT": memory,
            "CUDA_DEVICE_SM_LIMIT": cores,
        }
        return self.bare(**stated | variables)

    def pod_in(self, root, name, memory="1000m", **variables):
        """One whose cache file is where a device plugin with this folder would have it."""
        cache = root / f"containers/{name}_main/x.cache"
        return self.pod(memory, CUDA_DEVICE_MEMORY_SHARED_CACHE=cache, **variables)

    def bare(self, **variables):
        """Processes with no library."""
        return Pod(self, variables)

    def launch(self, command, environment, **details):
        """Start a command that ends by running the worker, whose argument is added."""
        log = self.new_path("log")
        with log.open("ab") as file:
            command = [*command, self.switchboard.address]
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            self.children.append(subprocess.Popen(command, env=environment, **streams))
        try:
            return self.switchboard.accept(log=log, **details)
        except TimeoutError:
            raise AssertionError(f"the worker did not start: {log.read_text()}") from None


class Pod:
    """Processes that share an environment. Keywords in capitals change it for one process, and
    the others are the simulator's settings for that process."""

    def __init__(self, lab, variables):
        self.lab, self.sim, self.variables = lab, lab.sim, variables
        self.cache = variables.get("CUDA_DEVICE_MEMORY_SHARED_CACHE")
        self.pids = set()

    def environment(self, **changes):
        settings = {name: changes.pop(name) for name in list(changes) if name.islower()}
        merged = os.environ | self.sim.env_with(**settings) | self.variables | changes
        return {name: str(value) for name, value in merged.items() if value is not None}

    def process(self, route="dlsym", *, prefix=(), **changes):
        """A worker that has made no CUDA call yet."""
        command = [*prefix, worker_program()]
        return self.lab.launch(command, self.environment(**changes), route=route, pod=self)

    def worker(self, route="dlsym", *, device=0, **changes):
        """A worker with the device's primary context current."""
        return self.process(route, **changes).use_device(device)

    def run(self, *command, **changes):
        """Run a program to its end, and give the CompletedProcess."""
        environment = self.environment(**changes)
        options = {"capture_output": True, "text": True, "timeout": 4 * PATIENCE}
        return subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, **options)

    def python(self, code, **changes):
        """Run Python code, which must succeed, and give what it prints."""
        result = self.run(sys.executable, "-c", textwrap.dedent(code), **changes)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def read(self):
        return read_cache(self.cache)

    def charged(self, card=0):
        """What the cache file says that the slice uses of a card, by NVML's index."""
        return sum(entry.used for entry in self.read().cards if entry.index == card)

    def held(self, card=0):
        """What the pod's live workers really hold of that card."""
        living = (p for p in self.sim.truth().processes if p.alive and p.pid in self.pids)
        return sum(process.cards[card].used for process in living)
