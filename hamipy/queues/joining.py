"""Running one more command in a running pod's slice."""

from __future__ import annotations

import contextlib
import json
import os
import signal
from collections.abc import Sequence
from typing import IO

from hamipy.queues import processes, session
from hamipy.queues.model import Job, QueueError
from hamipy.queues.store import Store
from hamipy.queues.worker import JOINING

_START_SECONDS = 30


def run_in_pod(store: Store, job: Job, position: int, words: Sequence[str]) -> int:
    """The command's exit code. It is killed when the pod ends, as in a container."""
    with _open_record(store, job, position) as file:
        record = json.load(file)
        processes.adopt_orphans()
        signals = processes.signal_pipe()
        # The caller's environment, moved out of its own slice and into the pod's.
        own = {name: value for name, value in os.environ.items() if not JOINING.fullmatch(name)}
        child = processes.start(words, own | record["set"], record["directory"])
        try:
            while child.poll() is None:
                processes.readable([signals], 0.1)
                # The terminal sends SIGINT to the command itself.
                for number in set(processes.drain(signals)) & {signal.SIGTERM, signal.SIGHUP}:
                    child.send_signal(number)
                if not os.fstat(file.fileno()).st_nlink or not store.home.has_workers(job.uid):
                    child.kill()
        finally:
            processes.kill_descendants()
    return 128 - child.returncode if child.returncode < 0 else child.returncode


def _open_record(store: Store, job: Job, position: int) -> IO[str]:
    """The keeper's note of the pod's variables, which is believed only if it is our own file."""
    name, path = job.pod_name(position), store.home.exec_record(job.uid, position)
    if job.owner != os.geteuid():
        raise QueueError(f"pod {name} belongs to another user (uid {job.owner})")

    def has_begun() -> bool:
        now = store.job(job.uid)
        return path.exists() or not now or now.pods[position].state not in ("Bound", "Running")

    for _ in range(_START_SECONDS * 20):
        if session.wait_until(store, has_begun, 0.05):
            break
    with contextlib.suppress(FileNotFoundError):
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        status = os.fstat(fd)
        if status.st_uid == os.geteuid() and status.st_mode == 0o100600:
            return open(fd)
        os.close(fd)
    raise QueueError(f"pod {name} is not running; `hamipy describe pod {name}` says why")
