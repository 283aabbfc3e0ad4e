import json
import sys

import click

from hamipy.cli import options
from hamipy.views.data import VERSION
from hamipy.views.doctor import examine, render_findings


@click.command("doctor")
@options.sim
@options.as_json
def command(sim: bool, as_json: bool) -> None:
    """Find the usual mistakes in this slice's set-up, and give the mend for each.

    The exit status is 1 if there is a mistake; warnings leave it 0.
    """
    findings = list(examine(options.environment_for(sim)))
    if as_json:
        listed = [finding._asdict() | {"level": finding.level.lower()} for finding in findings]
        click.echo(json.dumps({"version": VERSION, "findings": listed}, indent=2))
    else:
        click.echo(render_findings(findings))
    sys.exit(int(any(finding.level == "FAIL" for finding in findings)))
