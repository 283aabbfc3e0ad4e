"""From a pod's template and its grant to commands in a slice."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hamipy import paths
from hamipy.errors import HamipyError
from hamipy.nvml import find_card, list_cards
from hamipy.queues import leftovers, machine
from hamipy.queues.files import Home, Unavailable, is_disk_fault
from hamipy.queues.launch import ADDRESS_VARIABLE, PORT_VARIABLE, Launch
from hamipy.queues.manifests import Container
from hamipy.queues.model import Gpu, Job, QueueError, new_pods, pod_name
from hamipy.queues.resources import MIB, SHARED_MEMORY, WHOLE_CARDS
from hamipy.slice import container as engine
from hamipy.slice.environment import loadable
from hamipy.slice.launch import Slice, without_cards
from hamipy.slice.usage import Usage

_UUID = re.compile(r"(GPU|MIG)-[-0-9a-f]{36}")
_NOT_FOR_CONTAINERS = {"HOSTNAME", leftovers.JOB_VARIABLE, ADDRESS_VARIABLE, PORT_VARIABLE}
JOINING = re.compile(r"CUDA_.*|HAMIPY_.*|LD_PRELOAD|LD_LIBRARY_PATH|GPU_CORE_UTILIZATION_POLICY")
Report = Callable[[int, str, Usage], None]
"""Is told what a pod has used, after the pod's position and name."""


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
            (container, *launch.fill_in(container, task, replica, job.status.retries))
            for container in self.template.init + self.template.containers
        ]
        # In a user namespace, a container engine could not use its own.
        has_engine = any(_client(words) for _, words, _ in self.containers)
        self.has_host_files = bool(launch.files) and not (has_engine or launch.attached)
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
            self.close()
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
                options = [f"--env={n}" for n in sorted(variables.keys() - _NOT_FOR_CONTAINERS)]
                options += [f"--env={n}={v}" for n, v in environment.items() if "VOLCANO_GPU_" in n]
                options += engine.arguments(environment, paths.library(), cache)
                at, environment = len(client) + 1, base
                words = [*words[:at], f"--label={self._label}", *options, *words[at:]]
            elif ADDRESS_VARIABLE in variables:
                environment["LD_PRELOAD"] += f":{loadable(paths.ports_library())}"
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
                environment = {**self.launch.environment, **variables}
                leftovers.stop_containers(client, self._label, environment)
                with contextlib.suppress(OSError):
                    self._note(client).unlink()

    def close(self, report: Report | None = None) -> None:
        while self._slices:
            (made := self._slices.pop(0)).keep_failures()
            if report:
                with contextlib.suppress(HamipyError, OSError):
                    report(self.position, self.name, made.usage())
            made.close()

    def _note(self, client: Sequence[str]) -> Path:
        name = next(name for name in map(os.path.basename, client) if name in leftovers.ENGINES)
        return leftovers.container_note(self.home, self.launch.uid, self.position, name)

    def _slice(self, container: Container, gpu: Gpu, base: Mapping[str, str]) -> Slice:
        """Its own request, within the grant that it may share with init containers."""
        demand = self.task.demand
        shares = [demand.gpu or gpu, *demand.more]
        sound = [g for g in self.grants if g.memory > 0 and _UUID.fullmatch(g.uuid)]
        if not len(sound) == len(self.grants) == sum(one.cards for one in shares):
            raise QueueError("the store's grant for it is damaged")
        share = shares[container.share]
        grants = self.grants[sum(s.cards for s in shares[: container.share]) :][: gpu.cards]
        sizes = [gpu.memory or grant.memory for grant in grants]
        if gpu.percent and (share.memory or share.part > gpu.part):
            cards = list_cards(base)
            totals = [(find_card(grant.uuid, cards).total or 0) // MIB for grant in grants]
            sizes = list(map(min, sizes, (total * gpu.percent // 100 or 1 for total in totals)))
        cache = self._slices[0].cache if demand.devices and self._slices else None
        limited, pod = gpu.resource != WHOLE_CARDS, f"{self.launch.workload.namespace}/{self.name}"
        made = Slice(
            [size * MIB for size in sizes] if limited else 0,
            gpu.cores if limited else 0,
            [grant.uuid for grant in grants],
            self.home.claim_cache(self.slice_id) if demand.claim else cache,
            environment=base,
            labels={machine.POD_LABEL: pod, machine.JOB_LABEL: self.launch.uid},
        )
        self._slices.append(made)
        if gpu.resource in (WHOLE_CARDS, SHARED_MEMORY):
            first = find_card(grants[0].uuid, made.cards)
            made.env["VOLCANO_GPU_ALLOCATED"] = str(gpu.memory or gpu.cards)
            made.env["VOLCANO_GPU_MEMORY_TOTAL"] = str((first.total or 0) // MIB)
        return made

    def _record_for_exec(self, environment: Mapping[str, str], directory: str) -> None:
        """Only what differs from the submitter's environment, whose secrets stay off the disk."""
        pairs = environment.items()
        own = {n: v for n, v in pairs if os.environ.get(n) != v or JOINING.fullmatch(n)}
        path = self.home.exec_record(self.launch.uid, self.position)
        draft = path.with_suffix(".draft")
        with open(self.home.open(draft, os.O_WRONLY | os.O_TRUNC, 0o600), "w") as file:
            json.dump({"set": own, "directory": os.path.abspath(directory)}, file)
        draft.replace(path)


def _client(words: list[str]) -> list[str]:
    """What comes before `run` in a `docker run`, or nothing for any other command."""
    try:
        at = engine.options_position(words)
    except HamipyError:  # Such as `docker build`, which a pod without a GPU may run.
        return []
    return words[: at - 1] if at else []
