"""Figures and outside text, as the views spell them."""

from __future__ import annotations

import textwrap
import unicodedata

MIB = 1 << 20
WIDTH = 79
SMALLEST_CONTEXT = 64 * MIB
"""No card's CUDA context is smaller."""
SIMULATED = "Simulated driver: these are not a real card's figures."


def printable(text: str) -> str:
    """A tenant's text, made harmless to a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def csv_cell(text: str) -> str:
    """A tenant's text as one cell, which no spreadsheet takes for a formula.

    Scripts split at commas and know nothing of quotes, so what could end the cell is replaced.
    Spreadsheets split at semicolons where the comma is the decimal sign.
    """
    text = printable(text).translate(str.maketrans(',;"', "???"))
    is_formula = unicodedata.normalize("NFKC", text).lstrip().startswith(tuple("=+-@"))
    return f"'{text}" if is_formula else text


def fit(text: str, width: int) -> str:
    """Pad or cut to so many columns. A path keeps its end."""
    wide = ("W", "F")
    text = "".join(
        "?" if unicodedata.east_asian_width(c) in wide or unicodedata.combining(c) else c
        for c in printable(text)
    )
    if len(text) <= width:
        return text.ljust(width)
    return "..." + text[3 - width :] if text.startswith("/") else text[: width - 3] + "..."


def wrap(text: str, indent: str = "", first: str | None = None, width: int = WIDTH) -> str:
    return textwrap.fill(
        printable(text),
        width,
        initial_indent=indent if first is None else first,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def mib(amount: int | None) -> str:
    """As nvidia-smi's table has it."""
    return "N/A" if amount is None else f"{amount // MIB}MiB"


def size(amount: int) -> str:
    """For a sentence, where a small amount must not read as nothing."""
    if amount and amount < MIB:
        return f"{amount} bytes" if amount < 10240 else f"{amount / 1024:.0f} KiB"
    return f"{amount / MIB:.2f}".rstrip("0").rstrip(".") + " MiB"


def percent(value: int | None) -> str:
    return "N/A" if value is None else f"{value}%"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "N/A"
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f}{unit}"
    return f"{seconds:.1f}s"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"
