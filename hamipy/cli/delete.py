from __future__ import annotations

from collections.abc import Sequence

import click

from hamipy.cli import _queues
from hamipy.queues import removal
from hamipy.queues.files import Home
from hamipy.queues.manifests import read_paths
from hamipy.queues.manifests.bundle import identify
from hamipy.queues.store import Store
from hamipy.queues.views import Query, Snapshot, parse_query


@click.command("delete")
@_queues.selecting
@click.option("-f", "--filename", "paths", multiple=True, help="Delete what a manifest names.")
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="All of yours. With no TYPE, that is all workloads, and no queues.",
)
@click.option("--ignore-not-found", is_flag=True, help="A missing object is no error.")
@click.option("--wait/--no-wait", default=True, help="Return only when the workers have gone.")
def command(
    words: Sequence[str],
    namespace: str | None,
    all_namespaces: bool,
    selector: str,
    paths: Sequence[str],
    everything: bool,
    ignore_not_found: bool,
    wait: bool,
) -> None:
    """Delete jobs, pods, queues or claims. Workers get SIGTERM, their grace period and SIGKILL.

    A pod of a Job or a Deployment is made again. --all and -l take only your own jobs. If one
    object is missing, nothing is deleted.
    """
    queries = _named_in(paths, namespace) if paths else []
    if words or not paths:
        scope = _queues.scope(namespace, all_namespaces)
        queries.append(parse_query(words or ["all"] * everything, scope, selector))
        if not (queries[-1].is_named or selector or everything):
            raise click.UsageError("give names, -l or --all")
    with Home().spare_room(), Store() as store:
        with store.reading():
            items = removal.choose(Snapshot(store), queries, ignore_not_found)
        removal.delete(store, items, wait=wait)
    for item in items:
        click.echo(f"{item.kind.lower()}/{item.name} deleted")
    if not items:
        click.echo("No resources found.", err=True)


def _named_in(paths: Sequence[str], namespace: str | None) -> list[Query]:
    words: dict[str, list[str]] = {}
    for kind, own, document in identify(read_paths(paths), namespace):
        if document["metadata"]["generateName"].given and not document["metadata"]["name"].given:
            document.fail("its name was generated, so delete it by that name, with -l or --all")
        if (kind, name := document["metadata"]["name"].name()) != ("Queue", "default"):
            words.setdefault(own, []).append(f"{kind}/{name}")
    return [parse_query(named, own) for own, named in words.items()]
