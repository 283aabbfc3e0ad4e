"""The checks notice each kind of break, and name it. Additions pass."""

import contextlib
import sqlite3

import click
import pytest

import hamipy
import hamipy.slice
from hamipy import paths
from hamipy.cli import cli
from hamipy.sim import Settings
from tests.compat import releases, stored_cache, stored_queues
from tests.compat.releases import RELEASES, breaks, losses
from tests.compat.surfaces import SURFACES, commands, library, outputs, python, settings
from tests.support import MIB, compile_c

FIRST = RELEASES[0]


@pytest.mark.parametrize("surface", SURFACES)
def test_every_recorded_subject_and_promise_is_held(surface):
    recorded = releases.read(FIRST, surface)
    assert breaks(recorded, recorded | {"something new": ["needs anything"]}) == []
    assert breaks(recorded, {}) == sorted(f"{subject} is gone" for subject in recorded) != []
    promises = ((s, f) for s, facts in recorded.items() for f in facts if "needs " not in f)
    lost = sorted(f"{subject} no longer {fact}" for subject, fact in promises)
    assert breaks(recorded, {subject: [] for subject in recorded}) == lost


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("sim", click.Option(["--simulated"], is_flag=True), "hamipy run --sim is gone"),
        (
            "sim",
            click.Option(["--sim"]),
            "hamipy run --sim no longer is a switch (now: takes text)",
        ),
        (None, click.Option(["--user"], required=True), "hamipy run now needs --user"),
        (None, click.Argument(["more"]), "hamipy run now needs argument 2"),
        (
            "replicas",
            click.Option(["--replicas"], type=click.IntRange(1, 99)),
            "hamipy run --replicas no longer accepts 1000",
        ),
        (None, click.Option(["--user"]), None),
    ],
)
def test_a_changed_command(monkeypatch, old, new, expected):
    run = cli.get_command(click.Context(cli), "run")
    before = commands.describe_command("hamipy", cli)
    monkeypatch.setattr(run, "params", [p for p in run.params if p.name != old] + [new])
    assert breaks(before, commands.describe_command("hamipy", cli)) == [expected] * bool(expected)


def test_a_changed_python_api(lab, monkeypatch):
    def parse_size(value: bytes, name: str = "memory", *, unit: str) -> float: ...
    def parse_cores(value: str | int = "0", name: str = "cores", strict: bool = False) -> int: ...
    def read_cache(file: str) -> hamipy.slice.Snapshot: ...

    for function in (parse_size, parse_cores, read_cache):
        monkeypatch.setattr(hamipy.slice, function.__name__, function)
    monkeypatch.delattr(hamipy.Slice, "container_arguments")
    assert breaks(releases.read(FIRST, "python"), python.describe(lab)) == [
        "hamipy.Slice.container_arguments is gone",
        "hamipy.slice.parse_size no longer gives int (now: gives float, needs unit)",
        "hamipy.slice.parse_size now needs unit",
        "hamipy.slice.parse_size(value) no longer accepts str (now: accepts bytes)",
        "hamipy.slice.read_cache now needs file",
        "hamipy.slice.read_cache(path) is gone",
    ]


def test_changed_json():
    before = outputs.shapes([("smi", {"cards": [{"used": 1, "name": "a", "peak": None}]})])
    cards = [{"used": 1, "peak": 2, "new": 3}, {"used": "1"}]
    assert breaks(before, outputs.shapes([("smi", {"cards": cards})])) == [
        "smi $.cards[].name is gone",
        "smi $.cards[].used no longer is an integer (now: is a string or an integer)",
    ]


def test_a_setting_that_is_refused(lab, monkeypatch):
    monkeypatch.delitem(Settings.__annotations__, "turn_us")
    assert "turn_us is gone" in breaks(releases.read(FIRST, "sim-settings"), settings.describe(lab))


def test_a_hook_goes_only_with_a_test_to_stand_in_for_it(lab, monkeypatch):
    def broken(retired):
        monkeypatch.setattr(library, "retired", lambda: retired)
        return breaks(releases.read(FIRST, "symbols"), library.describe(lab))

    monkeypatch.setattr(paths, "library", lambda: compile_c("int other;", name="libhamipy.so"))
    test = "tests/compat/test_upgrade.py::test_one_memory_budget"
    assert "cuMemAlloc_v2 is gone" in broken({})
    assert "cuMemAlloc_v2 is gone" not in broken({"cuMemAlloc_v2": test})
    with pytest.raises(AssertionError, match="does not exist"):
        broken({"cuMemAlloc_v2": test + "s"})
    with pytest.raises(AssertionError, match="is no hook"):
        broken({"hamipy_enforcer": test})


def test_a_cache_file_that_reads_otherwise(lab):
    path = stored_cache.unpack(lab, FIRST)
    with hamipy.slice.CacheFile(path, write=True) as file:
        file.resize(0, memory=MIB)
    assert losses(releases.read(FIRST, "cache-content"), stored_cache.read(lab, path)) == [
        f".read_cache.cards[0].limit was {2000 * MIB}, and is {MIB}"
    ]


def test_a_store_that_has_lost_an_event_and_a_log(lab):
    site = stored_queues.unpack(lab, FIRST)
    with contextlib.closing(sqlite3.connect(site.home / stored_queues.STORE)) as store, store:
        store.execute("DELETE FROM events WHERE number = 1")
        (uid,) = store.execute("SELECT uid FROM jobs WHERE name = 'running'").fetchone()
    (site.home / "queues/jobs" / uid / "0.log").unlink()
    found = losses(releases.read(FIRST, "queues-content"), stored_queues.read(site))
    assert sorted(loss.split()[0] for loss in found) == [".logs.running", ".objects"]
