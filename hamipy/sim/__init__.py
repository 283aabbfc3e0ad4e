"""A simulated NVIDIA machine for child processes, with ground truth. See docs/simulator.md."""

from hamipy.sim.settings import ProcessSettings, Settings
from hamipy.sim.simulator import Holding, Rule, Simulator, SimulatorError
from hamipy.sim.truth import Card, Process, Truth, Usage

__all__ = [
    "Card",
    "Holding",
    "Process",
    "ProcessSettings",
    "Rule",
    "Settings",
    "Simulator",
    "SimulatorError",
    "Truth",
    "Usage",
]
