"""The scheduler: a pure function from the machine, its queues and its jobs to a plan."""

from hamipy.queues.scheduler.cycle import Plan, never_fits, schedule
from hamipy.queues.scheduler.hold import OVERTAKES

__all__ = ["OVERTAKES", "Plan", "never_fits", "schedule"]
