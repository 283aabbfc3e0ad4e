import os
from pathlib import Path

import click

from hamipy.cli import _node
from hamipy.cli._path import NamedPath
from hamipy.coordinator import scan
from hamipy.coordinator.lookup import Lookup, open_place
from hamipy.coordinator.resize import change_modes, resize
from hamipy.errors import HamipyError
from hamipy.slice import CacheFile, load_config, parse_cores, parse_size
from hamipy.slice.modes import parse_modes, refuse_loosening
from hamipy.views.gather import card_numbers


@click.command("set")
@click.option("--cache", type=NamedPath(), help="The slice's cache file.")
@click.option("--memory", metavar="SIZE", help="The new memory limit; 0 lifts it.")
@click.option("--cores", metavar="N", help="The new core limit; 0 lifts it.")
@click.option("--device", "devices", multiple=True, metavar="ID", help="Only this index or UUID.")
@click.option(
    "--mode", metavar="MODE", help="enforce, audit, off, inherit, or memory=MODE,cores=MODE."
)
@_node.pod
@_node.roots
def command(
    cache: Path | None,
    pod: str | None,
    container: str | None,
    memory: str | None,
    cores: str | None,
    devices: tuple[str, ...],
    mode: str | None,
    roots: tuple[Path, ...],
    kubeconfig: Path | None,
    node_name: str | None,
) -> None:
    """Resize a running slice, or change its mode. The default is the slice this runs in."""
    if (cache and pod is not None) or (container and pod is None):
        raise HamipyError("name the slice with --cache, or with --pod and perhaps --container")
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
    if pod is None:
        file = CacheFile(cache or _own_cache(), write=True)
    else:
        place, _ = Lookup(roots, kubeconfig, node_name).find(pod, container)
        file = open_place(place, write=True)
    with file:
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


def _own_cache() -> Path:
    config = load_config()[0]
    if not config.is_slice:
        raise HamipyError("this is not inside a slice: name one with --cache or --pod")
    return config.cache
