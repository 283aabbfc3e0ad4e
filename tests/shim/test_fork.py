"""A charge follows its process through fork and exec."""

from tests.support import GIB, MIB, hami
from tests.support.cuda import (
    CONTEXT,
    allocate,
    assert_room,
    churn,
    nvml_memory,
)


def test_a_child_joins_for_itself(lab):
    pod = lab.pod("1g")
    parent = pod.process()
    nvml_memory(parent)
    children = [parent.fork().use_device() for _ in range(2)]
    assert_room(parent.use_device(), GIB - 3 * CONTEXT)
    assert {p.pid for p in pod.read().processes} == {w.pid for w in (parent, *children)}


def test_a_childs_exit_leaves_its_parents_charge(lab):
    pod = lab.pod("1g")
    parent = pod.worker()
    pointer = allocate(parent, 500 * MIB)
    child = parent.fork()
    assert child.call("cuMemFree_v2", pointer) != 0
    assert nvml_memory(child)[2] == CONTEXT + 500 * MIB
    child.exit()
    assert hami.Monitor(pod.cache.read_bytes()).used() == CONTEXT + 500 * MIB
    assert_room(pod.worker(), GIB - 2 * CONTEXT - 500 * MIB)


def test_a_child_does_not_keep_its_dead_parents_charge(lab):
    pod = lab.pod("1g")
    parent = pod.worker()
    allocate(parent, 500 * MIB)
    parent.fork()
    parent.kill()
    assert_room(pod.worker(), GIB - CONTEXT)


def test_a_fork_while_another_thread_allocates(lab):
    busy = lab.pod("1g").worker()
    forker = busy.thread()
    churn(busy)
    for _ in range(20):
        child = forker.fork()
        assert nvml_memory(child)[0] == GIB
        child.exit()


def test_exec_ends_the_charge_and_the_new_program_joins(lab):
    pod = lab.pod("1g")
    before = pod.worker()
    allocate(before, 500 * MIB)
    after = before.exec()
    assert pod.charged() == 0
    assert_room(after.use_device(), GIB - CONTEXT)


def test_a_program_that_closes_every_descriptor_is_still_counted(lab):
    pod = lab.pod("1g")
    daemon, other = pod.worker(), pod.worker()
    allocate(daemon, 400 * MIB)
    for opened in daemon.process.open_files():
        if opened.path == str(pod.cache):
            daemon.call("close", opened.fd)
    assert_room(other, GIB - 2 * CONTEXT - 400 * MIB)
    other.kill()
    assert_room(daemon, GIB - CONTEXT - 400 * MIB)
