from __future__ import annotations

import json
from collections.abc import Sequence

import click
import yaml

from hamipy.cli import _queues
from hamipy.queues import session
from hamipy.queues.store import Store
from hamipy.queues.views import Snapshot, parse_query, tables
from hamipy.queues.views.selection import follow_path
from hamipy.slice.launch import sim_environment
from hamipy.views.text import printable


@click.command("get")
@_queues.selecting
@click.option(
    "-o",
    "--output",
    default="wide",
    help="json, yaml, name, or jsonpath={.PATH} with no wildcards or filters.",
)
@click.option("--sim", is_flag=True, help="Show the simulated cards as the node's.")
def command(
    words: Sequence[str],
    namespace: str | None,
    all_namespaces: bool,
    selector: str,
    output: str,
    sim: bool,
) -> None:
    """List the node, or queues, jobs, deployments, podgroups, pods or events.

    TYPE is node, queue, job (or vcjob), deployment, podgroup, pod, events, resourceclaim,
    resourceclaimtemplate or priorityclass. A podgroup also answers to its job's name. A name that
    is not found exits 1.

    A finished job stays, with its logs, until it is deleted. Of `hamipy run --queue`, each user's
    last 100 jobs stay. The last 10,000 events are kept.
    """
    if output not in ("wide", "json", "yaml", "name") and not output.startswith("jsonpath="):
        raise click.BadParameter("use json, yaml, name or jsonpath={.PATH}", param_hint="-o")
    query = parse_query(words, _queues.scope(namespace, all_namespaces), selector)
    if sim:
        sim_environment()
    with Store() as store:
        session.refresh(store)
        with store.reading():
            items = query.find(Snapshot(store, sim or None))
    bodies = [item.body for item in items]
    single = query.is_named and len(items) == 1 and items[0].kind != "Event"
    document = bodies[0] if single else {"apiVersion": "v1", "kind": "List", "items": bodies}
    if output == "json":
        click.echo(json.dumps(document, indent=2))
    elif output == "yaml":
        # Through JSON, so that a part which several objects share is not written as an alias.
        click.echo(yaml.safe_dump(json.loads(json.dumps(document)), sort_keys=False), nl=False)
    elif output.startswith("jsonpath="):
        value = follow_path(document, output.removeprefix("jsonpath="))
        plain = isinstance(value, str | None)
        click.echo(printable(value or "") if plain else json.dumps(value))
    elif not items:
        click.echo("No resources found.", err=True)
    elif output == "name":
        click.echo("\n".join(printable(f"{i.kind.lower()}/{i.name}") for i in items))
    else:
        click.echo(tables.render(items, namespaces=all_namespaces))
