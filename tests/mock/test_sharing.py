"""Memory that processes of a slice share is charged once, for as long as anything holds it."""

import itertools
from functools import partial

import pytest

from tests.mock import sharing
from tests.mock.exact import ExactSlice
from tests.support import MIB, U64, cuda

LIMIT, SIZE = 1000, 512 * MIB


class Scene(ExactSlice):
    """An owner and an importer, and a third process that outlives them."""

    def __init__(self, mock):
        super().__init__(mock, LIMIT)
        self.owner, self.importer, self.bystander = (self.pod.worker() for _ in range(3))

    def holds(self):
        """The memory is still on the card, and the slice cannot have as much again."""
        self.check()
        assert self.used() > SIZE
        assert not cuda.fits(self.bystander, SIZE)
        self.check()

    def is_released(self, by_a_close=False):
        if by_a_close:
            self.check_after_a_close(self.bystander)
        self.check()
        assert self.used() < SIZE
        cuda.assert_room(self.bystander, LIMIT * MIB - self.used())

    def only_a_descriptor(self):
        """The owner's descriptor of memory that nothing else holds."""
        handle = sharing.exportable(self.owner, SIZE)
        descriptor = sharing.export(self.owner, handle)
        self.owner.cuMemRelease(handle)
        self.holds()
        return descriptor


@pytest.fixture
def scene(mock, driver):
    return Scene(mock)


def by_ipc(owner, importer):
    pointer = cuda.allocate(owner, SIZE)
    opened = sharing.open_ipc(owner, pointer, importer)
    return partial(owner.cuMemFree_v2, pointer), partial(importer.cuIpcCloseMemHandle, opened)


def by_vmm(owner, importer):
    handle = sharing.exportable(owner, SIZE)
    sent = sharing.export(owner, handle)
    received = sharing.hand_over(owner, sent, importer)
    imported = sharing.import_handle(importer, received)
    sharing.close(owner, sent)
    sharing.close(importer, received)
    address = cuda.map_handle(importer, imported, SIZE)
    importer.cuMemRelease(imported)
    return partial(owner.cuMemRelease, handle), partial(importer.cuMemUnmap, address, SIZE)


@pytest.mark.parametrize("end", ["free", "kill"])
@pytest.mark.parametrize("first", ["owner", "importer"])
@pytest.mark.parametrize("share", [by_ipc, by_vmm])
def test_the_charge_stays_until_the_second_holder_ends(scene, share, first, end):
    frees = share(scene.owner, scene.importer)
    ends = frees if end == "free" else (scene.owner.kill, scene.importer.kill)
    scene.holds()
    ends[first == "importer"]()
    scene.holds()
    ends[first == "owner"]()
    scene.is_released()


@pytest.mark.parametrize("end", ["free", "kill", "exit"])
def test_an_imported_pool_outlives_its_owner(scene, end):
    owner, pool = scene.owner, sharing.exportable_pool(scene.owner)
    pointer = owner.cuMemAllocFromPoolAsync(U64, SIZE, pool, 0)
    owner.cuCtxSynchronize()
    sharing.import_from_pool(owner, pool, pointer, scene.importer)
    scene.holds()
    if end == "free":
        owner.cuMemFree_v2(pointer)
        owner.cuMemPoolDestroy(pool)
    else:
        getattr(owner, end)()
    scene.holds()
    scene.importer.kill()
    scene.excess()
    if end == "free":
        owner.kill()  # libcuda 535 keeps an exported pool's memory after the pool is destroyed.
    scene.is_released(by_a_close=True)


def test_every_order_of_ending_a_handle_an_import_and_two_descriptors(scene):
    owner, importer = scene.owner, scene.importer
    for order in itertools.permutations(("handle", "import", "sent", "received")):
        handle = sharing.exportable(owner, SIZE)
        sent = sharing.export(owner, handle)
        received = sharing.hand_over(owner, sent, importer)
        ends = {
            "handle": partial(owner.cuMemRelease, handle),
            "import": partial(importer.cuMemRelease, sharing.import_handle(importer, received)),
            "sent": partial(sharing.close, owner, sent),
            "received": partial(sharing.close, importer, received),
        }
        for done, name in enumerate(order):
            print(order[:done], "and now", name)
            scene.holds()
            ends[name]()
        scene.is_released(by_a_close=order[-1] in ("sent", "received"))


def test_a_new_context_beside_an_import_that_nothing_else_holds(scene):
    """The driver's figure for the importer then counts that memory as its own."""
    descriptor = scene.only_a_descriptor()
    sharing.import_handle(scene.owner, descriptor)
    sharing.close(scene.owner, descriptor)
    context = scene.owner.cuCtxCreate_v2(U64, 0, 0)
    scene.holds()
    scene.owner.cuCtxDestroy_v2(context)
    scene.holds()


def test_a_duplicated_descriptor(scene):
    first = scene.only_a_descriptor()
    second = scene.owner.call("dup", first)
    sharing.close(scene.owner, first)
    scene.holds()
    sharing.close(scene.owner, second)
    scene.is_released(by_a_close=True)


def test_a_handle_that_outlasts_a_duplicated_descriptor(scene):
    handle = sharing.exportable(scene.owner, SIZE)
    first = sharing.export(scene.owner, handle)
    for descriptor in (first, scene.owner.call("dup", first)):
        sharing.close(scene.owner, descriptor)
    scene.owner.cuMemRelease(handle)
    scene.is_released()


def test_an_import_that_outlasts_a_duplicated_descriptor(scene):
    first = scene.only_a_descriptor()
    imported = sharing.import_handle(scene.owner, first)
    for descriptor in (first, scene.owner.call("dup", first)):
        sharing.close(scene.owner, descriptor)
    scene.owner.cuMemRelease(imported)
    scene.is_released()


def test_memory_that_is_exported_twice(scene):
    handle = sharing.exportable(scene.owner, SIZE)
    descriptors = [sharing.export(scene.owner, handle) for _ in range(2)]
    scene.owner.cuMemRelease(handle)
    for descriptor in descriptors:
        scene.holds()
        sharing.close(scene.owner, descriptor)
    scene.is_released(by_a_close=True)


def test_a_descriptor_on_its_way_outlives_its_owner_and_is_then_imported(scene):
    collect = sharing.post(scene.owner, scene.only_a_descriptor(), scene.importer)
    scene.owner.kill()
    scene.holds()
    received = collect()
    imported = sharing.import_handle(scene.importer, received)
    sharing.close(scene.importer, received)
    scene.holds()
    scene.importer.cuMemRelease(imported)
    scene.is_released()


def test_a_descriptor_is_passed_on_by_a_process_that_never_uses_the_card(scene):
    broker = scene.pod.process()
    held = sharing.hand_over(scene.owner, scene.only_a_descriptor(), broker)
    scene.owner.kill()
    scene.holds()
    sharing.import_handle(scene.importer, sharing.hand_over(broker, held, scene.importer))
    broker.kill()
    scene.holds()
    scene.importer.kill()
    scene.is_released(by_a_close=True)


def test_an_allocation_has_the_room_of_a_closed_descriptor_without_a_look(scene):
    sharing.close(scene.owner, scene.only_a_descriptor())
    cuda.allocate(scene.bystander, SIZE)
    scene.check()


def test_a_forked_child_keeps_its_dead_parents_memory(scene):
    cuda.allocate(scene.owner, SIZE)
    child = scene.owner.fork()
    scene.owner.kill()
    scene.holds()
    child.kill()
    scene.is_released()


def test_what_is_shared_after_the_cache_file_was_deleted_outlives_its_owner(scene):
    scene.pod.cache.unlink()
    scene.pod.worker()
    by_ipc(scene.owner, scene.importer)
    scene.owner.kill()
    scene.holds()
