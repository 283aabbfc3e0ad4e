"""Modes for a lab's pods, and what must hold of them on the simulator and on the mock alike."""

import psutil
import pytest

from hamipy.slice import CacheFile, prepare_cache
from hamipy.slice.modes import parse_modes
from tests.support import MIB, U64, OutOfMemory, allocators, cuda

COUNTED = ("linear", "pitched", "vmm", "pool")
MISSED = ("array", "layered_array", "mipmap", "graph")


def set_mode(pod, text):
    if not pod.cache.exists():
        prepare_cache(pod.environment(), [])
    with CacheFile(pod.cache, write=True) as file:
        file.choose_modes(parse_modes(text, may_inherit=True))
    return pod


def threads(worker):
    ids = (thread.id for thread in psutil.Process(worker.pid).threads())
    return [open(f"/proc/{worker.pid}/task/{id}/comm").read().strip() for id in ids]


def home_of(worker, address):
    """The file that the address is mapped from."""
    for part in psutil.Process(worker.pid).memory_maps(grouped=False):
        start, end = (int(word, 16) for word in part.addr.split("-"))
        if start <= address < end:
            return part.path.rpartition("/")[2]


def assert_refused_as_before(lab, name):
    pod = set_mode(lab.pod("1000m"), "audit")
    worker = pod.worker()
    getattr(allocators, name)(worker, 512 * MIB)
    with pytest.raises(OutOfMemory):
        getattr(allocators, name)(worker, 512 * MIB)
    assert (pod.read().cards[0].refusals, pod.read().waived) == (1, None)


def assert_let_pass_and_recorded(lab, take):
    pod = set_mode(lab.pod("1000m"), "audit")
    worker = pod.worker()
    cuda.allocate(worker, 512 * MIB)
    free, total = worker.cuMemGetInfo_v2(U64, U64)
    take(worker, 600 * MIB)
    [card], waived = pod.read().cards, pod.read().waived
    assert card.peak >= card.used > 1100 * MIB
    assert (card.refusals, card.audit_refusals > 0, waived.limit) == (0, True, 1000 * MIB)
    assert waived.call.startswith("cu")
    # It sees the room that HAMi-core would have shown, and can have just that.
    assert total == 1000 * MIB
    left = worker.cuMemGetInfo_v2(U64, U64)[0]
    assert free - 8 * MIB <= left <= 488 * MIB  # a larger stack replaces part of the context
    assert cuda.fits(worker, left // cuda.PAGE * cuda.PAGE)
    assert not cuda.fits(worker, left + cuda.PAGE)

    set_mode(pod, "enforce")
    assert not cuda.fits(worker, 4 * MIB)
    assert pod.charged() > 1100 * MIB
    worker.cuCtxSynchronize()


def assert_left_alone(lab, route, text):
    pod = set_mode(lab.pod("500m", cores=10), "off")
    worker = pod.worker(route)
    whole = cuda.total(lab.bare().worker())
    cuda.launch(worker, cuda.load_kernel(worker, text=text))
    set_mode(pod, "enforce")
    cuda.allocate(worker, 900 * MIB)
    assert cuda.total(worker) == whole
    assert [name for name in threads(worker) if "hamipy" in name] == []
    for name in ("cuMemAlloc_v2", "cuLaunchKernel", "nvmlDeviceGetMemoryInfo"):
        assert route == "link" or "hamipy" not in home_of(worker, worker.address(name))
    assert (pod.read().started_off, pod.charged(), worker.output()) == (1, 0, "")

    restarted = pod.worker(route)
    assert not cuda.fits(restarted, 900 * MIB)
    assert home_of(restarted, restarted.address("cuMemAlloc_v2")) == "libhamipy.so"
