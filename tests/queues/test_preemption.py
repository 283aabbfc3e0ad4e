"""Eviction by priority within a queue, and what protects a pod from any eviction."""

import pytest

from tests.queues.build import GPU, MEMORY, World, job, level, pod, queue, task, vgpu

MARK = "volcano.sh/preemptable"
YIELDS = {"annotations": {MARK: "true"}}


def low(name="low", mib=6000, replicas=1, pod=YIELDS, **spec):
    return job(name, vgpu(mib), replicas, pod=pod, **spec)


def high(mib=6000, replicas=1, **spec):
    return job("high", vgpu(mib), replicas, priorityClassName="high", **spec)


def world(*sizes):
    return World(*sizes or [8192]).apply(level("high", 10), queue("other"))


def test_the_victim_comes_back_afterwards_and_has_lost_no_retry():
    policy = [{"event": "PodEvicted", "action": "RestartJob"}]
    found = world().apply(low(policies=policy)).apply(high())
    assert found.running() == {"high": 1}
    assert "Pod is evicted, because of preempt" in [event.message for event in found.life.events]
    assert (found.exit("high").running(), found["low"].status.retries) == ({"low": 1}, 0)


@pytest.mark.parametrize(
    ("victim", "claimant"),
    [
        (low(pod={}), high()),
        (low(pod={"annotations": {MARK: "false"}}), high()),
        (low(priorityClassName="high"), high()),
        (low(queue="other"), high()),
        (low(), high(pod={"preemptionPolicy": "Never"})),
        (low(), high(replicas=2)),
        (low() | {"metadata": {"name": "low", "namespace": "kube-system"}}, high()),
    ],
    ids=["unmarked", "protected", "equal", "other queue", "never", "would not fit", "system"],
)
def test_who_is_not_preempted(victim, claimant):
    assert world().apply(victim).apply(claimant).running() == {"low": 1}


def test_spare_pods_go_singly_and_a_gang_goes_whole():
    found = world().apply(low(mib=2000, replicas=4, minAvailable=3)).apply(high(2000))
    assert found.running() == {"low": 3, "high": 1}
    assert world().apply(low(mib=2000, replicas=4)).apply(high(2000)).running() == {"high": 1}


def test_the_lowest_and_then_the_newest_goes_and_no_more():
    jobs = low("old", 2500), low("new", 2500), low("mid", 2500, priorityClassName="mid")
    found = world().apply(level("mid", 5), *jobs).apply(high(2500))
    assert found.running() == {"old": 1, "mid": 1, "high": 1}


@pytest.mark.parametrize("requests", [{}, vgpu(3000)])
def test_a_queue_s_capability_is_freed_too(requests):
    found = world().apply(queue("default", capability={MEMORY: 4000}))
    found.apply(pod("low", vgpu(3000), **YIELDS)).apply(high(3000, pod={"requests": requests}))
    assert found.running() == {"high": 1}


@pytest.mark.parametrize("key", ["annotations", "labels"])
def test_the_job_s_own_mark_counts_for_its_pods(key):
    def marked(manifest, value):
        return manifest | {"metadata": {"name": "low", key: {MARK: value}}}

    assert world().apply(marked(low(pod={}), "true")).apply(high()).running() == {"high": 1}
    shares = World(8192).apply(
        queue("owner", deserved={GPU: 1}), marked(job("", {GPU: 1}), "false")
    )
    assert shares.apply(job("owner", {GPU: 1}, queue="owner")).running() == {"low": 1}


def test_a_pod_is_spared_until_its_cooldown_ends():
    marks = {"annotations": {MARK: "true", "volcano.sh/cooldown-time": "10m"}}
    found = world().apply(low(pod=marks)).apply(high())
    assert found.running() == {"low": 1}
    found.life.now += 600
    assert found.settle().running() == {"high": 1}


def test_the_end_of_a_cooldown_needs_no_command(site):
    marks = {"annotations": {MARK: "true", "volcano.sh/cooldown-time": "500ms"}}
    site.apply(low(pod=marks), level("high", 10))
    site.apply(high(command="true"), wait=True)
    assert "Preempted" in site("describe", "job", "low")


def test_a_task_s_priority_decides_which_pod_gets_the_room():
    tasks = [task("a", vgpu(6000)), task("b", vgpu(6000), pod={"priorityClassName": "high"})]
    found = world().apply(job("j", tasks=tasks, minAvailable=1))
    assert found["j"].positions("Running") == [1]
