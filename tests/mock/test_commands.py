"""`hamipy probe`, `why` and `doctor`, as a new user runs them."""

import json
import sys
from importlib.metadata import version

import pytest

from hamipy import GpuSlice
from hamipy.probe import list_checks, run_probe
from tests.support import MIB, ROOT
from tests.support.commands import HAMIPY, hamipy, host
from tests.support.cuda import allocate

FILL = (sys.executable, ROOT / "examples/fill_memory.py")
SLICE = ("--memory", "2000m", "--cores", "30")
on_one_card_and_two = pytest.mark.parametrize("cards", [1, 2])


def probe(mock, *words):
    result = host(mock).run(*HAMIPY, "probe", "--json", *words)
    report = json.loads(result.stdout)
    assert report["exit_code"] == result.returncode
    return report


@on_one_card_and_two
def test_the_quick_probe_gates_a_command_in_a_slice(mock, driver, cards):
    mock.machine(cards=cards)
    said = hamipy(host(mock), "run", *SLICE, "--", *HAMIPY, "probe", "--quick", "--", "echo", "in")
    assert said.startswith("in\n")
    assert said.count("refused at 2000 MiB of 2000 MiB") == cards
    assert "The memory limit holds as far as checked (mock kernel driver)." in said
    assert [card.peak for card in mock.ledger().cards] == [2000 * MIB] * cards


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("driver", "cards"), [("535", 2), ("550", 1), ("595", 2)])
def test_the_full_probe_passes(mock, driver, cards):
    """On a busy host a compute check rightly cannot tell, and asks to be run again."""
    mock.machine(cards=cards)
    results = {}
    for chosen in (["--skip", "compute"], ["--only", "compute"]):
        for _ in range(4):
            report = probe(mock, *SLICE, *chosen)
            results |= {(one["check"], one["card"]): one for one in report["results"]}
            unsure = {name for (name, _), one in results.items() if one["status"] == "unknown"}
            if not unsure or not all(name.startswith("compute.") for name in unsure):
                break
            chosen = ["--only", ",".join(unsure)]
    assert [one for one in results.values() if one["status"] != "pass"] == []
    assert {name for name, _ in results} == {check.name for check in list_checks()}
    assert {card for _, card in results} == {None, *range(cards)}
    assert [card.used for card in mock.ledger().cards] == [0] * cards


def test_the_probe_fails_with_no_enforcer_and_spares_the_card(mock, driver):
    report = probe(mock, *SLICE, "--library", "none", "--only", "memory.linear,views")
    assert [one["status"] for one in report["results"]] == ["fail"] * 4
    assert mock.ledger().cards[0].peak == (2000 + 128) * MIB


@on_one_card_and_two
def test_why_explains_a_run_that_has_ended(mock, driver, cards):
    mock.machine(cards=cards)
    card = cards - 1
    said = hamipy(host(mock), "run", *SLICE, "--device", card, "--report", "--", *FILL)
    peak = mock.ledger().cards[card].peak
    assert f"Peak memory   {peak // MIB} MiB of 2000 MiB" in said
    (failure,) = json.loads(hamipy(host(mock), "why", "--json"))["failures"]
    assert (failure["reason"], failure["card"], failure["used"]) == ("slice", card, peak)
    enough = f"{peak // MIB + 200}m"
    assert f"Ask for at least {enough}." in hamipy(host(mock), "why")
    again = hamipy(host(mock), "run", "--memory", enough, "--", *FILL, "--mib", 2000)
    assert "OUT_OF_MEMORY" not in again


def test_why_tells_a_full_card_from_a_full_slice(mock, driver):
    hamipy(host(mock), "run", "--memory", "20g", "--", *FILL)
    assert "The card itself was full." in hamipy(host(mock), "why")


def test_why_gives_the_limit_that_a_context_needs(mock, driver):
    hamipy(host(mock), "run", "--memory", "80m", "--", *FILL, status=1)
    (failure,) = json.loads(hamipy(host(mock), "why", "--json"))["failures"]
    assert failure["reason"] == "context"
    pod = mock.pod(failure["cost"])
    pod.worker()
    assert pod.held() == failure["cost"]


@on_one_card_and_two
def test_doctor(mock, driver, cards):
    """cuda-bindings 13 makes some calls wrongly on a CUDA 12 driver, and doctor says so."""

    def problems(pod):
        findings = json.loads(pod.run(*HAMIPY, "doctor", "--json").stdout)["findings"]
        assert sum(one["topic"] == "limits" for one in findings) == cards
        return [(one["level"], one["topic"]) for one in findings if one["level"] != "ok"]

    mock.machine(cards=cards)
    is_newer = int(version("cuda-bindings").partition(".")[0]) > (13 if driver == "595" else 12)
    bindings = [("fail", "bindings")] * is_newer
    assert problems(mock.pod("2000m", cores=30)) == bindings
    assert problems(mock.pod("2000m", LD_PRELOAD=None)) == [*bindings, ("fail", "preload")]
    assert problems(mock.pod("20g")) == bindings + [("warn", "limits")] * cards
    assert [card.peak for card in mock.ledger().cards] == [0] * cards


def test_the_python_api_finds_the_cards_of_the_environment_that_it_is_given(mock):
    mock.machine(cards=2)
    result = GpuSlice("2000m", devices=[1], environment=host(mock).environment()).run(FILL)
    assert (result.peak_memory, result.refusals) == (mock.ledger().cards[1].peak, 1)


def test_the_probe_reads_that_environments_free_memory_and_spares_a_busy_card(mock):
    allocate(mock.bare().worker(), 7000 * MIB)
    before = mock.ledger().cards[0].used
    report = run_probe(memory="2000m", only="memory.linear", environment=host(mock).environment())
    assert [result.status for result in report.results] == ["unknown"]
    assert mock.ledger().cards[0].peak < before + 200 * MIB
