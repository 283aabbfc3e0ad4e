import shlex
from pathlib import Path

import click

from hamipy.cli import options
from hamipy.duration import duration
from hamipy.slice import CacheError
from hamipy.slice.config import MAX_CARDS
from hamipy.slice.foreground import Foreground, exit_like
from hamipy.slice.launch import Slice
from hamipy.views.report import render_report
from hamipy.views.text import size


@click.command("run", context_settings={"allow_interspersed_args": False})
@options.memory
@options.cores
@options.devices
@click.option("--cache", type=options.FILE, help="Keep the slice in this file, or join its slice.")
@click.option("--mode", metavar="MODE", help="enforce, audit, off, or memory=MODE,cores=MODE.")
@options.parkable
@options.sim
@click.option("--report", is_flag=True, help="End with what was used, and what would be enough.")
@click.option("--queue", metavar="NAME", help="Wait for room in this queue; `default` exists.")
@click.option("--replicas", type=click.IntRange(1, 1000), help="With --queue: start all, or none.")
@click.option("--timeout", type=duration, help="With --queue: stop waiting after, say, 10m.")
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
    queue: str | None,
    replicas: int | None,
    timeout: float | None,
    words: tuple[str, ...],
) -> None:
    """Run COMMAND in a slice of its own, and end as it ends.

    If COMMAND is `docker run` or `podman run`, the container is put in the slice.
    """
    options.warn_if_tiny(memory)
    if queue is not None:
        if devices or cache:
            raise click.UsageError("a queue chooses the card and the cache file itself")
        if mode is not None or parkable:
            option = "--parkable" if parkable else "--mode"
            raise click.UsageError(
                f"a queue holds a job to the room that it gave, so it has no {option}"
            )
        from hamipy.queues.foreground import run_queued

        exit_like(run_queued(words, queue, memory, cores, replicas or 1, timeout, sim, report))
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
        if report:
            _report(made)
    exit_like(status)


def _say(text: str) -> None:
    click.echo(text, err=True)


def _report(made: Slice) -> None:
    try:
        _say(render_report(made.usage()))
    except CacheError as error:  # the command's status still counts
        _say(f"hamipy: there is no report: {error}")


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
