"""Jobs and bare Pods, with the defaults and checks of Volcano's webhooks."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from hamipy.queues.lifecycle import ACTIONS, EVENTS
from hamipy.queues.manifests.definitions import Catalog, read_queue
from hamipy.queues.manifests.fields import Field
from hamipy.queues.manifests.pods import PodSpec, Template, read_pod
from hamipy.queues.model import Amounts, Policy, Spec, Task
from hamipy.queues.resources import GPU_NAMES, is_device_key

MAX_PODS = 1000
QUEUE_ANNOTATION = "scheduling.volcano.sh/queue-name"
_FRAMEWORKS = ("pytorch", "tensorflow", "mpi", "ray")


class Workload(NamedTuple):
    kind: str
    namespace: str
    name: str
    manifest: dict[str, Any]
    spec: Spec
    templates: tuple[Template, ...]
    plugins: frozenset[str]
    queue_field: Field


def read_workload(document: Field, kind: str, namespace: str, catalog: Catalog) -> Workload:
    metadata = document.allow("apiVersion kind metadata spec status")["metadata"]
    if metadata["generateName"].given and not metadata["name"].given:
        generated = metadata["generateName"].text() + secrets.token_hex(3)
        name = Field(generated, metadata.source, [], "metadata.generateName").name()
    else:
        name = metadata["name"].name()
    plugins: frozenset[str] = frozenset()
    if kind == "Pod":
        queue = metadata["annotations"][QUEUE_ANNOTATION]
        spec, pods = _read_bare_pod(document, queue.name("default"), namespace, catalog)
    else:
        queue = document["spec"]["queue"]
        spec, pods = _read_job(document["spec"], queue.name("default"), namespace, catalog)
        plugins = _read_plugins(document["spec"]["plugins"])
    _note_loose_caps(spec, catalog.find("Queue", "", spec.queue, queue), queue)
    templates = tuple(pod.template for pod in pods)
    return Workload(kind, namespace, name, document.value, spec, templates, plugins, queue)


def _task(name: str, replicas: int, minimum: int, pod: PodSpec, restarts: int) -> Task:
    restarts = 0 if pod.restart_policy == "Never" else restarts
    return Task(name, replicas, minimum, pod.demand, (), restarts, pod.preemptable, pod.may_reclaim)


def _read_bare_pod(
    document: Field, queue: str, namespace: str, catalog: Catalog
) -> tuple[Spec, list[PodSpec]]:
    for key in ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"):
        if (group := document["metadata"]["annotations"][key]).given:
            group.fail("is not supported; write the gang as the tasks of one Job")
    pod = read_pod(document, namespace, catalog)
    priority, _ = catalog.priority(document["spec"]["priorityClassName"])
    return Spec(queue, (_task("pod", 1, 1, pod, 3),), 1, pod.demand.charge, priority), [pod]


def _read_job(
    spec: Field, queue: str, namespace: str, catalog: Catalog
) -> tuple[Spec, list[PodSpec]]:
    spec.allow(
        "queue schedulerName tasks minAvailable minSuccess maxRetry policies plugins"
        " priorityClassName",
        "volumes runningEstimate ttlSecondsAfterFinished networkTopology",
    )
    priority, may_reclaim = catalog.priority(spec["priorityClassName"])
    tasks: list[Task] = []
    pods = []
    for position, field in enumerate(spec["tasks"].items()):
        task, pod = _read_task(field, f"default{position}", namespace, catalog)
        if any(task.name == other.name for other in tasks):
            field["name"].fail(f"two tasks are named {task.name}")
        tasks.append(replace(task, may_reclaim=task.may_reclaim and may_reclaim))
        pods.append(pod)
    total = sum(task.replicas for task in tasks)
    if not 1 <= total <= MAX_PODS:
        spec["tasks"].fail(f"a job has from 1 to {MAX_PODS} replicas in all, not {total}")
    minimum = spec["minAvailable"].integer(0, high=total)
    minimum = minimum or sum(task.min_available for task in tasks) or 1
    job = Spec(
        queue,
        tuple(tasks),
        minimum,
        priority=priority,
        max_retry=spec["maxRetry"].integer(0) or 3,
        min_success=spec["minSuccess"].integer(0, high=total),
        policies=_read_policies(spec["policies"]),
    )
    return replace(job, min_resources=_min_resources(job, pods)), pods


def _read_task(field: Field, name: str, namespace: str, catalog: Catalog) -> tuple[Task, PodSpec]:
    field.allow(
        "name replicas minAvailable maxRetry policies template",
        "topologyPolicy partitionPolicy",
        {"dependsOn": "let the command wait, or apply two jobs with `hamipy wait` between them"},
    )
    replicas = field["replicas"].integer(high=MAX_PODS)
    minimum = field["minAvailable"].integer(replicas, high=replicas)
    pod = read_pod(field["template"].allow("metadata spec"), namespace, catalog)
    restarts = field["maxRetry"].integer(0, low=-1) or 3
    task = _task(field["name"].name(name), replicas, minimum, pod, restarts if restarts > 0 else 99)
    return replace(task, policies=_read_policies(field["policies"])), pod


def _min_resources(spec: Spec, pods: Sequence[PodSpec]) -> Amounts:
    counts = spec.task_minimums()
    total: Counter[str] = Counter()
    for n, (task, pod) in enumerate(zip(spec.tasks, pods, strict=True)):
        counts[n] = min(task.replicas, counts[n] + spec.min_available - sum(counts))
        total += Counter({name: amount * counts[n] for name, amount in pod.requests.items()})
    return tuple(sorted(total.items()))


def _read_policies(field: Field) -> tuple[Policy, ...]:
    policies = []
    seen: set[str | int] = set()
    for entry in field.items():
        entry.allow("action event events exitCode", "", {"timeout": "the action comes at once"})
        named = [entry["event"]] * entry["event"].given + entry["events"].items()
        events = tuple(dict.fromkeys(event.choice(EVENTS) for event in named))
        code = entry["exitCode"].integer(0, low=1, high=255)
        if bool(events) == bool(code):
            entry.fail("give either an event or an exitCode")
        triggers: set[str | int] = set(events) or {code}
        if seen & triggers:
            entry.fail("an event or exit code may appear only once in a list of policies")
        seen |= triggers
        policies.append(Policy(entry["action"].choice(ACTIONS), events, code))
    if "*" in seen and sum(isinstance(trigger, str) for trigger in seen) > 1:
        field.fail("the event * excludes all others")
    return tuple(policies)


def _read_plugins(field: Field) -> frozenset[str]:
    for name, plugin in field.entries():
        if name in _FRAMEWORKS:
            plugin.fail("is not supported; use `svc` and `env`, and read VC_<TASK>_HOSTS")
        if name == "ssh":
            plugin.notice("has no meaning on one machine, and is ignored")
    plugins = {name for name, _ in field.allow("env svc ssh").entries()}
    if any(word.text() == "--inject-hosts-env=false" for word in field["svc"].items()):
        plugins.remove("svc")
    return frozenset(plugins)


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
