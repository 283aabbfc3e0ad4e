"""Resource names and Kubernetes quantities.

Amounts are integers: thousandths for `cpu`, bytes for `memory` and a claim's memory, and the
number as written (MiB, for a card's memory) for the rest.
"""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import NamedTuple

SLOTS_PER_CARD = 10
MIB = 1 << 20


class Dialect(NamedTuple):
    number: str
    memory: str
    percent: str
    cores: str


VOLCANO = Dialect(
    "volcano.sh/vgpu-number",
    "volcano.sh/vgpu-memory",
    "volcano.sh/vgpu-memory-percentage",
    "volcano.sh/vgpu-cores",
)
HAMI = Dialect(
    "nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores"
)
WHOLE_CARDS = "volcano.sh/gpu-number"
SHARED_MEMORY = "volcano.sh/gpu-memory"
GPU_NAMES = (*VOLCANO, *HAMI, WHOLE_CARDS, SHARED_MEMORY)

_QUANTITY = re.compile(
    r"\+?(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(?:([eE][-+]?\d{1,2})|([KMGTPE]i|[numkMGTPE]))?",
    re.ASCII,
)
_BINARY = {f"{letter}i": 1024 ** (n + 1) for n, letter in enumerate("KMGTPE")}
_SCALES = {
    **{letter: Decimal(1000) ** (n - 3) for n, letter in enumerate("num kMGTPE")},
    **{suffix: Decimal(scale) for suffix, scale in _BINARY.items()},
}


def parse_amount(name: str, text: str) -> int:
    """Read a quantity of the named resource. Raises ValueError with the reason."""
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text[:40]!r} is not a quantity, such as 2, 500m or 8Gi")
    digits, exponent, suffix = match.groups()
    # Kubernetes would read 2000m as 2 MiB, and 2Gi as two thousand million MiB.
    if name in (VOLCANO.memory, HAMI.memory, SHARED_MEMORY) and suffix not in (None, "k"):
        raise ValueError(f"it is counted in MiB and takes no unit: write 2048, not {text!r}")
    value = Decimal(digits + (exponent or "")) * _SCALES.get(suffix, Decimal(1))
    if value >= 2**63:
        raise ValueError(f"{text!r} is too large")
    if name == "cpu":
        return math.ceil(value * 1000)
    if _in_bytes(name):
        if suffix == "m":
            raise ValueError(f"{text!r} means thousandths of a byte: write {digits}Mi")
        return math.ceil(value)
    if value != int(value):
        raise ValueError(f"{text!r} must be a whole number")
    return int(value)


def format_amount(name: str, amount: int) -> str:
    if name == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and _in_bytes(name):
        for suffix, scale in reversed(_BINARY.items()):
            if amount % scale == 0:
                return f"{amount // scale}{suffix}"
    return str(amount)


def format_amounts(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in sorted(amounts.items())}


def _in_bytes(name: str) -> bool:
    return name == "memory" or name.startswith("memory.deviceclass/")


def is_device_key(name: str) -> bool:
    return name.startswith(("deviceclass/", "cores.deviceclass/", "memory.deviceclass/"))


def family(name: str) -> str:
    """What a resource is a measure of: `cpu`, `memory` or `gpu`."""
    return name if name in ("cpu", "memory") else "gpu"


def suggestion(word: str, known: Iterable[str]) -> str:
    spellings = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:100].lower(), spellings, n=1, cutoff=0.75)
    return f"; did you mean {spellings[close[0]]}?" if close else ""
