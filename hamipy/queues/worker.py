"""From a pod's template and its grant to commands in a slice."""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hamipy.errors import HamipyError
from hamipy.nvml import find_card
from hamipy.queues import leftovers, machine
from hamipy.queues.files import Home
from hamipy.queues.manifests import Container, Workload
from hamipy.queues.model import Grant, Pod, QueueError, new_pods
from hamipy.queues.resources import MIB, WHOLE_CARDS
from hamipy.slice.container import options_position
from hamipy.slice.launch import Slice
from hamipy.views.report import render_report

LOOPBACK = "127.0.0.1"
_UUID = re.compile(r"(GPU|MIG)-[-0-9a-f]{36}")
_REFERENCE = re.compile(r"\$\$|\$\(([^()]+)\)")
# A manifest's own values for these would pass for an enclosing slice, or undo this one.
_RESERVED = re.compile(r"CUDA_DEVICE_(MEMORY|SM)_.*|HAMIPY_(DEPTH|DEVICES|OUTER.*|JOB_UID)")
_NOT_FOR_CONTAINERS = {"HOSTNAME", leftovers.JOB_VARIABLE}
_JOINING = re.compile(r"CUDA_.*|HAMIPY_.*|LD_PRELOAD|LD_LIBRARY_PATH|GPU_CORE_UTILIZATION_POLICY")


class Launch(NamedTuple):
    """All that a supervisor runs, as it came from the submitter."""

    uid: str
    workload: Workload
    environment: Mapping[str, str]
    attached: bool
    report: bool = False


class Command(NamedTuple):
    words: list[str]
    environment: dict[str, str]
    directory: str


class Worker:
    """One run of one pod. Of `pod`, which comes from the store, only the grant is used."""

    def __init__(self, home: Home, launch: Launch, position: int, pod: Pod) -> None:
        self.home, self.launch, self.position = home, launch, position
        self.grants, self.slice_id = pod.grants, pod.slice
        workload = launch.workload
        own = new_pods(workload.spec)[position]
        task, self.replica = own.task, own.replica
        self.task, self.template = workload.spec.tasks[task], workload.templates[task]
        suffix = f"-{self.task.name}-{self.replica}" if workload.kind == "Job" else ""
        self.name = workload.name + suffix
        self.stages: list[list[Command]] = []
        self.failure = ""
        self._slices: list[Slice] = []
        self._label = leftovers.label(launch.uid, position)

    def redirect(self) -> None:
        """Give this process the pod's input and output."""
        if self.position or not self.launch.attached:
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        if not self.launch.attached:
            path = self.home.log(self.launch.uid, self.position)
            log = self.home.open(path, os.O_WRONLY | os.O_APPEND, 0o640)
            os.dup2(log, 1)
            os.dup2(log, 2)

    def prepare(self) -> None:
        """Make the slices. The supervisor does this, since NVML may not work after a `fork`."""
        try:
            self.stages = self._stages()
        except (HamipyError, OSError) as error:
            self.failure = f"cannot start {self.name}: {error}"

    def _stages(self) -> list[list[Command]]:
        """Each init container alone, then the rest together."""
        containers = self.template.init + self.template.containers
        if self.task.demand.gpu:
            self._check_grants()
        cache = None
        commands = []
        for container in containers:
            if container.has_gpu and self.task.demand.claim:
                cache = self.home.claim_cache(self.slice_id)
            made = self._slice(container, cache if container.has_gpu else None)
            cache = made.cache if container.has_gpu else cache
            commands.append(self._command(container, made))
        init = len(self.template.init)
        main = max(range(init, len(containers)), key=lambda n: containers[n].has_gpu)
        self._record_for_exec(self._slices[main].env, commands[main].directory)
        return [[command] for command in commands[:init]] + [commands[init:]]

    def clean_up(self) -> None:
        """Called once the pod's processes have gone, and before its share is released."""
        self.home.exec_record(self.launch.uid, self.position).unlink(missing_ok=True)
        for container in self.template.init + self.template.containers:
            if client := _client(self._words(container)):
                environment = {**self.launch.environment, **self._variables(container)}
                leftovers.stop_containers(client, self._label, environment)
                self._note(client).unlink(missing_ok=True)

    def close(self) -> None:
        for made in self._slices:
            made.keep_failures()
            if self.launch.report:
                with contextlib.suppress(HamipyError, OSError):
                    print(f"{self.name}:\n{render_report(made.usage())}", file=sys.stderr)
            made.close()

    def _note(self, client: Sequence[str]) -> Path:
        engine = next(name for name in map(os.path.basename, client) if name in leftovers.ENGINES)
        return leftovers.container_note(self.home, self.launch.uid, self.position, engine)

    def _check_grants(self) -> None:
        gpu = self.task.demand.gpu
        if not (gpu and len(self.grants) == gpu.cards and all(map(_is_sound, self.grants))):
            raise QueueError("the store's grant for it is damaged")

    def _slice(self, container: Container, cache: os.PathLike[str] | None) -> Slice:
        gpu = self.task.demand.gpu if container.has_gpu else None
        limited = gpu and gpu.resource != WHOLE_CARDS
        made = Slice(
            [grant.memory * MIB for grant in self.grants] if limited else 0,
            [grant.cores for grant in self.grants] if limited else 0,
            [grant.uuid for grant in self.grants] if gpu else ["none"],
            cache,
            environment={**self.launch.environment, **self._variables(container)},
            labels={
                machine.POD_LABEL: f"{self.launch.workload.namespace}/{self.name}",
                machine.JOB_LABEL: self.launch.uid,
            },
        )
        self._slices.append(made)
        if gpu and not limited:
            first = find_card(self.grants[0].uuid, made.cards)
            made.env["VOLCANO_GPU_ALLOCATED"] = str(gpu.cards)
            made.env["VOLCANO_GPU_MEMORY_TOTAL"] = str((first.total or 0) // MIB)
        return made

    def _variables(self, container: Container) -> dict[str, str]:
        """The variables that Kubernetes and Volcano would give the container."""
        workload = self.launch.workload
        variables = {"HOSTNAME": self.name, leftovers.JOB_VARIABLE: self.launch.uid}
        if "env" in workload.plugins:
            variables |= dict.fromkeys(("VC_TASK_INDEX", "VK_TASK_INDEX"), str(self.replica))
        for task in workload.spec.tasks if "svc" in workload.plugins else ():
            key = task.name.upper().replace("-", "_")
            variables[f"VC_{key}_HOSTS"] = ",".join([LOOPBACK] * task.replicas)
            variables[f"VC_{key}_NUM"] = str(task.replicas)
        fields = {
            "metadata.name": self.name,
            "metadata.namespace": workload.namespace,
            "spec.nodeName": socket.gethostname(),
        }
        for name, value, path in container.variables:
            if not _RESERVED.fullmatch(name):
                variables[name] = fields.get(path, LOOPBACK) if path else _expand(value, variables)
        state = self.launch.environment.get("HAMIPY_SIM_STATE")
        if state and "LD_LIBRARY_PATH" in variables:
            variables["LD_LIBRARY_PATH"] += f":{self.launch.environment.get('LD_LIBRARY_PATH')}"
        return variables

    def _words(self, container: Container) -> list[str]:
        if self.launch.attached:  # A shell has already had its turn with these.
            return list(container.command)
        variables = self._variables(container)
        return [_expand(word, variables) for word in container.command]

    def _command(self, container: Container, made: Slice) -> Command:
        words = self._words(container)
        client = _client(words)
        if not client:
            return Command(words, made.env, container.directory)
        self._note(client).touch()
        own = self._variables(container).keys() - _NOT_FOR_CONTAINERS
        options = [f"--label={self._label}", *(f"--env={name}" for name in sorted(own))]
        options += [f"--env={n}={value}" for n, value in made.env.items() if "VOLCANO_GPU_" in n]
        words, environment = made.prepare(words)
        at = len(client) + 1
        return Command([*words[:at], *options, *words[at:]], dict(environment), container.directory)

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
        at = options_position(words)
    except HamipyError:  # Such as `docker build`, which a pod without a GPU may run.
        return []
    return words[: at - 1] if at else []


def _is_sound(grant: Grant) -> bool:
    numbers = type(grant.memory) is type(grant.cores) is int and grant.memory > 0
    return numbers and bool(_UUID.fullmatch(str(grant.uuid)))


def _expand(text: str, variables: Mapping[str, str]) -> str:
    """Kubernetes' `$(NAME)`: an unknown name stays as written, and `$$` is one `$`."""
    return _REFERENCE.sub(lambda m: variables.get(m[1], m[0]) if m[1] else "$", text)
