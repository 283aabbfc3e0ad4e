"""The scheduler: a pure function from the machine, its queues and its jobs to a plan."""

from hamipy.queues.scheduler.cycle import OVERTAKES, Plan, never_fits, schedule

__all__ = ["OVERTAKES", "Plan", "never_fits", "schedule"]
