"""Short ways to write manifests, and a machine that exists only in memory."""

import json

from hamipy.queues.lifecycle import Lifecycle
from hamipy.queues.manifests import Definition, load_documents, read_bundle
from hamipy.queues.manifests.definitions import DEFAULT_QUEUE, read_queue
from hamipy.queues.model import HOLDING, Card, Job, Node, new_pods
from hamipy.queues.scheduler import schedule

NUMBER, MEMORY, CORES = (f"volcano.sh/vgpu-{name}" for name in ("number", "memory", "cores"))
GPU = "nvidia.com/gpu"
CLASS = "hami-core-gpu.project-hami.io"


def vgpu(memory, cores=0, number=1):
    return {NUMBER: number, MEMORY: memory, CORES: cores}


def template(limits=None, command="exec sleep 600", requests=None, annotations=None, **spec):
    words = ["sh", "-c", command] if isinstance(command, str) else command
    resources = {"limits": limits or {}, "requests": requests or {}}
    if "resourceClaims" in spec:
        resources["claims"] = [{"name": "gpu"}]
    container = {"name": "main", "command": words, "resources": resources}
    return {
        "metadata": {"annotations": annotations or {}},
        "spec": {"containers": [container], "restartPolicy": "Never", **spec},
    }


def job(name, limits=None, replicas=1, command="exec sleep 600", pod=None, **spec):
    task = {"name": "w", "replicas": replicas, "template": template(limits, command, **pod or {})}
    return {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"tasks": [task], **spec},
    }


def pod(name, limits=None, command="exec sleep 600", **spec):
    body = template(limits, command, **spec)
    body["metadata"]["name"] = name
    return {"apiVersion": "v1", "kind": "Pod", **body}


def deployment(name, replicas, limits=None, command="exec sleep 600", **spec):
    body = template(limits, command, restartPolicy="Always", schedulerName="volcano", **spec)
    body["metadata"]["labels"] = {"app": name}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": body,
        },
    }


def container(name, limits=None, command="exec sleep 600", **fields):
    return template(limits, command)["spec"]["containers"][0] | {"name": name, **fields}


def task(name, *arguments, **options):
    return job("", *arguments, **options)["spec"]["tasks"][0] | {"name": name}


def level(name, value, **fields):
    head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return head | {"metadata": {"name": name}, "value": value, **fields}


def queue(name, **spec):
    version = "scheduling.volcano.sh/v1beta1"
    return {"apiVersion": version, "kind": "Queue", "metadata": {"name": name}, "spec": spec}


def claim(name, count=1, **capacity):
    exactly = {"deviceClassName": CLASS, "count": count, "capacity": {"requests": capacity}}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": name},
        "spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}},
    }


def using(claim_name):
    return {"resourceClaims": [{"name": "gpu", "resourceClaimName": claim_name}]}


def read(text, stored=()):
    """The bundle and the notices of a manifest's text, or of manifests as data."""
    data = text if isinstance(text, bytes) else json.dumps(text).encode()
    notices = []
    stored = [Definition("Queue", "", "default", DEFAULT_QUEUE), *stored]
    return read_bundle(load_documents(data, "m.yaml", notices), None, stored), notices


class World:
    """The scheduler and the lifecycle, with the test in the supervisors' place."""

    def __init__(self, *sizes, cpu=64):
        cards = (size if isinstance(size, tuple) else (size,) for size in sizes)
        cards = tuple(Card(f"GPU-{n}", f"Model {n}", *card) for n, card in enumerate(cards))
        self.node = Node(cpu * 1000, 1 << 40, cards)
        self.definitions, self.jobs, self.life = [], {}, Lifecycle(1.0)
        self.queues = {"default": read_queue(Definition("Queue", "", "", DEFAULT_QUEUE).document)}

    def __getitem__(self, name):
        return self.jobs[name]

    def add(self, *manifests):
        bundle, _ = read(list(manifests), self.definitions)
        self.definitions += bundle.definitions
        for definition in bundle.definitions:
            if definition.kind == "Queue":
                self.queues[definition.name] = read_queue(definition.document)
        for kind, space, name, _, spec, *_ in bundle.workloads:
            number = len(self.jobs) + 1
            self.jobs[name] = Job(name, number, kind, space, name, 0, 0, spec, new_pods(spec))

    def apply(self, *manifests):
        self.add(*manifests)
        return self.settle()

    def step(self):
        jobs = [one for one in self.jobs.values() if not one.finished]
        plan = schedule(self.node, self.queues, jobs, self.life.now)
        self.life.follow(plan, self.jobs)
        for one in self.jobs.values():
            for position in one.positions("Bound"):
                self.life.started(one, position)
        return plan

    def release(self):
        leaving = [(j, n) for j in self.jobs.values() for n in j.positions("Releasing")]
        for one, position in leaving:
            self.life.ended(one, position, 143)
        return leaving

    def settle(self):
        for _ in range(200):
            if not self.step().bindings and not self.release():
                return self
        raise AssertionError("the scheduler never comes to rest")

    def exit(self, name, code=0, positions=None):
        for position in positions or self[name].positions("Running"):
            self.life.ended(self[name], position, code)
        return self.settle()

    def running(self):
        return {name: len(j.positions(*HOLDING)) for name, j in self.jobs.items() if j.is_holding}

    def cards(self, name):
        return [int(grant.uuid[4:]) for one in self[name].pods for grant in one.grants]
