"""`hamipy run --report-json`, `--baseline` and `--margin`."""

import json
import sys

import msgspec
import pytest

from hamipy import HamipyError
from hamipy.cli._baseline import Recorder
from hamipy.slice.usage import CardUsage, Usage
from hamipy.views import run_report
from tests.support import MIB, ROOT
from tests.support.commands import HAMIPY, hamipy, host

FILL = (sys.executable, ROOT / "examples/fill_memory.py", "--mib")
# As it was first stored. Every later version must read it.
STORED = """{"format": "hamipy-run-report", "version": 1, "time": "2026-01-01T00:00:00Z",
"status": 0, "simulated": true, "seconds": 1.5, "peak_memory": 1048576000,
"enough_memory": 1048576000, "is_lower_bound": false, "refusals": 0, "gpu_seconds": 0.0,
"throttled_seconds": 0.0, "cards": [{"replica": 0, "index": 0, "uuid": "GPU-0", "limit": 0,
"cores": 0, "peak_memory": 1048576000, "enough_memory": 1048576000, "is_lower_bound": false,
"took_what_it_saw": false, "refusals": 0, "gpu_seconds": 0.0, "throttled_seconds": 0.0,
"audit_refusals": 0, "audit_delay_seconds": 0.0}]}"""


@pytest.fixture
def stored(tmp_path):
    (path := tmp_path / "stored.json").write_text(STORED)
    return path


def changed(**fields):
    return json.dumps(json.loads(STORED) | fields)


def used(peak, wanted=0):
    sizes = peak * MIB, bool(wanted), 0.0, 0.0, (wanted or peak) * MIB
    return [(0, Usage((CardUsage(0, "GPU-0", 0, 0, *sizes, bool(wanted), False),), (), 1.0, True))]


def test_a_stored_report_fails_a_run_that_has_grown(lab):
    first, second = lab.folder / "first.json", lab.folder / "second.json"
    assert "Peak memory" in hamipy(host(lab), "run", "--report-json", first, *FILL, 100)
    words = ("run", "--baseline", first, "--margin", "10%", "--report-json", second, *FILL, 200)
    assert "has grown to 456 MiB from 356 MiB" in hamipy(host(lab), *words, status=122)
    report = json.loads(second.read_text())
    assert report.keys() >= json.loads(STORED).keys()
    assert (report["status"], report["simulated"], report["peak_memory"]) == (0, True, 456 * MIB)


@pytest.mark.parametrize(
    ("runs", "own", "margin", "status", "said"),
    [
        (used(1100), 0, "10%", 0, "within bounds: 1100 MiB against 1000 MiB"),
        (used(1101), 0, "10%", 122, "allows 1100 MiB"),
        (used(1200), 0, "200m", 0, "allows 1200 MiB"),
        (used(1001), 0, "0", 122, "grown to 1001 MiB from 1000 MiB"),
        (used(900, wanted=1300), 0, "10%", 122, "grown to at least 1300 MiB"),
        (used(900, wanted=950), 0, "10%", 2, "only a lower bound"),
        (used(0), 0, "10%", 2, "used no GPU memory"),
        (used(2000), -9, "10%", -9, "left as it was"),
        ([], 0, "10%", 2, "no figures"),
        ([], 124, "10%", 124, "no figures"),
    ],
)
def test_only_a_run_that_passes_renews_its_baseline(
    stored, capsys, runs, own, margin, status, said
):
    (link := stored.with_name("link")).symlink_to(stored)
    assert Recorder(link, stored, margin, True).conclude(runs, own) == status
    assert said in capsys.readouterr().err
    assert (stored.read_text() == STORED) == bool(status)


@pytest.mark.parametrize(
    ("content", "margin", "message"),
    [
        ("", "0", "is empty"),
        (STORED[:90], "0", "line 2"),
        ("[" * 100_000, "0", "nests too deeply"),
        ('{"slices": []}', "0", "is not a report"),
        (changed(version=2), "0", "upgrade hamipy"),
        (changed(peak_memory=-1), "0", "peak_memory"),
        (changed(status=1), "0", "failed, with status 1"),
        (changed(is_lower_bound=True), "0", "lower bound"),
        (changed(peak_memory=0), "0", "no GPU memory"),
        (changed(simulated=False), "0", "from a real card, and this run is on the simulator"),
        *((STORED, margin, "--margin") for margin in ("10", "-5%", "", "2 gigs")),
    ],
    ids=range(14),
)
def test_an_unfit_baseline_or_margin_is_refused(stored, content, margin, message):
    stored.write_text(content)
    with pytest.raises(HamipyError, match=message):
        Recorder(None, stored, margin, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_may_be_saved_as_windows_does_and_have_more_fields(stored, encoding):
    stored.write_text(changed(note="ours") + "\r\n", encoding)
    assert run_report.read(stored).peak_memory == 1000 * MIB


@pytest.mark.parametrize("option", ["--report-json", "--baseline", "--margin"])
def test_a_mistake_is_one_line_and_runs_nothing(lab, option):
    words = ("run", option, lab.folder / "missing/file", "echo", "started")
    (line,) = hamipy(host(lab), *words, status=2).splitlines()
    assert ("needs --baseline" if option == "--margin" else "No such file") in line


def test_a_failed_command_keeps_its_status_and_its_report_can_go_to_a_stream(lab):
    result = host(lab).run(*HAMIPY, "run", "--report-json=-", "sh", "-c", "exit 7")
    assert (result.returncode, json.loads(result.stdout)["status"]) == (7, 7)


def test_every_field_is_described():
    for kind in msgspec.json.schema(run_report.RunReport)["$defs"].values():
        assert [name for name, one in kind["properties"].items() if "description" not in one] == []
