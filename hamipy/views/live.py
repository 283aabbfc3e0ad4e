"""The terminal's side of `hamipy top`: its keys, its size and leaving it as it was found."""

from __future__ import annotations

import locale
import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.live import Live
from rich.text import Text

from hamipy.errors import HamipyError
from hamipy.views.model import NodeView, SliceView
from hamipy.views.top import ASCII, UNICODE, Screen

Reader = Callable[[], SliceView | NodeView]

_SCROLL = {
    **dict.fromkeys((b"j", b"\x1b[B", b"\x1bOB"), 1),
    **dict.fromkeys((b"k", b"\x1b[A", b"\x1bOA"), -1),
    b"\x1b[6~": 10,
    b"\x1b[5~": -10,
}
_RESIZE_POLL = 0.25


def _has_blocks(console: Console) -> bool:
    # Python writes UTF-8 even in the C locale, so the locale is asked as well.
    encodings = (console.encoding, locale.nl_langinfo(locale.CODESET))
    simple = os.environ.get("TERM") in ("linux", "vt100", "vt220", "dumb")
    return not simple and all(name.lower().startswith("utf") for name in encodings)


def _join(lines: list[Text]) -> Text:
    return Text("\n", no_wrap=True, overflow="crop").join(lines)


@contextmanager
def _keyboard() -> Iterator[list[int]]:
    """The descriptors to read keys from."""
    if not os.isatty(0):
        yield []
        return
    saved = termios.tcgetattr(0)

    def take(*_: object) -> None:
        tty.setcbreak(0, termios.TCSANOW)

    take()
    signal.signal(signal.SIGCONT, take)  # the shell resets the terminal on Ctrl-Z
    try:
        yield [0]
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSAFLUSH, saved)


class _Top:
    def __init__(self, read: Reader, console: Console, screen: Screen) -> None:
        self._read, self._console, self._screen = read, console, screen
        self._fault, self._offset = "", 0
        self.view = read()
        screen.record(self.view)

    def sample(self) -> None:
        try:
            self.view, self._fault = self._read(), ""
            self._screen.record(self.view)
        except HamipyError as error:  # the slice may have ended: its last figures stay
            self._fault = f"Not current: {error}"

    def frame(self) -> Text:
        width, height = self._console.size
        room = max(height - 1, 1)
        lines = self._screen.draw(self.view, width, room)
        self._offset = max(min(self._offset, len(lines) - room), 0)
        shown = lines[self._offset :][:room]
        hidden = len(lines) - len(shown)
        keys = "q quit" + f"   up/down scroll ({hidden} more lines)" * bool(hidden)
        footer = Text(self._fault, "bold red") if self._fault else Text(keys, "dim")
        return _join([*shown, *[Text()] * (room - len(shown)), footer])

    def loop(self, live: Live, keyboard: list[int], interval: float) -> None:
        due = time.monotonic() + interval
        while True:
            live.update(self.frame(), refresh=True)
            size, keys = self._console.size, None
            while keys is None and size == self._console.size and time.monotonic() < due:
                wait = max(min(due - time.monotonic(), _RESIZE_POLL), 0)
                keys = os.read(0, 64) if select.select(keyboard, [], [], wait)[0] else None
            if keys is not None:
                if keys in (b"", b"\x1b") or b"q" in keys.lower():
                    return
                self._offset += sum(step * keys.count(key) for key, step in _SCROLL.items())
            if time.monotonic() >= due:
                self.sample()
                due = time.monotonic() + interval


def show(read: Reader, *, interval: float, once: bool, ascii_only: bool) -> None:
    console = Console(highlight=False)
    screen = Screen(UNICODE if _has_blocks(console) and not ascii_only else ASCII)
    top = _Top(read, console, screen)
    if once or not sys.stdout.isatty() or console.is_dumb_terminal:
        with console.capture() as frame:  # rich would exit by itself at a closed pipe
            console.print(_join(screen.draw(top.view, console.width, None)))
        print(frame.get(), end="", flush=True)
        return
    for number in (signal.SIGTERM, signal.SIGQUIT):
        signal.signal(number, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        _keyboard() as keyboard,
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        top.loop(live, keyboard, interval)
