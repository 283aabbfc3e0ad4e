"""Runs and deletes two jobs once for each write, with that write and some more failing.

It runs under failing_disk.c, in one process that forks, since starting Python would take most of
the time. Its arguments are the first write to fail and the step to the next.
"""

import ctypes
import errno
import json
import mmap
import os
import sys
import time
from pathlib import Path

from hamipy import cli
from hamipy.cli import apply, delete  # noqa: F401
from hamipy.queues import keeper, processes, session
from hamipy.queues.manifests import table
from hamipy.queues.store import Store
from tests.queues.build import job, vgpu

keeper.RETRY_SECONDS = session.POLL_SECONDS = 0.005
table.rows("Job")
processes.adopt_orphans()
with open(os.environ["FAULTS"], "r+b") as file:
    faults = (ctypes.c_int * 4).from_buffer(mmap.mmap(file.fileno(), 0))
# The card has room for one at a time.
Path("m.json").write_text(json.dumps([job(n, vgpu(6000), 1, f"echo {n}") for n in "ab"]))


def hamipy(*words):
    if not (pid := os.fork()):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(os.open("errors", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
        sys.argv[1:] = words
        try:
            cli.main()
        except SystemExit as end:
            os._exit(end.code)
    return processes.exit_code(os.waitpid(pid, 0)[1]), Path("errors").read_text()


def until_all_have_ended():
    while processes.has_children():
        list(processes.reap())
        time.sleep(0.002)


def under_faults(first, *words):
    """Whether the command was refused, which it must say in one line."""
    faults[1] = first
    code, said = hamipy(*words)
    until_all_have_ended()
    faults[1], count = 1 << 30, faults[0]
    assert not code or (code, said.count("\n"), "hamipy: " in said) == (2, 1, True), (first, said)
    with Store() as store:
        logs = [(job, store.home.log(job.uid, 0)) for job in store.jobs()]
    faults[0] = count
    return bool(code), [(job.status.phase, log.exists() and log.read_text()) for job, log in logs]


def run(first):
    """Whether the jobs were refused, or None if no write failed."""
    os.environ["HAMIPY_HOME"] = str(Path(f"home{first}").absolute())
    error = errno.EROFS if first % 3 == 2 else errno.ENOSPC
    faults[:] = 0, first, first + (0, 40, 5)[first % 3], error
    refused, found = under_faults(first, "apply", "--sim", "-f", "m.json")
    expected = [] if refused else [("Completed", "a\n"), ("Completed", "b\n")]
    assert found == expected, (first, found)
    if faults[0] < first:
        kept, found = under_faults(first, "delete", "--all")
        assert len(found) in (0, 2 * kept), (first, found)
    return refused if faults[0] >= first else None


first, step = map(int, sys.argv[1:])
refused = []
while (outcome := run(first + step * len(refused))) is not None:
    refused.append(outcome)
print(json.dumps(refused))
