"""Running the `hamipy` command."""

import sys

from hamipy.slice.launch import Slice

HAMIPY = (sys.executable, "-m", "hamipy")


def host(lab, **variables):
    """A shell on the lab's machine: in no slice, and with a HAMIPY_HOME of its own."""
    return lab.bare(HAMIPY_HOME=lab.folder / "home", **variables)


def hamipy(pod, *words, status=0, **changes):
    """What the command prints, with stderr after stdout."""
    result = pod.run(*HAMIPY, *map(str, words), **changes)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def inside(pod, *limits, **options):
    """A slice as `hamipy run` makes one there, and the pod of its processes."""
    made = Slice(
        *limits, environment=pod.environment(HAMIPY_HOME=pod.lab.folder / "home"), **options
    )
    return made, pod.lab.bare(**dict.fromkeys(pod.variables) | made.env)
