from typing import Any

import click

from hamipy.cli import _target, park
from hamipy.slice import resume


@click.command("resume")
@_target.options
@park.timeout
def command(**options: Any) -> None:
    """Wake a parked slice ahead of its next CUDA call, as soon as the card has room."""
    park.carry_out(resume, "is awake", **options)
