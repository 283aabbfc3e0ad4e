"""What can outlive the processes that watch a pod: containers, and workers' own children."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import psutil

from hamipy.queues import processes
from hamipy.queues.files import Home

# Variable HAMIPY_JOB_UID: A queued job's processes are given this, so that they can be found.
JOB_VARIABLE = "HAMIPY_JOB_UID"
ENGINES = ("docker", "podman", "nerdctl")
_QUIET_KILLS = 20


def label(uid: str, position: int) -> str:
    return f"hamipy.pod={uid}-{position}"


def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def container_note(home: Home, uid: str, position: int, engine: str) -> Path:
    """An empty file that exists while the pod may have a container."""
    return home.job(uid) / f"{position}.{engine}.{_boot()}"


def _notes(home: Home, uid: str) -> list[Path]:
    return [note for e in ENGINES for note in home.job(uid).glob(f"*.{e}.{_boot()}")]


def stop_containers(
    client: list[str], selector: str, environment: Mapping[str, str] | None
) -> None:
    """Return when the engine lists none running with this label, or has stopped answering."""

    def ask(*words: str) -> list[str]:
        command = [*client, *words]
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, check=True, timeout=60
        ).stdout.split()

    failures = kills = 0
    while failures < 3:
        try:
            running = ask("ps", "--quiet", "--filter", f"label={selector}")
        except (OSError, subprocess.SubprocessError):
            failures += 1
        else:
            if not running:
                return
            with contextlib.suppress(subprocess.SubprocessError):
                ask("kill", *running)
            kills += 1
            if kills == _QUIET_KILLS:
                waiting = f"waiting for {client[0]} to stop {' '.join(running)}"
                print(f"hamipy: {waiting}, which keeps its share until then", file=sys.stderr)
        time.sleep(1 if kills > _QUIET_KILLS else 0.05 + failures / 2)
    print(f"hamipy: {client[0]} does not answer; look for the label {selector}", file=sys.stderr)


def clear(home: Home, uid: str) -> None:
    """End what is left of a job of ours whose supervisor has gone."""
    with contextlib.suppress(OSError):
        if home.job(uid).lstat().st_uid != os.geteuid():
            return
    deadline = time.monotonic() + 2
    while (marked := processes_of(uid)) or home.has_workers(uid):
        processes.send(marked, signal.SIGKILL)
        if time.monotonic() > deadline:
            return
        time.sleep(0.02)
    for note in _notes(home, uid):
        position, engine, _ = note.name.split(".")
        stop_containers([engine], label(uid, int(position)), None)
        note.unlink(missing_ok=True)


def remain(home: Home, uid: str) -> bool:
    return home.has_workers(uid) or bool(_notes(home, uid))


def processes_of(uid: str) -> list[psutil.Process]:
    marked = []
    for pid in set(psutil.pids()) - {os.getpid()}:
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.uids().real == os.getuid() and process.environ().get(JOB_VARIABLE) == uid:
                marked.append(process)
    return marked
