"""What a program inherits from Python when a command becomes it."""

import os
import signal
from contextlib import suppress
from pathlib import Path


def undo_python() -> None:
    """Call this before exec, so that the program starts as it would have from the shell."""
    # Python ignores these two, and an ignored signal stays so across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # In the C locale Python also sets a variable of its own.
    with suppress(OSError):
        if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
            os.environ.pop("LC_CTYPE", None)
