"""The modes of the core cap and of priority."""

import time

import pytest

from hamipy.slice import CacheFile
from tests.support import wait_for
from tests.support.modes import set_mode


def test_a_change_reaches_a_running_load(lab, load):
    pod = lab.pod("2g", cores=20)
    running = load(pod, "us=2000")
    for mode, is_held in (("audit", False), ("enforce", True), ("off", False), ("enforce", True)):
        set_mode(pod, f"cores={mode}")
        wait_for(lambda: running.share_over(0.4) < 35, is_held)


def test_audit_adds_up_the_delay_that_the_cap_would_have_caused(lab, load):
    pod = set_mode(lab.pod("2g", cores=20), "audit")
    load(pod, "us=2000").run_for(1.5)
    [card] = pod.read().cards
    assert card.throttled_seconds == 0
    under_the_cap = card.active_seconds + card.audit_delay_seconds
    assert under_the_cap == pytest.approx(card.busy_seconds / 0.2, rel=0.12)


def test_audit_finds_no_delay_within_the_cap(lab, load):
    pod = set_mode(lab.pod("2g", cores=50), "audit")
    load(pod, "us=1000 wait=1 gap=9000").run_for(0.1)
    assert pod.read().cards[0].audit_delay_seconds == 0


@pytest.mark.parametrize(("mode", "pauses"), [("audit", True), ("off", False)])
def test_priority_holds_under_audit_and_not_under_off(lab, load, mode, pauses):
    pod = lab.pod("2g")
    running = load(pod, "us=2000")
    set_mode(pod, mode)
    with CacheFile(pod.cache, write=True) as file:
        file.write_feedback(recent_kernel=-1)
    time.sleep(0.5)
    wait_for(lambda: running.share_over(0.3) == 0, pauses)
    assert pod.read().blocked == pauses
