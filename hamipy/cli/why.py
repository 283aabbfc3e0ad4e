import json
import os
from collections.abc import Callable
from typing import Any

import click

from hamipy.cli import _node, options
from hamipy.coordinator.lookup import Lookup, read_place, slice_name
from hamipy.slice import read_cache
from hamipy.views.data import VERSION, failure_data
from hamipy.views.speed import Reading, Speed, measure_speed
from hamipy.views.why import (
    Evidence,
    evidence_in,
    explain,
    explain_audit,
    find_evidence,
    render_why,
)

_SHOWN = 3


@click.command("why")
@options.read_cache
@click.option("--all", "every", is_flag=True, help="All that are kept, not the latest three.")
@options.as_json
@_node.pod
@options.roots
def command(every: bool, as_json: bool, **where: Any) -> None:
    """Explain this slice's latest out-of-memory errors, and what holds its speed back.

    The last 16 errors are kept, even after the process has gone. Under audit it also tells what
    enforce would have refused. Outside a slice, it explains the errors of your `hamipy run` that
    last had one.

    If the slice has a live process, it is watched for a second. The `reason` in the JSON is then
    one of these:

    \b
    parked      It is parked, or a call waits because the card is full.
    priority    It is paused, or yields to a more important slice.
    cap         Its launches waited for the cap over 5% of the time.
    neighbours  The card is at least 80% busy, and others have over 10%.
    full speed  It has at least 80% of the card.
    idle        None of these: it is not asking for the GPU.
    unknown     Its processes began in the mode off, and are not measured.

    A pod cannot see its neighbours' files, so only --pod on the node names them. A slice under
    HAMi-core keeps no record of its errors, so this fails there.
    """
    choice = options.Choice(**where)
    if choice.is_node:
        raise click.UsageError("--root needs --pod")
    if choice.pod is not None:
        evidence, read = _of_pod(choice.lookup(), choice.pod, choice.container)
        speeds = measure_speed(read, os.environ)
    else:
        evidence = find_evidence(os.environ, choice.cache)
        cache = evidence.cache
        speeds = (
            measure_speed(lambda: Reading(read_cache(cache), None), os.environ) if cache else []
        )
    if as_json:
        click.echo(json.dumps(_data(evidence, speeds), indent=2))
    else:
        text = render_why(evidence, len(evidence.failures) if every else _SHOWN)
        click.echo("\n\n".join([text, *(speed.render() for speed in speeds)]))


def _of_pod(
    lookup: Lookup, name: str, container: str | None
) -> tuple[Evidence, Callable[[], Reading]]:
    place, pod = lookup.find(name, container)
    owners = lookup.names([])

    def read() -> Reading:
        others = {
            slice_name(one.place, owners.get(one.place.owner)): one.snapshot
            for one in lookup.scan(details=False).slices
            if one.place != place
        }
        return Reading(read_place(place)[1], others)

    where = slice_name(place, owners.get(place.owner, pod))
    return evidence_in(where, read_place(place)[1], "HAMIPY_SIM_STATE" in os.environ), read


def _data(evidence: Evidence, speeds: list[Speed]) -> dict[str, Any]:
    snapshot = evidence.snapshot
    waived = snapshot.waived if snapshot else None
    return {
        "version": VERSION,
        "simulated": evidence.simulated,
        "failures": [
            failure_data(one.failure) | {"reason": one.reason, "text": one.cause, "mend": one.mend}
            for one in map(explain, reversed(evidence.failures))
        ],
        "mode": snapshot.modes._asdict() if snapshot else None,
        "audit": snapshot and waived and failure_data(waived) | {"text": explain_audit(snapshot)},
        "speed": [
            speed._asdict() | {"neighbours": [one._asdict() for one in speed.neighbours]}
            for speed in speeds
        ],
    }
