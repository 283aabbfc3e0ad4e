"""`hamipy probe`."""

from __future__ import annotations

import os
import shutil
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, TextIO

import click
from click.core import ParameterSource

from hamipy.cli._inherited import undo_python
from hamipy.cli._path import NamedPath
from hamipy.errors import HamipyError
from hamipy.probe.checks import list_checks
from hamipy.probe.model import ProbeError, Report
from hamipy.probe.reports import printable
from hamipy.probe.reports.data import render_error_json, render_json, render_junit, to_json
from hamipy.probe.reports.page import render_page
from hamipy.probe.reports.plain import render_plain
from hamipy.probe.runner import TIMEOUT, run_probe

_FILE = NamedPath(dir_okay=False)


def _complete(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    names = dict.fromkeys(name for check in list_checks() for name in (check.group, check.name))
    return [name for name in names if name.startswith(start)]


_NAMES: dict[str, Any] = {"multiple": True, "metavar": "GROUP_OR_NAME", "shell_complete": _complete}


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--memory", metavar="SIZE", help="Test a new slice with this limit, such as 2000m.")
@click.option("--cores", metavar="N", help="Test a new slice with this percentage of GPU time.")
@click.option("--sim", is_flag=True, help="Use the simulated driver, which needs no GPU.")
@click.option("--library", metavar="PATH|none", help="Preload this enforcer, or none.")
@click.option("--list", "listing", is_flag=True, help="List the checks, and run none.")
@click.option("--only", help="Run only these checks. Repeat it, or use commas.", **_NAMES)
@click.option("--skip", help="Leave these checks out. Repeat it, or use commas.", **_NAMES)
@click.option("--quick", is_flag=True, help="Run only the injection checks and memory.linear.")
@click.option("--expect-memory", metavar="SIZE", help="Require this memory limit, and test it.")
@click.option("--expect-cores", metavar="N", help="Require this core cap, and test it.")
@click.option(
    "--expect-exclusive",
    is_flag=True,
    help="The pod has whole cards or MIG instances, so it needs no limit.",
)
@click.option(
    "--annotations",
    type=_FILE,
    help="Require the scheduler's grant in this Downward API file of the pod's annotations.",
)
@click.option(
    "--memory-factor",
    type=click.IntRange(1, 1 << 20),
    default=1,
    metavar="N",
    help="Multiply the memory in --annotations by Volcano's gpuMemoryFactor, N.",
)
@click.option("--force", is_flag=True, help="Fill the slice although other processes live in it.")
@click.option(
    "--timeout",
    default=TIMEOUT,
    metavar="SECONDS",
    show_default=True,
    help="Fail a check that gives no answer for so long.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--junit", type=_FILE, help="Also write the report to this file as JUnit XML.")
@click.option("--html", type=_FILE, help="Also write the report to this file as a page.")
@click.option(
    "--compare",
    type=_FILE,
    nargs=2,
    metavar="A B",
    help="Run no check, and show two reports of --json side by side. It needs no GPU, and goes "
    "only with --json and --html. Each file may be up to 4 MiB.",
)
@click.argument("then", nargs=-1, metavar="[-- CMD...]")
def command(
    listing: bool,
    as_json: bool,
    junit: Path | None,
    html: Path | None,
    compare: tuple[Path, Path] | None,
    then: tuple[str, ...],
    **options: Any,
) -> None:
    """Test whether a slice's limits hold, by allocating and running against them.

    With no options it tests the limits and the enforcer of the container that it is in. If they
    hold and CMD is given, it becomes CMD.

    The report names the enforcer's file with its SHA-256 and version, the driver, the cards, their
    limits, the time and the level of evidence. It takes the node and the pod from $NODE_NAME,
    $POD_NAME and $POD_NAMESPACE. Its verdict says what was not checked.

    The exit status is 0 if the chosen checks passed, 1 if one failed, and 2 if the probe could not
    run or could not tell.

    With --compare, a star marks each fact and each check's status that differs, and warnings say
    why the runs may not be comparable. The exit status is then 0 if both have the same verdict and
    the same checks with the same statuses, 1 if not, and 2 if a file cannot be read as a report.
    """
    if compare:
        with _errors(sys.stdout, as_json=as_json):
            sys.exit(_compare(compare, html, as_json=as_json))
    if listing:
        for check in list_checks(options["only"], options["skip"], quick=options["quick"]):
            click.echo(f"{check.name:24}{check.summary}")
        return
    if then and any(options[name] for name in ("memory", "cores", "sim", "library")):
        raise ProbeError(
            "CMD would run outside the slice under test: use "
            "`hamipy run OPTIONS -- hamipy probe --quick -- CMD`"
        )
    if then and not shutil.which(then[0]):
        click.echo(f"hamipy: cannot run {then[0]!r}: there is no such command", err=True)
        sys.exit(127)
    # The standard output of a gated container is its command's.
    stream = sys.stderr if then else sys.stdout
    files = {path: render for path, render in ((junit, render_junit), (html, render_page)) if path}
    with _errors(stream, as_json=as_json):
        _check_writable(files)
        report = _run(options, stream, as_json=as_json)
    for path, render in files.items():
        path.write_text(render(report), encoding="utf-8")
    if then and not report.exit_code:
        _become(then)
    sys.exit(report.exit_code)


@contextmanager
def _errors(stream: TextIO, *, as_json: bool) -> Iterator[None]:
    try:
        yield
    except HamipyError as error:
        if as_json:
            click.echo(render_error_json(str(error)), stream, nl=False)
        raise ProbeError(printable(str(error))) from error


def _compare(files: tuple[Path, Path], page: Path | None, *, as_json: bool) -> int:
    from hamipy.probe.compare import compare
    from hamipy.probe.reports.comparison import render_comparison, render_comparison_page

    context = click.get_current_context()
    for other in context.command.params:
        is_given = context.get_parameter_source(other.name or "") is ParameterSource.COMMANDLINE
        if is_given and other.name not in ("compare", "as_json", "html"):
            what = other.opts[0] if isinstance(other, click.Option) else "a third file or a command"
            raise ProbeError(f"--compare takes two reports and runs nothing, so not {what}")
    comparison = compare(*files)
    if page:
        if page.exists() and any(map(page.samefile, files)):
            raise ProbeError(f"--html would replace the report {str(page)!r}: name another file")
        _check_writable([page])
        page.write_text(render_comparison_page(comparison), encoding="utf-8")
    if as_json:
        _print(to_json(comparison), sys.stdout)
    else:
        _print(render_comparison(comparison, terminal=sys.stdout.isatty()), sys.stdout)
    return comparison.exit_code


def _print(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "ascii"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), stream, nl=False)


def _check_writable(files: Iterable[Path]) -> None:
    for path in files:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ProbeError(f"cannot write {str(path)!r}: {error.strerror}") from error
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ProbeError(f"cannot write {str(path)!r}: it or its folder is read-only")


def _run(options: dict[str, Any], stream: TextIO, *, as_json: bool) -> Report:
    # Leaving by an exception ends the workers, and with them all that the probe holds.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    if as_json or not stream.isatty():
        report = run_probe(**options)
        _print(render_json(report) if as_json else render_plain(report), stream)
        return report
    from rich.console import Console

    from hamipy.probe.reports.terminal import LiveProgress, print_table

    console = Console(file=stream)
    live = LiveProgress(console)
    with live.progress:
        report = run_probe(**options, observer=live)
    print_table(report, console)
    return report


def _become(arguments: tuple[str, ...]) -> NoReturn:
    undo_python()
    try:
        os.execvp(arguments[0], arguments)
    except OSError as error:
        click.echo(f"hamipy: cannot run {arguments[0]!r}: {error.strerror}", err=True)
        sys.exit(126)
