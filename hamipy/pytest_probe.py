"""The probe's checks as pytest items, for `pytest --hamipy-probe`."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import pytest

from hamipy.errors import HamipyError
from hamipy.probe.checks import list_checks
from hamipy.probe.model import Report, Result, evidence_note
from hamipy.probe.runner import run_probe
from hamipy.pytest_restart import with_own_machine

# A simulated machine has no pod of its own to test.
_SIMULATED_SLICE = ("2000m", "30")


class Probe(pytest.Collector):
    def collect(self) -> Iterator[pytest.Item]:
        for check in list_checks():
            yield ProbeCheck.from_parent(self, name=check.name)

    @cached_property
    def outcome(self) -> Report | HamipyError:
        """One run of all the selected checks, since what a skip means depends on the others."""
        try:
            return self._run([item.name for item in self.session.items if item.parent is self])
        except HamipyError as error:
            return error

    def _run(self, names: list[str]) -> Report:
        memory, cores = map(self.config.getoption, ("hamipy_memory", "hamipy_cores"))
        if not self.config.getoption("hamipy_sim"):
            return run_probe(memory=memory, cores=cores, only=names)
        if memory is None and cores is None:
            memory, cores = _SIMULATED_SLICE
        with tempfile.TemporaryDirectory(prefix="hamipy-") as home:
            private = with_own_machine(home)
            return run_probe(memory=memory, cores=cores, sim=True, only=names, environment=private)


class ProbeCheck(pytest.Item):
    parent: Probe

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.config.rootpath / "hamipy", 0, f"probe: {self.name}"

    def runtest(self) -> None:
        report = self.parent.outcome
        if isinstance(report, HamipyError):
            pytest.fail(f"The probe could not run: {report}", pytrace=False)
        results = [result for result in report.results if result.check == self.name]
        statuses = {result.status for result in results}
        text = "\n".join(_describe(result, report) for result in results)
        if statuses & {"fail", "unknown"}:
            pytest.fail(text, pytrace=False)
        if report.doubt and "skip" in statuses and list_checks([self.name])[0].boundary:
            pytest.fail(f"Could not tell: {report.doubt}.\n{text}", pytrace=False)
        if "pass" not in statuses:
            reason = "; ".join(dict.fromkeys(result.finding.seen for result in results))
            pytest.skip(f"{self.name}: {reason}")
        self.add_report_section("call", "probe", text)


def _describe(result: Result, report: Report) -> str:
    where = "" if result.card is None else f" on card {result.card}"
    details = (f"  {label}: {text}" for label, text in result.finding.explain())
    head = f"{result.check}{where}: {result.status}{evidence_note(report)}"
    return "\n".join([head, *details])
