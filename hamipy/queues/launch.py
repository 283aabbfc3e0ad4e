"""What a job's pods run, and are told of each other: variables, addresses and host files."""

from __future__ import annotations

import json
import re
import socket
import uuid
from collections.abc import Mapping
from dataclasses import replace
from ipaddress import IPv4Address

from hamipy.queues.leftovers import JOB_VARIABLE
from hamipy.queues.manifests import Container, Workload
from hamipy.queues.manifests.containers import for_system
from hamipy.queues.model import QueueError, job_labels, pod_name

LOOPBACK = "127.0.0.1"
# Variable HAMIPY_POD_ADDRESS, HAMIPY_POD_PORT: A queued pod is given its own loopback address and
# its plugin's port in these.
ADDRESS_VARIABLE, PORT_VARIABLE = "HAMIPY_POD_ADDRESS", "HAMIPY_POD_PORT"
MAX_TEXT = 128 << 10
"""Of one variable or argument, as in Linux. One container's may come to 16 times as much."""
_REFERENCE = re.compile(r"\$\$|\$\(([^()]+)\)")
Filled = tuple[list[str], dict[str, str]]


class Launch:
    """All that a supervisor runs, as it came from the submitter."""

    def __init__(self, workload: Workload, attached: bool = False) -> None:
        self.workload, self.attached, plugins = workload, attached, workload.plugins
        self.uid = str(uuid.uuid4())
        self.environment: Mapping[str, str] = {}
        self.files: dict[str, str] = {}
        """By their names in /etc/volcano."""
        self.hosts = ""
        """Lines for /etc/hosts."""
        self.shared: dict[str, str] = {}
        self.addresses: dict[str, list[str]] = {}
        frameworks = plugins.keys() & {"pytorch", "tensorflow"}
        # Release 0.1.0 gave all pods 127.0.0.1, and a job that could work so still gets that.
        reads_files = "svc" in plugins and "/etc/volcano" in json.dumps(workload.manifest)
        self.has_own_ports = bool(frameworks or reads_files)
        # Each job has a random stretch of the loopback network, which needs no setting up.
        address = IPv4Address("127.1.0.0") + int(self.uid[:8], 16) % (250 << 16)
        for task in workload.spec.tasks if frameworks or "svc" in plugins else ():
            own = [str(address := address + 1) for _ in range(task.replicas)]
            names = [f"{workload.name}-{task.name}-{n}.{workload.name}" for n in range(len(own))]
            for host, name in zip(own, names, strict=True):
                self.hosts += f"{host} {name} {name.removesuffix(f'.{workload.name}')}\n"
            self.addresses[task.name] = own if self.has_own_ports else [LOOPBACK] * len(own)
            key = task.name.replace("-", "_")
            hosts, count = f"VC_{key.upper()}_HOSTS", f"VC_{key.upper()}_NUM"
            self.files[f"{key}.host"] = "\n".join(names)
            self.files |= {hosts: ",".join(names), count: str(len(own))}
            if plugins.get("svc", {}).get("inject-hosts-env") != "false":
                self.shared |= {hosts: ",".join(self.addresses[task.name]), count: str(len(own))}

    def fill_in(self, container: Container, task: int, replica: int, retries: int = 0) -> Filled:
        """The command, and the variables that Kubernetes and Volcano would give the container."""
        workload, role = self.workload, self.workload.spec.tasks[task].name
        name = pod_name(workload.kind, workload.name, role, replica)
        address = self.addresses[role][replica] if self.addresses else LOOPBACK
        variables = {"HOSTNAME": name, JOB_VARIABLE: self.uid} | self.shared
        if "env" in workload.plugins:
            variables |= dict.fromkeys(("VC_TASK_INDEX", "VK_TASK_INDEX"), str(replica))
        fields = {"metadata.name": name, "metadata.namespace": workload.namespace}
        fields |= {"metadata.uid": f"{self.uid}-{task}-{replica}", "status.podIP": address}
        fields |= {"spec.nodeName": socket.gethostname(), "status.hostIP": LOOPBACK}
        marks = job_labels(workload.name, workload.namespace, workload.spec.queue, role, replica)
        marks["volcano.sh/job-retry-count"] = str(retries)
        for key in ("labels", "annotations") if workload.kind == "Job" else ():
            fields |= {f"metadata.{key}['{mark}']": value for mark, value in marks.items()}
        fields, size = workload.templates[task].fields | fields, 0

        def expand(text: str) -> str:
            nonlocal size
            if (size := size + len(text := _expand(text, variables))) > 16 * MAX_TEXT:
                raise QueueError(f"its command and variables come to over {MAX_TEXT >> 16} MiB")
            return text

        for key, value, path in container.variables:
            found = fields.get(path.removesuffix("s"), "").replace("$", "$$")
            variables[key] = expand(found if path else value)
        variables |= self.of_frameworks(role, replica)
        if self.environment.get("HAMIPY_SIM_STATE") and "LD_LIBRARY_PATH" in variables:
            variables["LD_LIBRARY_PATH"] += f":{self.environment.get('LD_LIBRARY_PATH')}"
        # A shell has already had its turn with the words of `hamipy run`.
        return list(map(str if self.attached else expand, container.command)), variables

    def of_frameworks(self, role: str, replica: int) -> dict[str, str]:
        plugins, hosts = self.workload.plugins, self.addresses
        found = {ADDRESS_VARIABLE: hosts[role][replica]} if self.has_own_ports else {}
        if "pytorch" in plugins:
            master, worker = (plugins["pytorch"].get(key, key) for key in ("master", "worker"))
            if hosts.get(master):
                found["MASTER_ADDR"] = hosts[master][0]
                port = plugins["pytorch"].get("port", "23456")
                found["MASTER_PORT"] = found[PORT_VARIABLE] = port
                found["WORLD_SIZE"] = str(sum(len(hosts.get(n, ())) for n in {master, worker}))
                if role in (master, worker):
                    found["RANK"] = str(replica + 1 if role == worker else 0)
        if "tensorflow" in plugins and sum(map(len, hosts.values())) > 1:
            options = plugins["tensorflow"]
            kinds = {options.get(k, k): k for k in ("ps", "worker", "chief", "evaluator")}
            port = found[PORT_VARIABLE] = options.get("port", "2222")
            cluster = {kinds[n]: [f"{a}:{port}" for a in hosts[n]] for n in kinds if hosts.get(n)}
            own = {"type": kinds.get(role, role), "index": replica}
            found["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": own})
        return found

    def check(self, room: int) -> int:
        """Takes what all the pods' commands and variables come to from `room`, in characters."""
        for n, template in enumerate(self.workload.templates):
            task = self.workload.spec.tasks[n]
            for container in template.init + template.containers if task.replicas else ():
                place = replace(self.workload.queue_field, path=f"container {container.name}")
                try:
                    words, variables = self.fill_in(container, n, task.replicas - 1)
                except QueueError as error:
                    place.fail(str(error))
                room -= task.replicas * sum(map(len, (*words, *variables, *variables.values())))
                if room < 0:
                    place.fail("with it, the pods' commands and variables are too large in all")
                own = {variable.name for variable in container.variables}
                for name in sorted(own & self.of_frameworks(task.name, 0).keys()):
                    place.notice(f"its own {name} is ignored, since the job's plugin sets it")
        return room


def _expand(text: str, variables: Mapping[str, str]) -> str:
    """Kubernetes' `$(NAME)`: an unknown name stays as written, and `$$` is one `$`."""
    text = for_system(text)
    if sum(len(variables.get(name, "")) for name in _REFERENCE.findall(text)) > MAX_TEXT:
        raise QueueError(f"{text[:40]!r} expands to over {MAX_TEXT >> 10} KiB")
    return _REFERENCE.sub(lambda m: variables.get(m[1], m[0]) if m[1] else "$", text)
