import logging
import os
from pathlib import Path

import click

from hamipy.cli import _node
from hamipy.coordinator import pods, scan
from hamipy.coordinator.control import Controller
from hamipy.coordinator.daemon import Coordinator
from hamipy.coordinator.grace import Grace
from hamipy.coordinator.server import parse_address
from hamipy.errors import HamipyError

log = logging.getLogger(__name__)


@click.command("coordinator")
@_node.roots
@click.option("--listen", default="127.0.0.1:9394", show_default=True, metavar="HOST:PORT")
@click.option("--legacy-metrics", is_flag=True, help="Export HAMi's old metric names as well.")
@click.option("--observe", is_flag=True, help="Write nothing, to run beside HAMi's monitor.")
@click.option("--lend", is_flag=True, help="Lend idle GPU time to busy slices.")
@click.option("--grace", metavar="SIZE|N%", help="Let slices pass their memory limit by this.")
@_node.kubeconfig
@_node.node_name
def command(
    roots: tuple[Path, ...],
    listen: str,
    legacy_metrics: bool,
    observe: bool,
    lend: bool,
    grace: str | None,
    kubeconfig: Path | None,
    node_name: str | None,
) -> None:
    """Export the metrics of every slice on this machine, and settle priority between them."""
    if observe and (lend or grace is not None):
        raise HamipyError("--observe writes nothing, so it cannot go with --lend or --grace")
    address = parse_address(listen)
    controller = Controller(lend=lend, grace=None if grace is None else Grace.parse(grace))
    logging.basicConfig(format="hamipy coordinator: %(message)s", level=logging.INFO)
    for root in roots:
        if not any(os.path.exists(shelf.path) for shelf in scan.shelves([root])):
            log.info("%r holds no containers/, claims/ or slices/ yet", str(root))
    node = node_name or pods.host_name()
    Coordinator(
        roots or scan.default_roots(),
        None if observe else controller,
        names=_names(kubeconfig, node),
        node=node,
        legacy=legacy_metrics,
    ).serve(address)


def _names(kubeconfig: Path | None, node: str) -> pods.Names | None:
    try:
        cluster = pods.connect(kubeconfig, node)
    except pods.ClusterError as error:
        if kubeconfig and not isinstance(error, pods.ClientMissingError):
            raise
        log.warning("%s; slices are labelled by UID", error)
        return None
    return pods.Names(cluster.owners) if cluster else None
