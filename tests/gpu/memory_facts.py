"""How the bare driver spends memory. Each function yields names and values; sizes are MiB."""

import os
import struct
from ctypes import addressof, byref, c_size_t, c_uint64, c_void_p, create_string_buffer

from hamipy.probe.worker import structs
from tests.gpu.card import KIB, MIB, Card, attempt

DEVICE_0 = structs.CUmemLocation(structs.ON_DEVICE, 0)
POOL_THRESHOLD, POOL_RESERVED, GRAPH_RESERVED = 4, 5, 2
AS_DESCRIPTOR = 1
STACK_PTX = b"""
.version 7.0
.target sm_50
.address_size 64
.visible .global .align 4 .u32 sink;
.visible .entry deep(.param .u64 index)
{
    .local .align 4 .b8 stack[4096];
    .reg .b64 %at, %index;
    .reg .b32 %word;
    ld.param.u64 %index, [index];
    mov.u64 %at, stack;
    add.u64 %at, %at, %index;
    mov.u32 %word, %clock;
    st.local.u32 [%at], %word;
    ld.local.u32 %word, [stack];
    st.volatile.global.u32 [sink], %word;
    ret;
}
"""


def sizes():
    card = Card()
    cu = card.cu
    for size in (1, 513, 4 * KIB, 512 * KIB, MIB, MIB + 1, 2 * MIB, 2 * MIB + 1, 3 * MIB, 5 * MIB):
        card.mark()
        pointers = [cu.get("cuMemAlloc_v2", size)]
        yield f"{size} bytes: first", card.taken()
        pointers += [cu.get("cuMemAlloc_v2", size) for _ in range(3)]
        yield f"{size} bytes: four", card.taken()
        yield f"{size} bytes: offsets in their pages", [at % (2 * MIB) for at in pointers]
        for at in pointers:
            cu.cuMemFree_v2(at)
        yield f"{size} bytes: freed", card.taken()
    for width in (1, 512, 513, 5000):
        pitch = c_size_t()
        cu.cuMemFree_v2(cu.get("cuMemAllocPitch_v2", byref(pitch), width, 16, 4))
        yield f"pitch of {width} bytes", pitch.value
    card.mark()
    shape = structs.CUDA_ARRAY3D_DESCRIPTOR(16, 16, 0, structs.FLOAT, 1, 0)
    arrays = [cu.get("cuArray3DCreate_v2", byref(shape)) for _ in range(8)]
    yield "eight small arrays", card.taken()
    for array in arrays:
        cu.cuArrayDestroy(array)
    for extent in ((1, 1, 0), (1000, 1000, 0), (4097, 1025, 0), (1, 16384, 0), (129, 129, 129)):
        shape = structs.CUDA_ARRAY3D_DESCRIPTOR(*extent, structs.FLOAT, 1, 0)
        card.mark()
        array = cu.get("cuArray3DCreate_v2", byref(shape))
        yield f"float array {extent}", card.taken()
        cu.cuArrayDestroy(array)
        mipmap = cu.get("cuMipmappedArrayCreate", byref(shape), max(extent).bit_length())
        yield f"float mipmap {extent}", card.taken()
        cu.cuMipmappedArrayDestroy(mipmap)


def new_pool(cu, handle_types=0):
    properties = structs.CUmemPoolProps(structs.PINNED, handle_types, DEVICE_0)
    return cu.get("cuMemPoolCreate", byref(properties))


def reserved(cu, pool):
    size = c_uint64()
    cu.cuMemPoolGetAttribute(pool, POOL_RESERVED, byref(size))
    return size.value / MIB


def pools():
    card = Card()
    cu = card.cu
    pool = cu.get("cuDeviceGetDefaultMemPool", card.device)

    def state():
        return {"reserved": reserved(cu, pool), "card": card.taken()}

    def allocate(size):
        return cu.get("cuMemAllocAsync", size, card.stream)

    small = allocate(12)
    yield "12 bytes, at return", state()
    card.wait()
    yield "12 bytes, after a wait", state()
    large = allocate(100 * MIB)
    yield "100 MiB more", state()
    cu.cuMemFreeAsync(large, card.stream)
    yield "that freed", state()
    cu.cuMemPoolTrimTo(pool, 0)
    yield "trimmed before a wait", state()
    card.wait()
    yield "after a wait", state()
    cu.cuMemFree_v2(small)
    yield "cuMemFree of a pool's pointer", state()
    card.wait()
    cu.cuMemFreeAsync(cu.get("cuMemAlloc_v2", 64 * MIB), card.stream)
    yield "cuMemFreeAsync of a plain pointer", state()
    card.wait()
    yield "and a wait", state()
    cu.cuMemPoolSetAttribute(pool, POOL_THRESHOLD, byref(c_uint64(2**64 - 1)))
    idle = card.free() // 5 * 3
    cu.cuMemFreeAsync(allocate(idle), card.stream)
    card.wait()
    reclaimed = attempt(lambda: cu.cuMemFree_v2(cu.get("cuMemAlloc_v2", idle)))
    yield "an allocation that needs the idle pool's memory", reclaimed
    cu.cuMemPoolTrimTo(pool, 0)
    cu.cuMemFree_v2(allocate(64 * MIB))
    yield "cuMemFree of a pool's pointer, under its threshold", state()
    cu.cuMemPoolTrimTo(pool, 0)
    yield "and a trim", state()
    cu.cuMemFreeAsync(allocate(idle), card.stream)
    reclaimed = attempt(lambda: cu.cuMemFree_v2(cu.get("cuMemAlloc_v2", idle)))
    yield "an allocation that needs memory freed with no wait", reclaimed
    card.wait()
    cu.cuMemPoolTrimTo(pool, 0)
    yield from _created_pools(card)
    allocate(64 * MIB)
    card.wait()
    card.reset()
    yield "64 MiB live, after a reset", attempt(state)


def _life_of_a_pool(card, handle_types, exports):
    cu, held = card.cu, {}
    card.mark()
    pool = new_pool(cu, handle_types)
    # The first is never freed: libcuda corrupts its heap when a destroyed pool's last one is.
    _, *pointers = (
        cu.get("cuMemAllocFromPoolAsync", 64 * MIB, pool, card.stream) for _ in range(4)
    )
    if exports:
        os.close(cu.get("cuMemPoolExportToShareableHandle", pool, AS_DESCRIPTOR, 0))
        cu.cuMemPoolExportPointer(create_string_buffer(64), pointers[1])
    held["four blocks of 64 MiB"] = card.taken()
    for number in ("fourth", "third"):
        cu.cuMemFreeAsync(pointers.pop(), card.stream)
        card.wait()
        held[f"the {number} freed"] = card.taken()
    cu.cuMemPoolDestroy(pool)
    cu.cuMemFreeAsync(pointers.pop(), card.stream)
    held["destroyed, and the second freed"] = card.taken()
    card.wait()
    return held | {"after a wait": card.taken()}


def _created_pools(card):
    cu = card.cu
    yield "a created pool", attempt(_life_of_a_pool, card, 0, False)
    yield "an exportable pool", attempt(_life_of_a_pool, card, AS_DESCRIPTOR, False)
    yield (
        "a pool whose third block is exported",
        attempt(_life_of_a_pool, card, AS_DESCRIPTOR, True),
    )
    card.mark()
    pool = new_pool(cu)
    cu.cuMemFreeAsync(cu.get("cuMemAllocFromPoolAsync", 64 * MIB, pool, card.stream), card.stream)
    cu.cuMemPoolDestroy(pool)
    yield "a pool destroyed with no wait for its free", card.taken()


def graphs():
    card = Card()
    cu, graph = card.cu, c_uint64()

    def state():
        reserved = c_uint64()
        cu.cuDeviceGetGraphMemAttribute(card.device, GRAPH_RESERVED, byref(reserved))
        return {"reserved": reserved.value / MIB, "card": card.taken()}

    def capture(size):
        cu.cuStreamBeginCapture_v2(card.stream, 0)
        cu.cuMemFreeAsync(cu.get("cuMemAllocAsync", size, card.stream), card.stream)
        cu.cuStreamEndCapture(card.stream, byref(graph))

    def run(size):
        capture(size)
        cu.cuGraphLaunch(cu.get("cuGraphInstantiateWithFlags", graph, 0), card.stream)
        card.wait()

    capture(100 * MIB)
    yield "captured", state()
    executable = cu.get("cuGraphInstantiateWithFlags", graph, 0)
    yield "instantiated", state()
    for step, call in (("uploaded", cu.cuGraphUpload), ("launched", cu.cuGraphLaunch)):
        call(executable, card.stream)
        yield f"{step}, at return", state()
        card.wait()
        yield step, state()
    cu.cuGraphExecDestroy(executable)
    cu.cuGraphDestroy(graph)
    yield "destroyed", state()
    cu.cuDeviceGraphMemTrim(card.device)
    yield "trimmed", state()
    idle = card.free() // 5 * 3
    run(idle)
    reclaimed = attempt(lambda: cu.cuMemFree_v2(cu.get("cuMemAlloc_v2", idle)))
    yield "an allocation that needs the idle graph's memory", reclaimed
    cu.cuDeviceGraphMemTrim(card.device)
    run(100 * MIB)
    card.reset()
    yield "launched, after a reset", attempt(state)


def contexts():
    card = Card()
    cu = card.cu
    second = cu.get("cuCtxCreate_v2", 0, card.device)
    yield "a second context", card.taken()
    cu.cuCtxDestroy_v2(second)
    cu.cuCtxSetCurrent(card.context)
    card.mark()
    module = cu.get("cuModuleLoadData", STACK_PTX)
    yield "a module loaded", card.taken()
    kernel = cu.get("cuModuleGetFunction", module, b"deep")
    yield "its function looked up", card.taken()
    index = c_uint64()
    parameters = (c_void_p * 1)(addressof(index))
    cu.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, card.stream, parameters, None)
    yield "launched with a stack of 4 KiB, at return", card.taken()
    card.wait()
    yield "after a wait", card.taken()
    for size in (8 * KIB, KIB):
        yield f"stack limit of {size}", [attempt(cu.cuCtxSetLimit, 0, size), card.taken()]


def create(cu, size, handle_types=0):
    properties = structs.CUmemAllocationProp(structs.PINNED, handle_types, DEVICE_0)
    return cu.get("cuMemCreate", size, byref(properties), 0)


def lifetimes():
    card = Card()
    cu, size = card.cu, 64 * MIB
    handle = create(cu, size, AS_DESCRIPTOR)
    yield "created", card.taken()
    address = cu.get("cuMemAddressReserve", size, 0, 0, 0)
    cu.cuMemMap(address, size, 0, handle, 0)
    descriptor = cu.get("cuMemExportToShareableHandle", handle, AS_DESCRIPTOR, 0)
    cu.cuMemRelease(handle)
    yield "mapped, exported and released", card.taken()
    cu.cuMemUnmap(address, size)
    yield "unmapped", card.taken()
    os.close(descriptor)
    yield "descriptor closed", card.taken()
    yield "bound to a multicast object and released", attempt(_multicast, card)


def _multicast(card):
    cu, count = card.cu, card.cu.get("cuDeviceGetCount")
    if count < 2:
        return "needs two cards"
    size = 512 * MIB
    group = cu.get("cuMulticastCreate", struct.pack("IQQQ", count, size, AS_DESCRIPTOR, 0))
    for ordinal in range(count):
        cu.cuMulticastAddDevice(group, cu.get("cuDeviceGet", ordinal))
    card.mark()
    handle = create(cu, size, AS_DESCRIPTOR)
    cu.cuMulticastBindMem(group, 0, handle, 0, size, 0)
    cu.cuMemRelease(handle)
    return card.taken()
