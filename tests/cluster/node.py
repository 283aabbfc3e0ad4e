"""A node with no kubelet. This stands in for it, its scheduler and HAMi's device plugin.

It runs the pods that the API server has for the node, each container in a root folder and mount and
pid namespaces of its own, and serves `kubectl exec` and `kubectl logs`. `host` stands for the
node's root, so the machine's own folders are never written.
"""

import json
import os
import random
import shlex
import shutil
import ssl
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import psutil
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from hamipy import paths
from hamipy.grants import HAMI_KEY
from hamipy.nvml import list_cards
from tests.install.injectors import PYTHON
from tests.support import require, wait_for
from tests.support.container import BORROWED, INSTALLED, UNSHARE, has_namespaces

ACCOUNT = "var/run/secrets/kubernetes.io/serviceaccount"
SEARCH = f"{Path(sys.executable).parent}:/usr/bin:/bin:/usr/sbin:/sbin"
# Ours under another name, so that the installer takes it for the plugin's own.
PLUGINS = paths.library().read_bytes().replace(b"libhamipy.so\0", b"libvgpu.so\0\0\0")


class Sandbox:
    """One container."""

    def __init__(self, root, mounts, variables, capabilities=True):
        self.root, self.variables, self.log = root, variables, root.with_suffix(".log")
        self.prefix = [] if capabilities else ["setpriv", "--bounding-set=-all"]
        self.mounts = {str(path): path for path in sorted(PYTHON)} | {"/dev": Path("/dev")}
        for name in BORROWED:
            (root / name[1:]).parent.mkdir(parents=True, exist_ok=True)
            if Path(name).is_symlink():
                (root / name[1:]).symlink_to(os.readlink(name))
            elif Path(name).is_dir():
                self.mounts[name] = Path(name)
        self.mounts |= mounts
        for name in ("proc", "tmp", "etc"):
            (root / name).mkdir()
        self.process = None

    def popen(self, words, **streams):
        steps = []
        for inside, outside in self.mounts.items():
            target = self.root / inside[1:]
            is_folder = outside.is_dir()
            steps.append(["mkdir", "-p", target] if is_folder else ["touch", "-a", target])
            steps.append(["mount", "--rbind", *([] if is_folder else ["-r"]), outside, target])
        steps.append(["mount", "-t", "proc", "proc", self.root / "proc"])
        given = (f"{name}={value}" for name, value in ({"PATH": SEARCH} | self.variables).items())
        steps.append(["exec", "chroot", self.root, *self.prefix, "env", "-i", *given, *words])
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        return subprocess.Popen([*UNSHARE, "sh", "-c", script], env={"PATH": SEARCH}, **streams)

    def start(self, words):
        with self.log.open("ab") as log:
            self.process = self.popen(words, stdin=subprocess.PIPE, stdout=log, stderr=log)

    def output(self):
        return self.log.read_text()

    def ask(self, line):
        """Give a line to a program that answers each with one that begins with `=`."""

        def answers():
            return [text[2:] for text in self.output().splitlines() if text.startswith("= ")]

        before = len(answers())
        self.process.stdin.write(f"{line}\n".encode())
        self.process.stdin.flush()
        wait_for(lambda: len(answers()) > before or self.process.poll() is not None, seconds=120)
        assert len(answers()) > before, self.output()
        return answers()[-1]

    def stop(self, patience):
        with suppress(psutil.Error, subprocess.TimeoutExpired):
            for child in psutil.Process(self.process.pid).children(recursive=True):
                child.terminate()
            self.process.wait(patience)
        self.process.kill()
        self.process.wait()


class Node:
    """`machine` is a simulator or a mock machine, whose folder is `state`."""

    def __init__(self, cluster, folder, machine, state, name="node-1"):
        require(has_namespaces(), "this user may not make mount and pid namespaces")
        self.cluster, self.folder, self.name, self.host = cluster, folder, name, folder / "host"
        self.library = self.host / INSTALLED[1:]
        self.library.parent.mkdir(parents=True)
        self.library.write_bytes(PLUGINS)
        self.library.with_name("ld.so.preload").write_text(INSTALLED)
        self.driver = {k: v for k, v in machine.env.items() if k not in ("HAMIPY_BUSY_DIR", "PATH")}
        self.state = {str(state): state}
        self.uuid = list_cards(os.environ | machine.env)[0].uuid
        self.address = f"127.{random.randint(2, 250)}.{random.randint(0, 250)}.1"
        self.pods, self.containers = {}, {}
        self.on_stop = lambda: None
        self._done, self._failure = threading.Event(), None

    def __enter__(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certs = self.cluster.folder / "certs"
        tls.load_cert_chain(certs / "apiserver.crt", certs / "apiserver.key")
        options = {"subprotocols": ["v5.channel.k8s.io"], "process_request": self._logs}
        self._server = serve(self._exec, "127.0.0.1", 0, ssl=tls, **options)
        self._threads = [
            threading.Thread(target=f) for f in (self._server.serve_forever, self._run)
        ]
        labels = {"gpu": "on", "kubernetes.io/hostname": self.name}
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.socket.getsockname()[1]}},
        }
        metadata = {"name": self.name, "labels": labels}
        self.cluster.create(
            {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}
        )
        self.cluster.kubectl("taint", "node", self.name, "node.kubernetes.io/not-ready-")
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self._done.set()
        self._server.shutdown()
        for thread in self._threads:
            thread.join()
        for (pod, name), container in self.containers.items():
            container.stop(0)
            print(f"---- {pod} {name}\n{container.output()}")
        assert not self._failure, self._failure

    def has_hamipy(self):
        return self.library.read_bytes() != PLUGINS

    def agent(self):
        """The name of hamipy's running pod, once it serves and watches; or None."""
        for key in (key for key in list(self.pods) if (key, "installer") in self.containers):
            said = (self.containers[key, name].output() for name in ("coordinator", "installer"))
            if "serving" in next(said) and "watching" in next(said):
                return key.partition("/")[2]

    def add_pod(self, name, command, namespace="default", mib=2000, cores=0, env=(), **metadata):
        """Gives its container, once that has started."""
        limits = {"nvidia.com/gpumem": mib, "nvidia.com/gpucores": cores}
        container = {"command": list(map(str, command)), "resources": {"limits": limits}}
        container["env"] = [{"name": key, "value": value} for key, value in dict(env).items()]
        self.cluster.add_pod(name, self.name, namespace, container, metadata)
        wait_for(lambda: f"{namespace}/{name}" in self.pods or self._failure)
        return self.containers[f"{namespace}/{name}", "main"]

    def _run(self):
        while not self._done.wait(0.1):
            try:
                for pod in self.cluster.api_call("GET", "/api/v1/pods")["items"]:
                    self._sync(pod, "{namespace}/{name}".format(**pod["metadata"]))
            except OSError:
                continue  # the API server is down, or the pod has just gone
            except Exception as error:
                self._failure = error
                raise

    def _sync(self, pod, key):
        path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])
        node = pod["spec"].get("nodeName")
        is_wanted = f'["{self.name}"]' in json.dumps(pod["spec"].get("affinity"))
        if not node and (is_wanted or pod["spec"]["schedulerName"] == "hami-scheduler"):
            binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": self.name}}
            self.cluster.api_call("POST", f"{path}/binding", binding)
        elif node == self.name and "deletionTimestamp" in pod["metadata"]:
            self._stop(pod, key)
            self.cluster.api_call("DELETE", f"{path}?gracePeriodSeconds=0")
        elif node == self.name and pod["status"]["phase"] == "Pending" and key not in self.pods:
            for spec in pod["spec"]["containers"]:
                self._start(pod, key, spec, path)
            ready = [{"type": "Ready", "status": "True"}]
            status = {"phase": "Running", "podIP": self.address, "conditions": ready}
            self.cluster.api_call("PATCH", f"{path}/status", {"status": status})
            self.pods[key] = pod
        elif key in self.pods and pod["status"]["phase"] == "Running":
            name = pod["spec"]["containers"][0]["name"]
            if (code := self.containers[key, name].process.poll()) is not None:
                ended = {"name": name, "state": {"terminated": {"exitCode": code}}}
                status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [ended]}
                self.cluster.api_call("PATCH", f"{path}/status", {"status": status})

    def _stop(self, pod, key):
        for spec in pod["spec"]["containers"] if self.pods.pop(key, None) else ():
            container = self.containers[key, spec["name"]]
            if hook := spec.get("lifecycle", {}).get("preStop"):
                with container.log.open("ab") as log:
                    container.popen(hook["exec"]["command"], stdout=log, stderr=log).wait()
            container.stop(5)
        self.on_stop()

    def _start(self, pod, key, spec, path):
        metadata, mounts = pod["metadata"], dict(self.state)
        root = self.folder / f"{metadata['uid']}_{spec['name']}"
        variables = self.driver | {"HOME": "/tmp"}
        facts = {"spec.nodeName": self.name, "metadata.namespace": metadata["namespace"]}
        facts["metadata.name"] = metadata["name"]
        for one in spec.get("env", []):
            variables[one["name"]] = (
                one.get("value") or facts[one["valueFrom"]["fieldRef"]["fieldPath"]]
            )
        if "nvidia.com/gpumem" in (limits := spec["resources"].get("limits", {})):
            self._allocate(root.name, limits, mounts, variables, path)
        volumes = {one["name"]: one for one in pod["spec"].get("volumes", [])}
        for one in spec.get("volumeMounts", []):
            mounts[one["mountPath"]] = self._volume(volumes[one["name"]], path)
        dropped = spec.get("securityContext", {}).get("capabilities", {}).get("drop")
        container = Sandbox(root, mounts, variables, capabilities=not dropped)
        if account := pod["spec"].get("serviceAccountName"):
            (root / ACCOUNT).mkdir(parents=True)
            token = self.cluster.kubectl("create", "token", account, "-n", metadata["namespace"])
            (root / ACCOUNT / "token").write_text(token.strip())
            shutil.copy(self.cluster.folder / "certs/apiserver.crt", root / ACCOUNT / "ca.crt")
            variables["KUBERNETES_SERVICE_HOST"] = "127.0.0.1"
            variables["KUBERNETES_SERVICE_PORT"] = self.cluster.port
        # Its pod would have a network of its own.
        words = [word.replace("=:", f"={self.address}:") for word in spec.get("args", [])]
        words = [*spec.get("command", ["hamipy"]), *words]
        if "nvidia.com/gpumem" in limits:  # the test drivers tell processes apart by their own pids
            skip = f"echo {100 * len(self.containers) + 100} >/proc/sys/kernel/ns_last_pid"
            words = ["sh", "-c", f'{skip} && "$@"; exit', "sh", *words]
        container.start(words)
        self.containers[key, spec["name"]] = container

    def _volume(self, volume, path):
        """A folder of the host's, or else the Downward API's file of the pod's annotations."""
        folder = self.host / volume.get("hostPath", {"path": path})["path"][1:]
        folder.mkdir(0o755, parents=True, exist_ok=True)
        if "downwardAPI" in volume:
            marks = self.cluster.api_call("GET", path)["metadata"]["annotations"]
            lines = (f"{key}={json.dumps(value)}\n" for key, value in marks.items())
            (folder / "annotations").write_text("".join(lines))
        return folder

    def _allocate(self, name, limits, mounts, variables, path):
        mib, cores = (
            int(limits[f"nvidia.com/gpu{n}"].replace("k", "000")) for n in ("mem", "cores")
        )
        granted = {HAMI_KEY: f"{self.uuid},NVIDIA,{mib},{cores}:;"}
        self.cluster.api_call("PATCH", path, {"metadata": {"annotations": granted}})
        mounts["/usr/local/vgpu"] = self.library.parent / "containers" / name
        mounts["/tmp/vgpulock"] = self.host / "tmp/vgpulock"
        for inside in ("/usr/local/vgpu", "/tmp/vgpulock"):
            mounts[inside].mkdir(parents=True, exist_ok=True)
            mounts[inside].chmod(0o777)
        mounts[INSTALLED] = self.library
        mounts["/etc/ld.so.preload"] = self.library.with_name("ld.so.preload")
        variables["CUDA_DEVICE_MEMORY_LIMIT_0"] = f"{mib}m"
        variables["CUDA_DEVICE_SM_LIMIT"] = cores
        variables["CUDA_DEVICE_MEMORY_SHARED_CACHE"] = "/usr/local/vgpu/1234.cache"
        variables["NVIDIA_VISIBLE_DEVICES"] = self.uuid
        if "LD_PRELOAD" in variables:  # the mock stands for the kernel, so it must come last
            variables["LD_PRELOAD"] = f"{INSTALLED}:{variables['LD_PRELOAD']}"

    def _container_of(self, request):
        _, _, namespace, pod, name = urlsplit(request.path).path.split("/")
        return self.containers[f"{namespace}/{pod}", name]

    def _logs(self, connection, request):
        if request.path.startswith("/containerLogs/"):
            return connection.respond(200, self._container_of(request).output())

    def _exec(self, connection):
        """Each message begins with its channel: 0 to 2 are the streams, 3 the end, 255 a close."""
        query, given = parse_qs(urlsplit(connection.request.path).query), b""
        while "input" in query and (message := connection.recv())[0] != 255:
            given += message[1:]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self._container_of(connection.request).popen(query["command"], **pipes)
        out, err = process.communicate(given)
        causes = {"causes": [{"reason": "ExitCode", "message": str(process.returncode)}]}
        failure = {"status": "Failure", "reason": "NonZeroExitCode", "details": causes}
        status = json.dumps(failure if process.returncode else {"status": "Success"})
        with suppress(ConnectionClosed):
            for channel, data in enumerate((out, err, status.encode()), 1):
                connection.send(bytes([channel]) + data)
