import os
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import click

from hamipy.cli import _node, options
from hamipy.coordinator.lookup import Lookup
from hamipy.duration import duration
from hamipy.report.files import from_node, from_reports
from hamipy.report.forms import render_json, render_table
from hamipy.report.page import render_page
from hamipy.report.prometheus import from_prometheus

_WEEK = 7 * 86400


@click.command("report")
@click.option(
    "--prometheus",
    metavar="URL",
    help="Read the whole cluster's figures from here. A bearer token goes in "
    "HAMIPY_PROMETHEUS_TOKEN.",
)
@click.option("--since", type=duration, help="With --prometheus: how far back. Default: 7d.")
@click.option(
    "--from",
    "reports",
    multiple=True,
    type=click.File("rb"),
    help="Join reports that were saved with --json.",
)
@click.option("-n", "--namespace", help="Only this namespace's workloads.")
@options.as_json
@click.option("--html", type=options.FILE, help="Also write a self-contained page; - prints it.")
@options.roots
@_node.kubeconfig
@_node.node_name
def command(
    prometheus: str | None,
    since: float | None,
    reports: tuple[BinaryIO, ...],
    namespace: str | None,
    as_json: bool,
    html: Path | None,
    roots: tuple[Path, ...],
    kubeconfig: Path | None,
    node_name: str | None,
) -> None:
    """List the workloads that would break under enforce, and the request that each needs.

    It reads this node's files, those of finished pods too, unless another source is given. An input
    may have up to 64 MiB.

    A row is one container of a Deployment, Job, other controller or lone pod, and shows the worst
    of its pods and cards. Pods with another request get another row.

    \b
    Pods       Those that hold GPU memory now, and all.
    Request    The memory in the pod's spec, whatever `set` has done since.
    Refused    Requests refused. In brackets, those that only audit let pass.
    Enough     The request that covers the peak and each refusal, no margin.
               + An allocation failed, so it may need still more.
               * It took most of what it saw free, and may simply take less.
               ? It ran under HAMi-core, with no library, or began in off.
    Share/Cap  Its GPU time while it had work, and its cap.
    Slower     How many times as long its work would take under enforce.
    Cores      The cap that covers its share, unless a cap hid the demand.

    \b
    would be refused  The peak is above the request.
    refused           A request was refused.
    would slow down   Slower is at least 1.1.
    throttled         The cap held it for over a tenth of its working time.
    asks too much     It used at most half of its memory, with 512 MiB to
                      spare, or a third of its cap, with 10 points to spare.

    Memory is judged once the pod has used the GPU or ended, and the cap after a minute of work.
    """
    if (prometheus is not None) + bool(reports) + bool(roots) > 1:
        raise click.UsageError("give one source: --prometheus, --from or --root")
    if since is not None and prometheus is None:
        raise click.UsageError("--since needs --prometheus: a file holds its pod's whole life")
    if prometheus is not None:
        report = from_prometheus(prometheus, _WEEK if since is None else since)
    elif reports:
        report = from_reports(reports)
    else:
        report = from_node(Lookup(roots, kubeconfig, node_name), os.environ)
    if namespace is not None:
        report = replace(report, records=[r for r in report.records if r.namespace == namespace])
    if html == Path("-"):
        click.echo(render_page(report).encode())
        return
    if html:
        html.write_text(render_page(report), encoding="utf-8")
    click.echo(render_json(report) if as_json else render_table(report))
