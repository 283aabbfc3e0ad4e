"""A slice for each of xdist's workers."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import pytest

from hamipy.errors import HamipyError
from hamipy.nvml import CardInfo, NvmlError, find_card, list_cards, split_instances
from hamipy.slice import CacheError, SliceConfig, parse_cores, parse_size, read_cache
from hamipy.slice.config import enclosing_slices
from hamipy.slice.launch import Slice, sim_environment
from hamipy.views.text import MIB, SMALLEST_CONTEXT, count, size

_OPTION = "--hamipy-worker-memory"


def _left_in(outer: SliceConfig, card: CardInfo) -> int | None:
    """None if it has no limit there. The file has the last word, once there is one."""
    limit, used = outer.limits_for(card.uuid, card.index)[0], 0
    with suppress(CacheError):
        for entry in read_cache(outer.cache).cards:
            if entry.uuid == card.uuid:
                limit, used = entry.limit, entry.used
    return max(limit - used, 0) if limit else None


def _room(environment: Mapping[str, str]) -> tuple[int, str]:
    """The least that is free on any card that the workers can use, and where that is."""
    outer = enclosing_slices(environment)
    cards = split_instances(list_cards(environment))
    cards = [card for card in cards if all(config.admits(card.uuid) for config in outer)]
    if chosen := environment.get("CUDA_VISIBLE_DEVICES"):
        with suppress(NvmlError):  # then any of them may be meant
            cards = [find_card(name, cards) for name in chosen.split(",")]
    rooms = [(card.free, f"card {card.index}") for card in cards]
    rooms += [(_left_in(one, card), "the enclosing slice") for one in outer for card in cards]
    if not (known := [(room, where) for room, where in rooms if room is not None]):
        raise NvmlError("NVML finds no GPU, or cannot tell its free memory")
    return min(known)


class Workers:
    """A worker that xdist replaces keeps its specification, and so its slice."""

    def __init__(self, memory: str | None, cores: str | None, *, sim: bool) -> None:
        self._sim, self._slices = sim, ExitStack()
        try:
            self._memory = None if memory == "auto" else parse_size(memory or "0", _OPTION)
            self._cores = parse_cores(cores or "0", "--hamipy-worker-cores")
        except HamipyError as error:
            raise pytest.UsageError(str(error)) from error
        if self._memory and self._memory < SMALLEST_CONTEXT:
            raise pytest.UsageError(
                f"{_OPTION}: no CUDA context fits in {size(self._memory)}; write a size like 2000m"
            )

    def _share(self, workers: int, environment: Mapping[str, str]) -> int:
        room, where = _room(environment)
        each = self._memory
        if each is None:
            each = max(room // workers // MIB * MIB, SMALLEST_CONTEXT)
        if each * workers > room:
            raise HamipyError(
                f"{count(workers, 'slice')} of {size(each)} cannot fit in the {size(room)} that "
                f"{where} has free: use fewer workers, or a smaller {_OPTION}"
            )
        return each

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, config: pytest.Config, specs: Sequence[Any]) -> None:
        if any(not spec.popen or spec.via for spec in specs):
            raise pytest.UsageError("hamipy can give slices only to workers on this machine")
        try:
            environment = sim_environment() if self._sim else dict(os.environ)
            memory = self._share(len(specs), environment)
            for spec in specs:
                labels = {"command": f"pytest worker {spec.id}"}
                made = Slice(memory, self._cores, environment=environment, labels=labels)
                self._slices.enter_context(made)
                self._slices.callback(made.keep_failures)
                spec.python = f"{_prefix(made.env)} {spec.python or shlex.quote(sys.executable)}"
        except NvmlError as error:
            raise pytest.UsageError(f"{error}; --hamipy-sim simulates a GPU") from error
        except HamipyError as error:
            raise pytest.UsageError(str(error)) from error
        limits = [size(memory)] * bool(memory) + [f"{self._cores}% of GPU time"] * bool(self._cores)
        terminal = config.pluginmanager.get_plugin("terminalreporter")
        if terminal and config.option.verbose >= 0:
            text = " and ".join(limits) or "no limit"
            terminal.write_line(f"hamipy: each worker has a slice with {text}")

    def pytest_report_header(self, config: pytest.Config) -> str | None:
        has_workers = config.pluginmanager.has_plugin("dsession")
        return None if has_workers else "hamipy: there are no workers to give slices to; add -n"

    def pytest_unconfigure(self) -> None:
        self._slices.close()


def _prefix(environment: Mapping[str, str]) -> str:
    """execnet's own variables are set after Python has started, too late for the loader."""
    gone = [f"-u{name}" for name in os.environ if name not in environment]
    new = [f"{name}={value}" for name, value in environment.items() - os.environ.items()]
    return shlex.join(["/usr/bin/env", *gone, *new])
