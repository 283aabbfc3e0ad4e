"""Follows a page of the manual: runs its `console` blocks in one shell, and compares the output.

- A line that starts with `$ ` is a command, and the lines up to the next one are its output.
- A command must exit with 0, unless the next one is `echo $?`.
- `...` stands for any text. Blanks, and the figures that differ between runs, are not compared.
- A command that only looks is repeated until it shows that output, since pods take time to start.
"""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tests.support import ROOT
from tests.support.tools import PATIENCE

GUIDES = ROOT / "docs/guides"
# Dates, times, decimals, percentages, pids, ids, and rules as wide as the terminal.
VARYING = (
    r"===+|\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d|\d+\.\d+|\d+(?=%|s\b| ms)|(?<=pid )\d+|\b[0-9a-f]{5,}\b"
)
LOOKS = re.compile(r"(kubectl )?(hamipy )?(get|describe|logs|why|top|smi|doctor|report)\b")


class Step(NamedTuple):
    heading: str
    command: str
    output: str


def read_steps(page):
    found, heading = [], ""
    for title, block in re.findall(r"(?ms)^#+ (.*?)$|^```console\n(.*?)^```", page.read_text()):
        heading = title or heading
        for entry in re.split(r"(?m)^\$ ", block)[1:]:
            found.append(Step(heading, *re.split(r"(?<!\\)\n", entry, maxsplit=1)))
    return found


def matches(shown, seen, varying=VARYING):
    def pattern(text):
        fixed = ("".join(part.split()) for part in re.split(varying, text))
        return r"[0-9a-f.:=-]+".join(map(re.escape, fixed))

    return re.fullmatch(".*".join(map(pattern, shown.split("..."))), "".join(seen.split()))


class Walk:
    """A reader's shell, in a folder that looks like a clone. `swaps` replace text in commands."""

    def __init__(self, page, folder, environment, swaps=(), varying=VARYING):
        self.steps, self.swaps, self.varying = read_steps(page), dict(swaps), varying
        self.folder = folder / "clone"
        self.folder.mkdir(parents=True)
        for name in ("examples", "charts"):
            (self.folder / name).symlink_to(ROOT / name)
        docker = self.folder / "docker"  # tests/slice/test_container.py starts containers
        docker.write_text("#!/bin/sh\n")
        docker.chmod(0o755)
        search = f"{self.folder}:{Path(sys.executable).parent}:{environment['PATH']}"
        self.shell = subprocess.Popen(
            ["bash"],
            env=environment | {"PATH": search, "COLUMNS": "100"},
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        with self.shell:
            os.killpg(self.shell.pid, signal.SIGKILL)
        assert failure or not self.steps, f"`{self.steps[0].command}` was never run"

    def run(self, command):
        for old, new in self.swaps.items():
            command = command.replace(old, str(new))
        output = self.folder.parent / f"output-{time.monotonic_ns()}"
        keep_status = "status=$?; echo $status; (exit $status)"
        print(f"{{ {command}\n}} >{output} 2>&1 </dev/null; {keep_status}", file=self.shell.stdin)
        self.shell.stdin.flush()
        return int(self.shell.stdout.readline()), output.read_text()

    def follow(self, heading=None):
        """To the end of the page, or of the section with this heading."""
        assert heading is None or any(step.heading == heading for step in self.steps), heading
        while any(heading in (None, step.heading) for step in self.steps):
            _, command, shown = self.steps.pop(0)
            may_fail = bool(self.steps) and self.steps[0].command == "echo $?"
            deadline = time.monotonic() + (PATIENCE if LOOKS.match(command) else 0)
            while True:
                status, seen = self.run(command)
                if (may_fail or not status) and matches(shown, seen, self.varying):
                    break
                said = f"$ {command}\n{seen}\nIt exits {status}, and the page shows:\n{shown}"
                assert time.monotonic() < deadline, said
                time.sleep(0.2)
