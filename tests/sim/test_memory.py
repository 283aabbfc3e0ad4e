"""What each way of taking memory costs, and when it comes back."""

import pytest


def test_linear_memory_is_taken_in_pages(machine):
    def body():
        start()
        assert cu.MemGetInfo() == ((8192 - 256) * MIB, 8192 * MIB)
        assert code.MemAlloc(0) == 1
        small = [cu.MemAlloc(100_000) for _ in range(20)]
        assert held("linear") == 2
        for pointer in small[1:]:
            cu.MemFree(pointer)
        large = cu.MemAlloc(MIB + 1)
        assert held("linear") == 4
        assert cu.MemGetAddressRange(int(large) + 999)[1] == MIB + 1
        cu.MemFree(large)
        assert code.MemFree(large) == 1
        cu.MemFree(small[0])
        assert cu.MemAllocPitch(1, 8192, 4)[1] == 512
        assert held("linear") == 4
        assert code.MemAlloc(7932 * MIB + 1) == code.MemAlloc(2**64 - 1) == 2
        cu.MemAlloc(7932 * MIB)
        assert me().peak == 8192 * MIB

    machine().run(body)


def test_random_allocations_never_overlap_and_cost_the_pages_they_touch(machine):
    def body():
        import itertools
        import random

        start()
        rng, live = random.Random(1), {}
        for step in range(6000):
            if live and rng.random() < 0.48:
                base = rng.choice(list(live))
                assert read(base + live.pop(base) - 1, 1)[0] == base // 512 % 251
                cu.MemFree(base)
            else:
                size = rng.choice([1, 700, 4096, rng.randint(1, 3 * MIB)])
                base = int(cu.MemAlloc(size))
                cu.MemsetD8(base, base // 512 % 251, size)
                live[base] = size
            if step % 500 == 0:
                assert all(a + live[a] <= b for a, b in itertools.pairwise(sorted(live)))
                pages = {p for a, n in live.items() for p in range(a >> 21, (a + n - 1 >> 21) + 1)}
                assert held("linear") == 2 * len(pages)

    machine().run(body)


def test_copies_round_trip_and_a_huge_memset_takes_no_host_memory(machine):
    def body():
        import resource

        start()
        big, other = int(cu.MemAlloc(7000 * MIB)), int(cu.MemAlloc(MIB))
        cu.MemsetD32(big, 0x04030201, 7000 * MIB // 4)
        cu.MemcpyHtoD(big + 65534, b"hello", 5)
        cu.MemcpyDtoD(other + 1, big + 65531, 200_000)
        assert read(other, 11) == b"\0\4\1\2hello\4\1"
        assert read(other + 150_001, 4) == read(big + 215_531, 4) == b"\4\1\2\3"
        assert code.MemcpyHtoD(other + MIB - 2, b"hello", 5) == 1
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1000 * 1024

    machine().run(body)


@pytest.mark.parametrize("eager", [False, True])
def test_managed_memory_is_resident_when_touched_and_gives_way(machine, eager):
    def body(eager):
        start()
        pointer = cu.MemAllocManaged(100 * MIB, 1)
        ctypes.memset(int(pointer), 9, 4)
        assert held("managed") == (100 if eager else 0)
        assert read(pointer, 4) == b"\t" * 4
        cu.MemsetD8(pointer, 0, 100 * MIB)
        assert held("managed") == 100
        cu.MemAllocManaged(2**35, 1)
        cu.MemAlloc(7936 * MIB)
        assert held("managed") == 0

    machine(managed_eager=eager).run(body, eager)


def test_contexts_count_and_free_only_their_own(machine):
    def body():
        primary = start()
        cu.DevicePrimaryCtxRetain(0)
        cu.MemAlloc(10 * MIB), cu.MemCreate(4 * MIB, physical(), 0), cu.MemAllocAsync(1, 0)
        event = cu.EventCreate(0)
        cu.DevicePrimaryCtxReset(0)
        assert used() == 4 + 32
        assert (code.MemAlloc(1), code.EventQuery(event), me().stale_uses) == (709, 400, 2)
        assert int(cu.DevicePrimaryCtxRetain(0)) == int(primary)
        sms = cu.DeviceGetDevResource(0, api.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
        green = cu.GreenCtxCreate(cu.DevResourceGenerateDesc([sms], 1), 0, 1)
        for _ in range(3):
            cu.DevicePrimaryCtxRelease(0)
        assert held("context") == 256
        cu.GreenCtxDestroy(green)
        assert (held("context"), code.DevicePrimaryCtxRelease(0)) == (0, 201)

    machine().run(body)


def test_code_and_stacks_take_memory_unannounced(machine):
    def body():
        start()
        library = cu.LibraryLoadData(PTX, [], [], 0, [], [], 0)
        deep = cu.LibraryGetKernel(library, b"deep")
        assert code.LibraryGetKernel(library, b"dee") == 500
        assert held("module") == 0
        launch(deep)
        assert held("module") == 10 + 2 + 6
        assert held("stack") == 370  # 3 KiB more for each of 82 x 1536 threads, in pages
        assert cu.LibraryGetGlobal(library, b"table")[1] == 64
        assert code.CtxSetLimit(api.CUlimit.CU_LIMIT_STACK_SIZE, 512 * 1024) == 2
        cu.LibraryUnload(library)
        assert (held("module"), held("stack")) == (0, 370)

    machine(module_mib=10, lazy_load_mib=6).run(body)


def test_arrays_are_padded_and_deferred_ones_are_free(machine):
    def body():
        start()
        shape = api.CUDA_ARRAY3D_DESCRIPTOR()
        shape.Width, shape.Height, shape.NumChannels = 1024, 1025, 4
        shape.Format = api.CUarray_format.CU_AD_FORMAT_FLOAT
        array = cu.Array3DCreate(shape)
        assert held("array") == 18
        assert code.ArrayGetMemoryRequirements(array, 0) == 1
        mipmap = cu.MipmappedArrayCreate(shape, 99)
        assert held("array") == 18 + 24
        assert code.ArrayDestroy(cu.MipmappedArrayGetLevel(mipmap, 10)) == 1
        cu.MipmappedArrayDestroy(mipmap), cu.ArrayDestroy(array)
        shape.Flags = api.CUDA_ARRAY3D_DEFERRED_MAPPING
        assert cu.ArrayGetMemoryRequirements(cu.Array3DCreate(shape), 0).size == 18 * MIB
        assert held("array") == 0

    machine().run(body)


def test_physical_memory_lasts_until_its_last_reference(machine):
    def body():
        start()
        assert code.MemCreate(MIB, physical(), 0) == 1
        handle = cu.MemCreate(8 * MIB, physical(1), 0)
        base = mapped(handle, 8 * MIB)
        cu.MemcpyHtoD(base, b"kept", 4)
        fd = cu.MemExportToShareableHandle(handle, FD, 0)
        cu.MemRelease(handle)
        assert int(cu.MemRetainAllocationHandle(int(base) + 5 * MIB)) == int(handle)
        assert code.MemUnmap(base, 2 * MIB) == 1
        cu.MemUnmap(base, 8 * MIB)
        assert (held("vmm"), used(1)) == (8, 8)
        cu.MemRelease(handle)
        assert (held("vmm"), used(1)) == (0, 8)
        imported = cu.MemImportFromShareableHandle(fd, FD)
        os.close(fd)
        base = mapped(imported, 8 * MIB)
        cu.MemRelease(imported)
        assert (read(base, 4), used(1), me().cards[1].imported) == (b"kept", 8, 8 * MIB)
        cu.MemUnmap(base, 8 * MIB)
        assert used(1) == 0

    machine(cards=(1024, 1024)).run(body)


def test_legacy_ipc_shares_contents_and_charges_the_exporter(machine):
    def exporter():
        start()
        pointer = cu.MemAlloc(4 * MIB)
        cu.MemcpyHtoD(pointer, b"ping", 4)
        handle = cu.IpcGetMemHandle(pointer)
        pause(ctypes.string_at(handle.getPtr(), 64).hex())
        assert read(pointer, 4) == b"pong"

    def importer(text):
        start()
        handle = api.CUipcMemHandle()
        ctypes.memmove(handle.getPtr(), bytes.fromhex(text), 64)
        pointer = cu.IpcOpenMemHandle(handle, 1)
        assert int(cu.IpcOpenMemHandle(handle, 1)) == int(pointer)
        assert (read(pointer, 4), used(), held("linear")) == (b"ping", 2 * 256 + 4, 0)
        cu.MemcpyHtoD(pointer, b"pong", 4)
        assert [code.IpcCloseMemHandle(pointer) for _ in range(3)] == [0, 0, 1]

    gpu = machine()
    first = gpu.start(exporter)
    gpu.run(importer, first.stdout.readline())
    first.communicate("\n")
    assert first.returncode == 0


def test_pools_grow_in_steps_and_shrink_at_a_synchronize(machine):
    def body():
        start()
        pool = cu.DeviceGetDefaultMemPool(0)
        tiny, large = cu.MemAllocAsync(12, 0), cu.MemAllocAsync(100 * MIB, 0)
        assert held("pool") == 128
        cu.MemFreeAsync(large, 0)
        cu.MemFreeAsync(cu.MemAllocAsync(90 * MIB, 0), 0)
        assert held("pool") == 128
        cu.StreamSynchronize(0)
        assert held("pool") == 32
        threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        cu.MemPoolSetAttribute(pool, threshold, api.cuuint64_t(2**64 - 1))
        cu.MemFreeAsync(tiny, 0), cu.MemFreeAsync(cu.MemAlloc(6 * MIB), 0)
        assert held("linear") == 6
        cu.CtxSynchronize()
        assert (held("pool"), held("linear")) == (32, 0)
        cu.MemFree(cu.MemAlloc(7936 * MIB))
        assert held("pool") == 0

        launch(kernel(), 60_000 * MS)
        cu.MemFreeAsync(cu.MemAllocAsync(64 * MIB, 0), 0)
        cu.MemPoolTrimTo(pool, 0)
        assert held("pool") == 64

    machine().run(body)


def test_a_destroyed_pool_lasts_until_its_last_free(machine):
    def body():
        start()
        properties = on_device(api.CUmemPoolProps(), 1)
        properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.maxSize = 64 * MIB
        pool = cu.MemPoolCreate(properties)
        pointer = cu.MemAllocFromPoolAsync(40 * MIB, pool, 0)
        assert code.MemAllocFromPoolAsync(40 * MIB, pool, 0) == 2
        cu.MemPoolDestroy(pool)
        assert used(1) == 64
        cu.MemFreeAsync(pointer, 0), cu.StreamSynchronize(0)
        assert used(1) == 0

    machine(cards=(1024, 1024)).run(body)


def test_graph_memory_is_taken_at_upload_and_kept_until_a_trim(machine):
    def body():
        start()
        stream = cu.StreamCreate(1)
        cu.StreamBeginCapture(stream, GLOBAL)
        cu.MemFreeAsync(cu.MemAllocAsync(200 * MIB, stream), stream)
        kept = cu.MemAllocAsync(64 * MIB, stream)
        cu.MemsetD8Async(kept, 7, 4, stream)
        graph = cu.StreamEndCapture(stream)
        program = cu.GraphInstantiate(graph, 0)
        assert (held("graph"), held("pool"), code.MemFree(kept)) == (0, 0, 1)
        cu.GraphUpload(program, stream)
        assert held("graph") == 224
        cu.GraphLaunch(program, stream)
        assert code.GraphLaunch(program, stream) == 1
        cu.GraphExecDestroy(program), cu.GraphDestroy(graph)
        assert (held("graph"), read(kept, 4)) == (224, b"\7" * 4)
        cu.DeviceGraphMemTrim(0)
        assert held("graph") == 64
        cu.MemFree(kept), cu.DeviceGraphMemTrim(0)
        assert held("graph") == 0

    machine().run(body)


def test_settings_change_sizes_and_retired_ones_change_nothing(machine):
    def body():
        start()
        cu.MemAlloc(1), cu.MemAlloc(1), cu.MemAllocAsync(1, 0)
        assert (held("linear"), held("pool"), held("context")) == (64 / 1024, 8, 0.5)
        low = ctypes.c_uint()
        assert ctypes.CDLL("libcuda.so.1").cuMemAlloc(ctypes.byref(low), 1) == 0

    retired = {"small_share": False, "pool_grows_late": True}
    sizes = {"page_kib": 64, "pool_step_mib": 8, "context_mib": 0.5}
    machine(legacy_abi_works=True, **sizes, **retired).run(body)


@pytest.mark.parametrize("holds", [False, True])
def test_bindings_keep_physical_memory_alive_or_not(machine, holds):
    def body(holds):
        start()
        properties = physical()
        properties.allocFlags.usage = api.CU_MEM_CREATE_USAGE_TILE_POOL
        bound, tiles = cu.MemCreate(2 * MIB, physical(), 0), cu.MemCreate(4 * MIB, properties, 0)
        team = api.CUmulticastObjectProp()
        team.numDevices, team.size = 1, 2 * MIB
        multicast = cu.MulticastCreate(team)
        cu.MulticastAddDevice(multicast, 0), cu.MulticastBindMem(multicast, 0, bound, 0, 2 * MIB, 0)

        shape = api.CUDA_ARRAY3D_DESCRIPTOR()
        shape.Width, shape.Height, shape.NumChannels = 64, 64, 1
        shape.Format = api.CUarray_format.CU_AD_FORMAT_HALF
        shape.Flags = api.CUDA_ARRAY3D_DEFERRED_MAPPING
        array, mapping = cu.Array3DCreate(shape), api.CUarrayMapInfo()
        mapping.resource.array, mapping.memHandle.memHandle = array, tiles
        mapping.memOperationType = api.CUmemOperationType.CU_MEM_OPERATION_TYPE_MAP
        cu.MemMapArrayAsync([mapping], 1, 0)

        cu.MemRelease(bound), cu.MemRelease(tiles)
        assert held("vmm") == 6 * holds
        cu.MulticastUnbind(multicast, 0, 0, 2 * MIB)
        assert held("vmm") == 4 * holds
        cu.ArrayDestroy(array)
        assert held("vmm") == 0

    machine(binding_holds_memory=holds).run(body, holds)


def test_imported_pointers_cost_nothing_and_reach_the_ordinary_free(machine):
    def body():
        start()
        properties = on_device(api.CUmemPoolProps())
        properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.handleTypes = FD
        pool = cu.MemPoolCreate(properties)
        pointer = cu.MemAllocFromPoolAsync(MIB, pool, 0)
        cu.MemsetD8(pointer, 5, MIB)
        twin = cu.MemPoolImportFromShareableHandle(
            cu.MemPoolExportToShareableHandle(pool, FD, 0), FD, 0
        )
        imported = cu.MemPoolImportPointer(twin, cu.MemPoolExportPointer(pointer))

        outside, part = (
            api.CUDA_EXTERNAL_MEMORY_HANDLE_DESC(),
            api.CUDA_EXTERNAL_MEMORY_BUFFER_DESC(),
        )
        outside.type = api.CUexternalMemoryHandleType.CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD
        outside.handle.fd = os.memfd_create("vulkan")
        outside.size = part.size = 64 * MIB
        buffer = cu.ExternalMemoryGetMappedBuffer(cu.ImportExternalMemory(outside), part)
        assert (read(imported, 2), used(), me().cards[0].imported) == (b"\5\5", 288, 65 * MIB)
        cu.MemFree(imported), cu.MemFree(buffer), cu.MemFreeAsync(pointer, 0), cu.CtxSynchronize()
        assert held("pool") == 32  # a trim leaves what was exported

    machine().run(body)
