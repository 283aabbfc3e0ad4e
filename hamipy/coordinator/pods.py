"""Asking the Kubernetes API about this node, its pods and their namespaces."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from hamipy.coordinator.objects import Pod, claims_of, read_pod, selects
from hamipy.errors import HamipyError

Kind = Literal["pods", "namespaces", "nodes"]

TIMEOUT = 5
WATCH_SECONDS = 120
_CLAIM_VERSIONS = ("v1", "v1beta2", "v1beta1")


class ClusterError(HamipyError):
    """The Kubernetes API cannot be used."""

    status: int | None = None
    """The HTTP status, if the server answered."""


class ClientMissingError(ClusterError):
    """The optional extra is not installed."""


class Cluster:
    """Asks through the official client. The chart's rbac.yaml has the rights that it needs."""

    def __init__(self, kubeconfig: Path | None, node: str) -> None:
        try:
            from kubernetes import client, config
        except ImportError as error:
            raise ClientMissingError("pod names need `pip install 'hamipy[kubernetes]'`") from error
        settings = client.Configuration()
        try:
            if kubeconfig:
                config.load_kube_config(
                    str(kubeconfig), client_configuration=settings, persist_config=False
                )
            else:
                config.load_incluster_config(client_configuration=settings)
        except Exception as error:  # the client lets its parsers' errors through
            source = kubeconfig or "the pod's service account"
            misshapen = kubeconfig and isinstance(error, TypeError | AttributeError)
            cause = "it is not a kubeconfig file" if misshapen else _one_line(error)
            raise ClusterError(f"cannot use {source}: {cause}") from error
        settings.retries = 0
        api = client.ApiClient(settings)
        self._core, self._custom = client.CoreV1Api(api), client.CustomObjectsApi(api)
        self.node = node
        self._claim_uids: dict[tuple[str, str], str] = {}

    def owners(self) -> dict[str, Pod]:
        """By the UID of each pod, and of each of its resource claims."""
        items, _ = self.listing("pods")
        return {uid: pod for item in reversed(items) for uid, pod in self.owners_of(item).items()}

    def owners_of(self, item: Any) -> dict[str, Pod]:
        with _as_cluster_error():
            pod = read_pod(item)
            owners = {pod.uid: pod}
            # A static pod's folder is named after the kubelet's own UID for it.
            annotations = item["metadata"].get("annotations", {})
            if mirrored := annotations.get("kubernetes.io/config.mirror"):
                owners[mirrored] = pod
            for claim, container in claims_of(item):
                key = pod.uid, claim
                if uid := self._claim_uids.get(key) or self._claim_uid(pod.namespace, claim):
                    self._claim_uids[key] = uid
                    owners.setdefault(uid, pod._replace(container=container))
            return owners

    def listing(self, kind: Kind, version: str = "0") -> tuple[list[Any], str]:
        """From the API server's cache, and no older than `version`. Gives its version too."""
        with _as_cluster_error():
            answer = json.loads(self._list(kind, TIMEOUT, resource_version=version).data)
            if kind == "pods":
                self._claim_uids = {}
            return answer["items"] or [], answer["metadata"]["resourceVersion"]

    def changes(self, kind: Kind, version: str) -> Iterator[tuple[Any, bool]]:
        """Each object that changes after `version`, and whether it was deleted. It ends soon."""
        options = {"watch": True, "resource_version": version, "timeout_seconds": WATCH_SECONDS}
        with _as_cluster_error(), self._list(kind, WATCH_SECONDS + TIMEOUT, **options) as lines:
            for event in map(json.loads, lines):
                if event["type"] == "ERROR":
                    return
                yield event["object"], event["type"] == "DELETED"

    def post_event(self, event: dict[str, Any]) -> None:
        with _as_cluster_error():
            _ask(self._core.create_namespaced_event, event["metadata"]["namespace"], event)

    def keeps_pod_here(self, namespace: str, name: str) -> bool:
        """Whether that DaemonSet will start another pod on this node."""
        try:
            with _as_cluster_error():
                where = "apps", "v1", namespace, "daemonsets", name
                found = _ask(self._custom.get_namespaced_custom_object, *where)
                nodes, _ = self.listing("nodes", "")
                is_wanted = any(selects(found, node) for node in nodes)
                return is_wanted and "deletionTimestamp" not in found["metadata"]
        except ClusterError as error:
            if error.status in (401, 403, 404):  # an uninstall takes our rights away too
                return False
            raise

    def _list(self, kind: Kind, seconds: float, **options: Any) -> Any:
        method, selector = {
            "pods": (self._core.list_pod_for_all_namespaces, f"spec.nodeName={self.node}"),
            "namespaces": (self._core.list_namespace, ""),
            "nodes": (self._core.list_node, f"metadata.name={self.node}"),
        }[kind]
        options |= {"_preload_content": False, "_request_timeout": (TIMEOUT, seconds)}
        return method(field_selector=selector, **options)

    def _claim_uid(self, namespace: str, name: str) -> str | None:
        for version in _CLAIM_VERSIONS:
            try:
                where = "resource.k8s.io", version, namespace, "resourceclaims", name
                claim = _ask(self._custom.get_namespaced_custom_object, *where)
                return str(claim["metadata"]["uid"])
            except Exception as error:
                if getattr(error, "status", None) not in (403, 404):
                    raise
        return None


def connect(kubeconfig: Path | None, node: str | None) -> Cluster | None:
    """None outside a pod, unless a kubeconfig is named: no server is ever guessed."""
    if not kubeconfig and not os.environ.get("KUBERNETES_SERVICE_HOST"):
        return None
    return Cluster(kubeconfig, node or host_name())


def host_name() -> str:
    """What the kubelet calls this node by default."""
    return socket.gethostname().lower()


@contextmanager
def _as_cluster_error() -> Iterator[None]:
    try:
        yield
    except ClusterError:
        raise
    except Exception as error:  # the client's, urllib3's, or an answer of another shape
        failure = ClusterError(f"the Kubernetes API failed: {_one_line(error)}")
        failure.status = getattr(error, "status", None)
        raise failure from error


def _ask(method: Callable[..., Any], *arguments: Any) -> Any:
    """Plain JSON: the client's models cost far more time and memory."""
    return json.loads(method(*arguments, _preload_content=False, _request_timeout=TIMEOUT).data)


def _one_line(error: Exception) -> str:
    if getattr(error, "status", None):
        return f"{getattr(error, 'status', '')} {getattr(error, 'reason', '')}"
    return " ".join(str(error).split())[:200] or type(error).__name__
