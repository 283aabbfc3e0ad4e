"""How far slices may pass their memory limits during a changeover."""

from __future__ import annotations

import re
from dataclasses import dataclass

from hamipy.slice import LimitError, parse_size

_MIB = 1 << 20
_MOST = 1 << 40


@dataclass(frozen=True, slots=True)
class Grace:
    size: int = 0
    percent: float = 0

    @classmethod
    def parse(cls, text: str) -> Grace:
        if "%" in text:
            number = re.fullmatch(r"\s*(\d{1,9}(\.\d{1,9})?)\s*%\s*", text, re.ASCII)
            if not number or float(number[1]) > 100:
                raise LimitError(f"--grace={text!r}: write a percentage up to 100, like 10%")
            return cls(percent=float(number[1]))
        size = parse_size(text, "--grace")
        if 0 < size < _MIB or size > _MOST:
            raise LimitError(f"--grace={text!r}: write a size from 1m to 1t, like 512m, or 10%")
        return cls(size=size)

    @property
    def mib(self) -> int:
        return -(-self.size // _MIB)

    @property
    def ppm(self) -> int:
        return round(self.percent * 10_000)

    def above(self, limit: int) -> int:
        """Bytes, in whole MiB. A slice with no limit needs none."""
        mib = self.mib - (-limit * self.ppm // (1_000_000 * _MIB))
        return min(mib * _MIB, _MOST) if limit else 0
