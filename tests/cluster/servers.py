"""A real kube-apiserver, etcd and Prometheus on loopback. node.py stands in for a kubelet."""

import json
import os
import secrets
import socket
import ssl
import subprocess
import sys
import urllib.parse
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from tests.coordinator.running import Background, environment, get
from tests.support import ROOT, download, wait_for

CHART = ROOT / "charts/hamipy"
EXAMPLES = ROOT / "examples/kubernetes"


def program(name):
    return download("cluster") / "bin" / name


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]


def flags(**options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


class Cluster(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.etcd_port, self.peer_port, self.port = free_ports(3)
        self.url = f"https://127.0.0.1:{self.port}"
        token = self._token = secrets.token_hex(16)
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        self.admin = self.kubeconfig("admin", token)

    def start(self):
        client, peer = (f"http://127.0.0.1:{port}" for port in (self.etcd_port, self.peer_port))
        options = flags(
            data_dir=self.folder / "etcd",
            listen_client_urls=client,
            advertise_client_urls=client,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
        )
        self.enter_context(Background(self.folder / "etcd.log", [program("etcd"), *options]))
        key = self.folder / "accounts.key"
        subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
        self.start_api_server()

    def start_api_server(self):
        options = flags(
            etcd_servers=f"http://127.0.0.1:{self.etcd_port}",
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self.port,
            endpoint_reconciler_type="none",
            cert_dir=self.folder / "certs",
            service_cluster_ip_range="127.1.0.0/24",
            token_auth_file=self.folder / "tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer=self.url,
            service_account_key_file=self.folder / "accounts.key",
            service_account_signing_key_file=self.folder / "accounts.key",
            disable_admission_plugins="ServiceAccount",
            # The second lets `kubectl exec` reach a kubelet as a plain WebSocket.
            feature_gates="DRAConsumableCapacity=true,TranslateStreamCloseWebsocketRequests=false",
        )
        command = [program("kube-apiserver"), *options]
        self.api = self.enter_context(Background(self.folder / "apiserver.log", command))
        self.api.wait_for_output("Serving securely")
        wait_for(lambda: self.attempt("get", "--raw", "/readyz").stdout, "ok", seconds=90)

    def start_controllers(self):
        options = flags(kubeconfig=self.admin, controllers="daemonset,garbagecollector")
        options += flags(secure_port=0, leader_elect="false")
        command = [program("kube-controller-manager"), *options]
        self.enter_context(Background(self.folder / "controllers.log", command))

    def api_call(self, method, path, body=None):
        """As the administrator, and far cheaper than kubectl."""
        tls = ssl.create_default_context(cafile=self.folder / "certs/apiserver.crt")
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        with urllib.request.build_opener(*handlers).open(request, timeout=30) as answer:
            return json.load(answer)

    def laptop(self):
        """The environment of a machine that has this cluster's kubeconfig and hamipy's plugin."""
        search = f"{program('kubectl').parent}:{Path(sys.executable).parent}:{os.defpath}"
        return environment(KUBECONFIG=str(self.admin), HOME=str(self.folder), PATH=search)

    def run(self, name, *arguments):
        command = [program(name), *map(str, arguments)]
        return subprocess.run(command, env=self.laptop(), input="", capture_output=True, text=True)

    def helm(self, verb, *arguments):
        more = ["--create-namespace"] * (verb == "install")
        result = self.run("helm", verb, "--namespace=hamipy", *arguments, *more)
        assert result.returncode == 0, result.stderr

    def plugin(self, *arguments, status=0):
        result = self.run("kubectl", "hamipy", *arguments)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    def kubeconfig(self, name, token):
        server = {"server": self.url, "certificate-authority": f"{self.folder}/certs/apiserver.crt"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "current-context": "test",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(yaml.safe_dump(config))
        return path

    def attempt(self, *arguments, given=None, kubeconfig=None):
        options = flags(kubeconfig=kubeconfig or self.admin, cache_dir=self.folder / "cache")
        command = [program("kubectl"), *options, *map(str, arguments)]
        text = json.dumps(given) if given else ""
        return subprocess.run(
            command, env=environment(), input=text, capture_output=True, text=True
        )

    def kubectl(self, *arguments, **options):
        result = self.attempt(*arguments, **options)
        assert result.returncode == 0, result.stderr
        assert "Warning" not in result.stderr, result.stderr
        return result.stdout

    def create(self, resource):
        return json.loads(self.kubectl("create", "-o", "json", "-f", "-", given=resource))

    def add_pod(
        self, name, node="node-1", namespace="default", container=None, metadata=None, **spec
    ):
        containers = [{"name": "main", "image": "none", **(container or {})}]
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": namespace, **(metadata or {})},
        }
        spec |= {"nodeName": node, "containers": containers}
        return self.create(pod | {"spec": spec})["metadata"]["uid"]

    def set_status(self, pod, status, namespace="default"):
        patch = json.dumps({"status": status})
        self.kubectl("patch", "pod", pod, "-n", namespace, "--subresource=status", "-p", patch)


@contextmanager
def prometheus(folder, kubeconfig):
    """With the example's configuration, sped up. Gives a function that asks its API, at `.url`."""
    config = yaml.safe_load((EXAMPLES / "monitoring/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(EXAMPLES / "monitoring" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["kubernetes_sd_configs"][0]["kubeconfig_file"] = str(kubeconfig)
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    command = [
        program("prometheus"),
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/series",
        f"--web.listen-address={address}",
    ]

    def ask(endpoint, **parameters):
        query = urllib.parse.urlencode(parameters)
        return json.loads(get(f"http://{address}/api/v1/{endpoint}?{query}"))["data"]

    ask.url = f"http://{address}"
    with Background(folder / "prometheus.log", command) as server:
        server.wait_for_output("ready to receive web requests")
        yield ask
