"""`hamipy probe --compare`."""

import json
import re
import subprocess
from dataclasses import replace

import pytest
from click.testing import CliRunner

from hamipy.cli import cli
from hamipy.probe import Finding, ProbeError, Result
from hamipy.probe.compare import LARGEST, MOST_ENTRIES
from hamipy.probe.reports.data import render_error_json, render_json, to_document
from hamipy.slice import Modes
from tests.compat import old_build
from tests.compat.releases import RELEASES
from tests.probe.kit import PROBE, other_enforcer, probe
from tests.probe.test_reports import CARD, HOSTILE, NASTY, REPORT, RESULTS, TESTED, tags_of


@pytest.fixture
def compare(tmp_path):
    def run(a, b, *options):
        files = tmp_path / "a.json", tmp_path / "b.json"
        for file, one in zip(files, (a, b), strict=True):
            file.write_bytes(one if isinstance(one, bytes) else render_json(one).encode())
        words = ["probe", "--compare", *map(str, (*files, *options))]
        return CliRunner().invoke(cli, words, catch_exceptions=False, color=True)

    return run


def parsed(result):
    document = json.loads(result.stdout)
    assert document["exit_code"] == result.exit_code
    return document


def differing(pairs):
    return [pair["name"] for pair in pairs if pair["differs"]]


def test_two_enforcers_side_by_side_with_no_driver(lab):
    files = lab.folder / "ours.json", lab.folder / "other.json"
    for file, library in zip(files, (None, other_enforcer()), strict=True):
        pod = lab.pod("1000m", library=library)
        pod.cache.parent.mkdir()
        file.write_text(render_json(probe(pod, "injection.cache", "memory.linear")))
    done = subprocess.run([*PROBE, "--compare", *files], capture_output=True, text=True)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    hashes = [json.loads(file.read_text())["tested"]["enforcers"][0]["sha256"] for file in files]
    assert f"* enforcer SHA-256 {' '.join(hashes)}" in lines
    assert "memory.linear" + " PASS: refused at 1000 MiB of 1000 MiB" * 2 in lines
    assert any(line.startswith("* injection.cache PASS") for line in lines)
    assert (done.returncode, lines[-1]) == (1, "Results in both reports: 1 alike, 1 different.")
    assert "Warning" not in done.stdout
    assert "\x1b" not in done.stdout


def test_the_page_does_not_replace_a_report(compare, tmp_path):
    (tmp_path / "link").symlink_to("b.json")
    with pytest.raises(ProbeError, match="would replace"):
        compare(REPORT, REPORT, "--html", tmp_path / "link")
    assert (tmp_path / "b.json").read_text() == render_json(REPORT)


def test_a_report_of_the_first_release(lab, compare):
    options = ("--json", "--memory", "1000m", "--only", "injection.start")
    old = subprocess.check_output(
        [*PROBE, *options], cwd=old_build.built(RELEASES[0]), env=lab.bare().environment()
    )
    assert "tested" not in json.loads(old)
    found = parsed(compare(old, probe(lab.pod("1000m"), "injection.start"), "--json"))
    facts = {pair["name"]: pair["a"] for pair in found["facts"]}
    assert {facts[name] for name in ("enforcer SHA-256", "node", "mode", "probe")} == {"unknown"}
    assert "SIMULATED" in facts["evidence"]
    assert (found["exit_code"], len(found["warnings"])) == (0, 1)


def test_two_nodes_whose_pods_got_other_cards(compare):
    def on(node, *indices):
        cards = tuple(replace(CARD, index=index) for index in indices)
        results = tuple(replace(one, card=index) for index in indices for one in RESULTS)
        return replace(REPORT, cards=cards, results=results, tested=replace(TESTED, node=node))

    for a, b in ((on("x", 0), on("y", 5)), (on("x", 0, 1), on("y", 4, 7))):
        found = parsed(compare(a, b, "--json"))
        assert (differing(found["facts"]), differing(found["checks"])) == (["node"], [])
        assert (found["exit_code"], len(found["checks"])) == (0, len(a.results))


@pytest.mark.parametrize(
    ("changes", "warning", "status"),
    [
        ({"cards": (replace(CARD, cores=50),)}, "The limits differ.", 0),
        (
            {"simulated": False, "tested": replace(TESTED, evidence="card")},
            "simulator for A, and card for B",
            0,
        ),
        ({"tested": replace(TESTED, probe_version="9")}, "different versions", 0),
        ({"modes": Modes("audit")}, "modes", 0),
        ({"results": RESULTS[:2]}, "different checks", 1),
    ],
)
def test_runs_that_are_not_comparable(compare, changes, warning, status):
    found = parsed(compare(REPORT, replace(REPORT, **changes), "--json"))
    (only,) = found["warnings"]
    assert (warning in only, found["exit_code"]) == (True, status)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_as_windows_saves_it(compare, encoding):
    saved = render_json(REPORT).replace("\n", "\r\n").encode(encoding)
    assert compare(saved, REPORT).stdout == compare(REPORT, REPORT).stdout != ""


def test_the_files_text_stays_text(compare, tmp_path):
    hostile = replace(HOSTILE, results=(Result(NASTY, 0, Finding("fail", NASTY * 1000), 0),))
    shown = compare(hostile, REPORT, "--html", page := tmp_path / "new/page.html").stdout
    for text in (shown, page.read_text()):
        assert ("\\x1b[2J" in text, "\x1b[2J" in text, "\nPASS" in text) == (True, False, False)
        assert len(text) < 20_000
    assert "\x1b[33m* memory.array" in shown
    assert "script" not in dict(tags_of(page.read_text()))


def changed(**fields):
    return json.dumps(to_document(REPORT) | fields).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not the output of"),
        (b"\xff\x00\xfe", "is not the output of"),
        (b"[]", "Expected `object`"),
        (b"[" * 200_000, "nested too deeply"),
        (b" " * (LARGEST + 1), "over 4 MiB"),
        (render_error_json("no driver\x1b").encode(), "could not run: no driver\\x1b"),
        (changed(version=2), "use a newer hamipy"),
        (changed(grace=10**400), "over 20 digits"),
        (changed(cards=[{"index": "0"}]), "cards[0].index"),
        (changed(cards=[]), "a card that it does not list"),
        (changed(enforcers=["x"] * MOST_ENTRIES), "over 2000"),
        (replace(REPORT, cards=(CARD, CARD)), "two cards"),
        (replace(REPORT, results=RESULTS * 2), "two results"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_report_is_named(compare, content, message):
    with pytest.raises(ProbeError, match=f"b.json.*{re.escape(message)}"):
        compare(REPORT, content)


@pytest.mark.parametrize("more", ["--quick", "--junit=x", "c.json"])
def test_it_takes_no_option_of_a_run(compare, more):
    with pytest.raises(ProbeError, match="runs nothing"):
        compare(REPORT, REPORT, more)
