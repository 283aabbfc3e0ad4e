"""The checks of memory that no call names can fail. test_commands.py sees hamipy pass them."""

import pytest

from tests.probe.kit import NEED_A_KERNEL_DRIVER, failed, finding, other_enforcer, probe, statuses
from tests.support import MIB
from tests.support.commands import host
from tests.support.cuda import allocate


def run(mock, *checks, memory="1000m", library="none", **variables):
    return probe(host(mock, **variables), *checks, memory=memory, library=library)


def test_with_no_enforcer_each_fails_and_stops_at_the_margin(mock, driver):
    assert failed(run(mock, *NEED_A_KERNEL_DRIVER)) == NEED_A_KERNEL_DRIVER
    # The kernels' own code takes a few pages more.
    assert mock.ledger().cards[0].peak <= (1000 + 128 + 8) * MIB
    assert mock.ledger().cards[0].used == 0


def test_an_enforcer_at_the_api_fails_only_what_it_cannot_see(mock):
    report = run(mock, *NEED_A_KERNEL_DRIVER, library=other_enforcer(), CONTEXT_MIB=104)
    assert statuses(report) == {
        "memory.heap": "pass",
        "memory.stack": "fail",
        "memory.lazy-code": "fail",
        "memory.reset": "pass",
    }


@pytest.mark.parametrize(
    ("fault", "check", "seen"),
    [
        ("misses-the-heap", "memory.heap", "a launch took 160 MiB for the device heap"),
        ("forgets-the-heap", "memory.heap", "not refused at 1128 MiB"),
        ("refuses-any-heap", "memory.heap", "cuCtxSetLimit returned 2"),
        ("forgets-at-reset", "memory.reset", "not refused at 1128 MiB"),
        ("doubles-at-reset", "memory.reset", "cuDevicePrimaryCtxRetain returned 2"),
    ],
)
def test_a_fault_fails_its_check(mock, fault, check, seen):
    report = run(mock, check, library=other_enforcer(), CONTEXT_MIB=104, FAULT=fault)
    assert failed(report) == {check}
    assert seen in finding(report, check).seen


def test_the_fallback_fails_what_it_misses_and_the_mend_says_so(mock):
    pod = host(mock, HAMIPY_MEMORY_PATH="api")
    report = probe(pod, "memory.heap", "memory.stack", "memory.reset", memory="1000m")
    assert failed(report) == {"memory.heap", "memory.stack"}
    assert "fallback" in finding(report, "memory.heap").mend


def test_what_a_refused_graph_keeps_is_not_taken_for_an_early_refusal(mock):
    """At this limit, a fourth graph of 256 MiB would keep 224 MiB for good."""
    report = probe(host(mock), "memory.graph", memory="1100m")
    assert finding(report, "memory.graph").seen == "refused at 1096 MiB of 1100 MiB"


def test_a_card_that_is_nearly_full_is_no_verdict_and_keeps_its_reserve(mock):
    card = mock.ledger().cards[0]
    allocate(mock.bare().worker(), card.total - 1200 * MIB)
    assert set(statuses(run(mock, *NEED_A_KERNEL_DRIVER)).values()) == {"unknown"}
    assert mock.ledger().cards[0].peak <= card.total - 64 * MIB


def test_a_slice_too_small_for_the_launch_is_skipped(mock):
    assert statuses(run(mock, "memory.heap", memory="250m")) == {"memory.heap": "skip"}
