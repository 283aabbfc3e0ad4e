"""The `hamipy` command. Each subcommand is the `command` of a module, imported when called."""

from __future__ import annotations

import importlib
import io
import os
import sys
from typing import TYPE_CHECKING, Any, NoReturn

import click

from hamipy.errors import HamipyError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# The summaries stand here so that `hamipy --help` imports no command.
COMMANDS = {
    "run": "Run a command in a slice of its own.",
    "probe": "Test whether a slice's limits hold.",
    "smi": "Show the slice as nvidia-smi would.",
    "top": "Watch the slice's use against its limits.",
    "why": "Explain an out-of-memory error, or why a slice is slow.",
    "report": "List the workloads that would break, and the request that each needs.",
    "doctor": "Find the usual mistakes in a slice's set-up.",
    "docker-args": "Print the options that put a container in a slice.",
    "set": "Resize a running slice, or change its mode.",
    "park": "Move an idle slice's GPU memory to the host (experimental).",
    "resume": "Wake a parked slice.",
    "coordinator": "Export a node's metrics, settle priority, and lend idle GPU time.",
    "install": "Put the library where the device plugins mount HAMi-core from.",
    "apply": "Create queues, jobs, deployments and pods from Volcano's manifests.",
    "get": "List the node, queues, jobs, podgroups, pods or events.",
    "describe": "Show one of those in full, and why it waits.",
    "logs": "Print a pod's output.",
    "exec": "Run a command in a pod's slice.",
    "wait": "Wait until a job or a pod meets a condition.",
    "delete": "Delete jobs, pods or queues.",
    "path": "Print where the library or the simulated driver is.",
    "completion": "Print a shell's completion script.",
}
_AS_BY_SIGPIPE = 141


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"hamipy.cli.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            for meant in get_close_matches(args[0], COMMANDS, n=1, cutoff=0.7):
                ctx.fail(f"No such command {args[0]!r}; did you mean {meant}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # click would exit with 1, which means that a limit does not hold or a job failed.
            for descriptor in (1, 2):
                _point_at_null(descriptor)  # so that the last flush cannot fail
            sys.exit(_AS_BY_SIGPIPE)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        names = (name for name in COMMANDS if name.startswith(incomplete))
        commands = [CompletionItem(name, help=COMMANDS[name]) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hamipy")
def cli() -> None:
    """Hold programs to a slice of an NVIDIA GPU, and prove that they are held.

    A slice is a memory limit and a share of GPU time, for a group of processes together.

    An error is one line on stderr, with status 2. Output into a closed pipe gives 141. In JSON,
    sizes are bytes, a limit of 0 is no limit, and null is not known.
    """


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"hamipy: {message}", err=True)
    sys.exit(status)


def _point_at_null(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)


def _replace_closed_streams() -> None:
    """Otherwise the next file opened would take a closed one's number, and get its output."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            _point_at_null(descriptor)
            mode = "w" if descriptor else "r"
            setattr(sys, name, os.fdopen(descriptor, mode, errors="replace", closefd=False))


def _escape_what_the_terminal_lacks() -> None:
    # In the C locales, Python already writes any text and passes a path's odd bytes through.
    is_safe = sys.stdout.errors != "strict" and sys.stdout.encoding in ("utf-8", "ascii")
    if isinstance(sys.stdout, io.TextIOWrapper) and not is_safe:
        sys.stdout.reconfigure(errors="backslashreplace")


def main() -> None:
    _replace_closed_streams()
    _escape_what_the_terminal_lacks()
    try:
        status = cli(sys.argv[1:] or ["--help"], prog_name="hamipy", standalone_mode=False)
        sys.exit(status if isinstance(status, int) else 0)
    except click.Abort:
        sys.exit(130)
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        hint = f" (see `{context.command_path} --help`)" if context else ""
        _fail(" ".join(error.format_message().split()).removesuffix(".") + hint, error.exit_code)
    except (HamipyError, OSError) as error:
        _fail(str(error), error.exit_code if isinstance(error, HamipyError) else 2)
