"""The `gpu_memory` marker, and the figures of `--hamipy-top`."""

from __future__ import annotations

import re
import sys
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import pytest

from hamipy.pytest_meter import Meter, Reading
from hamipy.slice import LimitError, parse_size
from hamipy.views.text import SIMULATED, printable, size

_PEAK, _SECONDS, _BUDGET = "gpu_peak_memory_bytes", "gpu_seconds", "gpu_memory_budget_bytes"
_NO_CUDA = (
    "this process has not used CUDA, or its slice is in the mode off. "
    "For work in a child process, use the fixture gpu_slice"
)


def _budget(mark: pytest.Mark) -> int:
    """A bare number is refused: it would be bytes, where its writer may mean MiB."""
    text = mark.args[0] if len(mark.args) == 1 and not mark.kwargs else None
    if isinstance(text, str) and re.fullmatch(r"[\d.]+ ?[kmgt]i?b?", text, re.IGNORECASE):
        with suppress(LimitError):
            return parse_size(text)
    given = [*map(repr, mark.args), *(f"{name}={value!r}" for name, value in mark.kwargs.items())]
    pytest.fail(
        f"gpu_memory({', '.join(given)}): give one size with a unit, "
        'such as gpu_memory("500m"), gpu_memory("500MiB") or gpu_memory("1.5g")',
        pytrace=False,
    )


class Budgets:
    """Measures the tests that have a budget or, to `record` them, all. `obstacle` says why not."""

    def __init__(self, *, record: bool, obstacle: str | None) -> None:
        self._record, self._obstacle, self._meter = record, obstacle, Meter()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        mark = item.get_closest_marker("gpu_memory")
        budget = _budget(mark) if mark else None
        if budget is None and not self._record:
            return (yield)
        # The last failure's frames hold its tensors. pytest drops these too, but only later.
        for name in ("last_type", "last_value", "last_traceback", "last_exc"):
            vars(sys).pop(name, None)
        reading = Reading()
        if self._obstacle and mark:  # shown if the test fails by itself; it may also skip
            item.add_report_section("call", "hamipy", f"Nothing is measured: {self._obstacle}.")
        try:
            with self._meter.measure() as reading:
                result = yield
        finally:
            if self._record and reading.measured and not self._obstacle:
                _store(item, reading, budget)
        # A unittest case keeps its failure or skip there, and does not raise it.
        if budget is not None and not getattr(item, "_excinfo", None):
            self._judge(item, reading, budget)
        return result

    def _judge(self, item: pytest.Item, reading: Reading, budget: int) -> None:
        if self._obstacle or not reading.measured:
            reason = self._obstacle or _NO_CUDA
            pytest.fail(f"The GPU memory budget was not checked: {reason}.", pytrace=False)
        if reading.peak > budget:
            text = f"GPU memory peaked at {size(reading.peak)}, over the budget of {size(budget)}."
            pytest.fail(text, pytrace=False)
        if budget and not reading.peak:
            text = (
                "The test took no GPU memory, so its budget shows nothing. Fixtures, child "
                "processes and pools that were filled beforehand, such as JAX's, are not counted."
            )
            item.warn(pytest.PytestWarning(text))


def _store(item: pytest.Item, reading: Reading, budget: int | None) -> None:
    """Reports carry these from xdist's workers, and into JUnit's file. A rerun replaces them."""
    ours = {_PEAK: reading.peak, _SECONDS: round(reading.seconds, 6), _BUDGET: budget}
    others = [pair for pair in item.user_properties if pair[0] not in ours]
    item.user_properties[:] = [*others, *(pair for pair in ours.items() if pair[1] is not None)]


class Top:
    """Ends the run with the `count` tests that used the most, or with all if it is 0."""

    def __init__(self, count: int, simulated: bool, obstacle: str | None) -> None:
        self._count, self._simulated, self._obstacle = count, simulated, obstacle
        self._tests: dict[str, dict[str, Any]] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and _PEAK in (figures := dict(report.user_properties)):
            self._tests[report.nodeid] = figures

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        write = terminalreporter.write_line
        if not self._tests:
            terminalreporter.write_sep("=", "GPU use")
            write(f"Nothing was measured: {self._obstacle or 'no test used CUDA in its process'}.")
            return
        for title, key in (("most GPU memory", _PEAK), ("most GPU time", _SECONDS)):
            terminalreporter.write_sep("=", title)
            write(f"{'Peak':>12}  {'Budget':>12}  {'GPU time':>9}  Test")
            ranked = sorted(self._tests.items(), key=lambda test: (-test[1][key], test[0]))
            for name, figures in [test for test in ranked if test[1][key]][: self._count or None]:
                budget = size(figures[_BUDGET]) if _BUDGET in figures else "-"
                peak, seconds = size(figures[_PEAK]), figures[_SECONDS]
                write(f"{peak:>12}  {budget:>12}  {seconds:8.3f}s  {printable(name)}")
        if self._simulated:
            write(SIMULATED)
