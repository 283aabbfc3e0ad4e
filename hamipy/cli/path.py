import click

from hamipy import paths


@click.command("path")
@click.argument("what", type=click.Choice(["library", "sim"]))
def command(what: str) -> None:
    """Print where the library, or the simulated driver's folder, is installed."""
    click.echo(paths.library() if what == "library" else paths.sim_dir())
