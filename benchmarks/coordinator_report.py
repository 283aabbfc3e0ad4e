"""Figures beside their targets."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    least: float = 0
    most: float = math.inf


def report(figures: Iterable[Figure]) -> int:
    """Print each figure as it comes, and give the exit status."""
    missed = False
    for name, value, unit, least, most in figures:
        target = f"{least:g} to {most:g}" if most < math.inf else f"at least {least:g}"
        met = least <= value <= most
        verdict = "ok" if met else "MISSED"
        print(f"{name:<66}{value:8.2f} {unit:<12}{target:<13}{verdict}", flush=True)
        missed |= not met
    return int(missed)
