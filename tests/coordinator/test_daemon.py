import os
import random
import threading
import time
import urllib.error

import pytest

from hamipy.coordinator import daemon as daemon_module
from hamipy.coordinator.control import Controller
from hamipy.coordinator.daemon import Coordinator
from hamipy.coordinator.grace import Grace
from hamipy.coordinator.server import parse_address
from hamipy.slice import CacheFile
from tests.coordinator.faults import FAULTS
from tests.coordinator.files import EXTENSION, MIB, HamiFile, OurFile
from tests.coordinator.running import Daemon, Page, get, hamipy
from tests.support import OutOfMemory, cuda, wait_for


@pytest.fixture
def root(tmp_path):
    return tmp_path / "vgpu"


def test_a_real_slice_from_its_start_to_its_death(lab, root):
    with Daemon(root, "--legacy-metrics", **lab.sim.env) as daemon:
        worker = lab.pod_in(root, "uid").worker()
        cuda.allocate(worker, 100 * MIB)
        assert not cuda.fits(worker, 1000 * MIB)
        wait_for(lambda: daemon.page().value("hamipy_memory_refusals_total", pod="uid"), 1)
        page = daemon.page()
        assert page.value("hami_vgpu_memory_used_bytes") == 356 * MIB
        assert page.value("HostGPUMemoryUsage") == lab.sim.truth().cards[0].used
        worker.kill()
        wait_for(lambda: daemon.page().value("hami_vgpu_memory_used_bytes"), 0)
        assert daemon.page().value("hamipy_memory_peak_bytes") == 356 * MIB
        assert get(f"{daemon.url}/healthz") == "ok\n"
        with pytest.raises(urllib.error.HTTPError, match="404"):
            get(f"{daemon.url}/other")
        taken = hamipy("coordinator", "--root", root, "--listen", daemon.url[len("http://") :])
        assert (taken.returncode, taken.stderr.count("\n")) == (2, 1)
        assert "cannot listen" in taken.stderr
        assert daemon.stop() == 0


def test_grace_outlasts_the_coordinator_and_its_leases_do_not(lab, root):
    pod = lab.pod_in(root, "uid", cores=20)
    worker = pod.worker()
    with Daemon(root, "--grace", "10%", **lab.sim.env) as daemon:
        wait_for(lambda: (pod.read().cards[0].grace, pod.read().switch_on), (100 * MIB, False))
        cuda.allocate(worker, 800 * MIB)
        with pytest.raises(OutOfMemory):
            cuda.allocate(worker, 50 * MIB)
        wait_for(lambda: daemon.page().value("hamipy_memory_needed_bytes"), 1106 * MIB)
        assert daemon.page().value("hamipy_memory_over_limit_bytes", pod="uid") == 56 * MIB
    wait_for(lambda: pod.read().switch_on)
    with CacheFile(pod.cache, write=True) as file:
        file.lease_grace(0, 0, 0)  # as it lapses 9 s later
    assert cuda.fits(worker, 2 * MIB)
    with Daemon(root, **lab.sim.env):
        wait_for(lambda: pod.read().cards[0].grace, 0)
    assert not cuda.fits(worker, 2 * MIB)


def test_hami_core_is_unblocked_at_a_stop(lab, root):
    high = HamiFile(root / "containers/high_main/x.cache", priority=0)
    low = HamiFile(root / "containers/low_main/x.cache")
    with Daemon(root, **lab.sim.env) as daemon:
        wait_for(lambda: high.launch() or low.read().blocked)
        daemon.process.terminate()
        wait_for(lambda: high.launch() or daemon.process.poll(), 0)
    assert (low.read().recent_kernel, high.read().utilization_switch) == (0, 1)


def test_observing_writes_nothing(lab, root):
    files = [
        HamiFile(root / "containers/high_main/x.cache", priority=0),
        OurFile(root / "containers/low_main/x.cache"),
    ]
    files[0].launch()
    files[1].set_monitor_fields(recent_kernel=-1, switch=0)
    before = [(file.path.read_bytes(), file.path.stat().st_mtime_ns) for file in files]
    with Daemon(root, "--observe", **lab.sim.env) as daemon:
        assert daemon.page().pods() == {"high", "low"}
        assert daemon.stop() == 0
    assert [(file.path.read_bytes(), file.path.stat().st_mtime_ns) for file in files] == before


def test_every_fault_at_once(lab, root):
    HamiFile(root / "containers/good_main/x.cache")
    for number, (spoil, _) in enumerate(FAULTS.values()):
        apart = lab.new_path("apart") / "containers"
        file = HamiFile(apart / f"bad{number}_main/x.cache")
        file.launch()
        spoil(file.path)
        for folder in apart.iterdir():
            folder.rename(root / "containers" / folder.name)
    outside = {path: path.stat().st_mtime_ns for path in lab.folder.glob("apart*/**/*")}
    with Daemon(root, **lab.sim.env) as daemon:
        wait_for(lambda: daemon.page().value("hamipy_slice_errors_total"), len(FAULTS))
        assert daemon.page().pods() == {"good"}
        assert daemon.stop() == 0
        assert len(daemon.output().splitlines()) == len(FAULTS) + 1
    assert outside
    assert outside == {path: path.stat().st_mtime_ns for path in outside}


def in_process(root, monkeypatch):
    monkeypatch.setattr(daemon_module.nvml, "list_cards", list)
    return Coordinator([root], Controller(lend=True, grace=Grace.parse("100%")), legacy=True)


def test_a_file_that_keeps_shrinking_while_it_is_read(root, monkeypatch):
    HamiFile(root / "containers/good_main/x.cache")
    bad = OurFile(root / "containers/bad_main/x.cache")
    bad.poke(EXTENSION + 8, "Q", 1024)
    whole, done = bad.path.read_bytes(), threading.Event()

    def cut_and_mend():
        with bad.path.open("r+b", buffering=0) as file:
            while not done.is_set():
                file.truncate(EXTENSION + 20000)
                os.pwrite(file.fileno(), whole[EXTENSION:], EXTENSION)

    coordinator, tenant = in_process(root, monkeypatch), threading.Thread(target=cut_and_mend)
    coordinator.tick()
    tenant.start()
    try:
        wait_for(lambda: b"hamipy_slice_errors_total 0" not in coordinator.page())
        for _ in range(50):
            coordinator.tick()
        assert "good" in Page(coordinator.page().decode()).pods()
    finally:
        done.set()
        tenant.join()
        coordinator.close()


def test_garbage_behind_a_sound_header_harms_nobody(root, monkeypatch):
    HamiFile(root / "containers/good_main/x.cache")
    files = [OurFile(root / "containers/a_main/x.cache"), HamiFile(root / "claims/b/x.cache")]
    coordinator, draw = in_process(root, monkeypatch), random.Random(6)
    for _ in range(40):
        for file in files:
            file.poke(1600, "4176s", draw.randbytes(4176))
            file.poke(2008896, "24s", draw.randbytes(24))
        files[0].poke(EXTENSION + 8, "11000s", draw.randbytes(11000))
        files[0].set_card(denied=0)
        files[0].launch(time.monotonic())
        coordinator.tick()
        page = generate(coordinator)
        assert page.pods() == {"good", "a", "b"}
    coordinator.close()


def generate(coordinator):
    return Page(daemon_module.generate_latest(coordinator).decode())


def test_health_follows_the_control_loop(root, monkeypatch):
    coordinator = in_process(root, monkeypatch)
    assert coordinator.is_healthy()
    monkeypatch.setattr(daemon_module, "STALLED", 0)
    assert not coordinator.is_healthy()


def test_addresses():
    assert parse_address("[::1]:1") == ("::1", 1)
    assert parse_address(":9394") == ("", 9394)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--listen", "9394"], "HOST:PORT"),
        (["--listen", "127.0.0.1:99999"], "HOST:PORT"),
        (["--listen", "127.0.0.1:0", "--observe", "--lend"], "cannot --lend"),
        (["--listen", "127.0.0.1:0", "--mode", "audti"], "write one of enforce, audit, off"),
    ],
)
def test_bad_options(root, options, cause):
    result = hamipy("coordinator", "--root", root, *options)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr


def test_a_real_launch_waits_for_a_higher_priority_and_outlives_the_coordinator(lab, root):
    cards = [lab.sim.truth().cards[0].uuid]
    high = OurFile(root / "containers/high_main/x.cache", priority=0, cards=cards)
    low = lab.pod_in(root, "low")
    worker = low.worker()
    kernel = cuda.load_kernel(worker)

    def high_works_and(probe):
        high.launch(time.monotonic() + 4)  # ahead, so that a stall of this test is no pause
        return probe()

    with Daemon(root, **lab.sim.env):
        wait_for(lambda: high_works_and(low.read).blocked)
        worker.send("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, 0, None, None)
        wait_for(lambda: high_works_and(low.read).cards[0].active_at > 0)
        assert not worker.finished()
    assert worker.receive() == 0


def test_a_real_launch_waits_for_a_higher_prioritys_work_with_no_pause(lab, root):
    low = lab.pod_in(root, "low", CUDA_TASK_PRIORITY=1)
    important, batch = lab.pod_in(root, "high", CUDA_TASK_PRIORITY=0).worker(), low.worker()
    spin, short = cuda.load_kernel(important, "spin"), cuda.load_kernel(batch)

    def waits_without_a_pause():
        cuda.launch(important, spin, 0, 400_000_000)
        batch.send("cuLaunchKernel", short, 1, 1, 1, 1, 1, 1, 0, 0, None, None)
        waits = not batch.finished(0.2) and not low.read().blocked
        assert batch.receive() == 0
        batch.cuCtxSynchronize()
        important.cuCtxSynchronize()
        return waits

    with Daemon(root, **lab.sim.env):
        wait_for(waits_without_a_pause)
