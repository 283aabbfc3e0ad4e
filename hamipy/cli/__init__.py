"""The `hamipy` command. Each subcommand is the `command` of a module, imported when called."""

from __future__ import annotations

import importlib
import sys

import click

from hamipy.errors import HamipyError

# The summaries stand here so that `hamipy --help` imports no command.
COMMANDS = {
    "run": "Run a command in a slice of its own.",
    "smi": "Show the slice as nvidia-smi would.",
    "docker-args": "Print the options that put a container in a slice.",
    "set": "Resize a running slice.",
    "coordinator": "Export a node's metrics, settle priority, and lend idle GPU time.",
    "install": "Put the library where the device plugins mount HAMi-core from.",
    "path": "Print where the library or the simulated driver is.",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"hamipy.cli.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hamipy")
def cli() -> None:
    """Hold programs to a slice of an NVIDIA GPU, and prove that they are held."""


def main() -> None:
    try:
        cli(prog_name="hamipy")
    except (HamipyError, OSError) as error:
        click.echo(f"hamipy: {error}", err=True)
        sys.exit(error.exit_code if isinstance(error, HamipyError) else 2)
