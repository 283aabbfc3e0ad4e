import time
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from hamipy.cli import _target
from hamipy.duration import duration
from hamipy.slice import Snapshot, parking
from hamipy.views.text import size

timeout = click.option(
    "--timeout",
    type=duration,
    default="5m",
    show_default=True,
    help="Stop waiting after this long. The move goes on.",
)


def carry_out(order: Callable[..., Snapshot], done: str, timeout: float, **where: Any) -> None:
    with _target.open_slice(**where) as file:
        began = time.monotonic()
        cards = order(file, timeout=timeout, progress=partial(click.echo, err=True)).cards
    parked, used = sum(card.parked for card in cards), sum(card.used for card in cards)
    done += ", and has called CUDA since" * (order is parking.park and not parked)
    click.echo(
        f"The slice {done} ({time.monotonic() - began:.1f} s). It has {size(used)} on the GPU, "
        f"and {size(parked)} in host memory."
    )


@click.command("park")
@_target.options
@timeout
def command(**options: Any) -> None:
    """Move a slice's GPU memory to the host, until it next calls CUDA. Experimental.

    Its processes must have started with HAMIPY_PARK=on. With neither --cache nor --pod, it acts
    on the slice that it runs in. Only the slice's owner and root may park it.

    The exit status is 0 if the slice was parked, and 2 if it was not, or not in time.
    """
    carry_out(parking.park, "was parked", **options)
