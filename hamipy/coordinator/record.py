"""The paths in the record of a `hamipy run` slice, read without trusting its folder."""

from __future__ import annotations

import json
import os
import stat
from pathlib import Path
from typing import NamedTuple

_NAME = "slice.json"
_LONGEST = 65536


class Record(NamedTuple):
    author: int
    """The uid that owns the record."""
    cache: Path
    outer: str


def read_record(folder: int) -> Record | None:
    """None if there is none yet, or it is damaged."""
    try:
        if not stat.S_ISREG(os.stat(_NAME, dir_fd=folder, follow_symlinks=False).st_mode):
            return None
        fd = os.open(_NAME, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            author, fields = os.fstat(fd).st_uid, json.loads(os.pread(fd, _LONGEST, 0))
        finally:
            os.close(fd)
        cache, outer = fields["cache"], fields["outer"] or ""
        if b"\0" in os.fsencode(cache + outer):
            return None
        return Record(author, Path(cache), outer)
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return None
