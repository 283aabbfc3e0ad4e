"""`hamipy report` from a node's files. tests/cluster has it from Prometheus."""

import json
import socket
from dataclasses import replace

import pytest

from hamipy.report.forms import render_json, render_table
from hamipy.report.model import Record, Report
from hamipy.report.page import render_page
from tests.coordinator.files import HamiFile
from tests.shim.compute.conftest import Load
from tests.support import GIB, MIB, allocators, cuda
from tests.support.commands import hamipy, host
from tests.support.modes import set_mode

PLAIN = Record("team", "web-1", "main", "Deployment/web", "GPU-a", "hamipy", "audit")
PLAIN = replace(PLAIN, memory_request=GIB, memory_peak=900 * MIB, cores_request=30)


def test_finished_pods_and_the_request_that_is_enough(lab):
    root = lab.folder / "vgpu"

    def pod(name, memory, mode="audit", **more):
        return set_mode(lab.pod_in(root, name, memory, **more), mode)

    def work(worker):
        cuda.allocate(worker, 500 * MIB)
        allocators.array(worker, 512 * MIB)
        worker.exit()

    work(pod("breaks", "1000m").worker())
    work(pod("fits", "1500m").worker())
    work(pod("greedy", "6g").worker())
    assert not cuda.fits(pod("refused", "1000m", "enforce").worker(), GIB)
    Load(pod("slowed", "300m", cores=10), "us=2000").run_for(1.2)
    HamiFile(root / "containers/old_main/x.cache").fill_hami_slot(0, 7, MIB, MIB)

    page = lab.folder / "report.html"
    printed = hamipy(host(lab), "report", "--root", root, "--json", "--html", page)
    rows = {one["name"]: one for one in json.loads(printed)["workloads"]}
    assert [(name, row["findings"]) for name, row in rows.items()][:4] == [
        ("breaks", ["would be refused"]),
        ("refused", ["refused"]),
        ("slowed", ["would slow down"]),
        ("greedy", ["asks too much"]),
    ]
    assert (rows["fits"]["findings"], rows["old"]["findings"]) == ([], [])
    assert (rows["breaks"]["running"], rows["breaks"]["audit_refusals"]) == (0, 1)
    assert (rows["refused"]["memory_enough"], rows["refused"]["is_lower_bound"]) == (
        1280 * MIB,
        True,
    )
    assert rows["slowed"]["slowdown"] == pytest.approx(rows["slowed"]["share"] / 10, rel=0.15)
    assert page.read_text().count("<svg") == 7

    work(pod("again", rows["breaks"]["memory_enough"], "enforce").worker())
    saved = lab.folder / "saved.json"
    saved.write_text(printed, encoding="utf-16")  # as PowerShell's > does
    [line] = (x for x in hamipy(host(lab), "report", "--from", saved).splitlines() if "breaks" in x)
    assert " ".join(line.split()).startswith("breaks/main 0/1 audit 1000m 1268m 0 (1) 1268m")


def test_the_pods_of_a_workload_are_one_row_for_each_request():
    records = [
        PLAIN,
        replace(PLAIN, pod="web-2", memory_peak=1100 * MIB + 1, running=True),
        replace(PLAIN, pod="web-3", memory_request=1200 * MIB, memory_peak=1100 * MIB),
    ]
    old, new = Report("", records).workloads()
    assert (old.pods, old.running, old.memory_enough) == (2, 1, 1101 * MIB)
    assert (old.findings, new.findings) == (("would be refused",), ())


@pytest.mark.parametrize(
    ("figures", "findings", "cores"),
    [
        ({"gpu_seconds": 25}, (), 25),
        ({"gpu_seconds": 5}, ("asks too much",), 5),
        ({"gpu_seconds": 90, "audit_delay_seconds": 200}, ("would slow down",), 90),
        ({"gpu_seconds": 9, "audit_delay_seconds": 20}, ("would slow down",), None),
        ({"gpu_seconds": 30, "throttled_seconds": 60}, ("throttled",), None),
        ({"gpu_seconds": 90, "mode": "memory=audit,cores=off"}, ("would slow down",), 90),
    ],
)
def test_the_cap_against_the_share(figures, findings, cores):
    [row] = Report("", [replace(PLAIN, active_seconds=100, **figures)]).workloads()
    assert (row.findings, row.cores_enough) == (findings, cores)


@pytest.mark.parametrize(
    "doubt", [{"started_off": 1}, {"running": True}, {"enforcer": "hami-core"}]
)
def test_no_request_is_called_too_large_on_part_of_the_evidence(doubt):
    small = replace(PLAIN, memory_peak=256 * MIB)
    assert Report("", [small]).workloads()[0].findings == ("asks too much",)
    assert Report("", [replace(small, **doubt)]).workloads()[0].findings == ()


def test_outside_text_stays_text():
    evil = "<script>\x1b[2J"
    report = Report(evil, [replace(PLAIN, workload=evil, mode=evil)], [evil])
    assert "<script" not in render_page(report)
    assert "\x1b" not in render_page(report) + render_table(report) + render_json(report)


@pytest.mark.parametrize(
    "content",
    [
        "",
        pytest.param("[" * 100000, id="deep"),
        '{"slices": [1], "notes": []}',
        '{"slices": [{"refusals": "x"}]}',
    ],
)
def test_a_file_that_is_no_report(lab, content):
    (lab.folder / "bad").write_text(content)
    assert "is not the output of" in hamipy(
        host(lab), "report", "--from", lab.folder / "bad", status=2
    )


def test_a_prometheus_that_cannot_be_had(lab):
    def fails(url):
        return hamipy(host(lab, no_proxy="*"), "report", "--prometheus", url, status=2)

    assert "takes an address like" in fails("prometheus:9090")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "Connection refused" in fails(f"http://127.0.0.1:{closed.getsockname()[1]}")
