import os
from pathlib import Path

import click

from hamipy.cli import _node
from hamipy.cli._path import NamedPath
from hamipy.coordinator import pods, scan
from hamipy.coordinator.lookup import Lookup, slice_name
from hamipy.errors import HamipyError
from hamipy.install import Installation
from hamipy.install.faults import folder_faults
from hamipy.install.installation import MOUNTED_AS
from hamipy.slice.shared import shared_folder
from hamipy.views.gather import count_in_use, enforcer_of


@click.command("install")
@click.option(
    "--dir",
    "folder",
    default="/usr/local/vgpu",
    show_default=True,
    type=NamedPath(),
    help="Where the device plugin keeps libvgpu.so on the host.",
)
@click.option("--watch", is_flag=True, help="Keep running, and undo what a plugin's restart does.")
@click.option(
    "--stay",
    is_flag=True,
    help="With --watch: idle after an --undo, so that the kubelet does not start it again.",
)
@click.option("--status", is_flag=True, help="List the libraries, and each slice's enforcer.")
@click.option(
    "--undo", is_flag=True, help="Stop the watcher, and restore the plugin's latest library."
)
@click.option(
    "--after-coordinator",
    is_flag=True,
    help="With --watch: first wait until the coordinator has written the node's modes, so that "
    "no pod starts in a wrong one.",
)
@click.option(
    "--unless-kept-by",
    "daemon_set",
    metavar="[NAMESPACE/]NAME",
    help="With --undo: do nothing if this DaemonSet will start another pod here. The namespace "
    "defaults to $POD_NAMESPACE.",
)
@click.option(
    "--mounted-as",
    default=MOUNTED_AS,
    metavar="PATH",
    help="The library's path inside a pod, if that is not the usual one.",
)
@_node.roots
@_node.kubeconfig
@_node.node_name
def command(
    folder: Path,
    watch: bool,
    stay: bool,
    status: bool,
    undo: bool,
    after_coordinator: bool,
    daemon_set: str | None,
    mounted_as: str,
    roots: tuple[Path, ...],
    kubeconfig: Path | None,
    node_name: str | None,
) -> None:
    """Put hamipy in the place of HAMi-core's libvgpu.so, for containers that start from now on.

    It replaces libvgpu.so and each libvgpu.so.VERSION by rename, and keeps the originals in
    DIR/.hamipy. The loader only warns of a library that it cannot use, and the pod then runs
    unlimited. So whatever is at that path is replaced, even a folder, and an ld.so.preload that is
    a folder, empty or unreadable is mended. It also makes /tmp/vgpulock writable by all users,
    which the DRA driver does not.

    Keep --watch running. A restarting device plugin copies its library over ours in place, which
    would crash every process that has ours loaded. The watcher looks every 0.25 s, gives the name
    to a fresh copy once a container has loaded the file, and puts ours back after the plugin.
    """
    if watch + status + undo > 1:
        raise HamipyError("give only one of --watch, --status and --undo")
    if ((stay or after_coordinator) and not watch) or (roots and not status):
        raise HamipyError(
            "--stay and --after-coordinator go with --watch, and --root with --status"
        )
    if daemon_set is not None and not (undo and daemon_set):
        raise HamipyError("--unless-kept-by takes a DaemonSet's name, and goes with --undo")
    shared = shared_folder()
    with Installation(folder, click.echo, shared=shared, mounted_as=mounted_as) as installation:
        if status:
            installation.describe()
            _tell_faults(folder)
            defaults = scan.default_roots()
            places = roots or (defaults if folder == defaults[0] else [folder])
            _list_slices(Lookup(places, kubeconfig, node_name))
        elif daemon_set and _is_kept(daemon_set, kubeconfig, node_name):
            click.echo(f"hamipy stays in place, since {daemon_set} still wants this node")
        elif undo:
            installation.undo()
        elif watch:
            _tell_faults(folder)
            installation.watch(stay=stay, after_coordinator=after_coordinator)
        else:
            installation.install()
            _tell_faults(folder)
            click.echo("A plugin's restart overwrites this, under running pods too: use --watch.")


def _is_kept(daemon_set: str, kubeconfig: Path | None, node: str | None) -> bool:
    """If the API server cannot be reached it raises, and the library stays."""
    if not (cluster := pods.connect(kubeconfig, node)):
        raise HamipyError("--unless-kept-by needs a cluster: give --kubeconfig")
    namespace, _, name = daemon_set.rpartition("/")
    return cluster.keeps_pod_here(namespace or os.environ.get("POD_NAMESPACE", "hamipy"), name)


def _tell_faults(folder: Path) -> None:
    for text, mend in folder_faults(folder):
        click.echo(f"Pods would have no limit: {text} {mend}")


def _list_slices(lookup: Lookup) -> None:
    found = lookup.scan()
    owners = lookup.names(found.problems)
    click.echo(f"slices: {len(found.slices)}")
    for one in found.slices:
        snapshot, pod = one.snapshot, owners.get(one.place.owner)
        name = slice_name(one.place, pod) if pod else one.place.name
        mode = f", mode: {snapshot.modes}" * (snapshot.format == "hamipy")
        click.echo(f"  {name}: {enforcer_of(snapshot)}, processes: {len(snapshot.processes)}{mode}")
    if tally := count_in_use(one.snapshot for one in found.slices):
        click.echo(f"in use: {', '.join(f'{n} under {name}' for name, n in tally)}")
    for problem in found.problems:
        click.echo(f"hamipy: {problem}", err=True)
