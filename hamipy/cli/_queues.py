"""What the commands for queues share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

from hamipy.queues.model import Job
from hamipy.queues.store import Store
from hamipy.queues.views import Snapshot, parse_query
from hamipy.queues.views.selection import NotFound

Decorated = TypeVar("Decorated", bound=Callable[..., Any])


namespace = click.option(
    "-n", "--namespace", metavar="NAME", help="The namespace, if not `default`."
)


def selecting(function: Decorated) -> Decorated:
    """TYPE and NAME arguments, with `-n`, `-A` and `-l`."""
    for decorate in (
        click.option("-l", "--selector", default="", help="Labels, as in team=a,tier!=test."),
        click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace."),
        namespace,
        click.argument("words", nargs=-1, metavar="TYPE[,TYPE] [NAME]... | TYPE/NAME..."),
    ):
        function = decorate(function)
    return function


def scope(namespace: str | None, all_namespaces: bool) -> str | None:
    return None if all_namespaces else namespace or "default"


def find_pods(
    store: Store, target: str | None, namespace: str | None, selector: str = ""
) -> list[tuple[Job, int]]:
    """A pod, or the pods of `job/NAME`, also those that have yet to start or have been stopped."""
    words = [target] if target and "/" in target else ["pod", *filter(None, [target])]
    query = parse_query(words, namespace or "default", selector)
    pods = []
    with store.reading():
        for item in query.find(Snapshot(store, absent_pods=True)):
            if item.job:
                every = range(len(item.job.pods))
                pods += [(item.job, n) for n in ([item.position] if item.kind == "Pod" else every)]
    if not pods:
        raise NotFound("no pod matches")
    return pods
