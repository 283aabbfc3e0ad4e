"""Reading pods' output."""

from __future__ import annotations

import contextlib
import mmap
import os
import time
from collections.abc import Sequence
from typing import IO

from hamipy.queues import session
from hamipy.queues.model import Job, QueueError
from hamipy.queues.store import Store

_BLOCK = 1 << 16


class _Log:
    """Opened for each read, since a job may have more pods than we may have open files."""

    def __init__(self, store: Store, job: Job, position: int, prefixed: bool, tail: int) -> None:
        self.home, self.path = store.home, store.home.log(job.uid, position)
        self.prefix = f"[{job.pod_name(position)}] ".encode() if prefixed else b""
        self.offset = 0
        with contextlib.suppress(FileNotFoundError), self.home.read(self.path) as file:
            self.offset = _start_of_tail(file, tail) if tail >= 0 else 0

    def copy(self, output: IO[bytes], final: bool) -> None:
        with contextlib.suppress(FileNotFoundError), self.home.read(self.path) as file:
            file.seek(self.offset)
            while line := file.readline(_BLOCK):
                unfinished = self.prefix and not line.endswith(b"\n")
                if unfinished and not final and len(line) < _BLOCK:
                    break
                output.write(self.prefix + line + (b"\n" if unfinished else b""))
                self.offset += len(line)
        output.flush()


def _start_of_tail(file: IO[bytes], lines: int) -> int:
    if not (size := file.seek(0, os.SEEK_END)) or not lines:
        return size
    with mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ) as text:
        end = size - 1  # The last line's own newline does not count.
        while lines and (end := text.rfind(b"\n", 0, end)) >= 0:
            lines -= 1
        return end + 1


def copy(
    store: Store, pods: Sequence[tuple[Job, int]], output: IO[bytes], *, follow: bool, tail: int
) -> None:
    if all(job.attached for job, _ in pods):
        raise QueueError(
            f"the output of {pods[0][0].name} goes to the `hamipy run` that started it"
        )
    logs = [_Log(store, job, position, len(pods) > 1, tail) for job, position in pods]
    checked = time.monotonic()
    while True:
        jobs = {uid: store.job(uid) for uid in {job.uid for job, _ in pods}}
        final = not follow or all(_has_ended(jobs[job.uid], position) for job, position in pods)
        for log in logs:
            log.copy(output, final)
        if final:
            return
        time.sleep(0.1)
        if time.monotonic() - checked > 1:
            session.refresh(store)
            checked = time.monotonic()


def _has_ended(job: Job | None, position: int) -> bool:
    if not job or job.finished:
        return True
    ended = job.pods[position].state in ("Succeeded", "Failed", "Removed")
    return ended and (job.status.phase != "Restarting" or bool(job.status.ending))
