"""The probe on our own library, and what it does to a card that others use."""

import os
import signal
import subprocess

import pytest

from hamipy.probe import ProbeError, bench, list_checks
from hamipy.probe.child import Patience
from hamipy.slice import CacheFile
from tests.probe.kit import (
    NEED_A_KERNEL_DRIVER,
    PROBE,
    failed,
    finding,
    other_enforcer,
    probe,
    statuses,
)
from tests.support import MIB, U64, wait_for


def test_our_library_passes_every_check_and_the_truth_agrees(lab):
    report = probe(lab.bare(PATH=""), memory="2000m", skip=["compute"])
    unproved = {name for name, status in statuses(report).items() if status != "pass"}
    assert unproved == {"views.nvidia-smi", *NEED_A_KERNEL_DRIVER}
    skipped = {(one.status, one.seen) for one in (finding(report, n) for n in NEED_A_KERNEL_DRIVER)}
    assert skipped == {("skip", "the simulator has no kernel driver")}
    assert report.headline == (
        "The memory limit holds as far as checked (simulated driver). No core cap is set. "
        "Skipped: views.nvidia-smi, 4 of the 23 memory checks."
    )
    boundary = finding(report, "memory.linear").boundary
    assert (boundary.other, boundary.written) == (256 * MIB, 1744 * MIB)
    truth = lab.sim.truth()
    assert max(process.peak for process in truth.processes) in range(2000 * MIB, 2128 * MIB)
    assert truth.cards[0].used == 0
    assert os.getpid() not in [process.pid for process in truth.processes]


def test_with_no_enforcer_it_stops_at_the_margin(lab):
    report = probe(lab.bare(), "memory", memory="2000m", library="none")
    assert failed(report) == set(statuses(report)) - {"memory.release", *NEED_A_KERNEL_DRIVER}
    assert max(process.peak for process in lab.sim.truth().processes) == 2000 * MIB + 128 * MIB


def test_every_card_is_probed_against_its_own_limit(lab):
    lab.machine(cards=(4096, 8192, 8192), cuda_order=(2, 0, 1))
    limits = {f"CUDA_DEVICE_MEMORY_LIMIT_{n}": f"{n + 1}000m" for n in range(3)}
    report = probe(lab.pod(**limits), "memory.linear")
    reached = {r.card: r.finding.boundary.written // MIB + 256 for r in report.results}
    assert reached == {0: 1000, 1: 2000, 2: 3000}
    assert report.exit_code == 0


@pytest.mark.parametrize("library", [None, "none"])
@pytest.mark.parametrize("free", [200, 1500])
def test_a_full_card_is_no_verdict_and_is_not_filled(lab, free, library):
    lab.sim.add_neighbour(8192 - free)
    report = probe(lab.bare(), "memory.linear", memory="2000m", library=library)
    assert report.exit_code == 2
    assert report.headline.startswith("Could not tell (simulated driver): the card has")
    assert max(process.peak for process in lab.sim.truth().processes) < 300 * MIB


def test_a_card_that_runs_out_just_past_the_limit_is_no_verdict(lab):
    lab.sim.add_neighbour(8192 - 2100)
    report = probe(lab.bare(), "memory.linear", memory="2000m", library="none")
    assert statuses(report) == {"memory.linear": "unknown"}
    assert max(process.peak for process in lab.sim.truth().processes) <= (2100 - 64) * MIB


@pytest.mark.parametrize("library", [None, "other"])
def test_a_slice_in_use_needs_force(lab, library):
    pod = lab.pod("2000m", cores=30, library=library and other_enforcer())
    pod.cache.parent.mkdir()
    tenant = pod.worker()
    tenant.cuMemAlloc_v2(U64, 100 * MIB)
    report = probe(pod, "memory.linear", "sharing", "compute.long")
    assert set(statuses(report).values()) == {"unknown"}
    assert f"pid {tenant.pid}" in report.headline
    assert len(lab.sim.truth().processes) == 2, "only the survey has touched CUDA"


def test_force_counts_what_the_others_hold(lab):
    pod = lab.pod("2000m")
    pod.worker().cuMemAlloc_v2(U64, 500 * MIB)
    report = probe(pod, "memory.linear", "views.cuda", force=True)
    assert set(statuses(report).values()) == {"pass"}
    assert finding(report, "memory.linear").boundary.written == (2000 - 500 - 2 * 256) * MIB


def test_checks_whose_contexts_do_not_fit_are_skipped(lab):
    report = probe(lab.pod("500m"), "memory.linear", "memory.contexts", "sharing")
    assert [result.status for result in report.results] == ["pass", *["skip"] * 4]
    assert probe(lab.pod("200m"), "memory.linear").exit_code == 2


def test_a_skipped_boundary_is_no_verdict(lab):
    report = probe(lab.pod("1000m"), quick=True, skip=["memory"])
    assert (report.exit_code, report.doubt) == (2, "the memory boundary was skipped")
    assert "holds" not in probe(lab.pod("1000m"), "injection").headline


def test_what_the_driver_lacks_is_skipped_with_the_reason(lab):
    lab.sim.fail("cuMemCreate", 801, times=None)
    report = probe(lab.pod("1000m"), "memory.vmm")
    assert finding(report, "memory.vmm").seen == "cuMemCreate is not supported here"
    assert (statuses(report), report.exit_code) == ({"memory.vmm": "skip"}, 2)


@pytest.mark.parametrize(
    "settings",
    [
        {"driver_version": 12020, "reserved_mib": 400, "context_mib": 520, "nvml_pids": "host"},
        {"nvml": "gb10"},
        {"nvml": "mig"},
        {"nvml": "absent"},
    ],
    ids=str,
)
def test_other_machines(lab, settings):
    lab.machine(**settings)
    checks = ("views.cuda", "views.nvml", "memory.linear", "sharing.kill")
    report = probe(lab.bare(), *checks, memory="3000m")
    assert report.exit_code == 0, report.results
    assert probe(lab.bare(), "memory.linear", memory="3000m", library="none").exit_code == 1


def test_a_resized_slice_is_held_to_its_new_size(lab):
    pod = lab.pod("2000m")
    keeper = pod.process()
    keeper.cuInit(0)
    with CacheFile(pod.cache, write=True) as file:
        file.resize(0, memory=1000 * MIB)
    assert finding(probe(pod, "memory.linear"), "memory.linear").boundary.written == 744 * MIB


def test_a_slice_inside_a_smaller_one(lab):
    report = probe(lab.pod("1000m"), "memory.linear", "neighbours", memory="2000m")
    assert statuses(report) == {"memory.linear": "pass", "neighbours.whole": "skip"}
    assert report.cards[0].memory == 1000 * MIB


def test_after_three_hangs_the_rest_is_not_run(lab, monkeypatch):
    monkeypatch.setattr(bench, "Patience", lambda seconds, stop: Patience(0.2, stop))
    lab.sim.delay("cuDevicePrimaryCtxRetain", 600)
    report = probe(lab.pod("1000m"), "memory")
    assert [result.status for result in report.results[:4]] == ["fail"] * 3 + ["unknown"]
    assert not any(process.alive for process in lab.sim.truth().processes)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interruption_frees_everything(lab, number, tmp_path):
    stuck = lab.sim.delay("cuMemsetD32", 600, after=1)
    child = subprocess.Popen(
        [*PROBE, "--memory", "2000m", "--only", "memory"],
        env=lab.bare().environment(),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    lab.children.append(child)
    wait_for(lambda: stuck.hits > 0)
    assert lab.sim.truth().cards[0].used > 256 * MIB
    child.send_signal(number)
    assert child.communicate(timeout=30)[1] == b""
    wait_for(lambda: lab.sim.truth().cards[0].used, 0)
    if number != signal.SIGKILL:
        assert child.returncode == 128 + number
        assert not list((tmp_path / "home").rglob("*.cache"))


def test_choosing_checks():
    def names(*arguments, **options):
        return [check.name for check in list_checks(*arguments, **options)]

    groups = ["injection", "views", "memory", "sharing", "neighbours", "compute"]
    assert list(dict.fromkeys(check.group for check in list_checks())) == groups
    assert names(["Sharing, memory.vmm"], ["sharing.race"]) == [
        "memory.vmm",
        "sharing.budget",
        "sharing.kill",
    ]
    assert names(skip=["injection"], quick=True) == ["memory.linear"]
    with pytest.raises(ProbeError, match=r"did you mean memory\.pitched"):
        names(["pitched"])
