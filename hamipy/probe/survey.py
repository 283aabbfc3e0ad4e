"""A first look at an environment: its preloads, its driver and its cards. It makes no context."""

from __future__ import annotations

import re
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from hamipy.nvml import CardInfo, NvmlError, list_cards
from hamipy.probe.child import Crashed, Hung, Patience, Worker
from hamipy.probe.model import ProbeError
from hamipy.probe.worker.driver import CudaError, Lacking
from hamipy.probe.worker.preloads import SYSTEM_FILE

# Faults of the machine, which no enforcer is to blame for.
_NO_DRIVER = {
    34: "libcuda.so.1 is only the toolkit's stub",
    100: "CUDA finds no card",
    803: "the driver's library and its kernel module differ",
    804: "this card does not support forward compatibility",
}
_TRY_SIM = "To try hamipy without a GPU, use `hamipy probe --sim --memory 2000m`"


class Preload(NamedTuple):
    path: str
    source: str
    loaded: bool
    file: str
    """The file that stands in for the driver, or nothing if this preload is no enforcer."""
    ours: bool


class Device(NamedTuple):
    number: int
    """NVML's index."""
    uuid: str
    name: str
    total: int | None


@dataclass
class Survey:
    preloads: list[Preload] = field(default_factory=list)
    driver: str = ""
    present: list[CardInfo] = field(default_factory=list)
    """All that NVML lists, whether CUDA offers them or not."""
    devices: list[Device] = field(default_factory=list)
    """By CUDA ordinal."""
    fault: str = ""
    """How CUDA failed to start."""

    @property
    def enforcers(self) -> list[Preload]:
        return [preload for preload in self.preloads if preload.file]


def without_enforcers(environment: Mapping[str, str], seconds: float) -> dict[str, str]:
    """Drop from LD_PRELOAD whatever stands in for the driver, and keep the rest."""
    result = dict(environment)
    if result.get("LD_PRELOAD"):
        with Worker(environment, Patience(seconds)) as worker:
            hooking = {entry["path"] for entry in worker.ask("preloads") if entry["file"]}
        entries = re.findall(r"[^ :]+", result["LD_PRELOAD"])
        result["LD_PRELOAD"] = ":".join(entry for entry in entries if entry not in hooking)
    return result


def take_survey(environment: Mapping[str, str], seconds: float, *, chosen: bool) -> Survey:
    """`chosen`: the probe picked the enforcer, so that no other may act."""
    survey = Survey()
    with Worker(environment, Patience(seconds)) as worker:
        try:
            survey.preloads = [Preload(**entry) for entry in worker.ask("preloads")]
            if chosen:
                _refuse_rivals(survey.enforcers)
            version = worker.ask("driver")
            survey.driver = f"{version // 1000}.{version % 1000 // 10}"
            if version < 12000:
                raise ProbeError(f"the driver is for CUDA {survey.driver}; the probe needs 12.0")
            with suppress(NvmlError):
                survey.present = list_cards(environment)
            survey.devices = _identify(worker.ask("devices"), survey.present)
        except Lacking as error:
            raise ProbeError(f"there is no usable NVIDIA driver: {error}. {_TRY_SIM}") from error
        except (CudaError, Crashed, Hung) as error:
            said = "" if isinstance(error, Crashed) else worker.last_words()
            survey.fault = f"{error}{said}"
            if isinstance(error, CudaError) and error.code in _NO_DRIVER:
                raise ProbeError(f"{_NO_DRIVER[error.code]} ({survey.fault}). {_TRY_SIM}") from None
    return survey


def _refuse_rivals(enforcers: list[Preload]) -> None:
    asked = [preload for preload in enforcers if preload.source != SYSTEM_FILE]
    for rival in (preload for preload in enforcers if preload.source == SYSTEM_FILE):
        # Of two copies of our library only the first acts.
        if not any((mine.ours and rival.ours) or mine.file == rival.file for mine in asked):
            wanted = f"beside {asked[0].path}" if asked else "despite --library none"
            raise ProbeError(
                f"{SYSTEM_FILE} loads {rival.path} into every process, {wanted}, so the result "
                f"would not be about the library that was asked for. Test that one with --library "
                f"{rival.path}, or run the probe in a container without that preload"
            )


def _identify(devices: list[dict[str, str]], present: Sequence[CardInfo]) -> list[Device]:
    known = {card.uuid.lower(): card for card in present}
    found = []
    for ordinal, device in enumerate(devices):
        text = str(uuid.UUID(device["uuid"]))
        if card := known.get(f"gpu-{text}"):
            found.append(Device(card.index, card.uuid, device["name"], card.total))
        else:  # NVML does not list MIG instances as cards
            found.append(
                Device(ordinal, f"{'MIG' if known else 'GPU'}-{text}", device["name"], None)
            )
    return found
