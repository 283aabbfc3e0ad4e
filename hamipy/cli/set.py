import os
from collections.abc import Sequence
from pathlib import Path

import click

from hamipy.cli import _node
from hamipy.cli._path import NamedPath
from hamipy.coordinator import pods, scan
from hamipy.coordinator.resize import find_slice, queued_pods, resize, whole_id
from hamipy.errors import HamipyError
from hamipy.slice import CacheFile, load_config, parse_cores, parse_size
from hamipy.views.gather import card_numbers


@click.command("set")
@click.option("--cache", type=NamedPath(), help="The slice's cache file.")
@click.option("--pod", metavar="NAME", help="[NAMESPACE/]NAME or UID, or a `hamipy run` id.")
@click.option("--container", metavar="NAME", help="Which of the pod's containers.")
@click.option("--memory", metavar="SIZE", help="The new memory limit; 0 lifts it.")
@click.option("--cores", metavar="N", help="The new core limit; 0 lifts it.")
@click.option("--device", "devices", multiple=True, metavar="ID", help="Only this index or UUID.")
@_node.roots
@_node.kubeconfig
@_node.node_name
def command(
    cache: Path | None,
    pod: str | None,
    container: str | None,
    memory: str | None,
    cores: str | None,
    devices: tuple[str, ...],
    roots: tuple[Path, ...],
    kubeconfig: Path | None,
    node_name: str | None,
) -> None:
    """Resize a running slice, from its next call on. The default is the slice this runs in."""
    if (cache and pod is not None) or (container and pod is None):
        raise HamipyError("name the slice with --cache, or with --pod and perhaps --container")
    if memory is None and cores is None:
        raise HamipyError("nothing to change: give --memory, --cores or both")
    size = None if memory is None else parse_size(_not_empty(memory, "--memory"), "--memory")
    percent = None if cores is None else parse_cores(_not_empty(cores, "--cores"), "--cores")
    if size and size < 1 << 20:
        raise HamipyError(f"--memory={memory!r} is only {size} bytes: add a unit, like 2000m")
    if pod is None:
        file = CacheFile(cache or _own_cache(), write=True)
    else:
        file = _open_pod(pod, container, roots, kubeconfig, node_name or pods.host_name())
    with file:
        scan.vet(file, file.pulse())
        numbers = card_numbers(file.read(details=False), os.environ)
        lines = resize(file, memory=size, cores=percent, devices=devices, numbers=numbers)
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


def _open_pod(
    name: str, container: str | None, roots: Sequence[Path], kubeconfig: Path | None, node: str
) -> CacheFile:
    found = scan.scan(roots or None, details=False)
    owners = None
    if all(name != one.place.owner for one in found.slices):
        cluster = pods.connect(kubeconfig, node)
        owners = cluster.owners() if cluster else None
        known = (owners or {}) | queued_pods(found.slices)
        if any(name in (pod.name, f"{pod.namespace}/{pod.name}") for pod in known.values()):
            owners = known
        else:
            name = whole_id(found.slices, name)
    try:
        place = find_slice(found.slices, owners, name, container).place
    except HamipyError:
        for problem in found.problems[:5]:
            click.echo(f"hamipy: {problem}", err=True)
        raise
    if file := scan.open_slice(place, write=True):
        return file
    raise HamipyError(f"the slice of {name!r} has just ended")
