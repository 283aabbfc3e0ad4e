"""The names of this node's pods, from the Kubernetes API."""

from __future__ import annotations

import json
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from hamipy.errors import HamipyError

log = logging.getLogger(__name__)

TIMEOUT = 5
SHORTEST_WAIT = 2.0
LONGEST_WAIT = 60.0
_CLAIM_VERSIONS = ("v1", "v1beta2", "v1beta1")


class ClusterError(HamipyError):
    """The Kubernetes API cannot be used."""


class ClientMissingError(ClusterError):
    """The optional extra is not installed."""


class Pod(NamedTuple):
    namespace: str
    name: str
    container: str = ""
    """For a claim: the first container that uses it."""


class Cluster:
    """Asks through the official client. It needs `list` on pods and `get` on resourceclaims."""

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
        self._node = node
        self._claim_uids: dict[tuple[str, str], str] = {}

    def owners(self) -> dict[str, Pod]:
        """By the UID of each pod, and of each of its resource claims."""
        try:
            return self._owners()
        except Exception as error:  # the client's, urllib3's, or an answer of another shape
            raise ClusterError(f"the Kubernetes API failed: {_one_line(error)}") from error

    def _owners(self) -> dict[str, Pod]:
        listing = _ask(
            self._core.list_pod_for_all_namespaces,
            field_selector=f"spec.nodeName={self._node}",
            resource_version="0",  # from the API server's cache
        )
        owners, claim_uids = {}, {}
        for item in listing["items"] or []:
            metadata = item["metadata"]
            pod = owners[metadata["uid"]] = Pod(metadata["namespace"], metadata["name"])
            # A static pod's folder is named after the kubelet's own UID for it.
            if mirrored := metadata.get("annotations", {}).get("kubernetes.io/config.mirror"):
                owners.setdefault(mirrored, pod)
            for claim, container in _claims_of(item):
                key = metadata["uid"], claim
                if uid := self._claim_uids.get(key) or self._claim_uid(pod.namespace, claim):
                    claim_uids[key] = uid
                    owners.setdefault(uid, pod._replace(container=container))
        self._claim_uids = claim_uids
        return owners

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


def connect(kubeconfig: Path | None, node: str) -> Cluster | None:
    """None outside a pod, unless a kubeconfig is named: no server is ever guessed."""
    if not kubeconfig and not os.environ.get("KUBERNETES_SERVICE_HOST"):
        return None
    return Cluster(kubeconfig, node)


def host_name() -> str:
    """What the kubelet calls this node by default."""
    return socket.gethostname().lower()


class Names:
    """The latest answer, fetched in the background so that no scrape waits for the API."""

    def __init__(self, fetch: Callable[[], dict[str, Pod]]) -> None:
        self.owners: dict[str, Pod] = {}
        self.is_up = False
        self._fetch = fetch
        self._asked: set[str] = set()
        self._wanted = threading.Event()
        self._warned = False

    def start(self) -> None:
        threading.Thread(target=self._run, name="names", daemon=True).start()

    def expect(self, uids: Iterable[str]) -> None:
        """Fetch soon if one of these is new."""
        unknown = set(uids) - self.owners.keys()
        if unknown - self._asked:
            self._wanted.set()
        self._asked = unknown

    def refresh(self) -> None:
        try:
            self.owners, self.is_up, self._warned = self._fetch(), True, False
        except ClusterError as error:
            self.is_up = False
            if not self._warned:
                log.warning("%s; new slices are labelled by UID meanwhile", error)
            self._warned = True

    def _run(self) -> None:
        failures = 0
        while True:
            self._wanted.clear()
            self.refresh()
            failures = 0 if self.is_up else min(failures + 1, 10)
            time.sleep(SHORTEST_WAIT * max(1, failures))
            if self.is_up:
                self._wanted.wait(LONGEST_WAIT)


def _ask(method: Callable[..., Any], *arguments: str, **options: str) -> Any:
    """Plain JSON: the client's models cost far more time and memory."""
    response = method(*arguments, **options, _preload_content=False, _request_timeout=TIMEOUT)
    return json.loads(response.data)


def _claims_of(pod: Any) -> list[tuple[str, str]]:
    """The name of each of the pod's claims, and the first container that uses it."""
    users = {
        claim["name"]: container["name"]
        for container in reversed(pod["spec"]["containers"])
        for claim in container.get("resources", {}).get("claims", [])
    }
    named = pod["spec"].get("resourceClaims", [])
    generated = pod.get("status", {}).get("resourceClaimStatuses", [])
    return [
        (claim["resourceClaimName"], users.get(claim["name"], ""))
        for claim in [*named, *generated]
        if claim.get("resourceClaimName")
    ]


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__
