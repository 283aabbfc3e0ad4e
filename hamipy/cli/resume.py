from typing import Any

import click

from hamipy.cli import _target, park
from hamipy.slice import resume


@click.command("resume")
@_target.options
@park.timeout
def command(**options: Any) -> None:
    """Wake a parked slice ahead of its next CUDA call, as soon as the card has room.

    With neither --cache nor --pod, it acts on the slice that it runs in. Only the slice's owner
    and root may wake it.

    The exit status is 0 if the slice is awake, and 2 if it is not, or not in time.
    """
    park.carry_out(resume, "is awake", **options)
