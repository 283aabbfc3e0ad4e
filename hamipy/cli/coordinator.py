import logging
import os
from pathlib import Path

import click

from hamipy.cli import _node
from hamipy.coordinator import pods, scan
from hamipy.coordinator.cleanup import Cleaner
from hamipy.coordinator.control import Controller
from hamipy.coordinator.daemon import Coordinator
from hamipy.coordinator.events import Announcer
from hamipy.coordinator.follower import Follower
from hamipy.coordinator.grace import Grace
from hamipy.coordinator.orders import Issuer, default_orders
from hamipy.coordinator.parker import Parker
from hamipy.coordinator.server import parse_address
from hamipy.duration import duration
from hamipy.errors import HamipyError
from hamipy.slice.model import Orders
from hamipy.slice.modes import is_inside_slice, parse_modes
from hamipy.slice.shared import shared_folder

log = logging.getLogger(__name__)


@click.command("coordinator")
@_node.roots
@click.option(
    "--listen",
    default="127.0.0.1:9394",
    show_default=True,
    metavar="HOST:PORT",
    help="Serve here; :9394 is every address.",
)
@click.option("--legacy-metrics", is_flag=True, help="Export HAMi's old metric names as well.")
@click.option(
    "--observe",
    is_flag=True,
    help="Run beside HAMi's monitor, and leave priority to it. Nothing is then written to the "
    "node except for --mode, --pod-modes, --grace, --prune or --park-idle.",
)
@click.option("--lend", is_flag=True, help="Lend idle GPU time to busy slices.")
@click.option(
    "--grace",
    metavar="SIZE|N%",
    help="Let each slice pass its memory limit by this much. The scheduler does not know of it, "
    "so the card must have the room.",
)
@click.option(
    "--mode",
    metavar="MODE",
    help="The node's mode: enforce, audit, off, or memory=MODE,cores=MODE.",
)
@click.option("--pod-modes", is_flag=True, help="Let a pod's own labels choose its mode.")
@click.option(
    "--prune",
    type=duration,
    help="Delete the folder of a deleted pod once it has been idle this long, as in 7d. Nothing "
    "is deleted while a process lives in it, while the API server is down, or if that has "
    "no node of this name. Claims' folders are left to the DRA driver.",
)
@click.option(
    "--park-idle",
    type=duration,
    help="Park opted-in slices that have been idle this long, as in 10m, or whose room is wanted.",
)
@click.option("--no-events", is_flag=True, help="Put no Event on a pod that is refused memory.")
@_node.kubeconfig
@_node.node_name
def command(
    roots: tuple[Path, ...],
    listen: str,
    legacy_metrics: bool,
    observe: bool,
    lend: bool,
    grace: str | None,
    mode: str | None,
    pod_modes: bool,
    prune: float | None,
    park_idle: float | None,
    no_events: bool,
    kubeconfig: Path | None,
    node_name: str | None,
) -> None:
    """Export the metrics of this machine's slices, give each its mode, and settle priority.

    Limits hold without it. It serves /metrics, and /healthz, which answers 503 once its control
    loop has stalled for 10 s. There is no TLS or authentication. Pod names need `pip install
    'hamipy[kubernetes]'`.

    Modes and grace stay in force after it stops. To end them, run it once without --mode and
    --grace.
    """
    if observe and lend:
        raise HamipyError("--observe leaves the core limits to HAMi's monitor, so it cannot --lend")
    if park_idle is not None and park_idle < 1:
        raise HamipyError("--park-idle must be at least 1s; leave it out to park nothing")
    address = parse_address(listen)
    modes = {} if mode is None else parse_modes(mode)
    allowance = None if grace is None else Grace.parse(grace)
    orders_asked = bool(modes or allowance or pod_modes)
    is_tenant = is_inside_slice()
    if is_tenant and orders_asked:
        raise HamipyError("inside a slice, no mode or grace can be given: run this on the node")
    logging.basicConfig(format="hamipy coordinator: %(message)s", level=logging.INFO)
    for root in roots:
        if not any(os.path.exists(shelf.path) for shelf in scan.shelves([root])):
            log.info("%r holds no containers/, claims/ or slices/ yet", str(root))
    node, places = node_name or pods.host_name(), roots or scan.default_roots()
    cluster = _connect(kubeconfig, node)
    if not cluster and (pod_modes or prune is not None):
        log.warning("--pod-modes and --prune do nothing without a cluster: give --kubeconfig")
    writes = not observe or orders_asked or prune is not None or park_idle is not None
    issuer = Issuer(
        places, modes, allowance or Grace(), pod_modes=pod_modes, shared=shared_folder()
    )
    if observe and not orders_asked and {*map(default_orders, places)} - {None, Orders()}:
        log.warning("an earlier mode or grace stays in force: add --mode=enforce to end it")
    Coordinator(
        places,
        Controller(lend=lend, grace=allowance, observe=observe) if writes else None,
        follower=Follower(cluster) if cluster else None,
        issuer=issuer if (orders_asked or not observe) and not is_tenant else None,
        announcer=Announcer(cluster) if cluster and not no_events else None,
        cleaner=Cleaner(prune) if writes else None,
        parker=None if park_idle is None else Parker(park_idle, shared_folder()),
        node=node,
        legacy=legacy_metrics,
    ).serve(address)


def _connect(kubeconfig: Path | None, node: str) -> pods.Cluster | None:
    try:
        return pods.connect(kubeconfig, node)
    except pods.ClusterError as error:
        if kubeconfig and not isinstance(error, pods.ClientMissingError):
            raise
        log.warning("%s; slices are labelled by UID", error)
        return None
