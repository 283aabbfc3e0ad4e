"""Options that several commands share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hamipy.cli._path import NamedPath
from hamipy.slice import parse_cores, parse_size
from hamipy.views.text import MIB, SMALLEST_CONTEXT, size

if TYPE_CHECKING:
    from hamipy.coordinator.lookup import Lookup
    from hamipy.views.model import NodeView, SliceView


def _parsed(parse: Callable[[str, str], int]) -> Callable[..., int]:
    def callback(context: click.Context, option: click.Parameter, value: str | None) -> int:
        if value is None or context.resilient_parsing:
            return 0
        if not value.strip():  # most likely an unset shell variable
            raise click.BadParameter("it is empty; 0 means no limit")
        return parse(value, option.opts[0])

    return callback


def warn_if_tiny(memory: int) -> None:
    """A size without a unit is bytes, where a pod's `gpumem: 2000` is MiB."""
    if 0 < memory < SMALLEST_CONTEXT:
        advice = "sizes take a unit, as in 2000m" if memory % MIB else "it counts against the limit"
        click.echo(f"hamipy: no CUDA context fits in {size(memory)}; {advice}", err=True)


def split_lists(_context: Any, _option: Any, values: Iterable[str]) -> tuple[str, ...]:
    return tuple(part.strip() for value in values for part in value.split(","))


def environment_for(sim: bool) -> Mapping[str, str]:
    if not sim:
        return os.environ
    from hamipy.slice.environment import sim_environment

    return sim_environment()


def seconds(text: str) -> float:
    with suppress(ValueError):
        if 0.01 <= float(text) <= 86400:  # FloatRange would let "nan" through
            return float(text)
    raise click.BadParameter(f"{text} is not from 0.01 to 86400 seconds")


FILE = NamedPath(dir_okay=False)

memory = click.option(
    "--memory",
    metavar="SIZE",
    callback=_parsed(parse_size),
    help="The memory limit on each card, as in 2000m or 1.5g. CUDA contexts count.",
)
cores = click.option(
    "--cores",
    metavar="N",
    callback=_parsed(parse_cores),
    help="The percentage of each card's time.",
)
devices = click.option(
    "--device",
    "devices",
    metavar="ID",
    multiple=True,
    callback=split_lists,
    help="nvidia-smi's index, a UUID (a MIG instance's too), the start of one, or none. Repeat "
    "it for up to 16 cards. Default: every card.",
)
parkable = click.option("--parkable", is_flag=True, help="Opt in to parking (experimental).")
sim = click.option("--sim", is_flag=True, help="Use the simulated driver.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
read_cache = click.option(
    "--cache", type=FILE, help="Another slice's cache file, hamipy's or HAMi-core's."
)
node = click.option("--node", is_flag=True, help="Every slice on the machine, by card.")
roots = click.option(
    "--root",
    "roots",
    multiple=True,
    type=NamedPath(exists=True, file_okay=False),
    help="Where to look for slices. Default: the device plugins' folders and HAMIPY_HOME.",
)
ids = click.option(
    "-i",
    "--id",
    "ids",
    metavar="ID",
    multiple=True,
    callback=split_lists,
    help="Only these cards: indices, UUIDs or bus ids.",
)


@dataclass(frozen=True)
class Choice:
    """The options that say which slice a command is about. With none, it is the present one."""

    pod: str | None
    container: str | None
    roots: Sequence[Path]
    kubeconfig: Path | None
    node_name: str | None
    cache: Path | None = None
    node: bool = False

    def __post_init__(self) -> None:
        if bool(self.cache) + (self.pod is not None) + self.is_node > 1:
            raise click.UsageError("--cache and --pod name one slice, so each goes without --node")
        if self.container and self.pod is None:
            raise click.UsageError("--container needs --pod")

    @property
    def is_node(self) -> bool:
        return self.node or (bool(self.roots) and self.pod is None)

    def lookup(self) -> Lookup:
        from hamipy.coordinator.lookup import Lookup

        return Lookup(self.roots, self.kubeconfig, self.node_name)


def viewer(choice: Choice, ids: Sequence[str], sim: bool) -> Callable[[], SliceView | NodeView]:
    """What reads the view that these options choose."""
    environment = environment_for(sim)
    if choice.pod is None and not choice.is_node:
        from hamipy.views.gather import view_slice

        return lambda: view_slice(environment, choice.cache, ids)
    from hamipy.views.node import view_node, view_pod

    lookup = choice.lookup()
    if choice.pod is None:
        return lambda: view_node(environment, lookup, ids)
    place, pod = lookup.find(choice.pod, choice.container)
    return lambda: view_pod(environment, place, pod, ids)
