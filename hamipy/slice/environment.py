"""The variables that put a process in a slice, or on the simulated driver."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hamipy import paths
from hamipy.errors import HamipyError
from hamipy.slice.registry import leave_to_owner, list_slices, make_folder

POLICY = "GPU_CORE_UTILIZATION_POLICY"
_MIB = 1 << 20
_VISIBLE = "CUDA_VISIBLE_DEVICES"
# What decides a process's limits, how they are kept, and on which machine. The last two are
# HAMi-core's, which can be a slice's library.
_FIXED = re.compile(
    rf"CUDA_DEVICE_(MEMORY|SM)_.*|{POLICY}|CUDA_TASK_PRIORITY|RECORD_KERNEL_INTERVAL"
    "|HAMIPY_(DEPTH|DEVICES|OUTER.*|MEMORY_PATH|GRAPHICS_MEMORY|PARK|BUSY_DIR|SIM_STATE|JOB_UID)"
    "|NVIDIA_VISIBLE_DEVICES|CUDA_DISABLE_CONTROL|CUDA_OVERSUBSCRIBE"
)
# The loader splits its lists at these, expands `$`, and has no way to quote.
_UNLOADABLE = re.compile(r"[\s:;$]")


def home_of(environment: Mapping[str, str]) -> Path:
    named = environment.get("HAMIPY_HOME")
    return Path(named).absolute() if named else paths.home()


def _spell_size(size: int) -> str:
    return str(size) if size % _MIB else f"{size // _MIB}m"


def limit_variables(memory: Sequence[int], cores: Sequence[int], *, named: bool) -> dict[str, str]:
    """Limits by card, as the device plugins write them. Unless `named`, they hold for any card."""
    variables = {
        f"CUDA_DEVICE_MEMORY_LIMIT_{n}": _spell_size(size) for n, size in enumerate(memory) if size
    }
    if not named and any(memory):
        variables["CUDA_DEVICE_MEMORY_LIMIT"] = _spell_size(memory[0])
    if len(set(cores)) > 1:
        variables |= {f"CUDA_DEVICE_SM_LIMIT_{n}": str(cap or 100) for n, cap in enumerate(cores)}
    if any(cores):
        variables["CUDA_DEVICE_SM_LIMIT"] = str(cores[0] or 100)
    return variables


def loadable(path: Path) -> str:
    """A name for `path` that can stand in LD_PRELOAD or LD_LIBRARY_PATH."""
    if not _UNLOADABLE.search(str(path)):
        return str(path)
    import hashlib

    # Not in HAMIPY_HOME: whoever can change this link can run code as its user.
    folder = Path(f"/tmp/hamipy-links-{os.geteuid()}")
    with suppress(FileExistsError):
        folder.mkdir()
        folder.chmod(0o755)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o22:
        raise HamipyError(
            f"the loader cannot take the path {str(path)!r}, and {folder} is not yours alone: "
            "remove that folder, or use a path without blanks and colons"
        )
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    link = folder / f"{digest}-{_UNLOADABLE.sub('_', path.name)}"
    with suppress(FileExistsError):
        link.symlink_to(path)
    return str(link)


def prepend(entry: str, listed: str, separators: str = ":") -> str:
    return ":".join(dict.fromkeys([entry, *filter(None, re.split(f"[{separators}]", listed))]))


def add_variables(
    own: Mapping[str, str],
    added: Mapping[str, str],
    base: Mapping[str, str],
    uuids: Mapping[str, str],
) -> dict[str, str]:
    """A slice's `own` environment, with those of `added` that leave the slice as it is.

    The slice was made from `base`. `uuids` are the cards' by index.
    """
    merged = dict(own)
    for key, given in added.items():
        name, value = os.fsdecode(key), os.fsdecode(given)
        is_copied = value in (own.get(name), base.get(name), os.environ.get(name))
        if name == _VISIBLE and name in own:
            listed = {"", "-1", *own[name].split(",")}
            is_fewer = all({one, uuids.get(one)} & listed for one in value.split(","))
            is_fixed = is_copied or not is_fewer
        elif name == "CUDA_DEVICE_ORDER":  # It says which card an index means.
            is_fixed = any(map(str.isdigit, own.get(_VISIBLE, "").split(",")))
        else:
            is_fixed = bool(_FIXED.fullmatch(name.strip()))  # The library trims names too.
        if name in ("LD_PRELOAD", "LD_LIBRARY_PATH") and name in own:
            merged[name] = f"{own[name]}:{value}".rstrip(":")
        elif not is_fixed:
            merged[name] = value
        elif not is_copied:
            import logging

            logging.getLogger("hamipy").warning("hamipy: env= cannot change a slice's %r", name)
    return merged


def sim_environment(environment: Mapping[str, str] | None = None) -> dict[str, str]:
    """A copy of `environment` (default: ours) whose processes run on the simulated driver.

    Unless HAMIPY_SIM_STATE names a machine, they share the one in HAMIPY_HOME.
    """
    result = dict(os.environ if environment is None else environment)
    if "NVIDIA_VISIBLE_DEVICES" in result and not result.get("HAMIPY_SIM_STATE"):
        result["NVIDIA_VISIBLE_DEVICES"] = "all"  # a list of real cards would deny these
    state = result.get("HAMIPY_SIM_STATE") or _shared_machine(result)
    result["HAMIPY_SIM_STATE"] = os.path.abspath(state)
    result.setdefault("HAMIPY_BUSY_DIR", os.path.dirname(result["HAMIPY_SIM_STATE"]))
    result.setdefault("HAMIPY_MEMORY_PATH", "api")  # the simulator has no kernel driver
    search = result.get("LD_LIBRARY_PATH", "")
    result["LD_LIBRARY_PATH"] = prepend(loadable(paths.sim_dir()), search)
    return result


def _shared_machine(environment: Mapping[str, str]) -> Path:
    import fcntl
    import tempfile

    from hamipy.sim import ProcessSettings, Settings, Simulator, SimulatorError

    folder = make_folder(home_of(environment), "sim")
    state, note = folder / "sim.state", folder / "settings"
    # Only the machine's settings go into its file: one run's switches must not outlive it.
    names = ["cards", *(Settings.__annotations__.keys() - ProcessSettings.__annotations__.keys())]
    values = {name: environment.get(f"HAMIPY_SIM_{name.upper()}") for name in sorted(names)}
    settings = {name: value for name, value in values.items() if value}
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with suppress(OSError, SimulatorError):  # missing, or from another version
            machine = Simulator.attach(state)
            if not settings or note.read_text() == repr(settings):
                return state
            # A slice holds its cards even while none of its processes has loaded the driver.
            if any(process.alive for process in machine.truth().processes) or any(
                run.simulator == os.path.abspath(state)
                for run in list_slices(folder.parent, clean=False)
            ):
                raise HamipyError(
                    f"the simulated machine {state} is in use with other settings: end its runs "
                    "and jobs, unset the HAMIPY_SIM_* variables, or name a new file in "
                    "HAMIPY_SIM_STATE"
                )
        with tempfile.TemporaryDirectory(dir=folder) as draft:
            Simulator(draft, **settings).path.replace(state)  # type: ignore[arg-type]
        leave_to_owner(state)
        note.unlink(missing_ok=True)
        with note.open("x") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(repr(settings))
    except (ValueError, SimulatorError) as error:
        raise HamipyError(f"cannot make the simulated machine: {error}") from error
    finally:
        os.close(lock)
    return state
