"""The bundle's program: four of hamipy's commands, and the children that they start."""

import os
import sys

BUNDLED = ("probe", "smi", "why", "doctor")


def restore_environment() -> None:
    """Undo the launcher's changes, so that the probe and its children see the pod as it is."""
    os.environ.pop("LD_LIBRARY_PATH", None)
    if (search := os.environ.pop("LD_LIBRARY_PATH_ORIG", None)) is not None:
        os.environ["LD_LIBRARY_PATH"] = search
    for name in [name for name in os.environ if name.startswith("_PYI_")]:
        del os.environ[name]


def run_as_python(arguments: list[str]) -> None:
    """hamipy starts its children as `sys.executable OPTIONS -c PROGRAM ARGUMENTS`."""
    program, *rest = arguments[arguments.index("-c") + 1 :]
    sys.argv = ["-c", *rest]
    exec(program, {"__name__": "__main__"})


def run_command() -> None:
    from hamipy import cli

    for name in set(cli.COMMANDS) - set(BUNDLED):
        del cli.COMMANDS[name]
    cli.main()


if __name__ == "__main__":
    restore_environment()
    if sys.argv[1:2] in (["-I"], ["-S"]) and "-c" in sys.argv[:-1]:
        run_as_python(sys.argv[1:])
    else:
        run_command()
