from __future__ import annotations

import sys

import click

from hamipy.cli import _queues
from hamipy.queues import logs, session
from hamipy.queues.store import Store


@click.command("logs")
@click.argument("target", required=False, metavar="POD | job/NAME")
@_queues.namespace
@click.option("-l", "--selector", default="", help="Every pod with these labels.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the pods have finished.")
@click.option("--tail", type=int, default=-1, metavar="N", help="Start at the last N lines.")
def command(
    target: str | None, namespace: str | None, selector: str, follow: bool, tail: int
) -> None:
    """Print a pod's output. For several pods, each line starts with the pod's name."""
    if not (target or selector):
        raise click.UsageError("name a pod, a job as job/NAME, or labels with -l")
    with Store() as store:
        session.refresh(store)
        pods = _queues.find_pods(store, target, namespace, selector)
        logs.copy(store, pods, sys.stdout.buffer, follow=follow, tail=tail)
