"""The modes of the memory limit. tests/mock has the same on NVIDIA's libcuda."""

import os

import pytest

from hamipy.coordinator.orders import ATTRIBUTE
from hamipy.slice import Modes
from tests.support import GIB, MIB, allocators, cuda, modes
from tests.support.commands import HAMIPY, hamipy, host, inside
from tests.support.modes import set_mode


@pytest.mark.parametrize("name", [*modes.COUNTED, "managed"])
def test_audit_refuses_what_hami_core_refused(lab, name):
    modes.assert_refused_as_before(lab, name)


@pytest.mark.parametrize("name", [*modes.MISSED, "module"])
def test_audit_records_what_hami_core_missed(lab, name):
    modes.assert_let_pass_and_recorded(lab, getattr(allocators, name))


def test_audit_lets_a_context_in_that_does_not_fit(lab):
    pod = set_mode(lab.pod("300m"), "audit")
    first, _ = pod.worker(), pod.worker()
    assert (pod.charged(), pod.read().waived.call) == (512 * MIB, "cuDevicePrimaryCtxRetain")
    assert not cuda.fits(first, 2 * MIB)


def test_audit_records_the_use_of_a_card_that_was_not_given(lab):
    first, _ = (card.uuid for card in lab.machine(cards=(8192, 8192)).truth().cards)
    pod = set_mode(lab.pod("1g", NVIDIA_VISIBLE_DEVICES=first), "audit")
    cuda.allocate(pod.worker(device=1), 2 * GIB)
    assert pod.read().waived.cause == "denied"
    assert "uses card 1, which the slice was not given" in " ".join(hamipy(pod, "why").split())


@pytest.mark.parametrize("route", ["dlsym", "resolver", "link"])
def test_a_process_that_starts_off_is_left_alone_for_good(lab, route):
    modes.assert_left_alone(lab, route, cuda.PTX)


def test_off_reaches_a_running_process_and_enforce_frees_nothing(lab):
    pod = lab.pod("1g")
    worker, whole = pod.worker(), cuda.total(lab.bare().worker())
    neighbour = lab.bare().worker()
    set_mode(pod, "off")
    pointer = cuda.allocate(worker, 2 * GIB)
    assert cuda.total(worker) == whole
    assert neighbour.pid in cuda.nvml_processes(worker)
    set_mode(pod, "enforce")
    assert pod.charged() == pod.held() == 2304 * MIB
    cuda.assert_room(worker, 0)
    worker.cuMemFree_v2(pointer)
    cuda.assert_room(worker, 768 * MIB)


def test_each_limit_has_its_own_mode(lab):
    pod = set_mode(lab.pod("1g", cores=30), "cores=off")
    cuda.assert_room(pod.worker(), 768 * MIB)
    assert pod.read().modes == Modes("enforce", "off")


@pytest.mark.parametrize("mode", ["audit", "off"])
def test_a_run_inside_a_pod_does_not_loosen_the_pod(lab, mode):
    pod = lab.pod("1g")
    made, nested = inside(pod, "500m", mode=mode)
    with made:
        worker = nested.worker()
        allocators.array(worker, 600 * MIB)
        with pytest.raises(cuda.OutOfMemory):
            allocators.array(worker, 600 * MIB)
    for words in (("set", "--mode", mode), ("run", "--cache", pod.cache, "--mode", mode, "true")):
        assert "the only mode that can be set is enforce" in hamipy(pod, *words, status=2)
    assert pod.read().modes == Modes()


def test_a_run_that_enforces_inside_a_pod_that_is_off(lab):
    made, nested = inside(set_mode(lab.pod("300m"), "off"), "1g")
    with made:
        cuda.assert_room(nested.worker(), 768 * MIB)


def test_a_runs_mode_does_not_outlast_it_in_a_kept_file(lab):
    run = "run", "--memory", "1g", "--cache", lab.folder / "kept.cache"
    smi = "--", *HAMIPY, "smi"
    assert "The mode is off" in hamipy(host(lab), *run, "--mode", "OFF", *smi)
    assert "The mode is" not in hamipy(host(lab), *run, *smi)


def test_the_mode_outlasts_a_deleted_file(lab):
    pod = set_mode(lab.pod("1g"), "memory=off")
    worker = pod.worker()
    pod.cache.unlink()
    pod.worker()
    assert cuda.fits(worker, 2 * GIB)


@pytest.mark.parametrize(
    ("text", "room"),
    [
        ("enforce enforce 200 100000 *\n", 1044),
        ("off off 0 0 another\n# labels\nenforce off 0 0 one {name}\noff off 0 0 *\n", 744),
        ("off of 0 0 *\noff off 0 *\noff off 0 0  \n", 744),
    ],
)
def test_the_nodes_orders_hold_from_the_first_call(lab, text, room):
    pod = lab.pod("1000m")
    os.setxattr(lab.folder, ATTRIBUTE, text.format(name=f"/{pod.cache.parent.name}/").encode())
    worker = pod.worker()
    assert cuda.fits(worker, room * MIB)
    assert not cuda.fits(worker, (room + 2) * MIB)


def test_a_child_of_a_process_that_began_off_is_still_shown(lab):
    pod = set_mode(lab.pod("1g"), "off")
    parent = pod.process()
    cuda.nvml_memory(parent)
    child = parent.fork()
    parent.kill()
    assert pod.read().started_off == 1
    child.kill()
    assert pod.read().started_off == 0


def test_the_probe_goes_by_the_slice_that_has_the_limit(lab):
    pod = set_mode(lab.pod("1g", HAMIPY_HOME=lab.folder / "home"), "audit")
    said = hamipy(pod, "run", "--cores", "50", "--", *HAMIPY, "probe", "--only", "memory")
    assert "The slice is in the mode memory=audit,cores=enforce" in said
