"""Putting a Docker or Podman container in a slice."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hamipy import paths
from hamipy.errors import HamipyError

# container.preload names this path. As /etc/ld.so.preload it also reaches processes that have lost
# their environment, and leaves an image's own LD_PRELOAD alone.
_LIBRARY = "/opt/hamipy/libhamipy.so"
_PRELOAD = Path(__file__).resolve().with_name("container.preload")
# The library looks in this folder when no variable names a cache file.
_CACHE = Path("/tmp/vgpu/slice.cache")
_BUSY = "/tmp/vgpulock"

_LIMITS = r"CUDA_DEVICE_(MEMORY_LIMIT|SM_LIMIT|MEMORY_SHARED_CACHE)(_\d+)?|HAMIPY_DEVICES"
_PASSED = re.compile(
    rf"{_LIMITS}|GPU_CORE_UTILIZATION_POLICY|CUDA_TASK_PRIORITY|LIBCUDA_LOG_LEVEL|HAMIPY_SIM_\w+"
    "|HAMIPY_MEMORY_PATH|HAMIPY_GRAPHICS_MEMORY|HAMIPY_PARK"
)
_OVERRIDE = re.compile(rf"(^|\0)(-e[\0=]?|--env[\0=])(?P<name>{_LIMITS})\b")
_ENGINES = {"docker", "podman", "nerdctl", "docker-compose", "podman-compose"}
_WRAPPERS = {
    "sudo",
    "doas",
    "env",
    "nice",
    "ionice",
    "nohup",
    "setsid",
    "stdbuf",
    "time",
    "timeout",
}
_SHELLS = {"sh", "bash", "dash", "zsh"}
_IN_SCRIPT = re.compile(r"(^|[;&|(\n])\s*((sudo|exec)\s+)?(docker|podman|nerdctl)\s.*?\b(run|up)\b")
_VALUE_OPTIONS = {
    "-c",
    "--context",
    "--connection",
    "--config",
    "-H",
    "--host",
    "-n",
    "--namespace",
}
_MEND = "write `hamipy run ... -- docker run ...`, or use `hamipy docker-args`"


def _bind(source: Path, target: str | Path, *flags: str) -> str:
    # --mount refuses a missing source, where --volume would make a folder and run unlimited.
    field = f"source={source}"
    if re.search(r'[,"\n]', field):
        field = '"' + field.replace('"', '""') + '"'
    return ",".join(["--mount=type=bind", field, f"target={target}", *flags])


def _share_busy_pages(environment: Mapping[str, str]) -> list[str]:
    """Without them a capped container would be billed for its neighbours' turns on the card."""
    folder = Path(environment.get("HAMIPY_BUSY_DIR") or _BUSY).absolute()
    with suppress(OSError):
        folder.mkdir()
        folder.chmod(0o1777)
    # Anybody can leave a link in /tmp, and the engine would mount what it points at.
    return [_bind(folder, _BUSY)] if folder.is_dir() and not folder.is_symlink() else []


def arguments(environment: Mapping[str, str], library: Path, cache: Path | None) -> list[str]:
    """Options for a slice's environment. Without `cache`, each container has a slice of its own."""
    variables = {name: value for name, value in environment.items() if _PASSED.fullmatch(name)}
    variables["CUDA_DEVICE_MEMORY_SHARED_CACHE"] = str(_CACHE)
    if "HAMIPY_DEVICES" in variables:
        variables["CUDA_VISIBLE_DEVICES"] = environment["CUDA_VISIBLE_DEVICES"]
    private = f"--mount=type=tmpfs,target={_CACHE.parent},tmpfs-mode=1777"
    mounts = [
        _bind(library, _LIBRARY, "readonly"),
        _bind(_PRELOAD, "/etc/ld.so.preload", "readonly"),
        _bind(cache, _CACHE) if cache else private,
        *_share_busy_pages(environment),
    ]
    if state := variables.get("HAMIPY_SIM_STATE"):
        mounts.append(_bind(paths.sim_dir(), "/opt/hamipy/sim", "readonly"))
        mounts.append(_bind(Path(state).parent, "/opt/hamipy/machine"))
        variables["HAMIPY_SIM_STATE"] = f"/opt/hamipy/machine/{Path(state).name}"
        variables["LD_LIBRARY_PATH"] = "/opt/hamipy/sim"
    return mounts + [f"--env={name}={value}" for name, value in sorted(variables.items())]


def _engine_position(command: Sequence[str]) -> int | None:
    for at, word in enumerate(command):
        name = os.path.basename(word)
        if name in _ENGINES:
            return at
        if name in _SHELLS:
            scripts = (text for text in command[at + 1 :] if "docker-args" not in text)
            if any(map(_IN_SCRIPT.search, scripts)):
                raise HamipyError(f"a container that a shell starts would not be limited: {_MEND}")
            return None
        # A wrapper's own options, numbers and assignments come before the program that it runs.
        is_argument = at and (
            re.match(r"[-\d]|\w+=", word) or command[at - 1] in ("-u", "-g", "-s")
        )
        if name not in _WRAPPERS and not is_argument:
            return None
    return None


def options_position(command: Sequence[str]) -> int | None:
    """Where a container's options go in `command`, or None if it is not an engine's.

    Raises HamipyError if the command's containers cannot be reached.
    """
    engine = _engine_position(command)
    if engine is None:
        return None
    for at in range(engine + 1, len(command)):
        word, before = command[at], command[at - 1]
        if word == "run" and before not in _VALUE_OPTIONS and "compose" not in command[engine]:
            if found := _OVERRIDE.search("\0".join(command[at:])):
                raise HamipyError(f"the container's own {found['name']} would undo the slice's")
            return at + 1
        is_value = before.startswith("-") and "=" not in before and word not in ("compose", "exec")
        if not (word.startswith("-") or word == "container" or is_value):
            break
    raise HamipyError(f"only the client would be limited, and no container: {_MEND}")
