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
    help="The time between readings. Default: 1.",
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
    """Watch this slice's use against its limits. q quits, and the arrow keys scroll.

    The mark in the bar of GPU time is the cap, and a history at full height is at the limit. It
    follows NO_COLOR. Each slice is in one of these states:

    \b
    no cap      It has no core limit.
    under cap   No launch has waited for the cap in the last 1.5 s.
    throttled   One has: it wants more GPU time than its cap.
    paused      Its launches are held for a slice of higher priority.
    parked      All of its GPU memory is in host memory.
    cap lifted  It has the default policy, and the card to itself.
    cap off     Its policy is disable, or its cores are in audit or off.
    unknown     It runs HAMi-core, which does not record throttling.
    """
    read = options.viewer(options.Choice(**where), ids, sim)
    show(read, interval=interval, once=once, ascii_only=ascii_only)
