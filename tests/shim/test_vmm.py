"""VMM is charged until its last handle and mapping are gone, and imports are the exporter's."""

import itertools

import pytest

from tests.support import GIB, INT, MIB, U64, OutOfMemory, compile_c, wait_for
from tests.support.cuda import (
    CONTEXT,
    EXPORTABLE,
    HOST,
    HOST_NUMA,
    LOCALITY_DOMAIN,
    allocate,
    assert_room,
    create,
    map_handle,
    packed,
    pool_properties,
)

SIZE = 100 * MIB
OPENER = """
#include <cuda.h>
#include <dlfcn.h>
int open_handle(__typeof__(cuIpcOpenMemHandle) *open, CUdeviceptr *out, CUipcMemHandle *handle) {
    return open(out, *handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}
"""


@pytest.mark.parametrize("reuse", [False, True])
def test_whichever_reference_goes_last_ends_the_charge(lab, reuse):
    pod = lab.pod("1g")
    worker = pod.worker(reuse_handles=reuse)
    for order in itertools.permutations(range(4)):
        handle = create(worker, SIZE)
        first, second = (map_handle(worker, handle, SIZE) for _ in range(2))
        again = worker.cuMemRetainAllocationHandle(U64, second + 4096)
        endings = [("cuMemRelease", handle), ("cuMemRelease", again)]
        endings += [("cuMemUnmap", first, SIZE), ("cuMemUnmap", second, SIZE)]
        for step in order:
            assert pod.charged() == CONTEXT + SIZE
            assert worker.call(*endings[step]) == 0
        assert pod.charged() == pod.held() == CONTEXT


def test_a_released_handle_can_be_retained_from_its_mapping(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    address = map_handle(worker, handle := create(worker, SIZE), SIZE)
    worker.cuMemRelease(handle)
    handle = worker.cuMemRetainAllocationHandle(U64, address + SIZE - 1)
    worker.cuMemUnmap(address, SIZE)
    assert pod.charged() == CONTEXT + SIZE
    worker.cuMemRelease(handle)
    assert pod.charged() == CONTEXT


def test_a_refused_map_or_unmap_changes_nothing(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    address = map_handle(worker, handle := create(worker, SIZE), SIZE)
    assert worker.call("cuMemMap", address, SIZE, 0, handle, 0) != 0
    worker.cuMemRelease(handle)
    assert worker.call("cuMemUnmap", address, SIZE // 2) != 0
    assert pod.charged() == CONTEXT + SIZE
    worker.cuMemUnmap(address, SIZE)
    assert pod.charged() == CONTEXT


@pytest.mark.parametrize("location", [1, LOCALITY_DOMAIN])
def test_the_properties_name_the_card_that_pays_and_no_context_is_needed(lab, location):
    lab.machine(cards=(8192, 8192))
    pod = lab.pod("1g")
    worker = pod.process()
    worker.cuInit(0)
    create(worker, GIB, 1, location)
    assert (pod.charged(0), pod.charged(1)) == (0, GIB)
    with pytest.raises(OutOfMemory):
        create(worker, 2 * MIB, 1, location)


@pytest.mark.parametrize("location", [HOST, HOST_NUMA])
def test_host_memory_is_free(lab, location):
    pod = lab.pod("1g")
    worker = pod.process()
    worker.cuInit(0)
    map_handle(worker, create(worker, 2 * GIB, 0, location), 2 * GIB)
    worker.use_device()
    pool = worker.cuMemPoolCreate(U64, pool_properties(0, location))
    worker.cuMemAllocFromPoolAsync(U64, 2 * GIB, pool, 0)
    worker.cuMemAllocHost_v2(U64, 2 * GIB)
    assert_room(worker, GIB - CONTEXT)


def heir(giver, descriptor, pod):
    """A worker of `pod` that has inherited the descriptor, and its number there."""
    child = giver.fork()
    inherited = child.call("dup", descriptor)
    return child.exec(pod.environment(), pod).use_device(), inherited


def test_an_imported_handle_is_the_exporters(lab):
    ours, theirs = lab.pod("1g"), lab.pod("4g")
    exporter = theirs.worker()
    original = create(exporter, 2 * GIB, handles=EXPORTABLE)
    shared = exporter.cuMemExportToShareableHandle(INT, original, EXPORTABLE, 0)
    importer, shared = heir(exporter, shared, ours)
    handle = importer.cuMemImportFromShareableHandle(U64, shared, EXPORTABLE)
    address = map_handle(importer, handle, 2 * GIB)
    importer.cuMemRelease(handle)
    assert_room(importer, GIB - CONTEXT)
    importer.cuMemUnmap(address, 2 * GIB)
    lab.sim.add_graphics(100, pid=importer.pid)
    assert_room(importer, GIB - CONTEXT - 100 * MIB)
    assert theirs.charged() == CONTEXT + 2 * GIB


def test_an_ipc_pointer_is_the_exporters(lab):
    pod = lab.pod("2g")
    importer, exporter = pod.worker(), pod.worker()
    token = exporter.cuIpcGetMemHandle(U64 * 8, allocate(exporter, GIB))
    opener = importer.dlsym(importer.dlopen(compile_c(OPENER, name="opener.so")), "open_handle")
    pointer = U64()
    for _ in range(2):
        assert importer.call(opener, importer.address("cuIpcOpenMemHandle_v2"), pointer, token) == 0
    for _ in range(2):
        assert_room(importer, GIB - 2 * CONTEXT)
        importer.cuIpcCloseMemHandle(pointer.value)
    assert_room(importer, GIB - 2 * CONTEXT)


def test_an_import_that_nvml_counts_is_charged_to_both_until_it_is_closed(lab):
    pod = lab.pod("2g")
    importer, exporter = pod.worker(nvml_counts_imported=True), pod.worker()
    token = exporter.cuIpcGetMemHandle(U64 * 8, allocate(exporter, 500 * MIB))
    opener = importer.dlsym(importer.dlopen(compile_c(OPENER, name="opener.so")), "open_handle")
    pointer = U64()
    assert importer.call(opener, importer.address("cuIpcOpenMemHandle_v2"), pointer, token) == 0
    assert_room(importer, 2 * GIB - 2 * CONTEXT - 1000 * MIB)
    importer.cuIpcCloseMemHandle(pointer.value)
    assert_room(importer, 2 * GIB - 2 * CONTEXT - 500 * MIB)


def test_an_imported_pool_pointer_is_the_exporters(lab):
    pod = lab.pod("2g")
    exporter = pod.worker()
    pool = exporter.cuMemPoolCreate(U64, pool_properties(handles=EXPORTABLE))
    shared = exporter.cuMemPoolExportToShareableHandle(INT, pool, EXPORTABLE, 0)
    token = exporter.cuMemPoolExportPointer(
        U64 * 8, exporter.cuMemAllocFromPoolAsync(U64, GIB, pool, 0)
    )
    importer, shared = heir(exporter, shared, pod)
    twin = importer.cuMemPoolImportFromShareableHandle(U64, shared, EXPORTABLE, 0)
    pointer = importer.cuMemPoolImportPointer(U64, twin, token)
    assert_room(importer, GIB - 2 * CONTEXT)
    importer.cuMemFree_v2(pointer)
    assert_room(importer, GIB - 2 * CONTEXT)


def test_external_memory_is_not_ours_to_pay_for(lab):
    worker = lab.pod("1g").worker()
    description = packed("i4xi12xQ72x", 1, worker.call("open", "/dev/null", 0), 2 * GIB)
    memory = worker.cuImportExternalMemory(U64, description)
    pointer = worker.cuExternalMemoryGetMappedBuffer(U64, memory, packed("2Q72x", 0, 2 * GIB))
    assert_room(worker, GIB - CONTEXT)
    worker.cuMemFree_v2(pointer)
    worker.cuDestroyExternalMemory(memory)
    assert_room(worker, GIB - CONTEXT)


@pytest.mark.parametrize("holds", [True, False])
def test_memory_that_a_multicast_binding_keeps_stays_charged(lab, holds):
    pod = lab.pod("1g")
    worker = pod.worker(binding_holds_memory=holds)
    group = worker.cuMulticastCreate(U64, packed("I4x3Q", 1, SIZE, 0, 0))
    worker.cuMulticastAddDevice(group, 0)
    worker.cuMulticastBindMem(group, 0, handle := create(worker, SIZE), 0, SIZE, 0)
    address = map_handle(worker, group, SIZE)
    assert pod.charged() == CONTEXT + SIZE
    worker.cuMemRelease(handle)
    assert_room(worker, GIB - CONTEXT - SIZE * holds)
    worker.cuMemUnmap(address, SIZE)
    worker.cuMulticastUnbind(group, 0, 0, SIZE)
    worker.cuMemRelease(group)
    wait_for(pod.charged, CONTEXT)
