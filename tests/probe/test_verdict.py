"""The verdict claims only what was checked."""

from dataclasses import replace

import pytest

from hamipy.probe import Finding, Report, Result, list_checks, schema
from hamipy.slice import Modes

CARD = schema.Card(0, 0, "GPU-1", "Card", 8 << 30, 1 << 30, 30)
BOTH = "memory", "cores"


def headline(proved, chosen=None, statuses=None, cards=(CARD,), evidence="card", **more):
    """`statuses` has those that are not a pass, by a check's name or group."""
    checks, statuses = list_checks(**chosen or {}), statuses or {}
    results = tuple(
        Result(c.name, 0, Finding(statuses.get(c.name) or statuses.get(c.group, "pass"), "why"), 0)
        for c in checks
    )
    more["not_run"] = tuple(check.name for check in list_checks() if check not in checks)
    more["tested"] = schema.Tested(evidence, cards_present=more.pop("present", None))
    return Report(False, "13.0", (), cards, results, 0, 0, proved, **more).headline


def test_only_a_whole_run_earns_the_plain_claim():
    assert headline(BOTH) == "The memory limit and the core cap hold."
    assert headline(("memory",), {"quick": True}) == (
        "The memory limit holds as far as checked. The core cap was not checked. "
        "Passed: injection, memory.linear. "
        "Not run: 22 of the 23 memory checks, views, sharing, neighbours.whole, compute."
    )


@pytest.mark.parametrize("name", [c.name for c in list_checks(skip=["injection"])][::6])
def test_one_missing_check_is_named(name):
    claim = "The memory limit and the core cap hold as far as checked."
    assert headline(BOTH, statuses={name: "skip"}) == f"{claim} Skipped: {name}."
    left_out = headline(BOTH, {"skip": [name]})
    assert left_out.startswith(claim)
    assert left_out.endswith(f"Not run: {name}.")


def test_a_limit_that_is_not_set_is_not_claimed():
    free = replace(CARD, index=1, cores=0)
    assert headline(("memory",), None, {"compute": "skip"}, [replace(free, index=0)]) == (
        "The memory limit holds. No core cap is set."
    )
    assert headline(BOTH, cards=(CARD, free)).endswith("hold. No core cap is set on card 1.")


def test_cards_out_of_reach_and_lower_evidence():
    assert headline(BOTH, present=4).endswith("hold as far as checked. Cards probed: 1 of 4.")
    assert headline(BOTH, evidence="mock").endswith("hold (mock kernel driver).")
    assert headline(BOTH, evidence="unknown").endswith("hold (not shown to be a card).")


def test_passes_that_prove_nothing():
    assert headline((), {"only": ["views"]}).startswith(
        "The checks that ran passed, but prove no limit. The memory limit was not proved. "
        "The core cap was not checked. Passed: views. Not run: injection, memory,"
    )
    off = dict.fromkeys(("views", "memory", "sharing", "neighbours"), "off")
    assert headline(("cores",), statuses=off, modes=Modes("audit")) == (
        "The slice is in the mode memory=audit,cores=enforce. The core cap holds. "
        "The memory limit was not checked. Off: views, memory, sharing, neighbours.whole."
    )


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ({"compute": "fail"}, "The core cap does not hold: compute failed."),
        ({"views.nvml": "fail"}, "The slice has a fault: views.nvml failed."),
        ({"sharing.race": "unknown"}, "Could not tell: why. Unsure: sharing.race."),
        (
            {"memory.vmm": "fail", "compute": "unknown"},
            "The memory limit does not hold: memory.vmm failed. Unsure: compute.",
        ),
    ],
)
def test_a_failure_blames_only_its_own_limit(statuses, expected):
    assert headline((), statuses=statuses) == expected
