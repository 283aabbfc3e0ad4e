"""Jobs, Deployments and bare Pods, with the defaults and checks of Volcano's webhooks."""

from __future__ import annotations

import re
import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace as replace_field
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from msgspec.structs import replace

from hamipy.queues.manifests import table
from hamipy.queues.manifests.definitions import Catalog, read_queue
from hamipy.queues.manifests.fields import Field
from hamipy.queues.manifests.pods import PodSpec, Template, mark, note_scheduler, read_pod
from hamipy.queues.model import Amounts, Policy, Spec, Task
from hamipy.queues.resources import GPU_NAMES, is_device_key

MAX_PODS = 1000
Plugins = dict[str, dict[str, str]]


class Workload(NamedTuple):
    kind: str
    namespace: str
    name: str
    manifest: dict[str, Any]
    spec: Spec
    templates: tuple[Template, ...]
    plugins: Plugins
    queue_field: Field


def read_workload(document: Field, kind: str, namespace: str, catalog: Catalog) -> Workload:
    metadata, plugins = document["metadata"], {}
    if metadata["generateName"].given and not metadata["name"].given:
        generated = metadata["generateName"].text() + secrets.token_hex(3)
        name = Field(generated, metadata.source, [], "metadata.generateName").name()
    else:
        name = metadata["name"].name()
    if kind == "Job":
        queue, plugins = document["spec"]["queue"], _read_plugins(document["spec"]["plugins"])
        spec, pods = _read_job(document, namespace, catalog)
    else:
        source = document if kind == "Pod" else document["spec"]["template"]
        queue = mark("scheduling.volcano.sh/queue-name", source, document, keys=["annotations"])
        pods = [read_pod(source, document, namespace, catalog)]
        task = pods[0].task
        spec = Spec(queue.name("default"), (task,), 1, task.demand.charge, task.priority)
        spec = spec if kind == "Pod" else _as_deployment(spec, document)
    _note_loose_caps(spec, catalog.find("Queue", "", spec.queue, queue), queue)
    templates = tuple(pod.template for pod in pods)
    return Workload(kind, namespace, name, document.value, spec, templates, plugins, queue)


def _as_deployment(one: Spec, document: Field) -> Spec:
    spec, wanted = document["spec"], document["spec"]["selector"]["matchLabels"]
    if not wanted.texts().items() <= spec["template"]["metadata"]["labels"].texts().items():
        wanted.fail("does not match the template's labels")
    replicas = spec["replicas"].integer(1, high=MAX_PODS)
    gang = document["metadata"]["annotations"]["scheduling.volcano.sh/group-min-member"]
    minimum = gang.integer(1, low=1, high=replicas or MAX_PODS)
    task = replace(one.tasks[0], replicas=replicas, min_available=minimum)
    needs = tuple((name, amount * minimum) for name, amount in one.min_resources)
    return replace(one, tasks=(task,), min_available=minimum, min_resources=needs)


def _read_job(document: Field, namespace: str, catalog: Catalog) -> tuple[Spec, list[PodSpec]]:
    spec = document["spec"]
    note_scheduler(spec["schedulerName"])
    level, fields = catalog.priority(spec["priorityClassName"]), spec["tasks"].items()
    names = [field["name"].name(f"default{n}") for n, field in enumerate(fields)]
    tasks, pods = [], [read_pod(one["template"], document, namespace, catalog) for one in fields]
    for (name, count), field, pod in zip(Counter(names).items(), fields, pods, strict=False):
        if count > 1:
            field["name"].fail(f"two tasks are named {name}")
        task = _read_task(field, pod.task, names)
        if any(not one.is_sidecar for n in task.after for one in pods[n].template.init):
            field["dependsOn"].fail(
                "cannot wait for init containers; put their steps in the command"
            )
        may_reclaim = task.may_reclaim and level.may_preempt
        preemptable = task.preemptable and not level.is_critical
        tasks.append(replace(task, name=name, may_reclaim=may_reclaim, preemptable=preemptable))
    try:
        TopologicalSorter({n: task.after for n, task in enumerate(tasks)}).prepare()
    except CycleError:
        spec["tasks"].fail("their dependsOn go round in a circle")
    total = sum(task.replicas for task in tasks)
    if not 1 <= total <= MAX_PODS:
        spec["tasks"].fail(f"a job has from 1 to {MAX_PODS} replicas in all, not {total}")
    minimum = spec["minAvailable"].integer(0, high=total)
    minimum = minimum or sum(task.min_available for task in tasks) or 1
    job = Spec(
        spec["queue"].name("default"),
        tuple(tasks),
        minimum,
        priority=level.value,
        max_retry=spec["maxRetry"].integer(0) or 3,
        min_success=spec["minSuccess"].integer(0, high=total),
        policies=_read_policies(spec["policies"]),
    )
    return replace(job, min_resources=_min_resources(job, pods)), pods


def _read_task(field: Field, pod: Task, names: list[str]) -> Task:
    replicas = field["replicas"].integer(high=MAX_PODS)
    restarts = field["maxRetry"].integer(0, low=-1) or 3
    return replace(
        pod,
        replicas=replicas,
        min_available=field["minAvailable"].integer(replicas, high=replicas),
        restarts=pod.restarts and (restarts if restarts > 0 else 99),
        policies=_read_policies(field["policies"]),
        after=tuple(names.index(one.choice(names)) for one in field["dependsOn"]["name"].items()),
        after_any=field["dependsOn"]["iteration"].choice(("any", "all"), "all") == "any",
    )


def _min_resources(spec: Spec, pods: Sequence[PodSpec]) -> Amounts:
    counts = spec.task_minimums()
    total: Counter[str] = Counter()
    for n, task in sorted(enumerate(spec.tasks), key=lambda pair: -pair[1].priority):
        counts[n] = min(task.replicas, counts[n] + spec.min_available - sum(counts))
        total += Counter({name: amount * counts[n] for name, amount in pods[n].requests.items()})
    return tuple(sorted(total.items()))


def _read_policies(field: Field) -> tuple[Policy, ...]:
    policies = []
    seen: set[str | int] = set()
    for entry in field.items():
        named = [entry["event"]] * entry["event"].given + entry["events"].items()
        events = tuple(dict.fromkeys(_listed("Events", event, "event") for event in named))
        code = entry["exitCode"].integer(0, low=1, high=255)
        if bool(events) == bool(code):
            entry.fail("give either an event or an exitCode")
        triggers: set[str | int] = set(events) or {code}
        if seen & triggers:
            entry.fail("an event or exit code may appear only once in a list of policies")
        seen |= triggers
        policies.append(Policy(_listed("Actions", entry["action"], "action"), events, code))
    if "*" in seen and sum(isinstance(trigger, str) for trigger in seen) > 1:
        field.fail("the event * excludes all others")
    return tuple(policies)


def _listed(part: str, field: Field, noun: str) -> str:
    table.judge(part, field.text(), field.named(field.text()), noun)
    return field.text()


def _read_plugins(field: Field) -> Plugins:
    """Each plugin's options, which are written as Go's flags are."""
    plugins: Plugins = {}
    for name, plugin in field.entries():
        if table.judge("Plugins", name, plugin, "plugin"):
            words = " ".join(word.text() for word in (plugin.items() if plugin.value else ()))
            plugins[name] = dict(re.findall(r"-*([^\s=]+)(?:[= ](?!-)(\S*))?", words))
            for option in plugins[name]:
                table.judge("PluginOptions", f"{name}.{option}", plugin.named(option), "option")
            replace_field(plugin, value=plugins[name].get("port")).integer(1, low=1, high=65535)
    return plugins


def _note_loose_caps(spec: Spec, queue_document: Field, field: Field) -> None:
    """A queue is charged a request as it is written, so a job can slip past a cap unawares."""
    caps = [n for n in read_queue(queue_document).capability if n in GPU_NAMES or is_device_key(n)]
    for demand in (task.demand for task in spec.tasks):
        if not (caps and demand.gpu):
            continue
        charged = dict(demand.charge + demand.devices)
        memory = [name for name in caps if name.endswith(("vgpu-memory", "gpumem"))]
        if not any(name in charged for name in caps):
            field.notice(
                f"as in Volcano, the cap on {caps[0]} does not count {demand.gpu.resource}"
            )
        elif memory and (demand.gpu.cards > 1 or not demand.gpu.memory):
            field.notice(
                f"as in Volcano, the cap on {memory[0]} counts the MiB as written: once for"
                " several cards, and not at all for a percentage or a whole card"
            )
