"""Reading Volcano's and Kubernetes' manifests."""

from hamipy.queues.manifests.bundle import Bundle, read_bundle
from hamipy.queues.manifests.containers import Container
from hamipy.queues.manifests.definitions import Definition
from hamipy.queues.manifests.documents import load_documents, read_paths
from hamipy.queues.manifests.fields import Field, ManifestError
from hamipy.queues.manifests.workloads import Workload

__all__ = [
    "Bundle",
    "Container",
    "Definition",
    "Field",
    "ManifestError",
    "Workload",
    "load_documents",
    "read_bundle",
    "read_paths",
]
