"""The annotations in which HAMi's and Volcano's schedulers record what a pod was granted."""

from __future__ import annotations

import re
from typing import NamedTuple

HAMI_KEY = "hami.io/vgpu-devices-allocated"
VOLCANO_KEY = "volcano.sh/vgpu-ids-new"
_DEVICE = re.compile(r"([^,]+),([^,]+),\s*([0-9]{1,9})\s*,\s*([0-9]{1,3})\s*(,.*)?")


class Grant(NamedTuple):
    memory: int
    cores: int


def parse_grants(value: str, factor: int = 1) -> list[dict[str, Grant]]:
    """For each container that it lists, the NVIDIA cards by UUID. Raises ValueError."""
    return [_container(entry, factor) for entry in value.removesuffix(";").split(";")]


def _container(entry: str, factor: int) -> dict[str, Grant]:
    grants = {}
    for device in filter(str.strip, entry.split(":")):
        if not (match := _DEVICE.fullmatch(device)):
            raise ValueError(f"{device[:80]!r}, not UUID,TYPE,MEMORY,CORES")
        if match[2].strip().upper().startswith("NVIDIA"):
            grants[match[1].strip()] = Grant(int(match[3]) * factor << 20, int(match[4]))
    return grants
