import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import click

from hamipy.cli import _node, options
from hamipy.errors import HamipyError
from hamipy.nvml import NvmlError, find_card
from hamipy.views.gather import cards_or_none
from hamipy.views.model import NodeView, SliceView

# The options that nvidia-smi does not have.
_OWN = ("json", "cache", "node", "pod", "container", "kubeconfig", "node-name", "root", "sim")
# Any option but -i and -l with a value joined on, as in -i0, -l1 and -Li0.
_WHOLE_OPTION = r"-(?!L?(i|l[\d.]|l$))-?[A-Za-z]"


def _hand_over(context: click.Context, lack: str) -> NoReturn:
    from hamipy.cli._nvidia_smi import hand_over

    words = context.meta[__name__]
    for name in (word.partition("=")[0] for word in words):
        if name.startswith("--") and name[2:] in _OWN:
            raise HamipyError(f"{lack}; it is not handed to nvidia-smi, which has no {name}")
    hand_over(words, lack)


def _refuse_if_mistyped(word: str) -> None:
    from difflib import get_close_matches

    name = word.lstrip("-")
    alike = [own for own in _OWN if own[0] == name[:1]]  # nvidia-smi's --mode is not our --node
    for meant in get_close_matches(name, alike, n=1, cutoff=0.65):
        raise HamipyError(f"smi has no option {word}; did you mean --{meant}?")


def _foreign(words: Sequence[str], known: Sequence[str]) -> list[str]:
    """Found before click parses, which would read `-fdm` as `-f dm` and answer `topo -h` itself."""
    if words and not words[0].startswith("-"):
        return [words[0]]
    names = (word.partition("=")[0] for word in words)
    return [name for name in names if name not in known and re.match(_WHOLE_OPTION, name)]


class _Smi(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[__name__] = args
        known = [name for option in self.get_params(ctx) for name in option.opts]
        joined = [  # click knows -i0, but not -i=0
            word.replace("=", "", 1) if word[:3] in ("-f=", "-i=", "-l=") and word[3:] else word
            for word in args
        ]
        foreign = _foreign(args, known) or super().parse_args(ctx, joined)
        if foreign and not ctx.resilient_parsing:
            if foreign[0].startswith("-"):
                _refuse_if_mistyped(foreign[0])
            _hand_over(ctx, f"smi does not take {foreign[0]!r} (see `hamipy smi --help`)")
        return []


def _list_fields(context: click.Context, option: click.Parameter, is_given: bool) -> None:
    if is_given and not context.resilient_parsing:
        from hamipy.views.query import help_lines

        click.echo("\n".join(help_lines(option.opts[0].removeprefix("--help-query-"))))
        context.exit()


@click.command("smi", cls=_Smi, context_settings={"allow_extra_args": True})
@click.option("-L", "--list-gpus", is_flag=True, help="List the cards.")
@options.ids
@click.option(
    "-l",
    "--loop",
    metavar="[SECONDS]",
    type=options.seconds,
    is_flag=False,
    flag_value=5,
    help="Repeat until interrupted, by default every 5 seconds.",
)
@click.option(
    "-lms",
    "--loop-ms",
    metavar="[MS]",
    type=click.IntRange(1, 10**8),
    is_flag=False,
    flag_value=5000,
    help="Repeat, with the interval in milliseconds.",
)
@click.option(
    "-f",
    "--filename",
    type=options.FILE,
    help="Write to this file, replacing what it holds, instead of printing.",
)
@click.option(
    "--query-gpu",
    metavar="FIELDS",
    help="Print a line of CSV for each card, with fields such as name,memory.used,power.draw.",
)
@click.option(
    "--query-compute-apps",
    metavar="FIELDS",
    help="Print a line of CSV for each process, with fields such as pid,name,used_memory.",
)
@click.option(
    "--format",
    "form",
    metavar="csv[,noheader][,nounits]",
    help="Leave the header or the units out of a query's CSV.",
)
@click.option(
    "--help-query-gpu",
    is_flag=True,
    expose_value=False,
    callback=_list_fields,
    help="List the fields of --query-gpu.",
)
@click.option(
    "--help-query-compute-apps",
    is_flag=True,
    expose_value=False,
    callback=_list_fields,
    help="List the fields of --query-compute-apps.",
)
@options.as_json
@options.read_cache
@options.node
@_node.pod
@options.roots
@options.sim
@click.pass_context
def command(
    context: click.Context,
    /,
    list_gpus: bool,
    ids: tuple[str, ...],
    loop: float | None,
    loop_ms: int | None,
    filename: Path | None,
    query_gpu: str | None,
    query_compute_apps: str | None,
    form: str | None,
    as_json: bool,
    sim: bool,
    **where: Any,
) -> None:
    """Show this slice as nvidia-smi would: its limits, its use and its own processes.

    A query has nvidia-smi's fields, headers and units. In a slice, the fields of memory and
    utilization are the slice's, and the others, such as power and clocks, are the whole card's.
    A field that cannot be answered is [N/A]. So that a name stays text in a spreadsheet, one that
    starts with =, +, - or @ gets a ' in front, and a comma, semicolon, double quote or control
    character in it becomes a question mark.

    A ~ marks memory that is an estimate. In the JSON, `memory_path` is `kernel`, or `api` on the
    fallback, and the kind `unannounced` is code, stacks, the device heap and graphics.

    Any other form, such as -q, dmon, topo -m, or a field or card that is not known here, is
    handed to the real nvidia-smi on PATH, whose output and exit status are left unchanged. That
    is not done with an option that nvidia-smi lacks, such as --json or --sim.

    Otherwise the exit status is 0, also when a loop is interrupted, or 2 for an error.
    """
    choice = options.Choice(**where)
    asked = {"gpu": query_gpu, "compute-apps": query_compute_apps}
    queries = [(kind, fields) for kind, fields in asked.items() if fields is not None]
    if list_gpus + len(queries) + bool(as_json or choice.is_node) > 1:
        raise click.UsageError("-L and each query go alone, and with neither --json nor --node")
    if form and not queries:
        raise click.UsageError("--format needs --query-gpu or --query-compute-apps")
    pause = loop_ms / 1000 if loop_ms else loop
    environment = options.environment_for(sim)
    # Scripts poll this command, so each form imports only what it prints with.
    lines: Callable[[Any], Iterable[str]]
    if queries or list_gpus:
        from hamipy.views.query import Query, UnknownQuery, list_lines

        try:
            lines = Query(*queries[0], form or "csv", environment).lines if queries else list_lines
        except UnknownQuery as error:
            _hand_over(context, str(error))
    else:
        lines = partial(_json, indent=None if pause else 2) if as_json else _table
    read = options.viewer(choice, ids, sim)

    with suppress(KeyboardInterrupt), ExitStack() as stack:
        try:
            view: Any = read()  # a NodeView only where `lines` takes one
        except NvmlError as error:
            if _names_no_card(ids, environment):
                _hand_over(context, str(error))
            raise
        # The file is opened only now, so that an error leaves what it holds.
        file = stack.enter_context(click.open_file(filename, "w", "utf-8")) if filename else None
        while True:
            click.echo("".join(f"{line}\n" for line in lines(view)), file, nl=False)
            if not pause:
                break
            time.sleep(pause)
            view = read()


def _names_no_card(ids: Sequence[str], environment: Mapping[str, str]) -> bool:
    """nvidia-smi also knows serial numbers, but must not show a card that the slice refuses."""
    cards = cards_or_none(environment)
    with suppress(NvmlError):
        for name in ids:
            find_card(name, cards)
        return False
    return bool(cards)


def _table(view: SliceView | NodeView) -> list[str]:
    from hamipy.views.table import render_node, render_slice

    return [render_node(view) if isinstance(view, NodeView) else render_slice(view)]


def _json(view: SliceView | NodeView, indent: int | None) -> list[str]:
    import json

    from hamipy.views.data import view_data

    return [json.dumps(view_data(view), indent=indent)]
