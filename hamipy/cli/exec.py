from __future__ import annotations

import sys
from collections.abc import Sequence

import click

from hamipy.cli import _queues
from hamipy.queues import joining, session
from hamipy.queues.store import Store


@click.command("exec")
@click.argument("target", metavar="POD")
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@_queues.namespace
@click.option("-i", "--stdin", "-t", "--tty", is_flag=True, hidden=True, expose_value=False)
def command(target: str, words: Sequence[str], namespace: str | None) -> None:
    """Run a command in a running pod's slice, with its variables. It ends when the pod does."""
    with Store() as store:
        session.refresh(store)
        pods = _queues.find_pods(store, target, namespace)
        job, position = max(pods, key=lambda pod: pod[0].pods[pod[1]].state == "Running")
        sys.exit(joining.run_in_pod(store, job, position, words))
