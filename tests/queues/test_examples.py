"""The manifests of examples/queues, end to end."""

from collections import Counter

from hamipy.queues.store import Store
from tests.queues.build import CLASS, CORES, GPU, MEMORY, NUMBER
from tests.support import ROOT, wait_for

EXAMPLES = ROOT / "examples/queues"


def apply(site, *names):
    return site.run("apply", "--sim", *(f"--filename={EXAMPLES / name}" for name in names))


def test_a_pod_gets_its_slice(site):
    apply(site, "1-pod.yaml")
    capacity = site.get("node")[0]["status"]["capacity"]
    assert [capacity[name] for name in (NUMBER, MEMORY, CORES)] == ["10", "8192", "100"]
    assert "1 (simulated)   1/10    2000/8192   30/100" in site("get", "node")
    output = site.logged("gpu-pod", "SM_LIMIT").splitlines()
    assert {"CUDA_DEVICE_MEMORY_LIMIT_0=2000m", "CUDA_DEVICE_SM_LIMIT=30"} <= set(output)


def test_the_probe_passes_in_a_pod(site):
    apply(site, "1-pod.yaml")
    # One check of each kind; the probe's own tests run them all.
    checks = ("injection", "views", "memory.linear", "compute.long")
    options = ["--expect-memory=2000m", "--expect-cores=30", *(f"--only={c}" for c in checks)]
    site.run("exec", "gpu-pod", "--", "hamipy", "probe", *options)


def test_a_gang_starts_whole_or_not_at_all(site):
    apply(site, "2-gangs.yaml")
    site.wait("Running", "job/fits")
    assert [pod["status"]["phase"] for pod in site.get("pod")] == ["Pending"] * 2 + ["Running"] * 2
    site("delete", "job", "fits")
    status = site.get("podgroup", "too-big")["status"]
    (condition,) = status["conditions"]
    assert (status["phase"], condition["reason"]) == ("Inqueue", "NotEnoughResources")
    assert condition["message"] == (
        "1/2 tasks in gang unschedulable: pod group is not ready, 2 Pending, 2 minAvailable; "
        "Pending: 1 Schedulable, 1 Unschedulable"
    )


def test_a_queue_holds_a_job_back_on_an_empty_card(site):
    apply(site, "3-capped-queue.yaml")
    site.wait("Running", "job/within")
    allocated = site.get("queue", "capped")["status"]["allocated"]
    assert allocated == {"cpu": "0", "memory": "0", NUMBER: "2", MEMORY: "2000", CORES: "60"}
    site("delete", "job", "within")
    assert (site.card()["memory"], site.phases()) == (0, {"over": "Pending"})
    cause = f"Waiting:       queue capped has no room: its capability is 4000 of {MEMORY}"
    assert cause in site("describe", "job", "over")


def test_a_queue_takes_back_what_it_deserves(site, eight_cards):
    def running():
        return Counter(name[:6] for name, phase in site.phases().items() if phase == "Running")

    apply(site, "4-reclaim/queues.yaml", *["4-reclaim/team-a.yaml"] * 8)
    wait_for(running, {"team-a": 8})
    apply(site, *["4-reclaim/team-b.yaml"] * 4)
    wait_for(running, {"team-a": 4, "team-b": 4})
    assert [queue["status"]["allocated"].get(GPU) for queue in site.get("q")] == [None, "4", "4"]
    evictions = [event["message"] for event in site.get("events") if event["reason"] == "Evict"]
    assert evictions == ["Pod is evicted, because of reclaim"] * 4
    site("delete", "job", "-l", "team=b")
    wait_for(running, {"team-a": 8})
    assert {job["status"]["retryCount"] for job in site.get("job")} == {0}


def test_a_claim_counts_each_of_its_cards(site, eight_cards):
    apply(site, "5-claim.yaml")
    allocated = site.get("queue", "dra")["status"]["allocated"]
    assert allocated[f"memory.deviceclass/{CLASS}"] == "16Gi"
    assert allocated[f"deviceclass/{CLASS}"] == "2"
    apply(site, "5-claim.yaml")
    assert f"its capability is 24Gi of memory.deviceclass/{CLASS}" in site("describe", "pod")


def test_thirty_shards_run_three_at_a_time(site):
    assert "30 of 30" in site.run("apply", "--sim", "--wait", "-f", EXAMPLES / "6-shards.yaml")
    lines = site("logs", "job/shards").splitlines()
    assert lines == [f"[shards-worker-{n}] shard {n}" for n in range(30)]
    with Store() as store:
        pods = store.jobs()[0].pods
    at_once = [sum(o.started <= pod.started < o.finished for o in pods) for pod in pods]
    assert max(at_once) == at_once[0] == 3


def test_a_pod_is_resized_by_its_name(site, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    apply(site, "1-pod.yaml")
    site.logged("gpu-pod", "SM_LIMIT")
    (run,) = (site.home / "slices").iterdir()
    for name, mib in (("gpu-pod", 1000), ("default/gpu-pod", 900), (run.name[:4], 800)):
        said = site("set", "--root", site.home, "--pod", name, "--memory", f"{mib}m")
        assert f"-> {mib} MiB" in said


def test_the_simulated_node_is_described_before_any_job(site):
    assert "8192" in site("describe", "node", "--sim")


def test_a_deployment_is_held_to_its_queue(site):
    assert "notice" not in apply(site, "7-deployment.yaml")
    site("wait", "--for=jsonpath={.status.readyReplicas}=2", "deployment/server")
    assert "queue serving has no room" in site("get", "deployment")
