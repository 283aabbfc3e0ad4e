from types import SimpleNamespace

import pytest

from hamipy.probe.checks import compute
from hamipy.probe.child import Patience, Worker
from hamipy.probe.model import Finding
from hamipy.probe.schema import Share
from hamipy.slice import CacheFile
from tests.probe.kit import finding, probe
from tests.support import MIB

pytestmark = pytest.mark.usefixtures("short_windows")


@pytest.mark.parametrize(
    ("measured", "available", "status"),
    [
        (30, 99, "pass"),
        (35, 99, "pass"),
        (36, None, "fail"),
        (15, 50, "pass"),  # beside a neighbour that does not run the library
        (5, 50, "pass"),
        (5, 99, "fail"),
        (30, 33, "unknown"),  # three hogs on the card would look like a cap
    ],
)
def test_the_verdict_on_a_share(measured, available, status):
    bench = SimpleNamespace(
        tenants={}, target=SimpleNamespace(survey=SimpleNamespace(enforcers=[]))
    )
    assert compute.judge(bench, Share(30, measured, available, ()), "kernels").status == status


def test_saved_credit_is_left_out_of_the_share_and_shown_in_the_series():
    progress = [(0, 0), (0.25, 0.25), (0.5, 0.3), (1.5, 0.6), (2.5, 0.9)]
    assert compute.share_of(progress, settle=0.5) == pytest.approx(30)
    assert compute.series_of(progress, 1) == [(1.25, 100), (1.5, 20), (2.5, 30), (3.5, 30)]


def test_the_work_that_is_counted_is_the_work_that_the_card_did(lab):
    with Worker(lab.bare().environment(), Patience(60)) as worker:
        worker.ask("start", ordinal=0)
        worker.ask("open_context")
        shapes = ((100_000, 0), (20_000_000, 0), (1_000_000, 10))
        runs = [worker.ask("work", kernel_ns=ns, graph=graph, seconds=0) for ns, graph in shapes]
    # The first and the last batch of each run lie outside what is timed.
    counted = sum(progress[-1][1] + 0.04 for progress in runs)
    assert lab.sim.truth().cards[0].busy_ns / 1e9 == pytest.approx(counted)


def test_processes_progress_as_one_until_the_first_ends():
    early, late = [(10, 0), (11, 1), (13, 2)], [(10.5, 0), (12, 4), (14, 8)]
    assert compute.merge([early, late]) == [(0, 0), (1, 1), (2, 5), (3, 6)]


def test_copies_are_timed_as_the_card_runs_them(lab):
    lab.machine(device_copy_gbps=100)
    with Worker(lab.bare().environment(), Patience(60)) as worker:
        worker.ask("start", ordinal=0)
        worker.ask("open_context")
        assert worker.ask("time_copies", size=64 * MIB) == pytest.approx(64 * MIB / 100, rel=0.01)


def test_copies_that_the_host_cannot_keep_up_with_are_skipped(lab):
    lab.machine(device_copy_gbps=100_000)
    found = finding(probe(lab.bare(), "compute.copies", cores=30), "compute.copies")
    assert (found.status, "too quickly" in found.seen) == ("skip", True)


@pytest.mark.parametrize(
    ("check", "card", "memory", "held"),
    [
        ("processes", 8192, 0, 8 * 256),
        ("processes", 8192, 1000, 3 * 256),
        ("processes", 1200, 0, 4 * 256),
        ("processes", 8192, 600, None),
        ("copies", 8192, 1000, 256 + 128),
        ("copies", 8192, 360, 256 + 64),
    ],
)
def test_a_load_takes_only_the_memory_that_there_is(lab, monkeypatch, check, card, memory, held):
    def note(*_):
        seen.append(lab.sim.truth().cards[0].used // MIB)
        return Finding("pass", "")

    seen = []
    monkeypatch.setattr(compute, "judge", note)
    lab.machine(cards=(card,))
    report = probe(lab.bare(), f"compute.{check}", memory=memory * MIB, cores=30, library="none")
    assert (seen, report.results[0].status) == (([held], "pass") if held else ([], "skip"))


def test_a_busy_card_does_not_pass_for_a_cap(lab):
    with Worker(lab.bare().environment(), Patience(60)) as hog:
        hog.ask("start", ordinal=0)
        hog.ask("open_context")
        hog.send("work", kernel_ns=30_000_000_000, graph=0, seconds=0)
        report = probe(lab.bare(), "compute.long", cores=60, library="none")
    assert report.exit_code == 2
    assert "even past the enforcer" in report.headline


def test_a_cap_that_is_off_by_policy_is_reported_as_that(lab):
    pod = lab.pod("1000m", cores=30, GPU_CORE_UTILIZATION_POLICY="disable")
    report = probe(pod, "memory.linear", "compute", expect_cores=30)
    assert [result.status for result in report.results] == ["pass"] + ["off"] * 6
    assert "as far as checked (simulated driver). The core cap is off by policy." in report.headline


@pytest.mark.parametrize(
    ("feedback", "status", "seen"),
    [
        ({"utilization_switch": 0}, "off", "monitor lifts it"),
        ({"recent_kernel": -1}, "unknown", "higher priority"),
    ],
)
def test_the_monitors_feedback(lab, feedback, status, seen):
    pod = lab.pod("1000m", cores=30)
    pod.process().cuInit(0)
    with CacheFile(pod.cache, write=True) as file:
        file.write_feedback(**feedback)
    found = finding(probe(pod, "compute.long"), "compute.long")
    assert (found.status, seen in found.seen) == (status, True)


@pytest.mark.parametrize("name", ["long", "processes", "streams", "copies"])
def test_our_cap_is_measured(lab, monkeypatch, name):
    monkeypatch.undo()  # the real windows: a stall must not decide it
    report = probe(lab.bare(HAMIPY_HOME=lab.folder), f"compute.{name}", cores=20)
    found = finding(report, f"compute.{name}")
    assert (found.status, report.proved) == ("pass", ("cores",)), found.seen
    assert found.share.series
