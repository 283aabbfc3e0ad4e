"""Finding the usual mistakes in a slice's set-up. It only reads; the probe puts limits to test."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

from hamipy import paths
from hamipy._native import lib
from hamipy.install.faults import file_fault, library_fault, preload_entries
from hamipy.install.files import version_in
from hamipy.nvml import CardInfo, NvmlError, list_cards, loaded_enforcer, split_instances
from hamipy.slice import (
    CacheError,
    LimitError,
    Modes,
    SliceConfig,
    Snapshot,
    read_cache,
)
from hamipy.slice.config import MAX_CARDS, enclosing_slices
from hamipy.slice.environment import POLICY
from hamipy.slice.launch import is_our_library
from hamipy.views.gather import view_slice
from hamipy.views.model import CardView
from hamipy.views.terms import mode_note, started_off_note
from hamipy.views.text import MIB, SMALLEST_CONTEXT, count, size, wrap

_SYSTEM_PRELOAD = Path("/etc/ld.so.preload")
_LARGE_CONTEXT = 640 * MIB
_FIRST_TO_PARK = 12080
"""The CUDA version of driver 570."""
_CACHE_SIZE = 64 << 10
_CACHE = "CUDA_DEVICE_MEMORY_SHARED_CACHE"
_MEMORY = "CUDA_DEVICE_MEMORY_LIMIT"
_PATH = "HAMIPY_MEMORY_PATH"
_VARIABLES = (
    _MEMORY,
    "CUDA_DEVICE_SM_LIMIT",
    _CACHE,
    POLICY,
    _PATH,
    "HAMIPY_GRAPHICS_MEMORY",
    "HAMIPY_PARK",
)
_CONTROL_DEVICE = "/dev/nvidiactl"
_FALLBACK = (
    "the fallback (api), which charges by estimate at CUDA calls, so memory that no call "
    "announces can pass the limit"
)


class Finding(NamedTuple):
    level: Literal["ok", "warn", "FAIL"]
    topic: str
    text: str
    mend: str = ""


def _driver(cards: Sequence[CardInfo]) -> Iterator[Finding]:
    if not cards:
        yield Finding("FAIL", "driver", "NVML lists no card.", "Give the container a GPU.")
        return
    kind = "Simulated driver" if cards[0].simulated else "Driver"
    yield Finding("ok", "driver", f"{kind} {cards[0].driver_version}, {count(len(cards), 'card')}.")
    major = (cards[0].cuda_version or 0) // 1000
    with suppress(metadata.PackageNotFoundError, ValueError):
        version = metadata.version("cuda-bindings")
        if 0 < major < int(version.partition(".")[0]):
            text = f"cuda-bindings {version} is newer than this CUDA {major} driver supports."
            mend = f"pip install 'cuda-bindings=={major}.*', or upgrade the driver."
            yield Finding("FAIL", "bindings", text, mend if major >= 12 else "Upgrade the driver.")
        elif major:
            yield Finding("ok", "bindings", f"cuda-bindings {version} suits the driver.")


def _preloads(environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for entry in re.findall(r"[^ \t\n:]+", environment.get("LD_PRELOAD", "")):
        yield "LD_PRELOAD", entry
    with suppress(OSError):
        yield from ((str(_SYSTEM_PRELOAD), entry) for entry in preload_entries(_SYSTEM_PRELOAD))


def _why_unloaded(entry: str) -> str:
    if "/" in entry and (fault := library_fault(Path(entry))):
        return fault
    try:
        ctypes.CDLL(entry)
    except OSError as error:
        return f"cannot be loaded ({error})"
    return "was not loaded when this process started"


def _unloaded(environment: Mapping[str, str]) -> Iterator[Finding]:
    try:
        maps = Path("/proc/self/maps").read_text(errors="replace")
    except OSError:
        return
    for source, entry in _preloads(environment):
        name = os.path.realpath(entry) if "/" in entry else f"/{entry}"
        if name not in maps and "$" not in entry:
            text = f"{source} names {entry!r}, which {_why_unloaded(entry)}."
            yield Finding("FAIL", "preload", text, _mend_for(source))


def _mend_for(source: str) -> str:
    if source == "LD_PRELOAD":
        return f"Correct the path or mount the library there. Ours is {paths.library()}"
    return "On the node, run `hamipy install`, and then restart this pod."


def _no_enforcer(environment: Mapping[str, str]) -> Finding:
    text = "No enforcer is loaded, so no limit holds."
    mend = f"Set LD_PRELOAD={paths.library()}, or name it in {_SYSTEM_PRELOAD}."
    libraries = [(source, Path(e)) for source, e in _preloads(environment) if "libvgpu" in e]
    if "CUDA_DISABLE_CONTROL" in environment:
        mend = "Take CUDA_DISABLE_CONTROL out of the pod: the plugin omits the preload for it."
    elif os.path.lexists(_SYSTEM_PRELOAD) and (fault := file_fault(_SYSTEM_PRELOAD)):
        text, mend = f"{text} {_SYSTEM_PRELOAD} {fault}.", _mend_for(str(_SYSTEM_PRELOAD))
    elif libraries and (fault := library_fault(libraries[0][1])):
        text, mend = f"{text} {libraries[0][1]} {fault}.", _mend_for(libraries[0][0])
    return Finding("FAIL", "preload", text, mend)


def _preload(environment: Mapping[str, str], wanted: bool) -> Iterator[Finding]:
    yield from _unloaded(environment)
    if not (enforcer := loaded_enforcer()):
        yield from [_no_enforcer(environment)] * wanted
    elif _is_ours(enforcer):
        version = version_in(Path(enforcer).read_bytes())
        yield Finding("ok", "preload", f"hamipy's library is loaded: {enforcer}, version {version}")
        if fault := file_fault(Path(enforcer)):
            text = f"{enforcer} {fault}: other users' processes have no limit."
            yield Finding("warn", "preload", text, "Make it readable by all.")
    else:
        yield Finding("ok", "preload", f"An enforcer other than hamipy's is loaded: {enforcer}")


def judge_modes(modes: Modes, started_off: int) -> Iterator[Finding]:
    if note := mode_note(modes):
        mend = "The operator chooses the mode; `hamipy report` shows what enforce would do."
        yield Finding("warn", "mode", note, mend)
    if started_off and set(modes) != {"off"}:
        yield Finding("FAIL", "mode", started_off_note(started_off, modes), "Restart them.")


def _is_ours(library: str) -> bool:
    with suppress(OSError):
        return is_our_library(library)
    return False


def _spelling(environment: Mapping[str, str], cards: Sequence[CardInfo]) -> Iterator[Finding]:
    foreign = (enforcer := loaded_enforcer()) and not _is_ours(enforcer)
    for name, value in environment.items():
        stem = re.sub(r"_[0-9]{1,4}$", "", name)
        number = name[len(stem) + 1 :]
        if stem not in _VARIABLES:
            for near in get_close_matches(stem.upper().strip(), _VARIABLES, 1, 0.88):
                yield Finding("FAIL", "limits", f"Nothing reads {name}.", f"Did you mean {near}?")
        elif number and cards and int(number) >= len(cards):
            text = f"{name} is for a card that is not here."
            yield Finding("warn", "limits", text, "The first card is _0.")
        elif stem == _MEMORY and foreign and not re.fullmatch(r"(0|[1-9]\d*)?[kmgKMG]?", value):
            text = f"HAMi-core would misread {name}={value!r}."
            yield Finding("warn", "limits", text, "Write a whole number and m, as in 2000m.")


def judge_memory(card: CardView) -> Finding:
    where, limit = f"Card {card.info.index}", card.limit
    # With one process in the slice, its contexts' charge is a measure of what a context takes here.
    known = card.by_kind.context if card.by_kind and len(card.processes) == 1 else 0
    refused = [f.cost for f in card.failures if "Ctx" in f.call and f.cost > limit]
    if not limit:
        mend = f"Set {_MEMORY}, unless the card is this slice's alone."
        return Finding("warn", "limits", f"{where} has no memory limit.", mend)
    if limit < SMALLEST_CONTEXT or refused:
        unit = f"A number alone is bytes: did you mean {limit}m?" if limit < MIB else ""
        text = f"{where}: {size(limit)} is smaller than a CUDA context, so nothing can start."
        least = size(max(refused, default=_LARGE_CONTEXT))
        return Finding("FAIL", "limits", text, unit or f"Ask for {least} more than the data takes.")
    if limit < _LARGE_CONTEXT and not known:
        text = f"{where}: {size(limit)} may be smaller than a CUDA context, which counts too."
        mend = "Allow 250 to 600 MiB for each process; `hamipy run --report` measures it."
        return Finding("warn", "limits", text, mend)
    if card.info.total and limit > card.info.total:
        text = f"{where} has {size(card.info.total)}, so a limit of {size(limit)} never binds."
        return Finding("warn", "limits", text, "Lower it: nothing is swapped to host memory.")
    cap = f"{card.cores}% of its time" if card.cores else "no core cap"
    return Finding("ok", "limits", f"{where}: {size(limit)}, {cap}.")


def _cards(
    environment: Mapping[str, str], configs: Sequence[SliceConfig], cards: Sequence[CardInfo]
) -> Iterator[Finding]:
    # A MIG instance is listed in place of its card.
    parts = split_instances(cards)
    for config in (config for config in configs if config.by_plugin):
        others = [card for card in parts if not config.admits(card.uuid)]
        if others and len(others) == len(parts):
            text = "NVIDIA_VISIBLE_DEVICES lists none of the cards here, so each is refused."
            mend = "Leave the variable as the device plugin set it, or unset it."
            yield Finding("FAIL", "cards", text, mend)
            continue
        for card in others:
            text = f"Card {card.index} is visible, but was not given to this pod"
            mend = "Run the pod unprivileged, or set CUDA_VISIBLE_DEVICES=$NVIDIA_VISIBLE_DEVICES."
            if _enforced_by_us():
                yield Finding("warn", "cards", f"{text}: it is refused.", mend)
            else:
                yield Finding("FAIL", "cards", f"{text}, and nothing here refuses it.", mend)
    chosen = environment.get("CUDA_VISIBLE_DEVICES")
    shown = len(cards) if chosen is None else min(len(chosen.split(",")), len(cards))
    if shown > MAX_CARDS:
        text = f"CUDA shows {shown} cards, and a slice can use {MAX_CARDS}, so cuInit fails."
        yield Finding("FAIL", "cards", text, f"Name at most {MAX_CARDS} in CUDA_VISIBLE_DEVICES.")


def _enforced_by_us() -> bool:
    enforcer = loaded_enforcer()
    return enforcer is not None and _is_ours(enforcer)


def _without_kernel_driver(simulated: bool) -> str:
    """Why the kernel path cannot work here, if that shows without making a context."""
    if simulated:
        return "the simulator has no kernel driver"
    try:
        os.close(os.open(_CONTROL_DEVICE, os.O_RDONLY))
    except OSError as error:
        return f"{_CONTROL_DEVICE} cannot be opened ({error.strerror})"
    return ""


def _memory_path(config: SliceConfig, views: Sequence[CardView], simulated: bool) -> Finding:
    lack = _without_kernel_driver(simulated)
    margin = "Leave room for it on the card; `hamipy probe` shows what escapes."
    if config.memory_path == "api":
        return Finding("ok", "memory", f"{_PATH}=api chooses {_FALLBACK}.")
    if lack and config.memory_path == "kernel":
        return Finding("FAIL", "memory", f"{_PATH}=kernel, but {lack}.", f"Set {_PATH}=auto.")
    if lack:
        text = f"A process here gets {_FALLBACK}: {lack}."
        return (
            Finding("ok", "memory", text) if simulated else Finding("warn", "memory", text, margin)
        )
    fallen = {one.pid for view in views for one in view.processes if one.memory_path == "api"}
    if fallen:
        text = f"Pid {min(fallen)} is on {_FALLBACK}. Unless it chose that, its log says why."
        return Finding("warn", "memory", text, margin)
    text = "Memory is charged exactly, at the kernel driver (kernel)"
    tested = config.memory_path or any(view.memory_path for view in views)
    return Finding("ok", "memory", text + ("." if tested else ", if the self-test passes."))


def judge_parking(
    info: CardInfo, parkable: bool, path: str | None = None, needed: int = 0
) -> Finding:
    """`needed` is the host memory that a slice around this very process could need."""
    lack = ""
    if (info.cuda_version or 0) < _FIRST_TO_PARK:
        lack, mend = "this driver lacks the checkpoint calls", "Upgrade it to 570 or later."
    elif info.free is None:
        lack, mend = "NVML does not tell this card's free memory", "Use another card."
    elif path == "api" and not info.simulated:
        lack, mend = (
            "memory is charged on the fallback",
            f"Unset {_PATH}, or see the program's log.",
        )
    if lack:
        text = f"Parking does not work here: {lack}."
        return (
            Finding("warn", "parking", text, mend) if parkable else Finding("ok", "parking", text)
        )
    if not parkable:
        return Finding("ok", "parking", "Parking works here for a slice with HAMIPY_PARK=on.")
    if needed > (room := lib.hs_host_room(b"")):
        text = f"Parking all {size(needed)} would be refused: {size(room)} of host memory are left."
        return Finding("warn", "parking", text, "Add the GPU memory to the pod's memory limit.")
    return Finding("ok", "parking", "Parking works here, and this slice has opted in.")


def _policy(
    environment: Mapping[str, str], config: SliceConfig, cards: Sequence[CardView]
) -> Iterator[Finding]:
    states, mend = {card.throttle for card in cards}, f"Set {POLICY}=force."
    written = environment.get(POLICY, "").strip()
    if "paused" in states:
        text = "Launches are paused for a slice of higher priority."
        yield Finding("warn", "policy", text, "If that lasts, see that the node's monitor runs.")
    if not any(card.cores and (card.modes or Modes()).cores == "enforce" for card in cards):
        return
    if config.policy == "disable":
        yield Finding("FAIL", "policy", f"{POLICY}=disable turns the core cap off.", mend)
    elif config.policy == "force":
        yield Finding("ok", "policy", "The core cap always applies.")
    elif written.lower() not in ("", "default"):
        text = f"{POLICY}={written!r} is not known, and counts as default."
        yield Finding("warn", "policy", text, "Write force, disable or default.")
    elif "cap lifted" in states:
        text = "The node's monitor has turned the core cap off, since the card has no rival."
        yield Finding("warn", "policy", text, f"For a cap that always holds: {mend}")
    else:
        yield Finding("ok", "policy", "The core cap applies, unless a node's monitor lifts it.")


def _cache_fault(cache: Path) -> str:
    if os.path.lexists(cache):
        if cache.is_symlink() or not cache.is_file():
            return "is not a regular file"
        return "" if os.access(cache, os.R_OK | os.W_OK) else "cannot be written by this user"
    folder = next(parent for parent in cache.absolute().parents if os.path.lexists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        return f"cannot be made, since {folder} is not a folder that this user can write"
    disk = os.statvfs(folder)
    full = disk.f_blocks and disk.f_bavail * disk.f_frsize < _CACHE_SIZE
    return f"cannot be made, since {folder} has under {size(_CACHE_SIZE)} free" if full else ""


def _cache(config: SliceConfig) -> Finding:
    snapshot: Snapshot | None = None
    if fault := _cache_fault(config.cache):
        mend = f"Point {_CACHE} at a writable file, or mount a writable volume there."
        return Finding("FAIL", "cache", f"{config.cache} {fault}.", mend)
    if config.cache.exists() and config.cache.stat().st_size:
        try:
            snapshot = read_cache(config.cache)
        except CacheError as error:
            mend = f"Delete it while nothing uses the GPU, or point {_CACHE} elsewhere."
            return Finding("FAIL", "cache", f"The library {error}.", mend)
    state = f"in the layout {snapshot.format}" if snapshot else "made at first use"
    return Finding("ok", "cache", f"{config.cache}, {state}.")


def examine(environment: Mapping[str, str]) -> Iterator[Finding]:
    cards: list[CardInfo] = []
    try:
        cards = list_cards(environment)
        yield from _driver(cards)
    except NvmlError as error:
        mend = "Give the container a GPU (--gpus, or a GPU resource). With none, try --sim."
        yield Finding("FAIL", "driver", f"NVML does not start: {error}.", mend)
    yield from _spelling(environment, cards)
    try:
        configs = enclosing_slices(environment)
    except LimitError as error:
        yield from _preload(environment, wanted=True)
        yield Finding("FAIL", "limits", f"{error}.", "Correct it: until then cuInit fails.")
        return
    yield from _preload(environment, wanted=bool(configs))
    if not configs:
        mend = "In a pod, request GPU memory. On a host, use `hamipy run --memory SIZE -- ...`."
        yield Finding("warn", "limits", "No limit is set: this is not a slice.", mend)
        return
    view = view_slice(environment) if cards else None
    views = view.cards if view else []
    yield from map(judge_memory, views)
    if view and views and _enforced_by_us():
        yield from judge_modes(views[0].modes or Modes(), view.started_off)
    yield from _cards(environment, configs, cards)
    if cards and _enforced_by_us():
        yield _memory_path(configs[0], views, cards[0].simulated)
        needed = sum((card.total or 0) - card.parked for card in views)
        path = configs[0].memory_path or next((card.memory_path for card in views), None)
        yield judge_parking(split_instances(cards)[0], configs[0].parkable, path, needed)
    yield from map(_cache, configs)
    yield from _policy(environment, configs[0], views)


def render_findings(findings: Sequence[Finding]) -> str:
    lines = []
    for level, topic, text, mend in findings:
        lines.append(wrap(text, " " * 16, f"{level:<6}{topic:<10}"))
        lines += [wrap(f"Mend: {mend}", " " * 16)] if mend else []
    failed, warned = (sum(f.level == level for f in findings) for level in ("FAIL", "warn"))
    tally = f"{count(failed, 'mistake')}, {count(warned, 'warning')}."
    advice = "" if failed else " `hamipy probe` puts the limits to the test."
    return "\n".join([*lines, "", tally + advice])
