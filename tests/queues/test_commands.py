import json
import sys

import pytest
import yaml

from hamipy.queues.model import QueueError
from hamipy.slice.launch import Slice, sim_environment
from tests.queues.build import claim, job, pod, queue, using, vgpu
from tests.support import wait_for

ALLOCATE = """
import ctypes, sys, time
cuda, handle, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_int()
code = cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(handle), int(sys.argv[2]))
code = code or cuda.cuCtxSetCurrent(handle)
code = code or cuda.cuMemAlloc_v2(ctypes.byref(handle), ctypes.c_size_t(int(sys.argv[1]) << 20))
print("code", code, flush=True)
time.sleep(int(sys.argv[3]))
"""


def allocate(mib, ordinal=0, seconds=0):
    return [sys.executable, "-S", "-c", ALLOCATE, str(mib), str(ordinal), str(seconds)]


def test_nothing_is_half_applied_and_a_dry_run_applies_nothing(site):
    message = site.apply(queue("q"), job("good"), job("bad", queue="nope"), code=2)
    assert message.startswith("hamipy: <stdin>: Job bad: spec.queue: there is no Queue 'nope'")
    (site.folder / "all").mkdir()
    (site.folder / "all/a.json").write_text(json.dumps(job("j", queue="q")))
    (site.folder / "all/b.yml").write_text(yaml.safe_dump(queue("q")))
    (site.folder / "all/README").write_text("not a manifest")
    assert site("apply", "-f", site.folder / "all", "--dry-run").splitlines() == [
        "queue/q created (dry run)",
        "job/j created (dry run)",
    ]
    assert site("get", "queue,job", "-o", "name") == "queue/default\n"


def test_applying_again_and_deleting(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    manifests = [queue("q"), job("j", queue="q")]
    path = site.folder / "m.json"
    path.write_text(json.dumps(manifests))
    site.apply(*manifests)
    assert site("apply", "-f", path, "--dry-run").count("unchanged") == 2
    assert "first `hamipy delete job j" in site.apply(job("j", replicas=2), code=2)
    assert "add --sim" in site.run("apply", "-f", "-", given=json.dumps(job("real")), code=2)
    for name, message in (("q", "is in use by j"), ("default", "cannot be deleted")):
        with pytest.raises(QueueError, match=message):
            site("delete", "queue", name)
    assert site("delete", "-f", path) == "queue/q deleted\njob/j deleted\n"
    assert list(site.home.glob("queues/jobs/*")) == []


def test_a_closed_queue_takes_no_job(site):
    closed = queue("q") | {"status": {"state": "Closed"}}
    assert "spec.queue: the queue q is not open" in site.apply(closed, job("j", queue="q"), code=2)


def test_failures_are_reported(site):
    jobs = job("bad", command="echo oops >&2; exit 3"), job("absent", command=["no-such-program"])
    assert "job/bad Failed" in site.apply(*jobs, job("good", command="true"), wait=True, code=1)
    assert site("logs", "bad-w-0") == "oops\n"
    assert "cannot run no-such-program" in site("logs", "job/absent")
    (status,) = site.get("pod/bad-w-0")["status"]["containerStatuses"]
    assert status["state"]["terminated"]["exitCode"] == 3
    with pytest.raises(QueueError, match="job/bad has ended as Failed"):
        site.wait("Completed", "job", "bad")


def test_variables_containers_and_logs(site):
    show = 'echo "$VC_TASK_INDEX $VC_W_HOSTS $VC_W_NUM $(ME) $HOSTNAME [$CUDA_VISIBLE_DEVICES]"'
    init = [{"name": "first", "command": ["sh", "-c", "seq 3; pwd"], "workingDir": "/"}]
    manifest = job("j", None, 2, show, {"initContainers": init}, plugins={"env": [], "svc": []})
    manifest["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["env"] = [
        {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "ME", "value": "i-am-$(POD)"},
    ]
    site.apply(manifest)
    site("logs", "-f", "job/j")
    assert (
        site("logs", "j-w-1", "--tail", 3) == "3\n/\n1 127.0.0.1,127.0.0.1 2 i-am-j-w-1 j-w-1 []\n"
    )


def test_selecting_and_waiting(site):
    def labelled(name, namespace, **labels):
        metadata = {"name": name, "namespace": namespace, "labels": labels}
        return job(name, vgpu(9000)) | {"metadata": metadata}

    def names(*words):
        return site("get", *words, "-o", "name").replace("job/", "").split()

    site.apply(labelled("a", "default", t="x"), labelled("b", "ml", t="y"), labelled("c", "ml"))
    assert (names("vcjob"), names("jobs", "-n", "ml")) == (["a"], ["b", "c"])
    for selector, expected in (("t=y", "b"), ("t!=y", "ac"), ("!t", "c"), ("t in (x,y),t", "ab")):
        assert names("vj", "-A", "-l", selector) == list(expected)
    assert names("po", "-l", "volcano.sh/job-name=a") == ["pod/a-w-0"]
    assert yaml.safe_load(site("get", "job/a", "-o", "yaml")) == site.get("job", "a")
    assert site("get", "pg", "a", "-o", "jsonpath={.status.phase}") == "Inqueue\n"
    site("wait", "--for=jsonpath={.status.conditions[0].reason}=NotEnoughResources", "pg/a")
    with pytest.raises(QueueError, match=r"timed out after 0\.1 s; job/a is Pending: the machine"):
        site("wait", "--for=condition=Running", "job/a", "--timeout=100ms")
    with pytest.raises(QueueError, match="job 'b' not found"):
        site("get", "job", "b")
    site("delete", "job", "a", "--no-wait")
    site("wait", "--for=delete", "job/a")
    assert "Cards:" in site("describe", "node,queue")


def test_exec_joins_the_slice_and_ends_with_the_pod(site):
    site.apply(pod("p", vgpu(2000), allocate(1000, seconds=600)))
    site.logged("p", "code 0")
    assert site.card()["memory"] == 2000
    assert "code 2" in site.run("exec", "p", "--", *allocate(1000))
    site.run("exec", "p", "--", "sh", "-c", "exit 5", code=5)
    with site.start("exec", "p", "--", *allocate(100, seconds=600)) as guest:
        assert guest.stdout.readline() == "code 0\n"
        site("delete", "pod", "p")
        assert guest.wait() == 137


def test_other_cards_refuse_a_worker(site, eight_cards):
    peek = ["env", "-u", "CUDA_VISIBLE_DEVICES", *allocate(10, ordinal=5)]
    show = "echo $CUDA_VISIBLE_DEVICES $VOLCANO_GPU_ALLOCATED $VOLCANO_GPU_MEMORY_TOTAL"
    whole = pod("whole", {"volcano.sh/gpu-number": 2}, show)
    site.apply(whole, pod("peek", vgpu(2000), peek), pod("none", None, peek), wait=True)
    first, second = (card.uuid for card in site.simulator.truth().cards[:2])
    assert site("logs", "whole") == f"{first},{second} 2 8192\n"
    for name in ("peek", "none"):
        assert "code 0" not in site.logged(name, "code")


def test_pods_with_one_claim_share_one_budget(site):
    site.apply(claim("c", memory="2Gi"), pod("a", None, allocate(1000, seconds=600), **using("c")))
    site.logged("a", "code 0")
    site.apply(pod("b", None, allocate(1000), **using("c")), wait=True)
    assert "code 2" in site("logs", "b")
    assert site.card()["slots"] == 1
    site("delete", "pod", "a")
    wait_for(lambda: list(site.home.glob("claims/*")), [])


def test_plain_slices_and_other_programs_are_counted(site):
    with site.simulator.add_neighbour(3000), Slice("4000m", environment=sim_environment()) as plain:
        site.apply(job("first", vgpu(5000)), job("second", vgpu(3000)), job("small", vgpu(100)))
        site.wait("Running", "job/small")
        assert (site.card()["memory"], site.phases()["second"]) == (7100, "Pending")
        plain.close()
        site.wait("Running", "job/first")
        assert site.phases()["second"] == "Pending"
    site.wait("Running", "job/second")


def test_a_stop_is_sigterm_then_the_grace_period_then_sigkill(site):
    stubborn = "trap 'echo term >> signals' TERM; echo up; while :; do sleep 0.05; done"
    site.apply(job("j", vgpu(100), 1, stubborn, {"terminationGracePeriodSeconds": 1}))
    site.logged("j-w-0", "up")
    site("delete", "pod", "j-w-0")
    assert (site.folder / "signals").read_text() == "term\n"
    wait_for(lambda: site("logs", "j-w-0").count("up"), 2)
