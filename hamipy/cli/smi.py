import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import click

from hamipy.cli import _node, options
from hamipy.views.model import NodeView, SliceView
from hamipy.views.query import Query, list_lines
from hamipy.views.table import render_node, render_slice


@click.command("smi")
@click.option("-L", "--list-gpus", is_flag=True, help="List the cards.")
@options.ids
@click.option(
    "-l",
    "--loop",
    metavar="[SECONDS]",
    type=options.seconds,
    is_flag=False,
    flag_value=5,
    help="Repeat; by default every 5 s.",
)
@click.option(
    "-lms", "--loop-ms", metavar="MS", type=click.IntRange(10, 10**8), help="The same, in ms."
)
@click.option("--query-gpu", metavar="FIELDS", help="Such as name,memory.used,utilization.gpu.")
@click.option("--query-compute-apps", metavar="FIELDS", help="Such as pid,name,used_memory.")
@click.option("--format", "form", metavar="csv[,noheader][,nounits]", help="For a query.")
@options.as_json
@options.read_cache
@options.node
@_node.pod
@options.roots
@options.sim
def command(
    list_gpus: bool,
    ids: tuple[str, ...],
    loop: float | None,
    loop_ms: int | None,
    query_gpu: str | None,
    query_compute_apps: str | None,
    form: str | None,
    as_json: bool,
    sim: bool,
    **where: Any,
) -> None:
    """Show this slice as nvidia-smi would: its limits, its use and its own processes."""
    choice = options.Choice(**where)
    fields = [text for text in (query_gpu, query_compute_apps) if text is not None]
    if list_gpus + len(fields) + bool(as_json or choice.is_node) > 1:
        raise click.UsageError("-L and each query go alone, and with neither --json nor --node")
    if form and not fields:
        raise click.UsageError("--format needs --query-gpu or --query-compute-apps")
    query = Query(fields[0], form or "csv", apps=query_gpu is None) if fields else None
    pause = loop_ms / 1000 if loop_ms else loop
    read = options.viewer(choice, ids, sim)

    def lines(view: SliceView | NodeView) -> Iterable[str]:
        if as_json:
            return [_json(view, indent=None if pause else 2)]
        if isinstance(view, NodeView):
            return [render_node(view)]
        if query:
            return query.lines(view)
        return list_lines(view) if list_gpus else [render_slice(view)]

    with suppress(KeyboardInterrupt):
        while True:
            click.echo("".join(f"{line}\n" for line in lines(read())), nl=False)
            if not pause:
                break
            time.sleep(pause)


def _json(view: SliceView | NodeView, indent: int | None) -> str:
    import json

    from hamipy.views.data import view_data

    return json.dumps(view_data(view), indent=indent)
