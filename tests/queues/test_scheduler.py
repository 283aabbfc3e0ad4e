import pytest

from hamipy.queues.scheduler import OVERTAKES, never_fits
from tests.queues.build import (
    CLASS,
    CORES,
    GPU,
    MEMORY,
    NUMBER,
    World,
    claim,
    job,
    pod,
    queue,
    using,
    vgpu,
)

EIGHT = [8192] * 8


def cards(name, count, in_queue, each=1, **spec):
    return [job(f"{name}{n}", {GPU: each}, queue=in_queue, **spec) for n in range(count)]


def teams(**spec):
    return [queue(name, deserved={GPU: 4}, **spec) for name in "ab"]


def test_a_gang_starts_whole_or_not_at_all():
    world = World(8192).apply(job("big", vgpu(6000), 2), job("small", vgpu(2000), 2))
    assert world.running() == {"small": 2}
    assert world.exit("small")["big"].wait.message == (
        "1/2 tasks in gang unschedulable: pod group is not ready, 2 Pending, 2 minAvailable; "
        "Pending: 1 Schedulable, 1 Unschedulable"
    )


def test_the_message_is_sorted_as_text_and_names_a_refusal_by_the_node():
    world = World(8192, 8192).apply(job("j", vgpu(5000), 10, minAvailable=3))
    assert world["j"].wait.message == (
        "1/10 tasks in gang unschedulable: pod group is not ready, 10 Pending, 3 minAvailable; "
        "Pending: 2 Schedulable, 8 Unschedulable. Origin reason is j-w-2: 0/1 nodes are "
        f"unavailable: 1 Insufficient {MEMORY}."
    )


def test_requests_keep_a_job_out_of_the_queue_where_limits_do_not():
    asked = {"requests": vgpu(3000)}
    world = World(8192).apply(
        queue("q", capability={MEMORY: 4000}),
        job("limits", vgpu(3000), 2, queue="q"),
        job("requests", vgpu(3000), 2, pod=asked, queue="q"),
    )
    assert (world["limits"].wait.enqueued, world["requests"].wait.enqueued) == (True, False)
    assert world["requests"].wait.message.endswith(f"quota insufficient: insufficient {MEMORY}")
    assert world["limits"].wait.cause == world["requests"].wait.cause
    assert "queue q" in never_fits(world.node, world.queues, world["limits"])


def test_each_task_gets_its_minimum_before_spare_replicas():
    manifest = job("j", vgpu(2000), 8)
    first = manifest["spec"]["tasks"][0]
    first["minAvailable"] = 1
    manifest["spec"]["tasks"].append(first | {"name": "ps", "replicas": 1})
    assert World(8192).apply(manifest)["j"].positions("Running") == [0, 1, 2, 8]


@pytest.mark.parametrize(
    ("first", "second", "both"),
    [
        (vgpu(100, 60), vgpu(100, 40), True),
        (vgpu(100, 60), vgpu(100, 41), False),
        (vgpu(100, 100), vgpu(100, 0), False),
        (vgpu(100, 0), vgpu(100, 100), False),
        ({NUMBER: 1}, vgpu(1), False),
        ({f"{MEMORY}-percentage": 50, MEMORY: 10}, vgpu(4096), True),
        ({f"{MEMORY}-percentage": 50}, vgpu(4097), False),
        ({GPU: 1, f"{GPU}mem": 4000, f"{GPU}mem-percentage": 90}, vgpu(4000), True),
        ({"volcano.sh/gpu-number": 1}, vgpu(1), False),
        ({"cpu": "63500m"}, {"cpu": "500m"}, True),
        ({"cpu": "63500m"}, {"cpu": 1}, False),
        ({"memory": "1Ti"}, {"memory": "1Mi"}, False),
    ],
)
def test_what_fits_beside_what(first, second, both):
    world = World(8192).apply(pod("first", first), pod("second", second))
    assert list(world.running()) == ["first", "second"][: 1 + both]


def test_a_card_has_ten_slots():
    assert World(8192).apply(job("j", vgpu(10), 12, minAvailable=1)).running() == {"j": 10}


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({}, [0, 0, 0]),
        ({"hami.io/gpu-scheduler-policy": "spread"}, [0, 1, 2]),
        ({"volcano.sh/vgpu-podgroup-policy": "spread"}, [0, 1, 2]),
        ({"nvidia.com/use-gputype": "MODEL 2"}, [2, 2, 2]),
        ({"volcano.sh/vgpu-nouse-gpuuuid": "GPU-0"}, [1, 1, 1]),
    ],
)
def test_placement(annotations, expected):
    world = World(*EIGHT).apply(job("j", vgpu(1000), 3, pod={"annotations": annotations}))
    assert world.cards("j") == expected


def test_what_is_held_outside_counts():
    plain, desktop, busy = (8192, 1, 3000, 80), (8192, 0, 0, 0, 200), (8192, 0, 0, 0, 4000)
    world = World(plain, busy, desktop).apply(
        pod("whole", {GPU: 1}), pod("cores", vgpu(4000, 30)), pod("big", vgpu(5193))
    )
    assert (world.cards("whole"), world.cards("cores"), world.cards("big")) == ([2], [1], [])
    assert world["whole"].pods[0].grants[0].memory == 7992


def test_priority_of_queues_and_of_jobs():
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 5}
    world = World(8192).apply(pod("blocker", {GPU: 1}), queue("first", priority=1))
    world.apply(
        urgent | {"metadata": {"name": "urgent"}},
        job("plain", {GPU: 1}),
        job("urgent", {GPU: 1}, priorityClassName="urgent"),
        job("ahead", {GPU: 1}, queue="first"),
    )
    order = ["blocker"]
    for _ in range(3):
        order += world.exit(order[-1]).running()
    assert order == ["blocker", "ahead", "urgent", "plain"]


def test_a_closed_queue_lets_running_pods_finish_and_starts_none():
    world = World(8192).apply(queue("q"), *cards("j", 2, "q"))
    world.apply(queue("q") | {"status": {"state": "Closed"}})
    assert world.running() == {"j0": 1}
    assert world.exit("j0").running() == {}
    assert world["j1"].wait.cause == "queue q is closed"
    assert world.apply(queue("q")).running() == {"j1": 1}


def test_a_guarantee_is_withheld_from_all_borrowers_together():
    owner = queue("owner", deserved={GPU: 2}, guarantee={"resource": {GPU: 2}})
    world = World(*EIGHT).apply(owner, queue("a"), queue("b"), *cards("a", 5, "a"))
    assert len(world.apply(*cards("b", 5, "b")).running()) == 6
    assert "guaranteed" in world["b4"].wait.cause
    assert len(world.apply(*cards("own", 2, "owner")).running()) == 8


def test_reclaim_takes_the_newest_and_costs_no_retry():
    restart = {"policies": [{"event": "PodEvicted", "action": "RestartJob"}], "maxRetry": 1}
    world = World(*EIGHT).apply(*teams(), *cards("a", 8, "a", **restart))
    world.apply(*cards("b", 6, "b"))
    assert list(world.running()) == ["a0", "a1", "a2", "a3", "b0", "b1", "b2", "b3"]
    assert (world["a7"].status.phase, world["a7"].status.retries) == ("Pending", 0)
    assert "a4" in world.exit("a0").running()


def test_freed_room_goes_to_the_claimant_even_past_a_higher_queue():
    world = World(8192, 8192).apply(
        queue("a", priority=9), queue("b", deserved={GPU: 2}), *cards("a", 3, "a")
    )
    world.add(job("gang", {GPU: 1}, 2, queue="b"))
    assert len(world.step().evictions) == 2
    world.life.ended(world["a0"], 0, 143)
    assert not world.step().bindings
    assert world.settle().running() == {"gang": 2}


@pytest.mark.parametrize(
    "lender",
    [
        [queue("a", deserved={GPU: 4}, reclaimable=False), *cards("a", 8, "a")],
        cards("a", 8, "a", pod={"annotations": {"volcano.sh/preemptable": "false"}}),
        cards("a", 1, "a", each=8),
        [job("gang", {GPU: 1}, 8, queue="a")],
    ],
    ids=["not reclaimable", "not preemptable", "pod below deserved", "gang below deserved"],
)
def test_what_reclaim_leaves_alone(lender):
    world = World(*EIGHT).apply(*teams()).apply(*lender)
    before = world.running()
    assert world.apply(*cards("b", 1, "b")).running() == before


def test_spare_pods_go_singly_and_a_gang_goes_whole():
    world = World(*EIGHT).apply(queue("a"), queue("b", deserved={GPU: 4}))
    world.apply(job("elastic", {GPU: 1}, 8, queue="a", minAvailable=6))
    assert world.apply(*cards("b", 2, "b")).running()["elastic"] == 6
    assert "elastic" not in world.apply(*cards("c", 1, "b")).running()


def test_reclaim_frees_memory_on_one_card_and_no_more():
    spread = {"annotations": {"hami.io/gpu-scheduler-policy": "spread"}}
    world = World(8192, 8192).apply(queue("a"), queue("b", deserved={MEMORY: 8000}))
    world.apply(*(job(f"a{n}", vgpu(4000), pod=spread, queue="a") for n in range(4)))
    world.apply(job("b", vgpu(8000), queue="b"))
    assert len(world.running()) == 3
    assert sum(event.reason == "Evict" for event in world.life.events) == 2


def test_nobody_is_evicted_for_a_gang_that_would_still_not_fit():
    world = World(*EIGHT).apply(*teams(), *cards("a", 8, "a"))
    assert len(world.apply(job("b", {GPU: 1}, 5, queue="b")).running()) == 8


@pytest.mark.parametrize("asked", [{}, {"requests": vgpu(4000)}], ids=["limits", "requests"])
@pytest.mark.parametrize("limit", [{}, {MEMORY: 8000}], ids=["machine", "queue"])
def test_a_stream_of_small_jobs_does_not_starve_a_gang(asked, limit):
    world = World(*[8192] * (1 + len(limit))).apply(queue("default", capability=limit))
    world.apply(job("s0", vgpu(2000)), job("gang", vgpu(4000), 2, pod=asked))
    for n in range(1, OVERTAKES + 2):
        assert "gang" not in world.running()
        world.apply(job(f"s{n}", vgpu(2000)))
        cause = world[f"s{n}"].wait.cause
        world.exit(f"s{n - 1}")
    assert world.running() == {"gang": 2}
    assert "kept for default/gang" in cause


def test_small_jobs_still_use_what_the_starving_gang_will_not_need():
    world = World(8192).apply(job("old", vgpu(4000)), job("gang", vgpu(3000), 2))
    for n in range(OVERTAKES):
        world.apply(job(f"s{n}", vgpu(100))).exit(f"s{n}")
    world.apply(job("beside", vgpu(2000)), job("behind", vgpu(2000)))
    assert list(world.running()) == ["old", "beside"]
    assert list(world.exit("old").running()) == ["gang", "beside"]


def test_a_gang_that_can_never_fit_holds_nobody_up():
    world = World(8192).apply(job("gang", vgpu(6000), 2))
    for n in range(OVERTAKES + 3):
        assert world.apply(job(f"s{n}", vgpu(8000))).running() == {f"s{n}": 1}
        world.exit(f"s{n}")


def test_a_shared_claim_is_counted_once_and_is_one_slice():
    limit = {f"deviceclass/{CLASS}": 1, f"memory.deviceclass/{CLASS}": "6Gi"}
    world = World(8192, 8192).apply(
        queue("default", capability=limit),
        claim("one", memory="6Gi"),
        claim("two", memory="1Gi"),
        job("sharers", replicas=3, pod=using("one")),
        pod("late", **using("one")),
        pod("other", **using("two")),
    )
    assert world.running() == {"sharers": 3, "late": 1}
    assert len({one.slice for name in ("sharers", "late") for one in world[name].pods}) == 1
    assert "other" not in world.exit("sharers").running()
    assert world.exit("late").running() == {"other": 1}


@pytest.mark.parametrize(
    ("limit", "runs"),
    [
        ({CORES: 1}, True),
        ({f"deviceclass/{CLASS}": 8}, False),
        ({f"deviceclass/{CLASS}": 0, f"memory.deviceclass/{CLASS}": "16Gi"}, True),
        ({f"memory.deviceclass/{CLASS}": "16383Mi"}, False),
    ],
)
def test_quota_for_claims(limit, runs):
    world = World(*EIGHT).apply(queue("default", capability=limit), claim("c", 2, memory="8Gi"))
    assert bool(world.apply(pod("p", **using("c"))).running()) == runs
