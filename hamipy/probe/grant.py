"""What the scheduler granted, read from a Downward API file of the pod's annotations."""

from __future__ import annotations

from pathlib import Path

from hamipy.grants import HAMI_KEY, VOLCANO_KEY, Grant, parse_grants
from hamipy.probe.model import ProbeError

KEYS = (HAMI_KEY, VOLCANO_KEY)
LARGEST = 1 << 20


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
    try:
        containers = parse_grants(value, factor)
    except ValueError as error:
        raise ProbeError(f"{str(path)!r} has {error}") from error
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
