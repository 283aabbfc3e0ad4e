"""The isolation test, for any enforcer.

    report = run_probe(memory="2000m", sim=True, only=["memory"])
    assert report.exit_code == 0, report.headline

The names load on first use, since every worker process imports this package and needs none.
"""

from __future__ import annotations

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hamipy.probe.checks import Check, list_checks
    from hamipy.probe.model import Finding, ProbeError, Report, Result
    from hamipy.probe.runner import run_probe

__all__ = ["Check", "Finding", "ProbeError", "Report", "Result", "list_checks", "run_probe"]

_HOMES = {"Check": "checks", "list_checks": "checks", "run_probe": "runner"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'model')}"), name)
