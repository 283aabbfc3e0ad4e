"""The type of an option that names a file or a folder."""

from pathlib import Path
from typing import Any

import click


class NamedPath(click.Path):
    """Refuses an empty value, most likely an unset shell variable, which pathlib reads as `.`."""

    def __init__(self, **checks: bool) -> None:
        super().__init__(path_type=Path, **checks)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            self.fail("it is empty", param, ctx)
        return super().convert(value, param, ctx)
