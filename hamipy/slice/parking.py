"""Ordering a slice to park or to wake, and watching its processes carry that out."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from hamipy._native import lib
from hamipy.errors import HamipyError
from hamipy.slice.cache import CacheFile
from hamipy.slice.config import owned
from hamipy.slice.model import Snapshot

TIMEOUT = 300.0
MOVING = ("preparing", "ready", "leaving", "returning")
_ANSWER = 8.0
"""Seconds in which a slice agrees or refuses, unless all of its processes are stopped."""
_STEPS = {
    "preparing": "finishing work",
    "ready": "waiting for the others",
    "leaving": "copying to host memory",
    "waiting": "waiting for room on the card",
    "returning": "copying to the card",
}
Progress = Callable[[str], None]


class ParkError(HamipyError):
    """A slice cannot be parked or woken."""


def obstacle(snapshot: Snapshot) -> str:
    """Why the slice cannot be parked, as far as its file shows; or empty."""
    if snapshot.format != "hamipy":
        return "it is under HAMi-core, which cannot park"
    for one in snapshot.processes:
        if one.started_off:
            return f"process {one.pid} began in the mode off"
        if one.uses and not one.stage:
            return f"process {one.pid} has not opted in: start it with HAMIPY_PARK=on"
        if one.stage == "lost":
            return f"process {one.pid} has lost its GPU memory: restart it"
    return "" if any(one.uses for one in snapshot.processes) else "it holds no GPU memory"


def give_order(file: CacheFile, snapshot: Snapshot, verb: int = lib.HS_PARK) -> int:
    """Gives the order's serial number."""
    serial: int = (snapshot.parking.order // lib.HS_ROUND + 1) * lib.HS_ROUND % 2**32
    file.order_parking(serial + verb)
    return serial


def _opened(cache: str | Path | CacheFile) -> AbstractContextManager[CacheFile]:
    if isinstance(cache, CacheFile):
        return nullcontext(cache)
    return owned(CacheFile(cache, write=True))


def _standing(snapshot: Snapshot) -> str:
    stages = [one.stage for one in snapshot.processes if one.uses]
    parked = sum(card.parked for card in snapshot.cards)
    whole = parked + sum(card.used for card in snapshot.cards)
    steps = (f"; {stages.count(stage)} {text}" for stage, text in _STEPS.items() if stage in stages)
    done = f"{stages.count('parked')} of {len(stages)} processes parked"
    return f"{done}, with {parked >> 20} of {whole >> 20} MiB{''.join(steps)}"


def _watch(file: CacheFile, timeout: float, progress: Progress | None) -> Iterator[Snapshot]:
    began, due = time.monotonic(), 0.05
    while True:
        yield (snapshot := file.read())
        waited = time.monotonic() - began
        if waited > timeout:
            raise ParkError(
                f"it is not done after {timeout:g} s, and goes on: {_standing(snapshot)}"
            )
        if progress and waited > due:
            progress(f"{waited:3.0f} s: {_standing(snapshot)}")
            due = waited + (1 if waited < 10 else 10)
        time.sleep(0.01)


def park(
    cache: str | Path | CacheFile, *, timeout: float = TIMEOUT, progress: Progress | None = None
) -> Snapshot:
    """Move the GPU memory of all of a slice's processes to the host, or of none.

    Gives the slice as it stands then; if it has called CUDA since, it is awake again. Raises
    ParkError with the cause. `progress` is given a line now and then. It is experimental.
    """
    with _opened(cache) as file:
        if reason := obstacle(snapshot := file.read()):
            raise ParkError(f"cannot park the slice: {reason}")
        # With nothing to move, the order only ends a `resume` that still waits.
        first = lib.HS_PARK if any(card.used for card in snapshot.cards) else lib.HS_AGREED
        serial, began = give_order(file, snapshot, first), time.monotonic()
        for snapshot in _watch(file, timeout, progress):
            verb = snapshot.parking.order - serial
            if verb not in (lib.HS_PARK, lib.HS_AGREED, lib.HS_WAKE):
                time.sleep(0.01)  # the reason is written just after
                reason = "".join(filter(str.isprintable, file.read().parking.refusal))
                raise ParkError(f"cannot park the slice: {reason or 'another order came'}")
            is_moving = any(one.stage in MOVING for one in snapshot.processes)
            if not is_moving and (verb != lib.HS_PARK or not any(c.used for c in snapshot.cards)):
                break
            if verb == lib.HS_PARK and time.monotonic() > began + _ANSWER:
                file.order_parking(serial + lib.HS_REFUSED)
                raise ParkError("cannot park the slice: no process answers; they may be stopped")
    return snapshot


def resume(
    cache: str | Path | CacheFile, *, timeout: float = TIMEOUT, progress: Progress | None = None
) -> Snapshot:
    """Wake a parked slice now, or as soon as the card has room. Otherwise it is like `park`."""
    with _opened(cache) as file:
        give_order(file, file.read(), lib.HS_WAKE)
        for snapshot in _watch(file, timeout, progress):
            stages = {one.stage for one in snapshot.processes}
            if "lost" in stages:
                raise ParkError(f"cannot wake the slice: {obstacle(snapshot)}")
            if stages <= {None, "awake"}:
                break
            if snapshot.parking.order % lib.HS_ROUND != lib.HS_WAKE:
                raise ParkError("the slice was ordered to park again before it had woken")
    return snapshot
