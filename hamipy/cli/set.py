import os
from typing import Any

import click

from hamipy.cli import _target
from hamipy.coordinator import scan
from hamipy.coordinator.resize import change_modes, resize
from hamipy.errors import HamipyError
from hamipy.slice import parse_cores, parse_size
from hamipy.slice.modes import parse_modes, refuse_loosening
from hamipy.views.gather import card_numbers


@click.command("set")
@click.option("--memory", metavar="SIZE", help="The new memory limit, such as 2000m. 0 lifts it.")
@click.option("--cores", metavar="N", help="The new percentage of GPU time. 0 lifts it.")
@click.option(
    "--device",
    "devices",
    multiple=True,
    metavar="ID",
    help="Resize only the card with this index or UUID. Repeat it for several.",
)
@click.option(
    "--mode",
    metavar="MODE",
    help="The slice's own mode: enforce, audit, off, or one for each limit, as in "
    "memory=audit,cores=off. With inherit, it follows the node's mode again.",
)
@_target.options
def command(
    memory: str | None, cores: str | None, devices: tuple[str, ...], mode: str | None, **where: Any
) -> None:
    """Resize a running slice, or change its mode.

    With neither --cache nor --pod, it acts on the slice that it runs in. Only the slice's owner
    and root may change it. A new limit applies from the slice's next call, and frees nothing.

    The exit status is 0 if the slice was changed, and 2 if it was not.
    """
    is_resized = memory is not None or cores is not None
    if not is_resized and mode is None:
        raise HamipyError("nothing to change: give --memory, --cores or --mode")
    if devices and not is_resized:
        raise HamipyError("a mode holds for the whole slice, so --device needs --memory or --cores")
    modes = {} if mode is None else parse_modes(mode, may_inherit=True)
    refuse_loosening(modes)
    size = None if memory is None else parse_size(_not_empty(memory, "--memory"), "--memory")
    percent = None if cores is None else parse_cores(_not_empty(cores, "--cores"), "--cores")
    if size and size < 1 << 20:
        raise HamipyError(f"--memory={memory!r} is only {size} bytes: add a unit, like 2000m")
    with _target.open_slice(**where) as file:
        scan.vet(file, file.pulse())
        lines = []
        if is_resized:
            numbers = card_numbers(file.read(details=False), os.environ)
            lines += resize(file, memory=size, cores=percent, devices=devices, numbers=numbers)
        if modes:
            lines += change_modes(file, modes)
    click.echo("\n".join(lines))


def _not_empty(value: str, option: str) -> str:
    """An unset shell variable must not lift a limit."""
    if not value.strip(" \t\r\n'\""):
        raise HamipyError(f"{option} is empty: write 0 to lift the limit")
    return value
