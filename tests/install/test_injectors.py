"""From `hamipy install` to a probe that passes, in namespaces laid out as each injector does."""

import os
import struct

import pytest

from hamipy.coordinator.scan import scan
from hamipy.install import Installation
from tests.coordinator.files import HamiFile
from tests.install.injectors import INJECTORS, KEY, Injected
from tests.support import MIB, compile_c, cuda, hami

# The whole probe takes several times as long, so only CI runs it.
SCOPE = () if os.environ.get("TEST_EVERYTHING") else ("--quick",)
EXPECT = ("--expect-memory", "2000m")


def container_of(lab, injector):
    """With a library of the plugin's that enforces nothing."""
    return Injected(lab, INJECTORS[injector], compile_c("int plugin;", name="libvgpu.so"))


def swap(container, action):
    with Installation(container.plugin_folder, print) as installation:
        getattr(installation, action)()
    container.restart()


def probe(container, *scope, **how):
    status, output = container.hamipy("probe", *scope, *EXPECT, **how)
    print(output)
    return status


def the_slice(container):
    [found] = scan(container.roots).slices
    return found


@pytest.mark.parametrize("injector", INJECTORS)
def test_the_probe_passes(lab, injector):
    container = container_of(lab, injector)
    swap(container, "install")
    assert probe(container, *SCOPE) == 0

    cuda.allocate(container.process(inherit=True).use_device(), 1700 * MIB)
    found = the_slice(container)
    assert found.snapshot.cards[0].used == 1956 * MIB
    assert found.place.name == KEY or injector == "dra"
    if injector != "kai":  # a third entry would hide the container from HAMi's monitor
        assert {path.name for path in found.place.path.iterdir()} <= {"1234.cache", "libvgpu.so"}

    container.restart()
    assert probe(container, "--quick") == 0
    assert probe(container, "--quick", inherit=False) == 0
    assert the_slice(container).cache == found.cache


def test_there_and_back_on_a_cache_file_that_survives(lab):
    container = container_of(lab, "hami")
    uuid = lab.sim.truth().cards[0].uuid
    theirs = HamiFile(container.folders["/usr/local/vgpu"] / "1234.cache", cards=[uuid])
    theirs.fill_hami_slot(0, 1, 300 * MIB, 1600 * MIB)
    inode = theirs.path.stat().st_ino

    for reuses_our_slot in (False, True):
        swap(container, "install")
        worker = container.process(inherit=True).use_device()
        cuda.assert_room(worker, 1744 * MIB)
        assert the_slice(container).snapshot.format == "hamipy"
        assert hami.Monitor(theirs.path.read_bytes()).used() == 256 * MIB
        worker.exit()

        swap(container, "undo")
        data = theirs.path.read_bytes()
        monitor = hami.Monitor(data)
        assert (monitor.limits, monitor.used()) == ([2000 * MIB], 0)
        # HAMi-core takes a file with the magic number as it is, and waits on its semaphores.
        assert [struct.unpack_from("i", data, at) for at in hami.CURRENT.semaphores] == [(1,)] * 2
        theirs.poke(hami.CURRENT.size - 1, "b", 0)
        slot = 0 if reuses_our_slot else monitor.proc_num
        theirs.fill_hami_slot(slot, worker.inner_pid, 300 * MIB, 100 * MIB)
        snapshot = the_slice(container).snapshot
        assert (snapshot.format, snapshot.cards[0].used) == ("hami-1.2", 400 * MIB)
    assert theirs.path.stat().st_ino == inode
    assert probe(container, "--quick") == 1
