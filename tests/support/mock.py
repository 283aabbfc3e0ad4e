"""The lab on the mock kernel driver, where the libcuda and NVML are NVIDIA's own."""

import os

from tests.nvmock import Machine
from tests.support.lab import Lab, Pod


class MockLab(Lab):
    """Its `sim` is a Machine, with `driver` unless a test asks for another."""

    def __init__(self, folder, driver="595"):
        super().__init__(folder)
        self.driver = driver
        self._machines = []

    def close(self):
        super().close()
        for machine in self._machines:
            machine.close()

    def machine(self, driver=None, **settings):
        """Make a machine with other than the default settings. Pods made later are on it."""
        self._sim = Machine(driver or self.driver, **settings)
        self._machines.append(self._sim)
        return self._sim

    def ledger(self):
        return self.sim.ledger()

    def bare(self, **variables):
        return MockPod(self, variables)


class MockPod(Pod):
    """Whatever LD_PRELOAD its processes are given, the mock comes after it."""

    @property
    def machine(self):
        return self.sim

    def environment(self, **changes):
        merged = os.environ | self.machine.env | self.variables | changes
        preloads = [*str(merged["LD_PRELOAD"] or "").split(":"), str(self.machine.library)]
        merged["LD_PRELOAD"] = ":".join(dict.fromkeys(filter(None, preloads)))
        return {name: str(value) for name, value in merged.items() if value is not None}

    def held(self, card=0):
        """What the pod's workers have allocated of that card, and somebody still holds."""
        processes = self.machine.ledger().processes
        return sum(process.cards[card].used for process in processes if process.pid in self.pids)
