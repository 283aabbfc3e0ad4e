import pytest

from tests.queues.build import World, job, vgpu


def on(event, action):
    return {
        "policies": [{"exitCode" if isinstance(event, int) else "event": event, "action": action}]
    }


def started(replicas=2, **spec):
    return World(8192).apply(job("j", vgpu(2000), replicas, **spec))


def states(world):
    return [pod.state for pod in world["j"].pods]


def test_without_a_policy_the_others_run_on_and_the_job_fails_at_the_end():
    world = started().exit("j", 3, [0])
    assert (world["j"].status.phase, states(world)) == ("Running", ["Failed", "Running"])
    assert world.exit("j")["j"].status.phase == "Failed"


def test_the_default_of_three_retries_allows_three_runs():
    world = started(**on("PodFailed", "RestartJob"))
    for retries in (1, 2):
        world.exit("j", 1, [0])
        assert (world["j"].status.retries, states(world)) == (retries, ["Running", "Running"])
    world.exit("j", 1, [0])
    assert (world["j"].status.phase, states(world)) == ("Failed", ["Failed", "Removed"])


@pytest.mark.parametrize(
    ("policy", "phase", "after"),
    [
        (on("PodFailed", "AbortJob"), "Aborted", ["Failed", "Removed"]),
        (on("*", "TerminateJob"), "Terminated", ["Failed", "Removed"]),
        (on(7, "CompleteJob"), "Completed", ["Failed", "Removed"]),
        (on(8, "CompleteJob"), "Running", ["Failed", "Running"]),
        (on("PodFailed", "RestartPod"), "Running", ["Running", "Running"]),
        (on("PodFailed", "RestartTask"), "Running", ["Running", "Running"]),
    ],
)
def test_policies_for_a_failure(policy, phase, after):
    world = started(**policy).exit("j", 7, [0])
    assert (world["j"].status.phase, states(world)) == (phase, after)


def test_a_task_that_completes_can_complete_the_job():
    manifest = job("j", vgpu(100), 2, **on("*", "AbortJob"))
    workers = manifest["spec"]["tasks"][0]
    manifest["spec"]["tasks"].append(workers | {"name": "ps", "replicas": 1})
    workers |= on("TaskCompleted", "CompleteJob")
    world = World(8192).apply(manifest).exit("j", 0, [0])
    assert world["j"].status.phase == "Running"
    assert world.exit("j", 0, [1])["j"].status.phase == "Completed"
    assert world.running() == {}


def test_a_deleted_pod_comes_back_and_with_a_policy_costs_a_retry():
    for spec, retries in (({}, 0), (on("PodEvicted", "RestartJob"), 1)):
        world = started(**spec)
        world.life.evict(world["j"], [1], "deletion")
        assert (states(world.settle()), world["j"].status.retries) == (["Running"] * 2, retries)


def test_on_failure_restarts_in_place():
    world = started(1, pod={"restartPolicy": "OnFailure"})
    for _ in range(3):
        assert states(world.exit("j", 1)) == ["Running"]
    assert world.exit("j", 1)["j"].status.phase == "Failed"


def test_min_success_ends_the_job_early():
    assert started(3, minSuccess=1).exit("j", 0, [2])["j"].status.phase == "Completed"


def test_a_job_fails_once_too_few_pods_are_left_for_a_gang():
    world = started(5, minAvailable=3).exit("j", 1)
    assert (world["j"].status.phase, states(world)[-1]) == ("Failed", "Removed")
