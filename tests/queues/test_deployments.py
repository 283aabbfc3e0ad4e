from tests.queues.build import GPU, MEMORY, World, container, deployment, job, queue, vgpu
from tests.support import wait_for


def test_replicas_are_reclaimed_one_at_a_time_and_come_back():
    world = World(*[8192] * 3).apply(
        queue("owner", deserved={GPU: 3}), deployment("d", 3, {GPU: 1})
    )
    for count in (1, 2, 3):
        world.apply(job(f"j{count}", {GPU: 1}, queue="owner"))
        assert world.running().get("d", 0) == 3 - count
    assert (world.exit("j1").running()["d"], world["d"].finished) == (1, False)


def test_a_replica_restarts_whatever_its_exit_and_backs_off():
    world = World(8192).apply(deployment("d", 1))
    waits = []
    for code in (0, 1, 0, 1, 1):
        world.life.ended(world["d"], 0, code)
        waits.append(next(n for n in range(99) if world["d"].is_due(0, world.life.now + n)))
        assert world.settle().running() == {"d": 1}
    assert waits == [0, 1, 2, 4, 8]


def test_scaling_under_a_queue_s_capability(site, monkeypatch):
    def scale(replicas, cap=2000, **options):
        script = "echo $HOSTNAME $$$$; exec sleep 600"
        manifests = (
            queue("default", capability={MEMORY: cap}),
            deployment("d", replicas, vgpu(1000), script),
        )
        return site.apply(*manifests, **options)

    def pods():
        return {one["metadata"]["name"]: one["status"]["phase"] for one in site.get("pod")}

    assert "deployment/d is available" in scale(1, wait=True)
    first = site.logged("d-0", "d-0")
    assert "deployment/d configured" in scale(3)
    wait_for(pods, {"d-0": "Running", "d-1": "Running", "d-2": "Pending"})
    assert "2/3" in site("get", "deploy")
    scale(1)
    wait_for(pods, {"d-0": "Running"})
    scale(3, 3000)
    site.wait("Available", "deployment/d")
    assert (site("logs", "d-0"), site.card()["memory"]) == (first, 3000)
    assert "another manifest" in site.apply(deployment("d", 3, vgpu(500)), code=2)
    scale(0)
    wait_for(pods, {})
    assert site("delete", "deployment", "d") == "deployment/d deleted\n"


def test_each_container_is_started_again(site):
    containers = [container("main"), container("second", command="echo second")]
    site.apply(deployment("a", 1, containers=containers), deployment("b", 1, command="echo main"))
    site.logged("a-0", "second\nsecond\n")
    site.logged("b-0", "main\nmain\n")


def test_one_that_keeps_ending_says_so(site):
    site.apply(deployment("alone", 1, command="false"))
    wait_for(lambda: "a pod keeps ending" in site("get", "deployment", "alone"))
    assert site.get("deployment/alone")["status"]["conditions"][0]["status"] == "False"
