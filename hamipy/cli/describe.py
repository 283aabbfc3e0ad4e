from __future__ import annotations

from collections.abc import Sequence

import click

from hamipy.cli import _queues
from hamipy.queues import session
from hamipy.queues.store import Store
from hamipy.queues.views import Snapshot, parse_query
from hamipy.queues.views.describe import describe
from hamipy.slice.launch import sim_environment


@click.command("describe")
@_queues.selecting
@click.option("--sim", is_flag=True, help="Show the simulated cards as the node's.")
def command(
    words: Sequence[str], namespace: str | None, all_namespaces: bool, selector: str, sim: bool
) -> None:
    """Show the node, a queue, a job, a podgroup or a pod in full, and why it waits."""
    query = parse_query(words, _queues.scope(namespace, all_namespaces), selector)
    if sim:
        sim_environment()
    with Store() as store:
        session.refresh(store)
        with store.reading():
            snapshot = Snapshot(store, sim or None)
            text = describe(query.find(snapshot), snapshot)
    click.echo(text or "No resources found.", err=not text)
