"""The folder that all of a node's pods share, for the busy pages."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from pathlib import Path


def shared_folder() -> Path:
    return Path(os.environ.get("HAMIPY_BUSY_DIR") or "/tmp/vgpulock")


def open_to_all(folder: Path) -> None:
    """As the device plugins do, and the DRA driver does not. Raises OSError.

    A pod that cannot make the busy page is billed for its neighbours' turns on the card.
    """
    with suppress(FileExistsError):
        folder.mkdir()
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if not os.fstat(fd).st_mode & stat.S_IWOTH:
            os.fchmod(fd, 0o1777)
    finally:
        os.close(fd)
