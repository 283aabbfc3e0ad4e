import json
import os
from pathlib import Path

import click

from hamipy.cli import options
from hamipy.views.data import VERSION, failure_data
from hamipy.views.why import explain, find_evidence, render_why

_SHOWN = 3


@click.command("why")
@options.read_cache
@click.option("--all", "every", is_flag=True, help="All that are kept, not the latest three.")
@options.as_json
def command(cache: Path | None, every: bool, as_json: bool) -> None:
    """Explain this slice's latest out-of-memory errors, also after the process has gone.

    Outside a slice, explain those of the `hamipy run` that last had one.
    """
    evidence = find_evidence(os.environ, cache)
    if not as_json:
        click.echo(render_why(evidence, len(evidence.failures) if every else _SHOWN))
        return
    failures = [
        failure_data(one.failure) | {"reason": one.reason, "text": one.cause, "mend": one.mend}
        for one in map(explain, reversed(evidence.failures))
    ]
    data = {"version": VERSION, "simulated": evidence.simulated, "failures": failures}
    click.echo(json.dumps(data, indent=2))
