import json
import sys
from typing import Any

import click

from hamipy.cli import _node, options
from hamipy.views.data import VERSION
from hamipy.views.doctor import examine, render_findings
from hamipy.views.node_doctor import examine_node, examine_pod


@click.command("doctor")
@options.sim
@options.as_json
@click.option("--node", is_flag=True, help="Examine the node's library, and all its slices.")
@_node.pod
@options.roots
def command(sim: bool, as_json: bool, **where: Any) -> None:
    """Find the usual mistakes in this slice's set-up, and say how to mend each.

    It checks the driver, the Python bindings, the preloaded library, the mode, the limits, the
    visible cards, where memory is charged, parking, the cache file and the core policy. It changes
    nothing and allocates nothing, so it cannot run the library's self-test.

    With --node it checks the node's library and ld.so.preload, in /usr/local/vgpu or the first
    --root. It counts the slices under each library, and names each running pod that is not limited.

    The exit status is 1 if there is a mistake; warnings leave it 0.
    """
    choice, environment = options.Choice(**where), options.environment_for(sim)
    if choice.pod is not None:
        findings = list(examine_pod(choice.lookup(), choice.pod, choice.container, environment))
    elif choice.is_node:
        findings = list(examine_node(choice.lookup(), environment))
    else:
        findings = list(examine(environment))
    if as_json:
        listed = [finding._asdict() | {"level": finding.level.lower()} for finding in findings]
        click.echo(json.dumps({"version": VERSION, "findings": listed}, indent=2))
    else:
        click.echo(render_findings(findings))
    sys.exit(int(any(finding.level == "FAIL" for finding in findings)))
