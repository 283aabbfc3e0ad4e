"""Copies and memsets within a card are billed. Transfers and waits are not."""

import re

import pytest

from hamipy.slice import CacheFile
from tests.support import U64, copies, wait_for
from tests.support.copies import SIZE, row_of
from tests.support.cuda import allocate, launch, load_kernel, new_stream
from tests.support.drivers import drivers_in_front, hooked, unmodelled

MS = 10**6
# No 64-bit context accepts their first versions.
NARROW = re.compile("cuMem(set|cpy(?!.*Batch))")
CALLS = sorted(name for name in hooked() if not (NARROW.match(name) and f"{name}_v2" in hooked()))
IDLERS, WORKERS = (list(filter(kind.match, CALLS)) for kind in (copies.IDLE, copies.WORK))
MISNAMED = list(filter(re.compile("cuMemcpy(Hto.|.toH|[23]D)(Async)?_v2$").match, CALLS))
LEGACY, PER_THREAD = 1, 2


def standing_in(names, function):
    """A driver in which each of these calls `function` with the words that `set_words` gives."""
    call = f"SIM({function})(words[0], words[1], words[2], words[3])"
    stubs = (f"int {name}(void) {{ return {call}; }}" for name in names if name != function)
    # Unless it is in front too, the library answers SIM with its hook, which would do the billing.
    own = f"int {function}(long a, long b, long c, long d) {{return SIM({function})(a, b, c, d);}}"
    return drivers_in_front("\n".join(["long words[4];", own, *stubs]))


def set_words(worker, *words):
    place = worker.dlsym(worker.dlopen("libcuda.so.1"), "words")
    worker.call("memcpy", place, (U64 * 4)(*words), 32)


def stream_of(worker, name):
    """A twin is left to find its own stream. The others get one that orders no other."""
    if re.search("_pt(sz|ds)$", name):
        return 0, PER_THREAD
    if "Async" in name or ("Memcpy" not in name and "Memset" not in name):
        return (made := new_stream(worker)), made
    return 0, LEGACY


def billed_for_each_second_used(worker, step):
    def totals():
        used = worker.pod.sim.truth().process(worker.pid).cards[0].busy_ns / 1e9
        return worker.pod.read().cards[0].busy_seconds, used

    billed, used = totals()
    step()
    step()
    billed_after, used_after = totals()
    return (billed_after - billed) / (used_after - used)


def assert_billed_rightly(worker, step):
    """A thread that loses its CPU can spoil a bill, so one that is right is waited for."""
    right = pytest.approx(1, abs=0.15)
    wait_for(lambda: billed_for_each_second_used(worker, step), right, seconds=10)


@pytest.mark.parametrize(
    ("name", "make_rows"),
    [(name, copies.work_rows) for name in WORKERS]
    + [(name, copies.misnamed_rows) for name in MISNAMED],
)
def test_work_within_the_card_is_billed(lab, name, make_rows):
    """Each takes 8 ms. A plain copy stands in for those that the simulator lacks."""
    lacking = sorted(unmodelled().intersection(WORKERS))
    search = standing_in(lacking, "cuMemcpyDtoDAsync_v2")
    worker = lab.pod(cores=90, LD_LIBRARY_PATH=search).worker(device_copy_gbps=1)
    given, stream = stream_of(worker, name)
    set_words(worker, allocate(worker, SIZE), allocate(worker, SIZE), SIZE, stream)
    arguments = row_of(make_rows(worker, given), name)

    def step():
        getattr(worker, name)(*arguments)
        worker.cuStreamSynchronize(stream)

    assert_billed_rightly(worker, step)


def between_kernels(lab, name, make_rows):
    """The call holds its stream up for 15 ms: it stands for a wait for the other card."""
    lab.machine(cards=(8192, 8192))
    search = standing_in([*IDLERS, *WORKERS], "cuStreamWaitEvent")
    worker = lab.pod(CUDA_DEVICE_SM_LIMIT_0=90, LD_LIBRARY_PATH=search).worker()
    other = worker.thread().use_device(1)
    spin, far_spin = load_kernel(worker, "spin"), load_kernel(other, "spin")
    (given, stream), event = stream_of(worker, name), other.cuEventCreate(U64, 0)
    set_words(worker, stream, event, 0)
    arguments = row_of(make_rows(worker, given, other), name)
    if "WaitEvent" in name:
        arguments = given, event, 0

    def step():
        launch(other, far_spin, 0, 20 * MS)
        other.cuEventRecord(event, 0)
        launch(worker, spin, stream, 5 * MS)
        getattr(worker, name)(*arguments)
        launch(worker, spin, stream, 5 * MS)
        worker.cuStreamSynchronize(stream)

    return worker, step


@pytest.mark.parametrize("name", IDLERS)
def test_a_transfer_or_a_wait_is_not_billed(lab, name):
    assert_billed_rightly(*between_kernels(lab, name, lambda w, s, _: copies.idle_rows(w, s)))


@pytest.mark.parametrize(
    ("name", "source", "kind"),
    [
        ("cuMemcpy", "host", None),
        ("cuMemcpyAsync", "host", None),
        ("cuMemcpyAsync", "peer", None),
        ("cuMemcpyDtoDAsync_v2", "peer", None),
        ("cuMemcpyPeerAsync", "peer", None),
        ("cuMemcpyWithAttributesAsync", "host", None),
        ("cuMemcpyBatchAsync_v2", "host", None),
        ("cuMemcpy3DBatchAsync_v2", "host", None),
        ("cuMemcpy2DAsync_v2", "host", copies.HOST_MEMORY),
        ("cuMemcpy2DAsync_v2", "host", copies.UNIFIED_MEMORY),
        ("cuMemcpy3DAsync_v2", "host", copies.HOST_MEMORY),
        ("cuMemcpy3DPeerAsync", "peer", copies.DEVICE_MEMORY),
    ],
)
def test_a_copy_from_outside_the_card_is_not_billed(lab, name, source, kind):
    def rows(worker, stream, other):
        start = copies.host_buffer(worker) if source == "host" else allocate(other, SIZE)
        return copies.copy_rows(worker, stream, start, kind or copies.DEVICE_MEMORY)

    assert_billed_rightly(*between_kernels(lab, name, rows))


def test_a_pause_holds_work_within_the_card_and_lets_transfers_go(lab):
    pod = lab.pod("2g")
    worker = pod.worker()
    rows = copies.work_rows(worker, 0) | copies.idle_rows(worker, 0)
    with CacheFile(pod.cache, write=True) as cache:
        cache.write_feedback(recent_kernel=-1)
        worker.cuMemcpyHtoD_v2(*rows["cuMemcpyHtoD"])
        worker.cuMemcpyDtoH_v2(*rows["cuMemcpyDtoH"])
        worker.send("cuMemcpyDtoD_v2", *rows["cuMemcpyDtoD"])
        wait_for(lambda: cache.read().cards[0].active_at > 0)
        assert not worker.finished(0.05)
        cache.write_feedback(recent_kernel=0)
    assert worker.receive() == 0
