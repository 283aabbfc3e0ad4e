from typing import Any

import click

from hamipy.cli import _node, options
from hamipy.views.live import show


@click.command("top")
@click.option(
    "-d",
    "--interval",
    type=options.seconds,
    default=1.0,
    help="Between readings. Default: 1.",
)
@click.option("-1", "--once", is_flag=True, help="Print one frame, as is done into a pipe.")
@click.option("--ascii", "ascii_only", is_flag=True, help="Draw with ASCII alone.")
@options.ids
@options.read_cache
@options.node
@_node.pod
@options.roots
@options.sim
def command(
    interval: float,
    once: bool,
    ascii_only: bool,
    ids: tuple[str, ...],
    sim: bool,
    **where: Any,
) -> None:
    """Watch this slice's use against its limits. q quits, and the arrow keys scroll."""
    read = options.viewer(options.Choice(**where), ids, sim)
    show(read, interval=interval, once=once, ascii_only=ascii_only)
