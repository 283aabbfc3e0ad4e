from pathlib import Path

import click

from hamipy.cli import _node
from hamipy.cli._path import NamedPath
from hamipy.coordinator import scan
from hamipy.errors import HamipyError
from hamipy.install import Installation


@click.command("install")
@click.option(
    "--dir",
    "folder",
    default="/usr/local/vgpu",
    show_default=True,
    type=NamedPath(),
    help="Where the device plugin keeps libvgpu.so on the host.",
)
@click.option("--watch", is_flag=True, help="Keep running, and undo what a plugin's restart does.")
@click.option("--stay", is_flag=True, help="After an --undo, idle instead of exiting (for a pod).")
@click.option("--status", is_flag=True, help="List the libraries, and each slice's enforcer.")
@click.option("--undo", is_flag=True, help="Stop the watcher and restore the plugin's library.")
@_node.roots
def command(
    folder: Path, watch: bool, stay: bool, status: bool, undo: bool, roots: tuple[Path, ...]
) -> None:
    """Put hamipy in the place of HAMi-core's libvgpu.so, for containers that start from now on."""
    if watch + status + undo > 1:
        raise HamipyError("give only one of --watch, --status and --undo")
    if (stay and not watch) or (roots and not status):
        raise HamipyError("--stay goes with --watch, and --root with --status")
    with Installation(folder, click.echo) as installation:
        if status:
            installation.describe()
            defaults = scan.default_roots()
            _list_slices(list(roots) or (defaults if folder == defaults[0] else [folder]))
        elif undo:
            installation.undo()
        elif watch:
            installation.watch(stay=stay)
        else:
            installation.install()
            click.echo("A plugin's restart overwrites this, under running pods too: use --watch.")


def _list_slices(roots: list[Path]) -> None:
    found = scan.scan(roots)
    click.echo(f"slices: {len(found.slices)}")
    for one in found.slices:
        layout = one.snapshot.format
        enforcer = "hamipy" if layout == "hamipy" else f"HAMi-core ({layout.removeprefix('hami-')})"
        click.echo(f"  {one.place.name}: {enforcer}, processes: {len(one.snapshot.processes)}")
    for problem in found.problems:
        click.echo(f"hamipy: {problem}", err=True)
