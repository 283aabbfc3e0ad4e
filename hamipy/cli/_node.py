"""Options of the commands that look at a whole node."""

from collections.abc import Callable
from typing import TypeVar

import click

from hamipy.cli._path import NamedPath

_Command = TypeVar("_Command", bound=Callable[..., None])

roots = click.option(
    "--root",
    "roots",
    multiple=True,
    metavar="DIR",
    type=NamedPath(file_okay=False),
    help="Look for slices here, and not in /usr/local/vgpu, /tmp/vgpu and HAMIPY_HOME.",
)
kubeconfig = click.option(
    "--kubeconfig",
    type=NamedPath(exists=True, dir_okay=False),
    help="Ask this cluster for pod names. In a pod, its service account is the default.",
)
node_name = click.option(
    "--node-name",
    envvar="NODE_NAME",
    metavar="NAME",
    help="This node's name in the cluster. Default: $NODE_NAME, then the host name.",
)
_pod = click.option(
    "--pod",
    metavar="NAME",
    help="A pod's [NAMESPACE/]NAME, or the start of a pod's or claim's UID or of a `hamipy run` "
    "id.",
)
_container = click.option("--container", metavar="NAME", help="Which of the pod's containers.")


def pod(command: _Command) -> _Command:
    """The options that name one of the node's slices."""
    return _pod(_container(kubeconfig(node_name(command))))
