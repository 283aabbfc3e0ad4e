import os
import time

import pytest

from hamipy.coordinator.cleanup import Cleaner
from hamipy.coordinator.objects import Pod
from hamipy.coordinator.watch import Watcher
from tests.coordinator.files import MIB, HamiFile, OurFile

OWNERS = {
    phase.lower(): Pod("team", "web", phase=phase) for phase in ("Running", "Succeeded", "Deleted")
}


def sweep(root, prune, seconds):
    watcher, cleaner = Watcher([root], lambda file: None), Cleaner(prune)
    watcher.refresh(0)
    for now in (0, seconds):
        cleaner.sweep(watcher.all(), OWNERS, now)
    steered = sorted(one.place.owner for one, _ in watcher.pulses(seconds))
    watcher.close()
    return sorted(name.partition("_")[0] for name in os.listdir(root / "containers")), steered


@pytest.fixture
def root(tmp_path):
    for name in (*OWNERS, "unknown"):
        file = OurFile(tmp_path / f"containers/{name}_main/x.cache")
        file.path.write_bytes(file.path.read_bytes())  # as release 0.1.0 leaves it, with no holes
        file.set_card(peak=7 * MIB)
    process = OurFile(tmp_path / "containers/alive_main/x.cache").join(7, MIB, MIB)
    HamiFile(tmp_path / "containers/theirs_main/x.cache")
    yield tmp_path
    os.close(process)


@pytest.mark.parametrize(("prune", "seconds"), [(None, 1000), (3600, 1000), (0.01, 10)])
def test_nothing_is_pruned_too_soon(root, prune, seconds):
    assert len(sweep(root, prune, seconds)[0]) == 6


def test_only_the_folders_of_pods_that_are_gone_are_pruned(root, tmp_path):
    (root / "outside").write_text("kept")
    (root / "containers/deleted_main/link").symlink_to(root / "outside")
    time.sleep(0.02)
    kept, steered = sweep(root, 0.01, 30)
    assert kept == ["alive", "running", "succeeded", "theirs"]
    assert steered == ["alive", "running", "theirs"]
    assert (root / "outside").read_text() == "kept"
    finished = root / "containers/succeeded_main/x.cache"
    assert finished.stat().st_blocks // 2 <= 64
    assert OurFile(finished).read().cards[0].peak == 7 * MIB
