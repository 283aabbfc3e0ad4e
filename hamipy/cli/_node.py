"""Options of the commands that look at a whole node."""

import click

from hamipy.cli._path import NamedPath

roots = click.option(
    "--root",
    "roots",
    multiple=True,
    metavar="DIR",
    type=NamedPath(file_okay=False),
    help="Look for slices here, and not in /usr/local/vgpu, /tmp/vgpu and hamipy's own folder.",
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
