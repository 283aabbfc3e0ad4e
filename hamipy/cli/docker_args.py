import json
import shlex
from pathlib import Path

import click

from hamipy import paths
from hamipy.cli import options
from hamipy.slice import container
from hamipy.slice.launch import Slice


@click.command("docker-args")
@options.memory
@options.cores
@options.devices
@click.option(
    "--cache",
    type=options.FILE,
    help="Keep the slice in this file on the host, which must be new or your own.",
)
@options.parkable
@options.sim
@options.as_json
def command(
    memory: int,
    cores: int,
    devices: tuple[str, ...],
    cache: Path | None,
    parkable: bool,
    sim: bool,
    as_json: bool,
) -> None:
    """Print the mounts and variables that put a Docker or Podman container in a slice.

    \b
    limits=$(hamipy docker-args --memory 2000m --cores 30) &&
    docker run --gpus all $limits IMAGE

    Each container has a slice of its own, unless they share a --cache. The options mount the
    library at /opt/hamipy/libhamipy.so, a new /etc/ld.so.preload over the image's, and the host's
    /tmp/vgpulock. The image needs only glibc 2.17.

    Giving the container its cards is up to you. The engine must see this machine's files, so a
    remote one or Docker-in-Docker fails. Under SELinux, add `--security-opt label=disable`. A
    container is not charged to a slice that its client runs in.
    """
    options.warn_if_tiny(memory)
    environment = options.environment_for(sim)
    with Slice(memory, cores, devices, cache, environment=environment, parkable=parkable) as made:
        words = container.arguments(made.env, paths.library(), made.cache if cache else None)
    if as_json:
        click.echo(json.dumps(words))
        return
    click.echo(shlex.join(words))
    if shlex.join(words) != " ".join(words):
        click.echo("hamipy: a path needed quotes, so pass these through `eval`", err=True)
