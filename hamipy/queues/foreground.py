"""`hamipy run --queue`: a job without a manifest, tied to the terminal."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import secrets
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from hamipy.queues import processes, session, submit
from hamipy.queues.machine import holds_room
from hamipy.queues.manifests import Field
from hamipy.queues.model import Queue, QueueError
from hamipy.queues.resources import HAMI, MIB, VOLCANO, WHOLE_CARDS, suggestion
from hamipy.queues.store import Store
from hamipy.queues.supervisor import Attachment
from hamipy.slice.container import options_position
from hamipy.slice.usage import Usage
from hamipy.views.report import render_report

GRACE_SECONDS = 10
_INSIDE = (
    "hamipy: this command runs inside a slice that the queues already count, so it may wait for "
    "ever for room that this slice holds: leave out --queue to take the room from it"
)


class _Reports:
    """The supervisor measures each replica, and passes the figures back in shared memory.

    A pipe would not do: a supervisor closes the descriptors that it inherits.
    """

    def __init__(self) -> None:
        self._shared = mmap.mmap(-1, 16 << 20)

    def add(self, replica: int, pod: str, usage: Usage) -> None:
        with contextlib.suppress(ValueError):  # It is full, after tens of thousands of restarts.
            self._shared.write(msgspec.json.encode((replica, replace(usage, failures=()))) + b"\n")
        print(f"{pod}:\n{render_report(usage)}", file=sys.stderr)

    def read(self) -> list[tuple[int, Usage]]:
        lines = self._shared[: self._shared.find(b"\0")].split(b"\n")[:-1]
        return [msgspec.json.decode(line, type=tuple[int, Usage]) for line in lines]


def run_queued(
    command: Sequence[str],
    queue: str,
    memory: int = 0,
    cores: int = 0,
    replicas: int = 1,
    timeout: float | None = None,
    simulated: bool = False,
    report: bool = False,
    name: str = "",
) -> tuple[int, list[tuple[int, Usage]]]:
    """Wait for room for all replicas, run them, and return the first failure's exit code.

    If a signal ended the job, minus its number is returned. `memory` is in bytes, and 0 takes a
    whole card. `timeout` bounds the wait for the first start. The job is called after `name`, or
    else after its program. With `report`, each replica's number and usage are returned too.
    """
    options_position(command)  # Refuses a command whose containers would not be limited.
    with Store() as store:
        queues = store.queues()
    if queue not in queues:
        hint = suggestion(queue, queues) or f"; there are: {', '.join(queues)}"
        raise QueueError(f"there is no queue {queue[:70]!r}{hint}")
    if holds_room(os.environ):
        print(_INSIDE, file=sys.stderr)
    limits = _limits(queues[queue], memory, cores)
    manifest = _manifest(name or os.path.basename(command[0]), command, queue, limits, replicas)
    notices: list[str] = []
    reports = _Reports()
    lifeline, held = os.pipe()
    try:
        document = Field(manifest, "--queue", notices)
        attachment = Attachment(lifeline, timeout, reports.add if report else None)
        applied = submit.apply([document], simulated=simulated, attachment=attachment)
        for line in [notice.split(": ", 3)[-1] for notice in notices] + applied.warnings:
            print(f"hamipy: {line}", file=sys.stderr)
        code = _attend(applied.supervisors[0])
    finally:
        os.close(lifeline)
        os.close(held)
    with Store() as store:
        session.refresh(store)
    runs = reports.read()
    # The peak of some replicas must not pass for that of all.
    return code, runs if code or len(dict(runs)) == replicas else []


def _attend(supervisor: int) -> int:
    """The first stop signal ends the job gracefully; the second ends us, and so the job at once."""
    received = []

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, signal.SIG_DFL)
        with contextlib.suppress(ProcessLookupError):
            os.kill(supervisor, signal.SIGTERM)

    for number in processes.STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, pass_on)
    code = processes.exit_code(os.waitpid(supervisor, 0)[1])
    return -received[0] if received else code


def _limits(queue: Queue, memory: int, cores: int) -> dict[str, int]:
    """In the names that the queue uses, so that its caps count the job."""
    named = {*queue.capability, *queue.deserved}
    if WHOLE_CARDS in named and not (memory or cores):
        return {WHOLE_CARDS: 1}
    dialect = HAMI if named & set(HAMI) and not named & set(VOLCANO) else VOLCANO
    limits = {dialect.number: 1, dialect.memory: -(-memory // MIB), dialect.cores: cores}
    return {name: amount for name, amount in limits.items() if amount}


def _manifest(
    name: str, command: Sequence[str], queue: str, limits: dict[str, int], replicas: int
) -> dict[str, Any]:
    program = re.sub("[^a-z0-9]+", "-", name.lower())[:20].strip("-")
    container = {"name": "main", "command": list(command), "resources": {"limits": limits}}
    stopping = {"restartPolicy": "Never", "terminationGracePeriodSeconds": GRACE_SECONDS}
    pod = {"containers": [container], **stopping}
    return {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "metadata": {"name": f"{program or 'run'}-{secrets.token_hex(4)}"},
        "spec": {
            "queue": queue,
            "plugins": {"env": [], "svc": []},
            # One worker's failure ends the gang, and is not tried again.
            "maxRetry": 1,
            "policies": [{"event": "PodFailed", "action": "RestartJob"}],
            "tasks": [{"name": "worker", "replicas": replicas, "template": {"spec": pod}}],
        },
    }
