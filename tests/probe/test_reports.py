import io
import json
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

from rich.console import Console

from hamipy.probe import schema
from hamipy.probe.model import MIB, Finding, Report, Result
from hamipy.probe.reports.data import render_json, render_junit
from hamipy.probe.reports.page import render_page
from hamipy.probe.reports.plain import render_plain
from hamipy.probe.reports.terminal import print_table
from hamipy.probe.schema import Boundary, Card, Enforcer, Share

CARD = Card(0, 0, "GPU-1", "Card", 8192 * MIB, 2000 * MIB, 30)
BOUNDARY = Boundary(2000 * MIB, 256 * MIB, 1872 * MIB, refused=False)
SHARE = Share(30, 29.5, 99.0, ((0.25, 40.0), (0.5, 30.0)))
BREACH = Finding("fail", "no refusal", "a refusal", "Not counted.", "Upgrade.", BOUNDARY)
RESULTS = (
    Result("memory.array", 0, BREACH, 0.1),
    Result("memory.vmm", 0, Finding("skip", "no VMM"), 0.1),
    Result("sharing.race", 0, Finding("unknown", "the card is full"), 0.1),
    Result("compute.long", 0, Finding("pass", "29.5%", share=SHARE), 2.0),
)
ENFORCER = Enforcer("/lib/libvgpu.so.1", "LD_PRELOAD", "5e" * 32, "0.1.7")
TESTED = schema.Tested("simulator", (ENFORCER,), "0.2.9", "535.1", 1, "gpu-17", "h-1", "web", "ml")
REPORT = Report(True, "12.2", ("/lib/libvgpu.so",), (CARD,), RESULTS, 0.0, 2.3, tested=TESTED)

NASTY = "<script>x</script>\"'&]]>[bold][/nothing]\x1b[2J\0\nPASS forged\udc80\uffff"
HOSTILE = replace(
    REPORT,
    enforcers=(NASTY,),
    tested=schema.Tested("mock", (Enforcer(*[NASTY] * 4),), NASTY, NASTY, 1, *[NASTY] * 4),
    cards=(replace(CARD, name=NASTY),),
    results=(Result("memory.array", 0, Finding("unknown", *[NASTY] * 4, BOUNDARY), 0),),
)


def tags_of(page):
    parser, tags = HTMLParser(), []
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    return tags


def test_plain_text():
    assert render_plain(REPORT).splitlines() == [
        "evidence:         SIMULATED driver, no GPU",
        "enforcer:         /lib/libvgpu.so.1, by LD_PRELOAD",
        "enforcer version: hamipy 0.1.7",
        "enforcer SHA-256: " + "5e" * 32,
        "driver:           535.1, CUDA 12.2",
        "card:             Card, 8192 MiB, GPU-1",
        "limits:           2000 MiB, 30% of the cores",
        "mode:             enforce",
        "node:             gpu-17",
        "host name:        h-1",
        "pod:              ml/web",
        "time:             1970-01-01T00:00:00+00:00",
        "probe:            hamipy 0.2.9",
        "checks:           4 of 4",
        "",
        "FAIL    memory.array  no refusal",
        "skip    memory.vmm    no VMM",
        "UNSURE  sharing.race  the card is full",
        "PASS    compute.long  29.5%",
        "",
        "FAIL memory.array",
        "  expected:     a refusal",
        "  seen:         no refusal",
        "  likely cause: Not counted.",
        "  mend:         Upgrade.",
        "",
        "1 passed, 1 failed, 1 skipped, 1 unsure, in 2.3 s",
        "The memory limit does not hold (simulated driver): memory.array failed. "
        "Unsure: sharing.race. Skipped: memory.vmm.",
    ]


def test_every_format_has_the_facts_and_what_was_not_checked():
    screen = io.StringIO()
    print_table(REPORT, Console(file=screen, width=60))
    properties = ElementTree.fromstring(render_junit(REPORT)).iter("property")
    junit = " ".join(one.get("value") for one in properties)
    facts = ["libvgpu.so.1", "5e" * 32, "0.1.7", "0.2.9", "535.1", "GPU-1", "gpu-17", "web", "ml"]
    facts += ["2000", "1970-01-01T00:00:00+00:00", "Skipped:"]
    for text in (screen.getvalue(), junit, render_page(REPORT), render_json(REPORT)):
        assert [fact for fact in facts if fact not in text.replace(str(2000 * MIB), "2000")] == []


def test_junit_counts_each_kind_and_is_not_green_without_a_verdict():
    def counts(report):
        suite = ElementTree.fromstring(render_junit(report))[0]
        return [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")]

    assert counts(REPORT) == [4, 1, 1, 1]
    assert counts(replace(REPORT, results=RESULTS[1:2], doubt="all skipped")) == [2, 0, 1, 1]


def test_the_page_draws_the_figures_and_fetches_nothing():
    tags = tags_of(render_page(REPORT))
    widths = [float(a["width"][:-1]) for tag, a in tags if tag == "rect"]
    (mark,) = (float(a["x1"][:-1]) for tag, a in tags if tag == "line")
    assert round(sum(widths) / mark * 2000) == 2128
    assert [len(a["points"].split()) for tag, a in tags if tag == "polyline"] == [2]
    assert not [tag for tag, attributes in tags if {"src", "href"} & attributes.keys()]


def test_text_from_outside_stays_text():
    screen = io.StringIO()
    print_table(HOSTILE, Console(file=screen, width=300))
    page, junit = render_page(HOSTILE), render_junit(HOSTILE)
    for text in (render_plain(HOSTILE), screen.getvalue(), page, junit):
        assert "[bold][/nothing]\\x1b[2J\\x00\\nPASS forged" in text
        assert text.replace("\n", "").isprintable()
    assert "script" not in dict(tags_of(page))
    assert ElementTree.fromstring(junit).find(".//error").get("message").startswith("<script>")
    assert json.loads(render_json(HOSTILE).encode("ascii"))["results"][0]["seen"] == NASTY
