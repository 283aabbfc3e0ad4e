"""The budget of GPU time, the pace of a stream and the sharing of a card, with no real clock."""

import ctypes
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_bool, c_char_p, c_int, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from pathlib import Path

import pytest

from tests.support import ROOT, compile_c

US, MS, SECOND = 10**3, 10**6, 10**9
START = 1000 * SECOND
DEFAULT, FORCE, DISABLE = range(3)
SET, BLOCK, SWITCH = 1, 2, 4
SIGNATURES = {
    "new_cache": (c_void_p, c_uint64),
    "first_card": (c_void_p, c_void_p),
    "monitor_fields": (ctypes.POINTER(c_int32), c_void_p),
    "grant": (None, c_void_p, c_bool, c_uint64, c_uint64),
    "throttled_ns": (c_uint64, c_void_p),
    "budget_cap": (c_uint32, c_void_p, c_int, c_int, c_uint64),
    "budget_blocked": (c_bool, c_void_p, c_uint64),
    "budget_heartbeat": (None, c_void_p, c_uint64, c_int),
    "budget_bill": (None, c_void_p, c_uint32, c_uint64, c_uint64),
    "budget_debt": (c_int64, c_void_p, c_uint64),
    "budget_note_wait": (None, c_void_p, c_uint64, c_uint64),
    "pace_longest_hold": (c_uint64, c_uint32, c_uint64, c_uint64, c_bool),
    "settled_window": (c_uint32, c_uint64, c_uint32, c_bool, c_bool),
    "window_after_growth": (c_uint32, c_uint64),
    "share_beside": (c_uint64, c_int, c_uint64, c_uint64),
    "share_among": (c_uint64, c_uint32, c_uint32),
    "new_page": (c_void_p, c_char_p, c_uint64),
    "end_page": (None, c_void_p),
    "exchange": (c_int, c_void_p, c_bool, c_uint64),
}


@pytest.fixture(scope="module")
def c():
    parts = (ROOT / f"csrc/slice/{name}.c" for name in ("budget", "pace", "share", "busy", "base"))
    harness = Path(__file__).with_name("timekeeper.c")
    library = ctypes.CDLL(compile_c(harness, *parts, name="timekeeper.so"))
    for name, (result, *arguments) in SIGNATURES.items():
        getattr(library, name).restype = result
        getattr(library, name).argtypes = arguments
    return library


def saturate(c, cap, kernel, seconds):
    """Run kernels back to back, held as the library holds them. Gives their ends and the holds."""
    card, now, ends, holds = c.first_card(c.new_cache(cap)), START, [], [0]
    while now < START + seconds * SECOND:
        now += kernel
        c.budget_bill(card, cap, kernel, now)
        ends.append(now)
        longest = c.pace_longest_hold(cap, kernel, holds[-1], False)
        holds.append(min(max(c.budget_debt(card, now), 0), longest))
        now += holds[-1]
    return ends, holds, now - START


@pytest.mark.parametrize("cap", [10, 30, 50, 80])
@pytest.mark.parametrize("kernel", [MS, 20 * MS, 500 * MS])
def test_a_saturating_load_gets_its_cap(c, cap, kernel):
    ends, holds, elapsed = saturate(c, cap, kernel, 20)
    assert 100 * len(ends) * kernel / elapsed == pytest.approx(cap, abs=0.3)
    assert kernel > 20 * MS or max(holds) <= 250 * MS


@pytest.mark.parametrize("cap", [10, 30, 80])
def test_idle_time_saves_only_a_little_credit(c, cap):
    ends, _, _ = saturate(c, cap, MS, 3)
    assert sum(end <= START + 2 * SECOND for end in ends) * MS <= 2 * SECOND * cap / 100 + 52 * MS


def test_a_load_under_its_cap_is_never_in_debt(c):
    card = c.first_card(c.new_cache(30))
    for burst in range(100):
        now = START + burst * 200 * MS
        c.budget_bill(card, 30, 55 * MS, now)
        assert c.budget_debt(card, now) <= 0


def test_a_debt_from_before_a_reboot_is_dropped(c):
    card = c.first_card(c.new_cache(30))
    c.budget_bill(card, 30, SECOND, 10**6 * SECOND)
    assert c.budget_debt(card, START) == 0


def test_holds_of_ranks_that_spin_for_each_other_die_down(c):
    holds, spin = [0, 0], 2 * SECOND  # one rank started late
    for turn in range(20):
        holds[turn % 2] = c.pace_longest_hold(20, spin, holds[turn % 2], True)
        spin = abs(holds[0] - holds[1])
    assert max(holds) <= 2 * SECOND


@pytest.mark.parametrize(
    ("policy", "switch", "cap"),
    [(DEFAULT, 1, 30), (DEFAULT, 0, 0), (FORCE, 0, 30), (FORCE, 1, 30), (DISABLE, 1, 0)],
)
def test_the_policy_and_the_switch_choose_the_cap(c, policy, switch, cap):
    cache = c.new_cache(30)
    c.monitor_fields(cache)[0] = switch
    assert c.budget_cap(cache, 0, policy, START) == cap


def test_leases_hold_until_they_expire(c):
    cache = c.new_cache(30)
    c.grant(cache, False, 60, START + SECOND)
    c.grant(cache, True, SET | BLOCK | SWITCH, START + SECOND)
    assert [c.budget_cap(cache, 0, policy, START) for policy in (DEFAULT, FORCE)] == [60, 30]
    assert c.budget_blocked(cache, START)
    assert c.budget_cap(cache, 0, DEFAULT, START + 2 * SECOND) == 30
    assert not c.budget_blocked(cache, START + 2 * SECOND)


@pytest.mark.parametrize(("before", "after"), [(0, 2), (1, 2), (-1, -1)])
def test_a_heartbeat_never_lifts_a_block(c, before, after):
    cache = c.new_cache(0)
    c.monitor_fields(cache)[1] = before
    c.budget_heartbeat(cache, 100, 1)
    assert c.monitor_fields(cache)[1] == after


def test_the_last_kernel_time_keeps_to_its_interval(c):
    cache, seen = c.new_cache(0), []
    for wall in (100, 104, 105):
        c.budget_heartbeat(cache, wall, 5)
        seen.append(c.monitor_fields(cache)[3])
    assert seen == [100, 100, 105]


def test_threads_that_wait_together_are_counted_once(c):
    card = c.first_card(c.new_cache(30))
    c.budget_note_wait(card, START, START + 10 * MS)
    c.budget_note_wait(card, START + 2 * MS, START + 12 * MS)
    assert c.throttled_ns(card) == 12 * MS


@pytest.mark.parametrize("cap", [10, 30, 50, 80])
def test_a_queue_that_turns_long_stays_within_ten_points_of_two_seconds(c, cap):
    queued = 2 * c.settled_window(30 * US, cap, True, False) * 20 * MS
    assert 0 < queued * (100 - cap) / (2 * SECOND) <= 10


def test_windows_follow_the_load(c):
    assert c.settled_window(4 * US, 30, True, False) >= 128, "fences must be rare"
    assert c.settled_window(20 * MS, 30, True, False) == 1
    assert c.settled_window(30 * US, 30, True, True) * 30 * US >= 2 * MS, "it must fill a turn"
    assert c.settled_window(100 * US, 30, False, False) >= 100, "the host must get ahead"
    assert c.window_after_growth(20 * MS) == 1


@pytest.mark.parametrize(("contended", "ours"), [(50, 0.5), (20, 0.8), (5, 0.95), (90, 0.1)])
def test_we_are_billed_what_a_rival_does_not_take(c, contended, ours):
    assert c.share_beside(500, 100, contended) / SECOND == pytest.approx(ours, abs=0.01)


def test_shares_are_even_until_there_is_evidence(c):
    assert c.share_beside(5, 100, 5) == SECOND // 2
    assert c.share_among(3, 256) == SECOND // 4


def test_no_crowd_makes_work_free(c):
    assert c.share_among(127, 65535) == SECOND // 32


@pytest.fixture
def pages(c, tmp_path):
    made = [c.new_page(bytes(tmp_path), seed) for seed in range(1, 41)]
    return made, tmp_path / "hamipy-GPU-1.busy"


def test_marks_are_seen_until_they_expire(c, pages):
    (ours, *others), _ = pages
    for now in range(START, START + 36 * MS, 12 * MS):  # two that chose one place move apart
        for index, other in enumerate(others):
            c.exchange(other, index < 30, now)
        seen = c.exchange(ours, True, now)
    assert seen == 30
    assert c.exchange(ours, True, START + SECOND) == 0


def test_two_that_create_the_page_at_once_both_get_it(c, tmp_path):
    together = threading.Barrier(2)

    def start(page):
        together.wait()
        return c.exchange(page, True, START)

    with ThreadPoolExecutor(2) as pool:
        for attempt in range(500):
            pair = [c.new_page(bytes(tmp_path / str(attempt)), seed) for seed in (1, 2)]
            assert -1 not in list(pool.map(start, pair))
            for page in pair:
                c.end_page(page)


@pytest.mark.parametrize("damage", ["random", "ones", "copied", "cut", "deleted"])
def test_damage_to_the_page_invents_no_rival_and_heals(c, pages, damage):
    (ours, other, *_), path = pages
    c.exchange(other, True, START)
    mark = path.read_bytes()[-24:]
    assert c.exchange(ours, True, START) == 1
    content = {"random": random.Random(1).randbytes(4096), "ones": b"\xff" * 4096}
    content |= {"copied": mark * 128, "cut": b""}
    path.unlink() if damage == "deleted" else path.write_bytes(content[damage])
    assert c.exchange(ours, True, START + MS) <= (damage == "copied")
    c.exchange(other, True, START + SECOND)
    assert c.exchange(ours, True, START + SECOND) == 1


@pytest.mark.parametrize("make", [os.symlink, os.link, lambda _, path: os.mkfifo(path)])
def test_only_a_plain_file_is_written(c, pages, tmp_path, make):
    (ours, *_), path = pages
    precious = tmp_path / "precious"
    precious.write_text("kept")
    make(precious, path)
    assert c.exchange(ours, True, START) == -1
    assert precious.read_text() == "kept"
