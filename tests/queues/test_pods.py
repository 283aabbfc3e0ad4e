"""Pods of several containers, and how their tasks start and end."""

import pytest

from tests.queues.build import GPU, MEMORY, NUMBER, World, container, job, pod, queue, task, vgpu

SHOW = "$CUDA_DEVICE_MEMORY_LIMIT_0 ${CUDA_DEVICE_SM_LIMIT:-0} $CUDA_DEVICE_MEMORY_SHARED_CACHE"


def asking(*mibs, **fields):
    return [container(f"c{n}", vgpu(mib), **fields) for n, mib in enumerate(mibs)]


@pytest.mark.parametrize(
    ("init", "regular", "grants"),
    [
        ([], asking(3000, 4000), [(0, 3000), (0, 4000)]),
        ([], asking(6000, 6000), [(0, 6000), (1, 6000)]),
        (asking(6000), asking(3000, 3000), [(0, 6000)]),
        (asking(8000, 100), asking(4000), [(0, 8000)]),
        ([container("whole", {GPU: 2})], asking(4000), [(0, 8192), (1, 8192)]),
        (asking(1000, restartPolicy="Always"), asking(4000), [(0, 4000), (0, 1000)]),
        ([], asking(6000, 6000, 6000), []),
    ],
)
def test_containers_that_run_together_add_up_and_init_containers_do_not(init, regular, grants):
    world = World(8192, 8192).apply(pod("p", initContainers=init, containers=regular))
    sizes = [grant.memory for grant in world["p"].pods[0].grants]
    assert list(zip(world.cards("p"), sizes, strict=True)) == grants


def test_a_queue_is_charged_a_pod_s_largest_stage():
    init = asking(500, restartPolicy="Always") + asking(3000)
    for cap, runs in ((3499, {}), (3500, {"p": 1})):
        manifests = (
            queue("default", capability={MEMORY: cap}),
            pod("p", vgpu(1000), initContainers=init),
        )
        assert World(8192).apply(*manifests).running() == runs


def test_each_container_has_a_slice_of_its_own(site):
    def shown(name, limits, then="", **fields):
        return container(name, limits, f"echo {name} {SHOW}{then}", **fields)

    # The sidecar fails once, comes back, and is stopped when the others have ended.
    stays = "; [ -e once ] || { touch once; exit 1; }; trap 'echo bye; exit 1' TERM"
    stays += "; sh -c '>up; exec sleep 600' & wait"
    init = [shown("side", vgpu(500), stays, restartPolicy="Always"), shown("init", vgpu(5000))]
    regular = [
        shown("a", vgpu(1000, 20), "; until [ -e up ]; do sleep 0.05; done"),
        shown("b", vgpu(2000)),
    ]
    site.apply(pod("p", initContainers=init, containers=regular), wait=True)
    *lines, last = site("logs", "p").splitlines()
    limits = ["a 1000m 20", "b 2000m 0", "init 5000m 0", "side 500m 0", "side 500m 0"]
    assert (sorted(line.rpartition(" ")[0] for line in lines), last) == (limits, "bye")
    assert len({line.rpartition(" ")[2] for line in lines}) == 4


def test_a_pod_with_no_gpu_has_no_cache_file(site):
    site.apply(pod("p", command="hamipy smi; echo up; exec sleep 600"))
    site.logged("p", "up")
    assert [path for path in site.home.rglob("*") if "cache" in path.name] == []


def test_a_task_waits_for_the_one_that_it_depends_on():
    tasks = [task("a", vgpu(6000)) | {"dependsOn": {"name": ["b"]}}, task("b", vgpu(6000))]
    world = World(8192).apply(job("j", tasks=tasks, minAvailable=1))
    assert world["j"].positions("Running") == [1]
    assert world.exit("j")["j"].positions("Running") == [0]
    failing = World(8192).apply(job("j", tasks=tasks, minAvailable=1))
    assert failing.exit("j", 1)["j"].status.phase == "Failed"


def test_a_task_whose_restarts_are_spent_raises_task_failed():
    policies = [{"event": "TaskFailed", "action": "AbortJob"}]
    world = World(8192).apply(job("j", pod={"restartPolicy": "OnFailure"}, policies=policies))
    phases = [world.exit("j", 1)["j"].status.phase for _ in range(4)]
    assert phases == ["Running"] * 3 + ["Aborted"]


def test_order_and_deadline(site):
    tasks = [
        task("a", command="test -e b") | {"dependsOn": {"name": ["b"]}},
        task("b", command=">b"),
    ]
    late = pod("late", activeDeadlineSeconds=1, restartPolicy="OnFailure")
    said = site.apply(job("j", tasks=tasks), late, wait=True, code=1)
    assert ("job/j Completed" in said, "pod/late Failed" in said) == (True, True)
    assert "DeadlineExceeded" in site("describe", "pod", "late")


def test_a_dependant_that_has_its_room_gives_it_back_when_the_other_fails(site):
    tasks = [task("a", command=">ran") | {"dependsOn": {"name": ["b"]}}, task("b", command="false")]
    assert "0 of 2 pods succeeded" in site.apply(job("j", tasks=tasks), wait=True, code=1)
    assert not (site.folder / "ran").exists()


def test_a_percentage_beside_a_larger_init_container(site):
    tenth = {NUMBER: 1, f"{MEMORY}-percentage": 10}
    init = [container("i", vgpu(4000), "true")]
    site.apply(pod("p", tenth, "echo $CUDA_DEVICE_MEMORY_LIMIT_0", initContainers=init), wait=True)
    assert site("logs", "p") == "819m\n"


def test_a_sidecar_outlasts_the_others_when_the_pod_is_stopped(site):
    script = "trap 'sleep {}; echo {} >> order; exit' TERM; sh -c 'echo up; exec sleep 600' & wait"
    side = container("side", command=script.format(0, "side"), restartPolicy="Always")
    site.apply(pod("p", command=script.format(0.2, "main"), initContainers=[side]))
    site.logged("p", "up\nup\n")
    site("delete", "pod", "p")
    assert (site.folder / "order").read_text() == "main\nside\n"


def test_a_command_that_cannot_start_beside_one_that_fills_the_pipe(site):
    containers = [container("a", command=["yes"]), container("b", command=["no-such-program"])]
    site.apply(pod("p", containers=containers), wait=True, code=1)
    assert "cannot run no-such-program" in site("logs", "p")
