"""The environment variables: those that hamipy obeys, by their effect, and those that it sets."""

import contextlib
import time

from hamipy import Slice
from tests.compat.stored_queues import Site
from tests.queues.build import job, vgpu
from tests.support import INT, MIB, U64, wait_for
from tests.support.commands import hamipy
from tests.support.cuda import launch, load_kernel, total


def _totals(pod):
    worker = pod.worker()
    sizes = (total(worker, device) // MIB for device in range(worker.cuDeviceGetCount(INT)))
    return f"shows {' and '.join(map(str, sizes))} MiB"


def _caps(pod):
    pod.worker()
    return f"caps the cards at {[card.cores for card in pod.read().cards]}"


def _terms(pod):
    pod.worker()
    return f"gives the policy {pod.read().policy} and the priority {pod.read().priority}"


def _first_card(pod):
    process = pod.process()
    process.cuInit(0)
    return f"answers {process.call('cuDevicePrimaryCtxRetain', U64, 0)} for a context on card 0"


def _log(pod):
    return "logs the limit" if "1024" in pod.worker().output() else "is silent"


def _heartbeat(pod):
    """The time of the last launch is in whole seconds."""
    worker = pod.worker()
    kernel = load_kernel(worker)

    def last_launch():
        launch(worker, kernel)
        worker.cuCtxSynchronize()
        time.sleep(0.05)
        return pod.read().last_kernel_time

    wait_for(lambda: last_launch() > 0)
    first = last_launch()
    wait_for(lambda: time.time() > first + 1.1)
    is_updated = any(last_launch() > first for _ in range(20))
    return "updates the time every second" if is_updated else "spaces the updates"


def _start(pod):
    return f"makes cuInit give {pod.process().call('cuInit', 0)}"


def _library(lab):
    first, second = (card.uuid for card in lab.machine(cards=(8192, 8192)).truth().cards)
    one_gib = {"CUDA_DEVICE_MEMORY_LIMIT": "1g"}
    outer = {"HAMIPY_DEPTH": 1}
    outer["HAMIPY_OUTER0_CUDA_DEVICE_MEMORY_SHARED_CACHE"] = lab.folder / "outer.cache"
    for subject, observe, variables in (
        ("CUDA_DEVICE_MEMORY_LIMIT=1g", _totals, {}),
        ("CUDA_DEVICE_MEMORY_LIMIT_1=1g", _totals, {}),
        ("CUDA_DEVICE_SM_LIMIT=30", _caps, {}),
        ("CUDA_DEVICE_SM_LIMIT_1=30", _caps, {}),
        ("GPU_CORE_UTILIZATION_POLICY=force", _terms, one_gib),
        ("GPU_CORE_UTILIZATION_POLICY=disable", _terms, one_gib),
        ("CUDA_TASK_PRIORITY=0", _terms, one_gib),
        ("LIBCUDA_LOG_LEVEL=3", _log, one_gib),
        ("RECORD_KERNEL_INTERVAL=1000", _heartbeat, {"CUDA_DEVICE_SM_LIMIT": 30}),
        (f"NVIDIA_VISIBLE_DEVICES={second},{first}", _totals, {"CUDA_DEVICE_MEMORY_LIMIT_0": "1g"}),
        (f"HAMIPY_DEVICES={second}", _first_card, one_gib),
        ("HAMIPY_DEVICES=none", _first_card, one_gib),
        ("HAMIPY_OUTER0_CUDA_DEVICE_MEMORY_LIMIT=1g", _totals, outer),
        ("HAMIPY_SIM_FAIL=cuInit:100", _start, {}),
    ):
        name, value = subject.split("=")
        subject = subject.replace(first, "<card 0>").replace(second, "<card 1>")
        without = observe(lab.pod(**variables))
        effect = observe(lab.pod(**variables | {name: value}))
        assert effect != without, f"{subject} no longer has any effect"
        yield subject, [effect]


def _simulator(lab):
    fresh = lab.bare(HAMIPY_SIM_STATE=lab.new_path("state"), HAMIPY_SIM_CARDS="3000,4000")
    yield "HAMIPY_SIM_CARDS=3000,4000", [_totals(fresh)]
    process = lab.bare(HAMIPY_SIM_DELAY="cuInit:60000000").process()
    process.send("cuInit", 0)
    yield "HAMIPY_SIM_DELAY=cuInit:60000000", ["holds cuInit up"] * (not process.finished(0.3))


def _places(lab):
    """Each variable names a place, in which hamipy then makes something."""

    def launch_a_kernel(**variables):
        worker = lab.pod("1g", cores=30, **variables).worker()
        launch(worker, load_kernel(worker))
        worker.cuCtxSynchronize()

    def run(**variables):
        hamipy(lab.bare(HOME=lab.folder, **variables), "run", "true")

    kai = {"CUDA_DEVICE_MEMORY_SHARED_CACHE": None, "POD_UID": "uid", "CONTAINER_NAME": "name"}
    for name, act, others, made in (
        ("CUDA_DEVICE_MEMORY_SHARED_CACHE", launch_a_kernel, {}, "."),
        ("CONTAINER_VGPU_MOUNT", launch_a_kernel, kai, "containers/uid_name/usage.cache"),
        ("HAMIPY_SIM_STATE", launch_a_kernel, {}, "."),
        ("HAMIPY_HOME", run, {}, "slices"),
        ("XDG_STATE_HOME", run, {}, "hamipy/slices"),
    ):
        place = lab.new_path("place")
        act(**others | {name: place})
        subject = " ".join([name, *(f"{n}={value}" for n, value in others.items() if value)])
        yield subject, [f"makes {made}"] * (place / made).exists()
    (busy := lab.new_path("busy")).mkdir()
    launch_a_kernel(HAMIPY_BUSY_DIR=busy)
    with contextlib.suppress(AssertionError):
        wait_for(lambda: any(busy.iterdir()))
    yield "HAMIPY_BUSY_DIR", ["holds the busy pages"] * any(busy.iterdir())


def _for_commands(lab):
    base = lab.bare(HAMIPY_HOME=lab.folder / "home").environment()
    with Slice("1g", 30, [0], environment=base) as made:
        yield "a command in a slice", [f"gets {n}" for n in sorted(made.env.keys() - base.keys())]
    yield "a command on the simulator", [f"gets {name}" for name in sorted(lab.sim.env)]


def _for_workers(lab):
    plugins = {"env": [], "svc": []}
    whole = job("whole", {"volcano.sh/gpu-number": 1}, command="env", plugins=plugins)
    with Site(lab.folder / "queues", HAMIPY_CARD_POLICY="spread") as site:
        site.apply(job("pair", vgpu(100), replicas=2, command="true"), options=["--wait"])
        site.apply(whole, options=["--wait"])
        pods = site.get("pod")["items"][:2]
        names = {line.partition("=")[0] for line in site("logs", "job/whole").splitlines()}
    cards = {card["uuid"] for pod in pods for card in pod["status"]["cards"]}
    yield "HAMIPY_CARD_POLICY=spread", [f"puts two pods on {len(cards)} cards"]
    given = (name for name in names if name.startswith(("VC_", "VK_", "VOLCANO_", "HOSTNAME")))
    yield "a queue's worker", [f"gets {name}" for name in sorted(given)]


def describe(lab):
    parts = _library, _simulator, _places, _for_commands, _for_workers
    return dict(fact for part in parts for fact in part(lab))
