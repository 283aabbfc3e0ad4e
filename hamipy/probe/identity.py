"""What a run tested, and where. What cannot be learnt is None, and never a guess."""

from __future__ import annotations

import hashlib
import os
import socket
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from hamipy.install.files import version_in
from hamipy.probe.schema import Card, Enforcer, Evidence, Tested
from hamipy.probe.survey import Preload, Survey

# Linux gives the machine's own namespace of host names this fixed number.
_FIRST_UTS_NAMESPACE = "uts:[4026531838]"


def read_enforcers(preloads: Iterable[Preload]) -> tuple[Enforcer, ...]:
    """A file is loaded once however often it is named, and of our library only the first acts."""
    acting: dict[str, Preload] = {}
    for preload in preloads:
        acting.setdefault("ours" if preload.ours else preload.file, preload)
    return tuple(map(_read, acting.values()))


def _read(preload: Preload) -> Enforcer:
    try:
        content = Path(preload.file).read_bytes()
    except OSError:
        return Enforcer(preload.file, preload.source, None, None)
    version = version_in(content) if preload.ours else None
    return Enforcer(preload.file, preload.source, hashlib.sha256(content).hexdigest(), version)


def evidence_of(simulated: bool, cards: Sequence[Card], computed: Collection[str]) -> Evidence:
    """A test driver is taken at its word. A card must prove itself: `computed` has those UUIDs."""
    if simulated:
        return "simulator"
    if any(card.mock for card in cards):
        return "mock"
    return "card" if cards and all(card.uuid in computed for card in cards) else "unknown"


def identify(
    survey: Survey,
    enforcers: tuple[Enforcer, ...],
    evidence: Evidence,
    environment: Mapping[str, str],
) -> Tested:
    return Tested(
        evidence=evidence,
        enforcers=enforcers,
        probe_version=_probe_version(),
        driver_version=next((card.driver_version for card in survey.present), "") or None,
        cards_present=len(survey.present) or None,
        node=environment.get("NODE_NAME") or _machine_name(environment),
        host=socket.gethostname(),
        pod=environment.get("POD_NAME") or None,
        namespace=environment.get("POD_NAMESPACE") or None,
    )


def _probe_version() -> str | None:
    with suppress(metadata.PackageNotFoundError):  # a checkout that is not installed
        return metadata.version("hamipy")
    return None


def _machine_name(environment: Mapping[str, str]) -> str | None:
    """A container has a host name of its own, and a cluster may call its node something else."""
    with suppress(OSError):
        is_outside = os.readlink("/proc/self/ns/uts") == _FIRST_UTS_NAMESPACE
        if is_outside and "KUBERNETES_SERVICE_HOST" not in environment:
            return socket.gethostname()
    return None
