from __future__ import annotations

from collections.abc import Sequence

import click

from hamipy.cli import _queues
from hamipy.duration import duration
from hamipy.queues import conditions, session
from hamipy.queues.store import Store
from hamipy.queues.views import parse_query


@click.command("wait")
@_queues.selecting
@click.option(
    "--for",
    "wanted",
    required=True,
    help="condition=NAME (a phase or a condition), jsonpath={.PATH}=VALUE, create or delete.",
)
@click.option("--all", "everything", is_flag=True, help="Every object of the type.")
@click.option("--timeout", type=duration, default="30s", show_default=True, help="Give up then.")
def command(
    words: Sequence[str],
    namespace: str | None,
    all_namespaces: bool,
    selector: str,
    wanted: str,
    everything: bool,
    timeout: float,
) -> None:
    """Wait until objects meet a condition. Exit 1 on a timeout, or as soon as they never can."""
    query = parse_query(words, _queues.scope(namespace, all_namespaces), selector)
    if not (query.is_named or selector or everything):
        raise click.UsageError("give names, -l or --all")
    with Store() as store:
        session.refresh(store)
        for title in conditions.wait(store, query, wanted, timeout):
            click.echo(f"{title} condition met")
