"""What the scheduler granted, read from a Downward API file of the pod's annotations."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from hamipy.probe.model import MIB, ProbeError

KEYS = ("hami.io/vgpu-devices-allocated", "volcano.sh/vgpu-ids-new")
LARGEST = 1 << 20
_DEVICE = re.compile(r"([^,]+),([^,]+),\s*([0-9]{1,9})\s*,\s*([0-9]{1,3})\s*(,.*)?")


class Grant(NamedTuple):
    memory: int
    cores: int


def read_grants(path: str | Path, factor: int = 1) -> list[dict[str, Grant]]:
    """For each container that has NVIDIA cards, its grants by UUID."""
    try:
        with open(path, "rb") as file:
            raw = file.read(LARGEST + 1)
    except OSError as error:
        raise ProbeError(f"cannot read the annotations {str(path)!r}: {error.strerror}") from error
    if len(raw) > LARGEST:
        raise ProbeError(f"{str(path)!r} is over 1 MiB, which no pod's annotations are")
    value = _assignment(raw.decode("utf-8-sig", errors="replace"))
    containers = [_container(entry, factor, path) for entry in value.split(";")]
    if not any(containers):
        raise ProbeError(
            f"{str(path)!r} grants no NVIDIA card under {' or '.join(KEYS)}: mount "
            "metadata.annotations of a pod that HAMi or Volcano has scheduled"
        )
    return [container for container in containers if container]


def _assignment(text: str) -> str:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    for key, _, value in (line.partition("=") for line in lines):
        if key.strip() in KEYS:
            return value.strip().strip("\"'")
    # The Downward API writes a single annotation bare.
    return lines[0] if len(lines) == 1 and "=" not in lines[0] else ""


def _container(entry: str, factor: int, path: str | Path) -> dict[str, Grant]:
    grants = {}
    for device in filter(str.strip, entry.split(":")):
        if not (match := _DEVICE.fullmatch(device)):
            raise ProbeError(f"{str(path)!r} has {device[:80]!r}, not UUID,TYPE,MEMORY,CORES")
        if match[2].strip().upper().startswith("NVIDIA"):
            grants[match[1].strip()] = Grant(int(match[3]) * factor * MIB, int(match[4]))
    return grants
