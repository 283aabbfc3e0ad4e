"""`hamipy run --report-json` and `--baseline`: storing a report, and judging it by an older one."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import click

from hamipy.errors import HamipyError
from hamipy.slice import parse_size
from hamipy.slice.usage import Usage
from hamipy.views import run_report
from hamipy.views.run_report import RunReport
from hamipy.views.text import size

GROWN = 122
"""Clear of the low statuses that test runners use, and of those from 123 on that shells do."""


class Recorder:
    """Made before the command runs, so that whatever can be refused is refused first."""

    def __init__(
        self, output: Path | None, baseline: Path | None, margin: str, simulated: bool
    ) -> None:
        output = Path("/dev/stdout") if str(output) == "-" else output
        self.output, self.baseline, self.margin = output, baseline, margin
        if baseline:
            stored = run_report.read(baseline)
            if fault := _fault(stored) or _mismatch(stored, simulated):
                raise HamipyError(f"{str(baseline)!r} cannot be a baseline: {fault}")
            self.stored, self.allowed = stored, _allowed(stored.peak_memory, margin)
        if output:
            _write(output, None)
        self.is_renewal = bool(
            output and baseline and output.exists() and output.samefile(baseline)
        )

    def conclude(self, runs: Sequence[tuple[int, Usage]], status: int) -> int:
        """The status to end with. The command's own failure comes first."""
        if not runs:
            _say("the run left no figures, so nothing was stored or compared")
            return status or HamipyError.exit_code
        report = run_report.summarise(runs, status)
        if self.baseline and not status:
            status = self._compare(report)
        if status and self.is_renewal:
            _say(f"{str(self.output)!r} is left as it was, since it is the baseline")
        elif self.output:
            try:
                _write(self.output, run_report.encode(report))
            except HamipyError as error:
                _say(str(error))
                return status or error.exit_code
        return status

    def _compare(self, report: RunReport) -> int:
        # What was refused counts too: under a tight limit, the peak itself cannot grow.
        peak = report.enough_memory if report.is_lower_bound else report.peak_memory
        now = f"{'at least ' * report.is_lower_bound}{size(peak)}"
        before = (
            f"{size(self.stored.peak_memory)} in {str(self.baseline)!r}; "
            f"a margin of {self.margin} allows {size(self.allowed)}"
        )
        mismatch = _mismatch(self.stored, report.simulated)
        if peak > self.allowed and not mismatch:
            _say(f"peak memory has grown to {now} from {before}")
            return GROWN
        if fault := _fault(report) or mismatch:
            _say(f"this run cannot be compared with the baseline: {fault}")
            return HamipyError.exit_code
        _say(f"peak memory is within bounds: {now} against {before}")
        return 0


def _say(text: str) -> None:
    click.echo(f"hamipy: {text}", err=True)


def _fault(report: RunReport) -> str:
    """Why its peak does not say what the command needs, if so."""
    if report.status:
        return f"its command failed, with status {report.status}"
    if report.is_lower_bound:
        return "an allocation failed, so its peak is only a lower bound; give it more memory"
    return "" if report.peak_memory else "its command used no GPU memory"


def _mismatch(stored: RunReport, simulated: bool) -> str:
    kinds = "a real card", "the simulator"
    if stored.simulated == simulated:
        return ""
    return f"the baseline is from {kinds[stored.simulated]}, and this run is on {kinds[simulated]}"


def _allowed(peak: int, margin: str) -> int:
    if found := re.fullmatch(r"(\d{1,6}(\.\d{1,6})?) ?%", margin):
        return peak + int(peak * Fraction(found[1]) / 100)
    if not re.fullmatch(r"0|\d[\d.]* ?[a-zA-Z]+", margin):  # A bare 10 is hardly meant as bytes.
        raise HamipyError(f"--margin={margin!r}: write a share, like 10%, or a size, like 200m")
    return peak + parse_size(margin, "--margin")


def _write(path: Path, content: bytes | None) -> None:
    """A file is replaced whole or not at all. With no `content`, only see that it could be."""
    try:
        if path.exists() and not os.access(path, os.W_OK):
            raise HamipyError(f"cannot write {str(path)!r}: Permission denied")
        # /dev/stdout may lead to a file, which holds the command's own output.
        if path.exists() and (not path.is_file() or str(path).startswith(("/dev/std", "/dev/fd/"))):
            if content:
                with path.open("ab") as stream:
                    stream.write(content)
            return
        target = Path(os.path.realpath(path))
        with tempfile.TemporaryDirectory(prefix=".hamipy-", dir=target.parent) as folder:
            (draft := Path(folder, target.name)).write_bytes(content or b"")
            if content:
                if target.exists():
                    shutil.copymode(target, draft)
                draft.replace(target)
    except OSError as error:
        raise HamipyError(f"cannot write {str(path)!r}: {error.strerror}") from error
