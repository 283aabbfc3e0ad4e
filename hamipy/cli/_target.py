"""The slice that a command changes."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

from hamipy.cli import _node
from hamipy.cli._path import NamedPath
from hamipy.coordinator.lookup import Lookup, open_place
from hamipy.errors import HamipyError
from hamipy.slice import CacheFile, load_config
from hamipy.slice.config import owned

_Command = TypeVar("_Command", bound=Callable[..., None])
_cache = click.option("--cache", type=NamedPath(), help="The slice's cache file.")


def options(command: _Command) -> _Command:
    """Those that `open_slice` takes."""
    return _cache(_node.pod(_node.roots(command)))


def open_slice(
    cache: Path | None,
    pod: str | None,
    container: str | None,
    roots: tuple[Path, ...],
    kubeconfig: Path | None,
    node_name: str | None,
) -> CacheFile:
    """With no option, it is the slice that we are in."""
    if (cache and pod is not None) or (container and pod is None):
        raise HamipyError("name the slice with --cache, or with --pod and perhaps --container")
    if pod is not None:
        return open_place(Lookup(roots, kubeconfig, node_name).find(pod, container)[0], write=True)
    if not cache and not (config := load_config()[0]).is_slice:
        raise HamipyError("this is not inside a slice: name one with --cache or --pod")
    return owned(CacheFile(cache or config.cache, write=True))
