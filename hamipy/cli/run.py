import os
import shlex
from pathlib import Path

import click

from hamipy.cli import options
from hamipy.duration import duration
from hamipy.slice import CacheError
from hamipy.slice.config import MAX_CARDS
from hamipy.slice.foreground import Foreground, exit_like
from hamipy.slice.launch import Slice
from hamipy.slice.usage import Usage
from hamipy.views.report import render_report
from hamipy.views.text import size


@click.command("run", context_settings={"allow_interspersed_args": False})
@options.memory
@options.cores
@options.devices
@click.option(
    "--cache",
    type=options.FILE,
    help="Keep the slice in this file, or join its slice if it is your own. A report then covers "
    "all that the file has seen.",
)
@click.option(
    "--mode",
    metavar="MODE",
    help="How the limits are kept: enforce, audit or off. For one mode each, write "
    "memory=MODE,cores=MODE.",
)
@options.parkable
@options.sim
@click.option(
    "--report",
    is_flag=True,
    help="At the end, print what the command used and the limit that would have been enough.",
)
@click.option(
    "--report-json",
    type=options.FILE,
    help="Write the report to this file as JSON, even if the command fails; `-` is stdout. If the "
    "file is also the baseline, only a run that passes replaces it. This implies --report.",
)
@click.option(
    "--baseline",
    type=options.FILE,
    help="Fail if peak memory has grown past that of this JSON report, which must come from a "
    "run that succeeded with no failed allocation. This implies --report.",
)
@click.option(
    "--margin",
    metavar="AMOUNT",
    help="The growth that --baseline allows: a share such as 10%, or a size such as 200m. By "
    "default it allows none.",
)
@click.option(
    "--queue",
    metavar="NAME",
    help="Wait for room in this queue first. The queue `default` always exists.",
)
@click.option(
    "--replicas",
    type=click.IntRange(1, 1000),
    help="With --queue, run this many copies, each in its own slice. All start together.",
)
@click.option(
    "--timeout",
    type=duration,
    help="With --queue, stop waiting for room after this long, such as 10m.",
)
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
def command(
    memory: int,
    cores: int,
    devices: tuple[str, ...],
    cache: Path | None,
    mode: str | None,
    parkable: bool,
    sim: bool,
    report: bool,
    report_json: Path | None,
    baseline: Path | None,
    margin: str | None,
    queue: str | None,
    replicas: int | None,
    timeout: float | None,
    words: tuple[str, ...],
) -> None:
    """Run COMMAND in a slice of its own, and end as it ends.

    COMMAND inherits the terminal and every descriptor. It is passed the usual signals, and dies
    with this command on KILL. Processes that outlive it stay limited. The core limit holds on an
    idle card too, unless GPU_CORE_UTILIZATION_POLICY says otherwise.

    If COMMAND is `docker run`, `podman run` or `nerdctl run`, also behind sudo, env or timeout, the
    container is put in the slice. Their exec, start and compose are refused, and so is a `docker
    run` inside `sh -c`, since only the client would be limited. In a script, use `hamipy
    docker-args`.

    With --queue, each replica gets one card, all of it without --memory, and VC_TASK_INDEX. The
    first failure stops the rest. A queue has no --device, --cache, --mode or --parkable.

    The exit status is that of COMMAND, with these exceptions. It is 122 if COMMAND succeeded and
    its peak memory grew past the baseline and the margin, 124 if the wait in a queue timed out, 126
    if COMMAND cannot be run, and 127 if it is not found. It is 2 if an option or a file is refused,
    or if COMMAND succeeded and its report cannot be stored, or compared with the baseline.
    """
    options.warn_if_tiny(memory)
    if margin is not None and not baseline:
        raise click.UsageError("--margin needs --baseline")
    recorder = None
    if report_json or baseline:
        from hamipy.cli._baseline import Recorder

        simulated = sim or bool(os.environ.get("HAMIPY_SIM_STATE"))
        recorder = Recorder(report_json, baseline, "0" if margin is None else margin, simulated)
        report = True
    if queue is not None:
        if devices or cache:
            raise click.UsageError("a queue chooses the card and the cache file itself")
        if mode is not None or parkable:
            option = "--parkable" if parkable else "--mode"
            raise click.UsageError(
                f"a queue holds a job to the room that it gave, so it has no {option}"
            )
        from hamipy.queues.foreground import run_queued

        status, runs = run_queued(words, queue, memory, cores, replicas or 1, timeout, sim, report)
        exit_like(recorder.conclude(runs, status) if recorder else status)
    if replicas or timeout is not None:
        raise click.UsageError("--replicas and --timeout need --queue; `default` always exists")
    foreground = Foreground()
    environment = options.environment_for(sim)
    labels = {"command": shlex.join(words)[:200]}
    with Slice(
        memory,
        cores,
        devices,
        cache,
        environment=environment,
        labels=labels,
        mode=mode,
        parkable=parkable,
    ) as made:
        _warn(made, memory, devices)
        status = foreground.run(made, words)
        made.keep_failures()
        runs = _report(made) if report else []
    exit_like(recorder.conclude(runs, status) if recorder else status)


def _say(text: str) -> None:
    click.echo(text, err=True)


def _report(made: Slice) -> list[tuple[int, Usage]]:
    try:
        usage = made.usage()
    except CacheError as error:  # the command's status still counts
        _say(f"hamipy: there is no report: {error}")
        return []
    _say(render_report(usage))
    return [(0, usage)]


def _warn(made: Slice, memory: int, devices: tuple[str, ...]) -> None:
    if not made.cards and not devices:
        _say("hamipy: NVML finds no GPU here; --sim gives a simulated one")
    if len(made.info.cards) > MAX_CARDS and "CUDA_VISIBLE_DEVICES" not in made.env:
        _say(
            f"hamipy: a slice can use at most {MAX_CARDS} of these {len(made.cards)} cards: "
            "choose them with --device or CUDA_VISIBLE_DEVICES, or CUDA will not start"
        )
    for card in made.cards:
        if card.uuid in made.info.cards and card.total and memory > card.total:
            _say(f"hamipy: card {card.index} has only {size(card.total)}, less than the limit")
