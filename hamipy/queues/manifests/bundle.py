"""All the documents of one `apply`, read together so that their order does not matter."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from hamipy.queues.manifests import definitions, table
from hamipy.queues.manifests.definitions import Catalog, Definition, read_definition
from hamipy.queues.manifests.fields import Field
from hamipy.queues.manifests.workloads import Workload, read_workload

MAX_OBJECTS = 2000
MAX_PODS = 50_000
_DRA = tuple(f"resource.k8s.io/{version}" for version in ("v1", "v1beta2", "v1beta1"))
API_VERSIONS = {
    "Job": ("batch.volcano.sh/v1alpha1",),
    "Pod": ("v1",),
    "Deployment": ("apps/v1",),
    "Queue": ("scheduling.volcano.sh/v1beta1",),
    "PriorityClass": ("scheduling.k8s.io/v1", "scheduling.k8s.io/v1beta1"),
    "ResourceClaim": _DRA,
    "ResourceClaimTemplate": _DRA,
}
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
        document = replace(document, path="", seen=set())
        if (kind, document["apiVersion"].value) == ("Job", "batch/v1"):
            document.fail(f"is not supported; {_AS_A_JOB}")
        if not table.judge("Kinds", kind, document["kind"], "kind"):
            continue
        document["apiVersion"].choice(API_VERSIONS[kind])
        metadata = document["metadata"]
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
    honoured = [table.check(document, kind) for kind, _, document in found]
    new = [read_definition(doc, kind, own) for kind, own, doc in found if kind in definitions.KINDS]
    catalog, workloads, pods = Catalog([*stored, *new]), [], 0
    for (kind, own, document), fields in zip(found, honoured, strict=True):
        if kind not in definitions.KINDS:
            workloads.append(read_workload(document, kind, own, catalog))
            if (pods := pods + workloads[-1].spec.replicas) > MAX_PODS:
                document.fail(f"more than {MAX_PODS} pods are given at once")
        for field in fields:
            if field.path not in document.seen:
                field.notice("is ignored, since it has no effect in this place")
        document.seen.clear()  # Or every supervisor would be forked with all the documents' paths.
    return Bundle(new, workloads)
