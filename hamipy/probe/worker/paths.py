"""Every way to take device memory. Each block that has an address is written and read back."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable
from contextlib import ExitStack, suppress
from ctypes import byref, c_size_t, c_uint32, c_uint64

from hamipy.probe.worker import implicit, structs
from hamipy.probe.worker.driver import OUT_OF_MEMORY, CudaError, Driver, Lacking

PAGE = 2 << 20
ROW = 4096
NON_BLOCKING = ATTACH_GLOBAL = 1
CAPTURE_RELAXED = 2
SMS_AND_THREADS = 16, 39
"""The attributes that give a card's SMs, and the threads that each can hold."""
_SUPPORT = {"managed memory": 83, "virtual memory management": 102, "memory pools": 115}


class BadMemory(Exception):
    """Memory was granted, but does not keep what is written to it."""


class Block:
    """The bytes that one request took, how to give them back, and how to read its marks."""

    def __init__(self, size: int, tag: int) -> None:
        self.size, self.tag = size, tag
        self.undo = ExitStack()
        self.marks: list[Callable[[], int]] = []

    def verify(self) -> None:
        try:
            if any(read() != self.tag for read in self.marks):
                raise BadMemory("a block did not hold what was written to it")
        except CudaError as error:
            raise BadMemory(f"reading a granted block failed: {error}") from error


class Paths:
    """Each `take_*` fills in a block of the size asked for, in the current context."""

    def __init__(self, cu: Driver, device: int) -> None:
        self.cu, self.device = cu, device
        self.location = structs.CUmemLocation(structs.ON_DEVICE, device)
        self.tags = itertools.count(0x5A000001)
        self.pages: set[int] = set()
        self.stream = self.pool = 0

    def take(self, path: str, size: int) -> Block:
        block = Block(size, next(self.tags))
        try:
            getattr(self, "take_" + path.replace("-", "_"))(block)
        except (CudaError, Lacking):
            with suppress(CudaError):
                block.undo.close()
            raise
        block.verify()
        return block

    def take_linear(self, block: Block) -> None:
        self._own(block, self.cu.get("cuMemAlloc_v2", block.size))

    def take_cuda_python(self, block: Block) -> None:
        try:
            from cuda.bindings import driver

            code, pointer = driver.cuMemAlloc(block.size)
        except (ImportError, RuntimeError) as error:
            raise Lacking(f"cuda-bindings does not run here: {error}") from error
        if int(code):
            raise CudaError("cuMemAlloc", int(code))
        block.undo.callback(driver.cuMemFree, pointer)
        self._write(block, int(pointer), block.size)

    def take_odd(self, block: Block) -> None:
        """Just over half a page. It costs the pages that its addresses newly touch."""
        size = PAGE // 2 + 4096
        pointer = self.cu.get("cuMemAlloc_v2", size)
        block.undo.callback(self.cu.cuMemFree_v2, pointer)
        pages = {pointer // PAGE, (pointer + size - 1) // PAGE} - self.pages
        self.pages |= pages
        block.undo.callback(self.pages.difference_update, pages)
        block.size = len(pages) * PAGE
        self._write(block, pointer, size)

    def take_pitched(self, block: Block) -> None:
        """Rows of 520 bytes, which the driver pads to nearly twice that."""
        pitch, rows = c_size_t(), block.size // 1024
        pointer = self.cu.get("cuMemAllocPitch_v2", byref(pitch), 520, rows, 4)
        block.size = pitch.value * rows
        self._own(block, pointer)

    def take_managed(self, block: Block) -> None:
        self._need("managed memory")
        pointer = self.cu.get("cuMemAllocManaged", block.size, ATTACH_GLOBAL)
        block.undo.callback(self.cu.cuMemFree_v2, pointer)
        try:
            self.cu.cuMemPrefetchAsync(pointer, block.size, self.device, 0)
        except CudaError as error:
            if error.code == OUT_OF_MEMORY:
                raise
            self._write(block, pointer, block.size)
        else:  # it is all on the card now, so its ends will do
            self._write(block, pointer, 4)
            self._write(block, pointer + block.size - 4, 4)

    def take_array(self, block: Block) -> None:
        rows = block.size // (4 * ROW)
        shape = structs.CUDA_ARRAY_DESCRIPTOR(ROW, rows, structs.FLOAT, 1)
        array = self.cu.get("cuArrayCreate_v2", byref(shape))
        block.undo.callback(self.cu.cuArrayDestroy, array)
        self._write_array(block, array, (ROW, rows, 1))

    def take_array_3d(self, block: Block) -> None:
        extent = (256, 128, block.size // (4 * 256 * 128))
        shape = structs.CUDA_ARRAY3D_DESCRIPTOR(*extent, structs.FLOAT, 1, 0)
        array = self.cu.get("cuArray3DCreate_v2", byref(shape))
        block.undo.callback(self.cu.cuArrayDestroy, array)
        self._write_array(block, array, extent)

    def take_mipmapped(self, block: Block) -> None:
        """Two levels, of which the second is a fifth of the whole."""
        rows = block.size * 4 // 5 // (4 * ROW)
        shape = structs.CUDA_ARRAY3D_DESCRIPTOR(ROW, rows, 0, structs.FLOAT, 1, 0)
        mipmap = self.cu.get("cuMipmappedArrayCreate", byref(shape), 2)
        block.undo.callback(self.cu.cuMipmappedArrayDestroy, mipmap)
        for level in range(2):
            array = self.cu.get("cuMipmappedArrayGetLevel", mipmap, level)
            self._write_array(block, array, (ROW >> level, rows >> level, 1))

    def take_vmm(self, block: Block, *, keep_handle: bool = True) -> None:
        self._need("virtual memory management")
        cu, size = self.cu, block.size
        properties = structs.CUmemAllocationProp(structs.PINNED, 0, self.location)
        pointer = cu.get("cuMemAddressReserve", size, 0, 0, 0)
        block.undo.callback(cu.cuMemAddressFree, pointer, size)
        handle = cu.get("cuMemCreate", size, byref(properties), 0)
        release = block.undo.enter_context(ExitStack())
        release.callback(cu.cuMemRelease, handle)
        cu.cuMemMap(pointer, size, 0, handle, 0)
        block.undo.callback(cu.cuMemUnmap, pointer, size)
        if not keep_handle:
            release.close()
        access = structs.CUmemAccessDesc(self.location, structs.READ_WRITE)
        cu.cuMemSetAccess(pointer, size, byref(access), 1)
        self._write(block, pointer, size)

    def take_vmm_released(self, block: Block) -> None:
        self.take_vmm(block, keep_handle=False)

    def take_async(self, block: Block) -> None:
        stream = self._pool_stream()
        pool = self.cu.get("cuDeviceGetMemPool", self.device)
        self._own_pooled(block, pool, self.cu.get("cuMemAllocAsync", block.size, stream))

    def take_pool(self, block: Block) -> None:
        stream = self._pool_stream()
        properties = structs.CUmemPoolProps(structs.PINNED, 0, self.location)
        self.pool = self.pool or self.cu.get("cuMemPoolCreate", byref(properties))
        pointer = self.cu.get("cuMemAllocFromPoolAsync", block.size, self.pool, stream)
        self._own_pooled(block, self.pool, pointer)

    def take_graph(self, block: Block) -> None:
        cu, stream, graph = self.cu, self._pool_stream(), c_uint64()
        block.undo.callback(cu.cuDeviceGraphMemTrim, self.device)
        cu.cuStreamBeginCapture_v2(stream, CAPTURE_RELAXED)
        try:
            pointer = cu.get("cuMemAllocAsync", block.size, stream)
        finally:
            with suppress(CudaError):  # a failed capture leaves no graph, which fails below
                cu.cuStreamEndCapture(stream, byref(graph))
                block.undo.callback(cu.cuGraphDestroy, graph)
        executable = cu.get("cuGraphInstantiateWithFlags", graph, 0)
        block.undo.callback(cu.cuGraphExecDestroy, executable)
        cu.cuGraphLaunch(executable, stream)
        self._own_async(block, pointer)

    def take_heap(self, block: Block) -> None:
        implicit.grow_heap(self.cu, block.size)

    def take_stack(self, block: Block) -> None:
        sms, each = (self.cu.get("cuDeviceGetAttribute", n, self.device) for n in SMS_AND_THREADS)
        implicit.grow_stack(self.cu, block.size, sms * each)

    def take_lazy_code(self, block: Block) -> None:
        implicit.load_lazily(self.cu, block.size)

    def _need(self, feature: str) -> None:
        if not self.cu.get("cuDeviceGetAttribute", _SUPPORT[feature], self.device):
            raise Lacking(f"the card does not support {feature}")

    def _pool_stream(self) -> int:
        self._need("memory pools")
        self.stream = self.stream or self.cu.get("cuStreamCreate", NON_BLOCKING)
        return self.stream

    def _own(self, block: Block, pointer: int) -> None:
        block.undo.callback(self.cu.cuMemFree_v2, pointer)
        self._write(block, pointer, block.size)

    def _own_pooled(self, block: Block, pool: int, pointer: int) -> None:
        block.undo.callback(self.cu.cuMemPoolTrimTo, pool, 0)
        self._own_async(block, pointer)

    def _own_async(self, block: Block, pointer: int) -> None:
        block.undo.callback(self.cu.cuStreamSynchronize, self.stream)
        block.undo.callback(self.cu.cuMemFreeAsync, pointer, self.stream)
        self.cu.cuStreamSynchronize(self.stream)
        self._write(block, pointer, block.size)

    def _write(self, block: Block, pointer: int, size: int) -> None:
        try:
            self.cu.cuMemsetD32_v2(pointer, block.tag, size // 4)
        except CudaError as error:
            raise BadMemory(f"writing a granted block failed: {error}") from error
        block.marks += [
            lambda: self.cu.get("cuMemcpyDtoH_v2", pointer, 4),
            lambda: self.cu.get("cuMemcpyDtoH_v2", pointer + size - 4, 4),
        ]

    def _write_array(self, block: Block, array: int, extent: tuple[int, int, int]) -> None:
        """Arrays have no memset, so only the far corner is written."""

        def copy(array_side: str, host_side: str, word: c_uint32) -> int:
            fields = {
                array_side + "MemoryType": structs.FROM_ARRAY,
                array_side + "Array": array,
                array_side + "XInBytes": 4 * (extent[0] - 1),
                array_side + "Y": extent[1] - 1,
                array_side + "Z": extent[2] - 1,
                host_side + "MemoryType": structs.FROM_HOST,
                host_side + "Host": ctypes.addressof(word),
                host_side + "Pitch": 4,
                host_side + "Height": 1,
            }
            request = structs.CUDA_MEMCPY3D(WidthInBytes=4, Height=1, Depth=1, **fields)
            self.cu.cuMemcpy3D_v2(byref(request))
            return word.value

        try:
            copy("dst", "src", c_uint32(block.tag))
        except CudaError as error:
            raise BadMemory(f"writing a granted array failed: {error}") from error
        block.marks.append(lambda: copy("src", "dst", c_uint32()))
