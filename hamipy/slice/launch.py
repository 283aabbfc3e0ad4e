"""Starting commands in a slice of their own."""

from __future__ import annotations

import os
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hamipy import paths
from hamipy.errors import HamipyError
from hamipy.nvml import CardInfo, NvmlError, find_card, list_cards, split_instances
from hamipy.slice import container, parking
from hamipy.slice.cache import CacheFile, read_cache
from hamipy.slice.config import (
    MAX_CARDS,
    LimitError,
    SliceConfig,
    enclosing_slices,
    nest_environment,
    parse_cores,
    parse_size,
    prepare_cache,
)
from hamipy.slice.environment import (
    POLICY,
    add_variables,
    home_of,
    limit_variables,
    loadable,
    prepend,
    sim_environment,
)
from hamipy.slice.model import Modes, Snapshot
from hamipy.slice.modes import is_inside_slice, parse_modes, refuse_loosening
from hamipy.slice.registry import CACHE_NAME, Registration, SliceInfo, list_slices
from hamipy.slice.usage import Usage, measure

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["Slice", "SliceInfo", "is_our_library", "list_slices", "sim_environment"]

Limit = int | str | Sequence[int | str]
Command = Sequence[str | os.PathLike[str]]

_OUR_LIBRARY = paths.library()
_WHOLE_UUID = re.compile(r"(GPU|MIG)-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Slice:
    """A new slice, inside the present one if there is one. It lasts until `close`.

    `memory` (bytes, or text such as "2000m") and `cores` hold on each card, and 0 is no limit; a
    sequence gives one value for each of `devices`. `devices` are NVML indices or UUIDs: none named
    means every card, and `["none"]` no card. A `cache` of your own is kept afterwards. `library` is
    the enforcer to preload. `environment` (default: ours) is what `env` starts from. `mode` is as
    `hamipy run --mode` takes it, and leaves the enclosing slices in theirs. A `parkable` one opts
    in to parking.
    """

    def __init__(
        self,
        memory: Limit = 0,
        cores: Limit = 0,
        devices: Sequence[int | str] = (),
        cache: str | os.PathLike[str] | None = None,
        library: str | os.PathLike[str] | None = _OUR_LIBRARY,
        environment: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
        mode: str | None = None,
        parkable: bool = False,
    ) -> None:
        base = os.environ if environment is None else environment
        modes = {} if mode is None else parse_modes(mode)
        if cache:
            refuse_loosening(modes, base)
        devices = [devices] if isinstance(devices, str) else devices
        outer = enclosing_slices(base)
        self._base, self._library = dict(base), library
        self.cards = cards_needed(devices, base)
        """Every card of the machine, as it stood at the start."""
        self._simulated = self.cards[0].simulated if self.cards else "HAMIPY_SIM_STATE" in base
        uuids = _choose(devices, split_instances(self.cards), outer)
        # With no card named, `_N` counts NVML's cards, those out of reach too.
        count = len(uuids) if devices else max(len(self.cards), len(uuids), 1)
        sizes = _by_card(memory, parse_size, count, named=bool(devices))
        caps = _by_card(cores, parse_cores, count, named=bool(devices))

        self.env = nest_environment(base) | limit_variables(sizes, caps, named=bool(devices))
        """The whole environment of a process in the slice."""
        self.env[POLICY] = _policy(base, outer)
        if parkable:
            self.env["HAMIPY_PARK"] = "on"
        if devices:
            self.env["CUDA_VISIBLE_DEVICES"] = ",".join(uuids)
            self.env["HAMIPY_DEVICES"] = ",".join(uuids) or "none"
        if library is not None:
            self.env["LD_PRELOAD"] = prepend(_preload(library), base.get("LD_PRELOAD", ""), ": ")

        home = home_of(base)
        self._registration = Registration(home)
        self.folder = self._registration.folder
        self.cache = Path(cache).absolute() if cache else self.folder / CACHE_NAME
        self.env["CUDA_DEVICE_MEMORY_SHARED_CACHE"] = str(self.cache)
        self.info = SliceInfo(
            id=self._registration.id,
            cache=self.cache,
            cards=uuids,
            memory=sizes[: len(uuids)],
            cores=caps[: len(uuids)],
            labels=dict(labels or {}),
            outer=outer[0].cache if outer else None,
            simulator=base.get("HAMIPY_SIM_STATE", ""),
            pid=os.getpid(),
            uid=os.geteuid(),
            started=time.time(),
        )
        try:
            if library is not None and is_our_library(library):
                prepare_cache(self.env, [card.uuid for card in self.cards])
                # An earlier run's `off` must not outlast that run.
                if cache and not read_cache(self.cache).processes and not is_inside_slice(base):
                    modes = dict.fromkeys(Modes._fields) | modes
                if modes:
                    with CacheFile(self.cache, write=True) as file:
                        file.choose_modes(modes)
            self._registration.publish(self.info)
            list_slices(home)  # clears away the dead
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Clean up. Processes that are still running are not stopped, and stay limited."""
        self._registration.close()

    def has_room(self) -> bool:
        """False once a queue has taken back the room that it gave to this slice."""
        return True

    def read(self) -> Snapshot:
        """The slice as it stands."""
        return read_cache(self.cache)

    def usage(self) -> Usage:
        """What the slice has used since its cache file was made."""
        seconds = time.time() - self.info.started
        return measure(self.read(), split_instances(self.cards), seconds, self._simulated)

    def park(self, *, timeout: float = parking.TIMEOUT) -> Snapshot:
        """Move its GPU memory to the host until it next calls CUDA. Raises ParkError."""
        return parking.park(self.cache, timeout=timeout)

    def resume(self, *, timeout: float = parking.TIMEOUT) -> Snapshot:
        """Wake it now, or as soon as the card has room. Raises ParkError."""
        return parking.resume(self.cache, timeout=timeout)

    def keep_failures(self) -> None:
        """If an allocation has failed, keep the file for `hamipy why`, in place of the last."""
        with suppress(HamipyError, OSError):
            if self.read().failures:
                self._registration.keep(simulated=self._simulated)

    def container_arguments(self) -> list[str]:
        """The options of `docker run` that put a container in this slice."""
        if self._library is None:
            return []
        self.cache.touch()  # a foreign library has not made it yet
        return container.arguments(self.env, Path(self._library).absolute(), self.cache)

    def prepare(self, command: Command) -> tuple[list[str], dict[str, str]]:
        """The arguments and the environment that run `command` in the slice.

        For `docker run` or `podman run` it is the container that is put there, not the client.
        """
        words = [os.fspath(word) for word in command]
        if (at := container.options_position(words)) is None:
            return words, self.env
        return [*words[:at], *self.container_arguments(), *words[at:]], self._base

    def popen(
        self, command: Command, *, env: Mapping[str, str] | None = None, **options: Any
    ) -> subprocess.Popen[Any]:
        """`subprocess.Popen` in the slice. `env` adds variables, and never changes a limit.

        The slice's own variables outrank it, and its libraries load first. CUDA_VISIBLE_DEVICES can
        hide some of the slice's cards, and cannot add one.
        """
        if isinstance(command, str | os.PathLike):
            command = ["/bin/sh", "-c", command] if options.pop("shell", False) else [command]
        words, own = self.prepare(command)
        uuids = {str(card.index): card.uuid for card in self.cards}
        merged = add_variables(own, env or {}, self._base, uuids)
        return subprocess.Popen(words, env=merged, **options)


def without_cards(base: Mapping[str, str], cache: Path) -> dict[str, str]:
    """As `Slice(devices=["none"]).env`, but `cache` is made only if a process asks for a card."""
    return nest_environment(base) | {
        "CUDA_VISIBLE_DEVICES": "",
        "HAMIPY_DEVICES": "none",
        "LD_PRELOAD": prepend(_preload(_OUR_LIBRARY), base.get("LD_PRELOAD", ""), ": "),
        "CUDA_DEVICE_MEMORY_SHARED_CACHE": str(cache),
    }


def is_our_library(library: str | os.PathLike[str]) -> bool:
    """True of libhamipy.so under any name."""
    path = Path(library)
    return path == _OUR_LIBRARY or b"HAMIPY_DEVICES" in path.read_bytes()


def _policy(environment: Mapping[str, str], outer: Sequence[SliceConfig]) -> str:
    """A policy that came with an enclosing slice is that slice's, and not the user's wish."""
    inherited = outer and environment.get(POLICY, "").lower() != "force"
    return "force" if inherited else environment.get(POLICY) or "force"


def _preload(library: str | os.PathLike[str]) -> str:
    path = Path(library).absolute()
    # The loader only warns of a preload that it cannot use, and runs the program unlimited.
    with suppress(OSError), path.open("rb") as file:
        if file.read(4) == b"\x7fELF":
            return loadable(path)
    raise HamipyError(f"cannot preload {str(path)!r}: it is missing, or is not a shared library")


def cards_needed(devices: Sequence[int | str], environment: Mapping[str, str]) -> list[CardInfo]:
    try:
        return list_cards(environment)
    except NvmlError as error:
        if all(name == "none" or _WHOLE_UUID.fullmatch(str(name)) for name in devices):
            return []
        raise NvmlError(f"cannot look the cards up: {error}") from error


def _choose(
    devices: Sequence[int | str], cards: Sequence[CardInfo], outer: Sequence[SliceConfig]
) -> tuple[str, ...]:
    def reachable(uuid: str) -> bool:
        return all(config.admits(uuid) for config in outer)

    if not devices:
        return tuple(card.uuid for card in cards if reachable(card.uuid))
    if list(devices) == ["none"]:
        return ()
    if len(devices) > MAX_CARDS:
        raise LimitError(f"{len(devices)} cards are named: a slice can have at most {MAX_CARDS}")
    uuids = tuple(find_card(name, cards).uuid if cards else str(name) for name in devices)
    for name, uuid in zip(devices, uuids, strict=True):
        if uuids.count(uuid) > 1:
            raise LimitError(f"card {name} is named twice")
        if not reachable(uuid):
            raise LimitError(f"card {name} is not one of the enclosing slice's cards")
    return uuids


def _by_card(limit: Limit, parse: Any, count: int, *, named: bool) -> tuple[int, ...]:
    if isinstance(limit, int | float | str):
        return (parse(str(limit)),) * count
    if not named or len(limit) != count:
        raise LimitError(f"{len(limit)} limits were given for {count if named else 0} named cards")
    return tuple(parse(str(value)) for value in limit)
