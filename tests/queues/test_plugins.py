"""How a job's pods find each other. tests/mock/test_distributed.py runs real PyTorch."""

import json
import os
import socket
import subprocess
import sys

import pytest

from hamipy import paths
from hamipy.queues import mounts
from hamipy.queues.launch import Launch
from tests.queues.build import job, read, task
from tests.support import require

# As TensorFlow does: listen on every address, and reach each peer by its name.
PEER = """
import os, socket, time
server, me = socket.create_server(("", 2222)), os.environ["HOSTNAME"]
names = open("/etc/volcano/my_worker.host").read().split("\\n")
def reach(name):
    while True:
        try:
            return socket.create_connection((name, 2222)).sendall(me.encode())
        except ConnectionRefusedError:
            time.sleep(0.02)
for name in names:
    reach(name)
print(sorted(server.accept()[0].recv(99).decode() for _ in names))
open(me, "w").close()
while len([name for name in os.listdir() if "my-worker" in name]) < 4:
    time.sleep(0.02)
"""


def variables(plugins, *tasks, place=(0, 0)):
    (workload,) = read(job("j", tasks=tasks, plugins=plugins))[0].workloads
    return Launch(workload).fill_in(workload.templates[place[0]].containers[0], *place)[1]


def test_the_pytorch_plugin():
    tasks = task("lead"), task("worker", replicas=2), task("other")
    found = variables({"pytorch": ["--master=lead", "--port", "1234"]}, *tasks, place=(1, 1))
    assert (found["RANK"], found["WORLD_SIZE"], found["MASTER_PORT"]) == ("2", "3", "1234")
    assert found["MASTER_ADDR"] == found["VC_LEAD_HOSTS"] != found["HAMIPY_POD_ADDRESS"]


def test_the_tensorflow_plugin():
    found = variables({"tensorflow": None}, task("ps"), task("worker", replicas=2), place=(1, 1))
    hosts = {key: found[f"VC_{key.upper()}_HOSTS"].split(",") for key in ("ps", "worker")}
    cluster = {key: [f"{host}:2222" for host in own] for key, own in hosts.items()}
    assert json.loads(found["TF_CONFIG"]) == {
        "cluster": cluster,
        "task": {"type": "worker", "index": 1},
    }


@pytest.mark.parametrize(("command", "is_shared"), [("true", True), ("ls /etc/volcano", False)])
def test_a_job_that_the_release_could_run_keeps_the_machine_s_ports(command, is_shared):
    found = variables({"svc": []}, task("w", command=command))
    assert (found["VC_W_HOSTS"] == "127.0.0.1") == is_shared


def test_two_jobs_read_their_own_host_files_and_use_one_port(site):
    require(mounts.are_possible(), "no mount namespace can be made")
    peers = task("my-worker", replicas=2, command=[sys.executable, "-S", "-c", PEER])
    site.apply(*(job(name, tasks=[peers], plugins={"svc": []}) for name in "ab"), wait=True)
    for name in "ab":
        assert (
            site("logs", f"{name}-my-worker-1") == f"{[f'{name}-my-worker-{n}' for n in (0, 1)]}\n"
        )
    assert not os.path.exists("/etc/volcano")


def test_without_a_namespace_there_is_a_notice(site, monkeypatch):
    monkeypatch.setattr(mounts, "_libc", None)
    (site.folder / "m.json").write_text(json.dumps(job("j", plugins={"svc": []})))
    assert "there is no /etc/volcano" in site("apply", "--dry-run", "-f", site.folder / "m.json")


@pytest.mark.parametrize("timeout", [None, 5], ids=["blocking", "not blocking"])
def test_localhost_is_the_pod_and_then_the_machine(timeout):
    # Ports that the kernel picks are high, so only the one that a plugin names is moved.
    program = f"""
import os, socket
port = int(os.environ["HAMIPY_POD_PORT"])
print(socket.create_connection(("127.0.0.1", port), {timeout}).getpeername()[0])
own = socket.create_server(("", port))
print(own.getsockname()[0], socket.create_server(("", 0)).getsockname()[0])
print(socket.create_connection(("127.0.0.1", port), {timeout}).getpeername()[0])
"""
    address = "127.9.9.9"
    environment = {"LD_PRELOAD": str(paths.ports_library()), "HAMIPY_POD_ADDRESS": address}
    with socket.create_server(("127.0.0.1", 0)) as machine:
        environment["HAMIPY_POD_PORT"] = str(machine.getsockname()[1])
        said = subprocess.check_output([sys.executable, "-S", "-c", program], env=environment)
    assert said.decode().split() == ["127.0.0.1", address, "0.0.0.0", address]
