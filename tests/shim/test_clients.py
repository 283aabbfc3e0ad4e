"""Real clients, unmodified, see the slice and stop at its limit."""

import json
import re
import sys

import pytest

from tests.support import GIB, MIB, download
from tests.support.cuda import allocate

BINDINGS = """
    from cuda.bindings import driver as cuda
    cuda.cuInit(0)
    cuda.cuCtxSetCurrent(cuda.cuDevicePrimaryCtxRetain(0)[1])
    for allocate in (cuda.cuMemAlloc, lambda size: cuda.cuMemAllocAsync(size, 0)):
        print(allocate(640 << 20)[0].name, allocate(1200 << 20)[0].name)
    print([size >> 20 for size in cuda.cuMemGetInfo()[1:]])
"""


@pytest.fixture
def busy_pod(lab):
    """A 2000 MiB slice with 756 MiB in use, beside a neighbour."""
    lab.machine(nvml_pids="host")
    lab.sim.add_neighbour(3000, pid=4242)
    pod = lab.pod(CUDA_DEVICE_MEMORY_LIMIT_0="2000m")
    worker = pod.worker()
    allocate(worker, 500 * MIB)
    return pod, worker.pid


@pytest.mark.parametrize(("major", "per_thread"), [(12, 0), (13, 0), (13, 1)])
def test_cuda_bindings(lab, major, per_thread):
    variables = {"PYTHONPATH": download("bindings-12")} if major == 12 else {}
    variables["CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM"] = per_thread
    lines = lab.pod(CUDA_DEVICE_MEMORY_LIMIT_0="2000m").python(BINDINGS, **variables).splitlines()
    assert lines == [*["CUDA_SUCCESS CUDA_ERROR_OUT_OF_MEMORY"] * 2, "[464, 2000]"]


def test_cuda_core_and_numba(lab):
    code = """
        import numpy
        from cuda.core import Device, system
        from numba import cuda

        def attempt(allocate, mib):
            try:
                return allocate(mib << 20)
            except Exception as error:
                print("refused" if "OUT_OF_MEMORY" in str(error) else error)

        device = Device()
        device.set_current()
        stream = device.create_stream()
        kept = [attempt(lambda size: device.allocate(size, stream=stream), n) for n in (512, 512)]
        print(system.Device(index=0).memory_info.used >> 20)
        kept[0].close()
        stream.sync()
        kept += [attempt(lambda size: cuda.device_array(size, numpy.uint8), n) for n in (700, 700)]
        copied = cuda.to_device(numpy.arange(3)).copy_to_host()
        print(copied, cuda.current_context().get_memory_info())
    """
    assert lab.pod("1g").python(code, PYTHONPATH=download("clients")).splitlines() == [
        *("refused", "768", "refused"),
        f"[0 1 2] MemoryInfo(free={66 * MIB}, total={GIB})",
    ]


def test_gpustat(busy_pod):
    pod, pid = busy_pod
    result = pod.run(sys.executable, "-m", "gpustat", "--json")
    (card,) = json.loads(result.stdout)["gpus"]
    assert (card["memory.used"], card["memory.total"]) == (756, 2000)
    listed = [(p["pid"], p["command"], p["gpu_memory_usage"]) for p in card["processes"]]
    assert listed == [(pid, "worker", 756)]


def test_nvitop(busy_pod):
    pod, pid = busy_pod
    result = pod.run(sys.executable, "-m", "nvitop", "--once", "--ascii", COLUMNS=120)
    assert re.search(r"756(\.0+)?MiB / 2000MiB", result.stdout), result.stdout + result.stderr
    rows = re.findall(r"^\| +0 +(\d+) C .*?(\S+MiB)", result.stdout, re.MULTILINE)
    assert rows == [(str(pid), "756.0MiB")]
