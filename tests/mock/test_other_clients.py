"""The limit holds for whatever uses the kernel driver, and not only for the first libcuda."""

import mmap
import shutil

import pytest

from tests.mock.exact import ExactSlice
from tests.nvmock.build import cuda_folder
from tests.support import INT, MIB, U64, cuda, download

LIMIT, BLOCK = 2000, 256 * MIB
OPERATING_SYSTEM = 304
RESERVATION = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS


class OpenCL:
    """NVIDIA's OpenCL in a worker, called as a loader calls it: by the place in cl_icd_dispatch."""

    GET_DEVICES, DEVICE_INFO, CREATE_CONTEXT, CREATE_QUEUE = 2, 3, 4, 9
    CREATE_BUFFER, RELEASE_BUFFER, WRITE_BUFFER = 14, 18, 49
    GPU, GLOBAL_MEM_SIZE, ALLOCATION_FAILURE = 4, 0x101F, -4

    def __init__(self, worker, driver):
        self.worker, platform, device = worker, U64(), U64()
        library = worker.dlopen(download(f"opencl-{driver}") / "libnvidia-opencl.so.1")
        find = worker.dlsym(library, "clGetExtensionFunctionAddress")
        platforms = worker.call(find, "clIcdGetPlatformIDsKHR", result=U64)
        assert worker.call(platforms, 1, platform, None) == 0, worker.output()
        self.table = worker.peek(worker.peek(platform.value), U64 * 50)
        assert self.call(self.GET_DEVICES, platform.value, self.GPU, 1, device, None) == 0
        self.device = device.value
        self.context = self.make(self.CREATE_CONTEXT, None, 1, device, None, None)
        self.queue = self.make(self.CREATE_QUEUE, self.context, self.device, 0)

    def call(self, place, *arguments, result=INT):
        return self.worker.call(self.table[place], *arguments, result=result)

    def make(self, place, *arguments):
        made = self.call(place, *arguments, status := INT(), result=U64)
        assert status.value == 0
        return made

    def total(self):
        size = U64()
        assert self.call(self.DEVICE_INFO, self.device, self.GLOBAL_MEM_SIZE, 8, size, None) == 0
        return size.value

    def allocate(self, size):
        """A buffer takes memory at its first use. This gives None if that is refused."""
        buffer = self.make(self.CREATE_BUFFER, self.context, 0, size, None)
        status = self.call(self.WRITE_BUFFER, self.queue, buffer, 1, 0, 8, U64(), 0, None, None)
        assert status in (0, self.ALLOCATION_FAILURE)
        return None if status else buffer


@pytest.mark.parametrize("driver", ["535", "550"])
@pytest.mark.parametrize("beside_cuda", [False, True], ids=["alone", "beside CUDA"])
def test_opencl(mock, driver, beside_cuda):
    inside = ExactSlice(mock, LIMIT)
    worker = inside.pod.process()
    if beside_cuda:
        cuda.allocate(worker.use_device(), 2 * BLOCK)
    client = OpenCL(worker, driver)
    assert client.total() == LIMIT * MIB
    buffers = []
    while buffer := client.allocate(BLOCK):
        buffers.append(buffer)
        inside.check()
    assert inside.used() > LIMIT * MIB - BLOCK
    for buffer in buffers:
        assert client.call(client.RELEASE_BUFFER, buffer) == 0
    assert client.allocate(BLOCK)
    inside.check()


def with_libcuda(worker, path):
    """Another thread of the worker, whose calls go to that file."""
    thread = worker.thread()
    thread.addresses["libcuda.so.1"] = thread.dlopen(path)
    return thread


def fill_and_free(inside, worker):
    assert cuda.total(worker) == worker.cuMemGetInfo_v2(U64, U64)[1] == LIMIT * MIB
    room = LIMIT * MIB - inside.used()
    pointer = cuda.allocate(worker, room)
    cuda.assert_room(worker, 0)
    inside.check()
    worker.cuMemFree_v2(pointer)
    cuda.assert_room(worker, room)
    inside.check()


@pytest.mark.parametrize("order", ["alone", "first", "second"])
def test_a_copy_of_libcuda_that_is_loaded_by_its_path(mock, driver, order):
    """Only one libcuda in a process can start, since each binds a socket named after the pid."""
    inside = ExactSlice(mock, LIMIT)
    process, original = inside.pod.process(), cuda_folder(driver) / "libcuda.so.1"
    if order == "second":
        process.cuDriverGetVersion(INT)
    worker = with_libcuda(process, shutil.copy(original, mock.folder / "libcopy.so")).use_device()
    inside.check()
    if order != "alone":
        assert with_libcuda(process, original).call("cuInit", 0) == OPERATING_SYSTEM
        inside.check()
    fill_and_free(inside, worker)


@pytest.mark.parametrize("closed", ["before cuInit", "after a reset", "with memory held"])
def test_a_libcuda_that_is_closed_and_opened_again(mock, driver, closed):
    inside = ExactSlice(mock, LIMIT)
    process = inside.pod.process()
    for _ in range(2):
        worker = with_libcuda(process, "libcuda.so.1")
        worker.cuDriverGetVersion(INT)
        worker.address("cuMemAlloc_v2")
        if closed != "before cuInit":
            cuda.allocate(worker.use_device(), BLOCK)
        if closed == "after a reset":
            worker.cuDevicePrimaryCtxReset_v2(0)
        assert worker.call("dlclose", worker.dlopen("libcuda.so.1")) == 0
        # If libcuda has left its addresses, it cannot come back to them.
        assert worker.call("mmap", None, 64 * MIB, 0, RESERVATION, -1, 0) != -1
    fill_and_free(inside, process.use_device())
