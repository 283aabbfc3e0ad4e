"""Several cards, each with its own limit, however CUDA numbers them."""

import pytest

from tests.support import GIB, MIB, OutOfMemory, hami
from tests.support.cuda import CONTEXT, allocate, assert_room, create, nvml_memory, total

SIZES = [GIB, 2 * GIB, 3 * GIB, 4 * GIB]


def numbered(limits):
    return {f"CUDA_DEVICE_MEMORY_LIMIT_{n}": limit for n, limit in enumerate(limits)}


@pytest.fixture
def uuids(lab):
    machine = lab.machine(cards=(8192, 8192, 16384, 8192), cuda_order=(2, 0, 1, 3))
    return [card.uuid for card in machine.truth().cards]


def check_order(pod, worker, cards):
    for ordinal, card in enumerate(cards):
        assert total(worker, ordinal) == SIZES[card]
        allocate(worker.use_device(ordinal), 700 * MIB)
        assert pod.held(card) == CONTEXT + 700 * MIB
        assert pod.charged(card) >= pod.held(card)
        assert_room(worker, SIZES[card] - pod.charged(card))
    assert worker.output().count("\n") == worker.output().count("OOM")


@pytest.mark.parametrize(
    ("order", "visible", "cards"),
    [
        (None, None, [2, 0, 1, 3]),
        ("PCI_BUS_ID", None, [0, 1, 2, 3]),
        ("PCI_BUS_ID", "1", [1]),
        ("PCI_BUS_ID", "1,0", [1, 0]),
        ("PCI_BUS_ID", "2,3", [2, 3]),
        ("PCI_BUS_ID", "3,9,0", [3]),
        (None, "0,3", [2, 3]),
        (None, "{3},{0}", [3, 0]),
        (None, "{1:.12}", [1]),
    ],
)
@pytest.mark.parametrize("late", [False, True])
def test_a_limit_follows_its_card(lab, uuids, order, visible, cards, late):
    pod = lab.pod(**numbered(SIZES))
    variables = {
        "CUDA_DEVICE_ORDER": order,
        "CUDA_VISIBLE_DEVICES": visible and visible.format(*uuids),
    }
    worker = pod.process(**{} if late else variables)
    if late:  # as Ray's workers do, after a look at NVML
        nvml_memory(worker)
        for name in filter(variables.get, variables):
            worker.call("setenv", name, variables[name], 1)
    worker.cuInit(0)
    check_order(pod, worker, cards)
    assert [nvml_memory(worker, index)[0] for index in range(4)] == SIZES
    seen = hami.Monitor(pod.cache.read_bytes())
    assert [seen.used(card) for card in range(4)] == [pod.held(card) for card in range(4)]


@pytest.mark.parametrize(("visible", "cards"), [(None, [2, 0, 1, 3]), ("3,1", [3, 1])])
def test_without_nvml_the_bus_gives_the_order(lab, uuids, visible, cards):
    pod = lab.pod(**numbered(SIZES), CUDA_VISIBLE_DEVICES=visible)
    worker = pod.process(nvml="absent", CUDA_DEVICE_ORDER=visible and "PCI_BUS_ID")
    worker.cuInit(0)
    check_order(pod, worker, cards)


def test_numbers_are_positions_in_the_plugins_list(lab, uuids):
    listed = ",".join(reversed(uuids))
    pod = lab.pod(**numbered(reversed(SIZES)), NVIDIA_VISIBLE_DEVICES=listed)
    worker = pod.process()
    worker.cuInit(0)
    check_order(pod, worker, [2, 0, 1, 3])
    assert hami.Monitor(pod.cache.read_bytes()).limits == SIZES


def test_processes_with_different_ordinals_share_each_card(lab, uuids):
    pod = lab.pod("1g")
    allocate(pod.worker(CUDA_VISIBLE_DEVICES=uuids[3]), 100 * MIB)
    other = pod.worker(device=1, CUDA_VISIBLE_DEVICES=f"{uuids[0]},{uuids[3]}")
    assert_room(other, GIB - 2 * CONTEXT - 100 * MIB)
    assert_room(other.use_device(0), GIB - CONTEXT)


def test_a_card_with_no_limit_of_its_own_has_none(lab, uuids):
    worker = lab.pod(**numbered([GIB]), CUDA_DEVICE_ORDER="PCI_BUS_ID").worker(device=1)
    assert (total(worker, 0), total(worker, 1)) == (GIB, 8 * GIB)
    assert_room(worker, 8 * GIB - CONTEXT)


def test_a_card_that_the_slice_was_not_given_is_refused(lab, uuids):
    pod = lab.pod("1g", HAMIPY_DEVICES=uuids[1], CUDA_DEVICE_ORDER="PCI_BUS_ID")
    worker = pod.worker(device=1)
    with pytest.raises(OutOfMemory):
        worker.use_device(0)
    with pytest.raises(OutOfMemory):
        create(worker, 2 * MIB, 0)
    assert (pod.held(0), pod.read().failures[-1].cause) == (0, "denied")
    assert uuids[0] in worker.output()


def test_sixteen_cards(lab):
    lab.machine(cards=[8192] * 16, cuda_order=range(15, -1, -1))
    limits = [GIB + 2 * MIB * n for n in range(16)]
    worker = lab.pod(**numbered(limits)).process()
    for ordinal in range(16):
        assert_room(worker.use_device(ordinal), limits[15 - ordinal] - CONTEXT)


def test_with_no_card_visible_the_driver_answers(lab):
    no_device = 100
    assert lab.pod("1g", CUDA_VISIBLE_DEVICES="").process().call("cuInit", 0) == no_device


@pytest.mark.parametrize("limit", ["CUDA_DEVICE_MEMORY_LIMIT_0", "CUDA_DEVICE_MEMORY_LIMIT"])
@pytest.mark.parametrize("form", ["{}", "k8s.device-plugin.nvidia.com/gpu={}"])
def test_a_privileged_pod_is_refused_the_cards_that_it_was_not_given(lab, uuids, limit, form):
    pod = lab.pod(**{limit: "1g"}, NVIDIA_VISIBLE_DEVICES=form.format(uuids[1]))
    worker = pod.worker(device=1, CUDA_DEVICE_ORDER="PCI_BUS_ID")
    assert_room(worker, GIB - CONTEXT)
    for other in (0, 2, 3):
        with pytest.raises(OutOfMemory):
            worker.use_device(other)
        assert (pod.held(other), pod.read().failures[-1].cause) == (0, "denied")


@pytest.mark.parametrize("listed", ["void", "2", "/var/run/nvidia-container-devices", None])
def test_if_the_plugin_names_no_uuid_every_card_has_the_first_ones_limit(lab, uuids, listed):
    cache = {"CUDA_DEVICE_MEMORY_SHARED_CACHE": lab.folder / "vgpu/1234.cache"}
    pod = lab.pod(**numbered([GIB]), **cache, CUDA_DEVICE_SM_LIMIT_0=30)
    worker = pod.worker(NVIDIA_VISIBLE_DEVICES=listed)
    assert [total(worker, ordinal) for ordinal in range(4)] == [GIB] * 4
    assert [card.cores for card in pod.read().cards] == [30] * 4


def test_a_list_of_cards_with_no_limit_refuses_nothing(lab, uuids):
    assert total(lab.pod(NVIDIA_VISIBLE_DEVICES=uuids[1]).worker(device=3), 3) == 8 * GIB


def test_children_with_shorter_lists_take_no_card_from_each_other(lab, uuids):
    pod = lab.pod("1g", CUDA_DEVICE_ORDER="PCI_BUS_ID")
    workers = [pod.worker(device=n, NVIDIA_VISIBLE_DEVICES=uuids[n]) for n in (0, 1)]
    for worker in workers:
        assert_room(worker, GIB - CONTEXT)


@pytest.fixture
def many(lab):
    return [card.uuid for card in lab.machine(card_count=40).truth().cards]


def visible(indices):
    return {"CUDA_VISIBLE_DEVICES": ",".join(map(str, indices))}


@pytest.mark.parametrize("indices", [[19], [35, 3, 19], range(24, 40)], ids=str)
def test_any_sixteen_cards_of_a_large_machine(lab, many, indices):
    limits = {n: GIB + 2 * MIB * n for n in indices if n != 19}
    numbers = {f"CUDA_DEVICE_MEMORY_LIMIT_{n}": limit for n, limit in limits.items()}
    pod = lab.pod("2g", **numbers, **visible(indices))
    worker = pod.process()
    for ordinal, n in enumerate(indices):
        assert_room(worker.use_device(ordinal), limits.get(n, 2 * GIB) - CONTEXT)
        assert nvml_memory(worker, n)[0] == limits.get(n, 2 * GIB)
    assert {card.uuid for card in pod.read().cards} == {many[n] for n in indices}


def test_the_plugins_list_may_name_any_cards_of_a_large_machine(lab, many):
    pod = lab.pod(**numbered(SIZES[:2]), NVIDIA_VISIBLE_DEVICES=f"{many[33]},{many[17]}")
    worker = pod.worker(**visible([17, 33, 1]))
    assert [total(worker, 0), total(worker, 1)] == [2 * GIB, GIB]
    with pytest.raises(OutOfMemory):
        worker.use_device(2)


def test_a_look_at_every_card_of_a_large_machine_uses_up_no_entry(lab, many):
    pod = lab.pod("1g")
    viewer = pod.process()
    assert [nvml_memory(viewer, n)[0] for n in range(40)] == [GIB] * 40
    assert_room(pod.worker(**visible([39])), GIB - CONTEXT)


def test_more_than_sixteen_cards_at_once_are_refused_in_one_line(lab, many):
    worker = lab.pod("1g").process()
    assert worker.call("cuInit", 0) != 0
    (line,) = worker.output().splitlines()
    assert "16" in line
    assert "CUDA_VISIBLE_DEVICES" in line


def test_a_seventeenth_card_in_one_slice_is_refused_in_one_line(lab, many):
    pod = lab.pod("1g")
    pod.worker(**visible(range(20, 36)))
    worker = pod.process(**visible([2]))
    assert worker.call("cuInit", 0) != 0
    (line,) = worker.output().splitlines()
    assert "at most 16" in line
