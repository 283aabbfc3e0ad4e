"""What CUDA and NVML tell a program about its memory and its processes."""

import struct

import pytest

from tests.support import GIB, MIB, U32, U64, wait_for
from tests.support.cuda import (
    CONTEXT,
    INSUFFICIENT_SIZE,
    allocate,
    assert_room,
    fill,
    fits,
    nvml_device,
    nvml_memory,
    nvml_memory_v2,
    nvml_processes,
    packed,
    total,
)
from tests.support.drivers import drivers_in_front

REGIMES = ["container", "host", "mixed"]


def views(worker):
    return (
        total(worker),
        worker.cuMemGetInfo_v2(U64, U64),
        nvml_memory(worker),
        nvml_memory_v2(worker),
    )


@pytest.mark.parametrize("route", ["link", "dlsym"])
@pytest.mark.parametrize("reserved", [0, 400])
def test_all_views_show_the_slice_and_agree(lab, reserved, route):
    lab.machine(reserved_mib=reserved)
    pod = lab.pod("2000m")
    worker = pod.worker(route)
    allocate(pod.worker(), 100 * MIB)
    limit, used = 2000 * MIB, 2 * CONTEXT + 100 * MIB
    free = limit - used
    assert views(worker) == (limit, (free, limit), (limit, free, used), (limit, 0, free, used))
    assert_room(worker, free)


@pytest.mark.parametrize("limit", [None, "0", ""])
def test_with_no_limit_they_are_the_drivers_own(lab, limit):
    lab.machine(reserved_mib=400)
    lab.sim.add_neighbour(1000)
    ours, bare = lab.pod(limit).worker(), lab.bare().worker()
    allocate(ours, 5 * GIB)
    assert views(ours) == views(bare)


def test_they_never_show_more_than_the_card_has(lab):
    lab.machine(reserved_mib=400)
    worker = lab.pod("64g").worker()
    usable = 8 * GIB - 400 * MIB
    size, (free, size_again), (v1_total, v1_free, v1_used), v2 = views(worker)
    assert size == size_again == usable
    assert v1_total == v2[0] <= 8 * GIB
    assert free == v1_free == v2[2] == usable - CONTEXT
    assert v1_total == v1_free + v1_used == sum(v2[1:])


def test_neighbours_do_not_move_the_figures(lab):
    worker = lab.pod("2g").worker()
    before = views(worker)
    with lab.sim.add_neighbour(3000):
        allocate(lab.pod("2g").worker(), GIB)
        assert views(worker) == before
    assert views(worker) == before


def test_an_overcommitted_card_shows_no_more_free_than_it_has(lab):
    lab.sim.add_neighbour(7000)
    worker = lab.pod("4g").worker()
    limit, free = 4 * GIB, 8 * GIB - 7000 * MIB - CONTEXT
    v1, v2 = (limit, free, CONTEXT), (limit, limit - free - CONTEXT, free, CONTEXT)
    assert views(worker) == (limit, (free, limit), v1, v2)
    assert_room(worker, free)


def test_a_slice_over_its_limit_has_nothing_free(lab):
    worker = lab.pod("1g").worker()
    lab.sim.add_graphics(2048, pid=worker.pid)
    wait_for(lambda: worker.cuMemGetInfo_v2(U64, U64), (0, GIB))
    size, free, used = nvml_memory(worker)
    assert (size, free) == (GIB, 0)
    assert GIB <= used <= 2 * GIB + CONTEXT


def test_a_process_that_only_looks_costs_nothing_and_starts_no_cuda(lab):
    pod = lab.pod("1g")
    viewer = pod.process()
    assert nvml_memory(viewer) == (GIB, GIB, 0)
    assert lab.sim.truth().calls["cuInit"] == 0
    assert_room(viewer.fork().use_device(), GIB - CONTEXT)
    assert nvml_memory(viewer) == (GIB, GIB - CONTEXT, CONTEXT)


def test_nvmls_own_errors_come_through(lab):
    def answers(worker):
        device = nvml_device(worker)
        yield worker.call("nvmlDeviceGetMemoryInfo", device, None)
        yield worker.call("nvmlDeviceGetMemoryInfo", None, U64 * 3)
        yield worker.call("nvmlDeviceGetMemoryInfo_v2", device, (U64 * 5)(2))
        yield worker.call("nvmlDeviceGetComputeRunningProcesses_v3", device, None, None)
        yield worker.call("nvmlDeviceGetComputeRunningProcesses_v3", None, U32, None)
        worker.nvmlShutdown()
        yield worker.call("nvmlDeviceGetMemoryInfo", device, U64 * 3)

    assert list(answers(lab.pod("1g").process())) == list(answers(lab.bare().process()))


def test_the_program_may_shut_nvml_down_more_often_than_it_started_it(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    for _ in range(3):
        worker.call("nvmlShutdown")
    lab.sim.add_graphics(100, pid=worker.pid)
    wait_for(pod.charged, CONTEXT + 100 * MIB)


@pytest.mark.parametrize("regime", REGIMES)
def test_process_lists_hold_this_slice_and_nobody_else(lab, regime):
    pod = lab.pod("2g")
    lab.sim.add_neighbour(500, pid=4242)
    lab.sim.add_graphics(100, pid=4343)
    lab.pod("1g").worker(nvml_pids=regime)
    first, second = pod.worker(nvml_pids=regime), pod.worker(nvml_pids=regime)
    allocate(second, 100 * MIB)
    viewer = pod.process(nvml_pids=regime)
    expected = {p.pid: p.uses[0].total for p in pod.read().processes}
    assert expected.keys() == {first.pid, second.pid}
    assert expected[second.pid] - expected[first.pid] == 100 * MIB
    for suffix in ("", "_v2", "_v3"):
        assert nvml_processes(viewer, suffix) == nvml_processes(first, suffix) == expected
        for kind in ("Graphics", "MPSCompute"):
            assert nvml_processes(viewer, suffix, kind) == {}
    second.kill()
    assert nvml_processes(viewer).keys() == {first.pid}


def test_the_detailed_list_holds_this_slice_too(lab):
    lab.sim.add_neighbour(500, pid=4242)
    worker = lab.pod("1g").worker(nvml_pids="host")
    entries = worker.keep((U64 * 16)())
    request = packed("3I4xQ", 1 << 24 | 24, 0, 4, entries)
    worker.nvmlDeviceGetRunningProcessDetailList(nvml_device(worker), request)
    assert struct.unpack_from("I", request, 8) == (1,)
    assert worker.peek(entries, U32) == worker.pid
    assert worker.peek(entries + 8) == CONTEXT


@pytest.mark.parametrize(("suffix", "size"), [("", 16), ("_v2", 24), ("_v3", 24)])
def test_the_size_protocol_is_exact(lab, suffix, size):
    pod = lab.pod("4g")
    viewer = pod.process()
    device, function = nvml_device(viewer), f"nvmlDeviceGetComputeRunningProcesses{suffix}"

    def ask(room):
        count, entries = U32(room), packed("200s", b"\xaa" * 200)
        status = viewer.call(function, device, count, entries if room else None)
        written = min(room, count.value) * size
        assert set(entries[written:]) == {0xAA}
        return status, count.value, bytes(entries[:written])

    assert ask(0) == ask(8) == (0, 0, b"")
    pids = {pod.worker().pid for _ in range(3)}
    assert ask(0)[:2] == ask(2)[:2] == (INSUFFICIENT_SIZE, 3)
    assert ask(3)[:2] == ask(8)[:2] == (0, 3)
    form, unused = ("I4xQ2I", (2**32 - 1,) * 2) if suffix else ("I4xQ", ())
    assert set(struct.iter_unpack(form, ask(3)[2])) == {(pid, CONTEXT, *unused) for pid in pids}


@pytest.mark.parametrize("nvml", ["gb10", "mig", "unsupported", "absent"])
def test_without_nvmls_figures_the_limit_holds(lab, nvml):
    pod = lab.pod("2g")
    worker = pod.worker(nvml=nvml)
    assert total(worker) == 2 * GIB
    fill(worker, 16 * MIB)
    assert 1536 * MIB < pod.held() <= 2 * GIB
    assert not fits(worker, 16 * MIB)
    (card,) = (card for card in pod.read().cards if card.used)
    assert card.estimated or card.used == pod.held()
    assert card.estimated or nvml in ("gb10", "mig")


def test_where_nvml_has_no_memory_figures_it_gives_the_slices(lab):
    lab.machine(nvml="gb10")
    bare, worker = lab.bare().worker(), lab.pod("2g").worker()
    assert bare.call("nvmlDeviceGetMemoryInfo", nvml_device(bare), U64 * 3) != 0
    free = worker.cuMemGetInfo_v2(U64, U64)[0]
    used = 2 * GIB - free
    assert views(worker)[2:] == ((2 * GIB, free, used), (2 * GIB, 0, free, used))


@pytest.mark.parametrize(("version", "size"), [("535.54.03", 32), ("535.104.05", 24)])
def test_entries_have_the_size_that_this_driver_gives_them(lab, version, size):
    source = f'int nvmlSystemGetDriverVersion(char *text) {{ return !strcpy(text, "{version}"); }}'
    pod = lab.pod("2g", LD_LIBRARY_PATH=drivers_in_front(nvml=source))
    first, second = pod.worker(), pod.worker()
    allocate(second, 100 * MIB)
    entries = (U64 * 16)()
    first.nvmlDeviceGetComputeRunningProcesses_v3(nvml_device(first), U32(2), entries)
    seen = [struct.unpack_from("IQ", entries, at) for at in (0, size)]
    assert seen == [(first.inner_pid, CONTEXT), (second.inner_pid, CONTEXT + 100 * MIB)]


def test_with_no_limit_nvmls_process_lists_are_not_polled(lab):
    def lists_read(worker):
        calls = lab.sim.truth().process(worker.pid).calls
        return sum(count for name, count in calls.items() if "RunningProcesses" in name)

    free, limited = lab.pod().worker(), lab.pod("2g").worker()
    before = lists_read(free), lists_read(limited)
    wait_for(lambda: lists_read(limited) >= before[1] + 3)
    assert lists_read(free) == before[0]
