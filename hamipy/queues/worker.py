"""From a pod's template and its grant to commands in a slice."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hamipy import paths
from hamipy.errors import HamipyError
from hamipy.nvml import find_card
from hamipy.queues import leftovers, machine
from hamipy.queues.files import Home, Unavailable, is_disk_fault
from hamipy.queues.manifests import Container, Workload
from hamipy.queues.model import Gpu, Grant, Job, QueueError, new_pods, pod_name
from hamipy.queues.resources import MIB, SHARED_MEMORY, WHOLE_CARDS
from hamipy.queues.wiring import ADDRESS_VARIABLE, Wiring
from hamipy.slice import container as engine
from hamipy.slice.environment import loadable, prepend
from hamipy.slice.launch import Slice, without_cards
from hamipy.views.report import render_report

_UUID = re.compile(r"(GPU|MIG)-[-0-9a-f]{36}")
_NOT_FOR_CONTAINERS = {"HOSTNAME", leftovers.JOB_VARIABLE, ADDRESS_VARIABLE}
_JOINING = re.compile(r"CUDA_.*|HAMIPY_.*|LD_PRELOAD|LD_LIBRARY_PATH|GPU_CORE_UTILIZATION_POLICY")


class Launch(NamedTuple):
    """All that a supervisor runs, as it came from the submitter."""

    uid: str
    workload: Workload
    wiring: Wiring
    environment: Mapping[str, str]
    attached: bool
    report: bool
    has_host_files: bool


class Command(NamedTuple):
    words: list[str]
    environment: dict[str, str]
    directory: str
    is_sidecar: bool


class Worker:
    """One run of one pod. Of `job`, which comes from the store, it uses numbers and grants."""

    def __init__(self, home: Home, launch: Launch, position: int, job: Job) -> None:
        self.home, self.launch, self.position = home, launch, position
        self.grants, self.slice_id = job.pods[position].grants, job.pods[position].slice
        workload = launch.workload
        task, replica = 0, position
        if workload.kind == "Job":
            own = new_pods(workload.spec)[position]
            task, replica = own.task, own.replica
        self.task, self.template = workload.spec.tasks[task], workload.templates[task]
        self.name = pod_name(workload.kind, workload.name, self.task.name, replica)
        self.containers = [
            (container, *self._fill_in(container, task, replica, job.status.retries))
            for container in self.template.init + self.template.containers
        ]
        # In a user namespace, a container engine could not use its own.
        has_engine = any(_client(words) for _, words, _ in self.containers)
        self.has_host_files = launch.has_host_files and not has_engine
        self.stages: list[list[Command]] = []
        self.failure: Exception | None = None
        self._slices: list[Slice] = []
        self._label = leftovers.label(launch.uid, position)

    def open_log(self) -> int:
        path = self.home.log(self.launch.uid, self.position)
        return self.home.open(path, os.O_WRONLY | os.O_APPEND, 0o640)

    def prepare(self) -> None:
        """Make the slices. The supervisor does this, since NVML may not work after a `fork`."""
        try:
            self.stages = self.stages or self._stages()
        except (HamipyError, OSError) as error:
            while self._slices:
                self._slices.pop().close()
            if is_disk_fault(error):
                raise Unavailable(f"{self.name} waits for room on the disk: {error}") from error
            if isinstance(error, OSError):
                raise
            self.failure = error

    def _stages(self) -> list[list[Command]]:
        """Each init container alone, then the rest together."""
        commands, environments = [], []
        for container, words, variables in self.containers:
            base, cache = {**self.launch.environment, **variables}, None
            if container.gpu:
                made = self._slice(container, container.gpu, base)
                environment, cache = made.env, made.cache
            else:
                environment = without_cards(base, self.home.job(self.launch.uid) / "cache")
            environments.append(environment)
            if client := _client(words):
                self._note(client).touch()
                options = [
                    f"--env={name}" for name in sorted(variables.keys() - _NOT_FOR_CONTAINERS)
                ]
                options += [f"--env={n}={v}" for n, v in environment.items() if "VOLCANO_GPU_" in n]
                options += engine.arguments(environment, paths.library(), cache)
                words = [
                    *client,
                    "run",
                    f"--label={self._label}",
                    *options,
                    *words[len(client) + 1 :],
                ]
                environment = base
            elif ADDRESS_VARIABLE in variables:
                preloaded = prepend(
                    loadable(paths.ports_library()), environment["LD_PRELOAD"], ": "
                )
                environment["LD_PRELOAD"] = preloaded
            commands.append(Command(words, environment, container.directory, container.is_sidecar))
        init = len(self.template.init)
        main = max(range(init, len(commands)), key=lambda n: bool(self.containers[n][0].gpu))
        self._record_for_exec(environments[main], commands[main].directory)
        return [[command] for command in commands[:init]] + [commands[init:]]

    def clean_up(self) -> None:
        """Called once the pod's processes have gone, and before its share is released."""
        with contextlib.suppress(OSError):
            self.home.exec_record(self.launch.uid, self.position).unlink()
        for _, words, variables in self.containers:
            if client := _client(words):
                leftovers.stop_containers(
                    client, self._label, {**self.launch.environment, **variables}
                )
                with contextlib.suppress(OSError):
                    self._note(client).unlink()

    def close(self) -> None:
        for made in self._slices:
            made.keep_failures()
            if self.launch.report:
                with contextlib.suppress(HamipyError, OSError):
                    print(f"{self.name}:\n{render_report(made.usage())}", file=sys.stderr)
            made.close()

    def _note(self, client: Sequence[str]) -> Path:
        name = next(name for name in map(os.path.basename, client) if name in leftovers.ENGINES)
        return leftovers.container_note(self.home, self.launch.uid, self.position, name)

    def _slice(self, container: Container, gpu: Gpu, base: Mapping[str, str]) -> Slice:
        """Its own request, within the grant that it may share with init containers."""
        demand = self.task.demand
        shares = [demand.gpu or gpu, *demand.more]
        if len(self.grants) != sum(s.cards for s in shares) or not all(map(_is_sound, self.grants)):
            raise QueueError("the store's grant for it is damaged")
        grants = self.grants[sum(s.cards for s in shares[: container.share]) :][: gpu.cards]
        sizes = [gpu.memory or g.memory * gpu.part // shares[container.share].part for g in grants]
        cache = self._slices[0].cache if demand.devices and self._slices else None
        limited = gpu.resource != WHOLE_CARDS
        made = Slice(
            [size * MIB for size in sizes] if limited else 0,
            gpu.cores if limited else 0,
            [grant.uuid for grant in grants],
            self.home.claim_cache(self.slice_id) if demand.claim else cache,
            environment=base,
            labels={
                machine.POD_LABEL: f"{self.launch.workload.namespace}/{self.name}",
                machine.JOB_LABEL: self.launch.uid,
            },
        )
        self._slices.append(made)
        if gpu.resource in (WHOLE_CARDS, SHARED_MEMORY):
            first = find_card(grants[0].uuid, made.cards)
            made.env["VOLCANO_GPU_ALLOCATED"] = str(gpu.memory or gpu.cards)
            made.env["VOLCANO_GPU_MEMORY_TOTAL"] = str((first.total or 0) // MIB)
        return made

    def _fill_in(self, container: Container, *place: int) -> tuple[list[str], dict[str, str]]:
        words, variables = self.launch.wiring.fill_in(container, *place)
        state = self.launch.environment.get("HAMIPY_SIM_STATE")
        if state and "LD_LIBRARY_PATH" in variables:
            variables["LD_LIBRARY_PATH"] += f":{self.launch.environment.get('LD_LIBRARY_PATH')}"
        # A shell has already had its turn with the words of `hamipy run`.
        return list(container.command) if self.launch.attached else words, variables

    def _record_for_exec(self, environment: Mapping[str, str], directory: str) -> None:
        """Only what differs from the submitter's environment, whose secrets stay off the disk."""
        record = {
            "set": {
                name: value
                for name, value in environment.items()
                if os.environ.get(name) != value or _JOINING.fullmatch(name)
            },
            "directory": os.path.abspath(directory),
        }
        path = self.home.exec_record(self.launch.uid, self.position)
        draft = path.with_suffix(".draft")
        with open(self.home.open(draft, os.O_WRONLY | os.O_TRUNC, 0o600), "w") as file:
            json.dump(record, file)
        draft.replace(path)


def joined_environment(record: Mapping[str, str]) -> dict[str, str]:
    """The caller's environment, moved out of its own slice and into the pod's."""
    own = {name: value for name, value in os.environ.items() if not _JOINING.fullmatch(name)}
    return own | dict(record)


def _client(words: list[str]) -> list[str]:
    """What comes before `run` in a `docker run`, or nothing for any other command."""
    try:
        at = engine.options_position(words)
    except HamipyError:  # Such as `docker build`, which a pod without a GPU may run.
        return []
    return words[: at - 1] if at else []


def _is_sound(grant: Grant) -> bool:
    return grant.memory > 0 and bool(_UUID.fullmatch(grant.uuid))
