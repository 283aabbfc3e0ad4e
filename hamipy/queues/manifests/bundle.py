"""All the documents of one `apply`, read together so that their order does not matter."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from hamipy.queues.manifests import definitions
from hamipy.queues.manifests.definitions import Catalog, Definition, read_definition
from hamipy.queues.manifests.fields import Field
from hamipy.queues.manifests.pods import METADATA
from hamipy.queues.manifests.workloads import Workload, read_workload
from hamipy.queues.resources import suggestion

MAX_OBJECTS = 2000
_DRA = tuple(f"resource.k8s.io/{version}" for version in ("v1", "v1beta2", "v1beta1"))
API_VERSIONS = {
    "Job": ("batch.volcano.sh/v1alpha1",),
    "Pod": ("v1",),
    "Queue": ("scheduling.volcano.sh/v1beta1",),
    "PriorityClass": ("scheduling.k8s.io/v1",),
    "ResourceClaim": _DRA,
    "ResourceClaimTemplate": _DRA,
}
_NEEDLESS = ("Namespace", "DeviceClass", "Service")
_REWRITTEN = ("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet", "CronJob", "PodGroup")
_AS_A_JOB = (
    "write it as a Volcano Job: `apiVersion: batch.volcano.sh/v1alpha1`, `kind: Job`, and the pod"
    " template under `spec: {tasks: [{name: worker, replicas: N, template: ...}]}`"
)


class Bundle(NamedTuple):
    definitions: list[Definition]
    workloads: list[Workload]


class Identified(NamedTuple):
    kind: str
    namespace: str
    document: Field


def identify(documents: Sequence[Field], namespace: str | None) -> list[Identified]:
    """The kind and namespace of each document that stands for something here."""
    if len(documents) > MAX_OBJECTS:
        documents[-1].fail(f"more than {MAX_OBJECTS} objects are given at once")
    found, seen = [], set()
    for document in documents:
        kind, name = document["kind"].text(), document["metadata"]["name"].text("")
        document = replace(document, source=f"{document.source}: {kind[:40]} {name[:70]}".strip())
        document = replace(document, path="")
        if kind in _NEEDLESS:
            document.notice("has no meaning on one machine, and is ignored")
            continue
        if kind in _REWRITTEN or (kind, document["apiVersion"].value) == ("Job", "batch/v1"):
            document.fail(f"is not supported; {_AS_A_JOB}")
        if kind not in API_VERSIONS:
            hint = suggestion(kind, API_VERSIONS) or f"; known are {', '.join(API_VERSIONS)}"
            document["kind"].fail(f"unknown kind{hint}")
        document["apiVersion"].choice(API_VERSIONS[kind])
        metadata = document["metadata"].allow(METADATA)
        metadata["labels"].texts()
        metadata["annotations"].texts()
        own = metadata["namespace"].name(namespace or "default")
        if namespace and own != namespace:
            metadata["namespace"].fail(f"is {own}, but -n says {namespace}")
        if name and (kind, own, name) in seen:
            document.fail("is given twice")
        seen.add((kind, own, name))
        found.append(Identified(kind, own, document))
    return found


def read_bundle(
    documents: Sequence[Field], namespace: str | None, stored: Iterable[Definition]
) -> Bundle:
    found = identify(documents, namespace)
    new = [read_definition(doc, kind, own) for kind, own, doc in found if kind in definitions.KINDS]
    catalog = Catalog([*stored, *new])
    workloads = [
        read_workload(document, kind, own, catalog)
        for kind, own, document in found
        if kind not in definitions.KINDS
    ]
    return Bundle(new, workloads)
