"""The watcher and the controller over real files, on a clock that the test moves."""

import os
import time

import pytest

from hamipy.coordinator import control
from hamipy.coordinator.daemon import TICK
from hamipy.coordinator.grace import Grace
from hamipy.coordinator.watch import Watcher
from hamipy.slice import LimitError
from hamipy.slice.launch import Slice
from tests.coordinator.faults import FAULTS
from tests.coordinator.files import EXTENSION, LAYOUTS, MIB, A, B, HamiFile, OurFile


class Node:
    def __init__(self, root):
        self.root, self.now, self.count = root, time.monotonic(), 0
        self.watcher = Watcher([root], control.Controller().release)
        self.controller = control.Controller()

    def add(self, kind, *arguments, **settings):
        self.count += 1
        return kind(self.root / f"containers/pod{self.count}_c/x.cache", *arguments, **settings)

    def run(self, *busy, seconds=TICK):
        for _ in range(round(seconds / TICK)):
            self.now += TICK
            for file in busy:
                file.launch(self.now) if isinstance(file, OurFile) else file.launch()
            self.watcher.refresh(self.now)
            pulses = [(one.file, pulse) for one, pulse in self.watcher.pulses(self.now)]
            assert self.controller.steer(pulses, self.now) == []


@pytest.fixture
def node(tmp_path):
    made = Node(tmp_path)
    yield made
    made.watcher.close()


def fields(file):
    snapshot = file.read()
    return snapshot.recent_kernel, snapshot.utilization_switch


def lent(*files):
    return [file.read().cards[0].cores_lent for file in files]


VECTORS = [
    ([(1, 2)], [(1, 0)]),
    ([(1, 2), (1, 2)], [(1, 1), (1, 1)]),
    ([(1, 2), (1, 0)], [(1, 0), (0, 0)]),
    ([(1, 2), (1, 2), (1, 0)], [(1, 1), (1, 1), (0, 1)]),
    ([(0, 2), (1, 2)], [(1, 0), (-1, 1)]),
    ([(0, 2), (1, 0)], [(1, 0), (-1, 1)]),
    ([(0, 1), (1, -1)], [(0, 0), (0, 0)]),
    ([(0, 2), (0, 2)], [(1, 1), (1, 1)]),
]


@pytest.mark.parametrize(("before", "after"), VECTORS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_hami_cores_files_get_what_its_monitor_gives(node, layout, before, after):
    files = [node.add(HamiFile, layout, priority=priority) for priority, _ in before]
    for file, (_, heartbeat) in zip(files, before, strict=True):
        file.set_monitor_fields(recent_kernel=heartbeat, switch=1)
    originals = [file.path.read_bytes() for file in files]
    node.run()
    assert [fields(file) for file in files] == after
    for file, (_, heartbeat), original in zip(files, before, originals, strict=True):
        file.set_monitor_fields(recent_kernel=heartbeat, switch=1)
        assert file.path.read_bytes() == original


@pytest.mark.parametrize("low_kind", [OurFile, HamiFile])
@pytest.mark.parametrize("high_kind", [OurFile, HamiFile])
def test_a_block_begins_and_ends_within_a_second(node, high_kind, low_kind):
    high, low = node.add(high_kind, priority=0), node.add(low_kind)
    elsewhere = node.add(low_kind, cards=[B])
    node.run(low, elsewhere)
    assert not low.read().blocked
    node.run(high, low, elsewhere)
    assert [file.read().blocked for file in (high, low, elsewhere)] == [False, True, False]
    node.run(low, seconds=0.5)
    assert not low.read().blocked


def test_slices_that_share_a_page_get_ranks_and_no_pause(node):
    files = [node.add(OurFile, priority=priority, page=7) for priority in (3, 5, 9)]
    elsewhere = node.add(OurFile, priority=9, page=8, cards=[B])
    node.run(*files, elsewhere)
    assert [file.standing() for file in files] == [(1, False), (2, True), (3, True)]
    assert [file.read().blocked for file in files] == [False] * 3
    assert elsewhere.standing() == (0, False)


@pytest.mark.parametrize(
    ("high", "low"),
    [
        ((HamiFile, {}), (OurFile, {"page": 7})),
        ((OurFile, {"page": 7}), (HamiFile, {})),
        ((OurFile, {}), (OurFile, {"page": 7})),
        ((OurFile, {"page": 7}), (OurFile, {})),
        ((OurFile, {"page": 7}), (OurFile, {"page": 8})),
    ],
    ids=["under HAMi-core", "HAMi-core", "under no page", "no page", "another page"],
)
def test_a_slice_that_cannot_see_the_higher_ones_work_is_paused(node, high, low):
    high, low = node.add(high[0], priority=0, **high[1]), node.add(low[0], **low[1])
    node.run(high, low)
    assert (high.read().blocked, low.read().blocked) == (False, True)
    node.run(low, seconds=0.5)
    assert not low.read().blocked


@pytest.mark.parametrize("user", [0, 1])
def test_a_shared_card_that_one_of_them_never_uses_causes_no_pause(node, user):
    files = [node.add(OurFile, priority=priority, page=7, cards=[A, B]) for priority in (0, 1)]
    files[user].launch(node.now, card=1)
    node.run(*files)
    assert (files[1].read().blocked, files[1].standing()) == (False, (2, True))


def test_a_slice_is_paused_again_once_an_older_library_launches_in_it(node):
    high, low = node.add(OurFile, priority=0, page=7), node.add(OurFile, page=7)
    node.run(high, low)
    assert not low.read().blocked
    low.page = 0
    node.run(high, low)
    assert low.read().blocked


def test_ranks_are_given_from_a_higher_ones_first_work_until_long_after_its_last(node):
    high, low = node.add(OurFile, priority=0, page=7), node.add(OurFile, page=7)
    node.run(low)
    assert low.standing() == (0, False)
    node.run(high, low)
    node.now += control.EXPECTED - 5
    node.run(low)
    assert low.standing() == (2, True)
    node.now += 10
    node.run(low)
    assert low.standing() == (0, False)


def test_closing_takes_ranks_away(node):
    files = node.add(OurFile, priority=0, page=7), node.add(OurFile, page=7)
    node.run(*files)
    assert [file.standing() for file in files] == [(1, False), (2, True)]
    node.watcher.close()
    assert [file.standing() for file in files] == [(0, False)] * 2


def test_our_files_get_leases_and_the_monitors_fields_stay_safe(node):
    high, low = node.add(OurFile, priority=3), node.add(OurFile, priority=7)
    high.set_monitor_fields(recent_kernel=-1, switch=0)
    node.run(high, low)
    assert (high.read().blocked, high.read().switch_on, low.read().blocked) == (False, False, True)
    assert [fields(high), fields(low)] == [(0, 1), (2, 1)]


def test_leases_are_renewed_well_before_they_end(node):
    lone = node.add(OurFile)
    node.run(lone)
    lone.poke(EXTENSION + 32, "Q", 0)
    node.run(lone, seconds=control.LEASE / 2 + TICK)
    assert not lone.read().switch_on


def test_a_card_that_a_slice_is_denied_does_not_count(node):
    high, low = node.add(OurFile, priority=0, cards=[A, B]), node.add(OurFile, cards=[B])
    high.set_card(1, denied=1)
    node.run(high, low)
    assert not low.read().blocked


def test_activity_from_before_a_reboot_does_not_count(node):
    high, low = node.add(OurFile, priority=0), node.add(OurFile)
    high.launch(node.now + 86400)
    node.run(low)
    assert not low.read().blocked


def test_closing_puts_every_slice_back(node):
    node.controller = control.Controller(lend=True)
    files = [node.add(OurFile, priority=0, cores=20), node.add(OurFile), node.add(HamiFile)]
    node.run(*files)
    assert (lent(files[0]), files[1].read().blocked, fields(files[2])) == ([100], True, (-1, 1))
    node.watcher.close()
    assert (lent(files[0]), files[1].read().blocked, fields(files[2])) == ([0], False, (0, 1))


def test_lending_follows_who_is_busy(node):
    node.controller = control.Controller(lend=True)
    small, large = node.add(OurFile, cores=20), node.add(OurFile, cores=40)
    node.run(small)
    assert (lent(small, large), small.read().switch_on) == ([100, 0], True)
    node.run(small, large)
    assert lent(small, large) == [33, 67]
    node.run(large, seconds=0.5)
    assert lent(small, large) == [0, 100]


@pytest.mark.parametrize(
    ("kind", "settings", "left"),
    [(OurFile, {"policy": "force"}, 60), (OurFile, {"policy": "disable"}, 0), (HamiFile, {}, 60)],
)
def test_who_does_not_borrow_keeps_its_own(node, kind, settings, left):
    node.controller = control.Controller(lend=True)
    borrower, other = node.add(OurFile, cores=20), node.add(kind, cores=40, **settings)
    node.run(borrower, other)
    assert lent(borrower, other) == [left, 0]


def test_hami_core_without_a_heartbeat_is_still_seen(node):
    ours, theirs = node.add(OurFile, cores=20), node.add(HamiFile)
    node.run(ours)
    theirs.set_last_kernel(time.time() + 1)
    node.run(ours, seconds=4)
    assert ours.read().switch_on
    node.run(ours, seconds=2)
    assert not ours.read().switch_on


@pytest.mark.parametrize(("text", "mib"), [("512m", 512), ("10%", 200), (" 2.5 % ", 50), ("0", 0)])
def test_grace_is_leased_to_slices_with_a_limit(node, text, mib):
    node.controller = control.Controller(grace=Grace.parse(text))
    files = node.add(OurFile, mib=2000), node.add(OurFile, mib=0), node.add(HamiFile)
    node.run()
    assert [file.read().cards[0].grace for file in files] == [mib * MIB, 0, 0]


@pytest.mark.parametrize("text", ["lots", "10", "-5%", "101%", "1,5%", "%", "nan%", "2000g"])
def test_a_bad_grace_is_refused(text):
    with pytest.raises(LimitError, match="--grace"):
        Grace.parse(text)


def test_a_slice_inside_another_does_not_contend_with_it(node, lab):
    base = lab.bare(HAMIPY_HOME=node.root).environment()
    with Slice("1g", environment=base) as outer, Slice("1g", environment=outer.env):
        node.run()
        assert [one.file.path for one, _ in node.watcher.pulses(node.now)] == [outer.cache]
        assert len(node.watcher.read(node.now)) == 2


def test_a_run_with_a_cache_of_its_own_is_found(node, lab):
    base = lab.bare(HAMIPY_HOME=node.root).environment()
    with Slice("1g", cache=lab.new_path("own"), environment=base) as one:
        node.run()
        assert [found.cache for found in node.watcher.read(node.now)] == [one.cache]
        if os.geteuid() == 0:
            os.chown(one.folder / "slice.json", 1234, -1)
            node.run()
            assert (node.watcher.read(node.now), node.watcher.errors) == ([], 1)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_slice_that_goes_bad_gives_one_warning_and_one_count(node, fault, caplog):
    good, bad = node.add(HamiFile, priority=0), node.add(HamiFile)
    node.run(good)
    FAULTS[fault][0](bad.path)
    node.run(good, seconds=8)
    assert [found.cache for found in node.watcher.read(node.now)] == [good.path]
    assert (node.watcher.errors, node.watcher.unreadable, len(caplog.records)) == (1, 1, 1)


def test_a_file_that_is_being_made_is_no_fault_and_a_mended_one_comes_back(node, caplog):
    path = node.root / "containers/pod_c/x.cache"
    path.parent.mkdir(parents=True)
    path.touch()
    node.run(seconds=0.5)
    HamiFile(path)
    node.run()
    assert (len(node.watcher.read(node.now)), node.watcher.errors) == (1, 0)
    for errors in (1, 2):
        os.truncate(path, 100)
        node.run(seconds=3)
        HamiFile(path)
        node.run(seconds=3)
        assert (len(node.watcher.read(node.now)), node.watcher.errors) == (1, errors)
    assert len(caplog.records) == 1


def test_a_slice_that_is_deleted_is_closed(node):
    file = node.add(OurFile)
    node.run()
    [held] = (one.file for one, _ in node.watcher.pulses(node.now))
    file.path.unlink()
    file.path.parent.rmdir()
    node.run()
    assert (held.fd, node.watcher.errors) == (-1, 0)
