"""A C program that is linked with NVIDIA's CUDA runtime, shared or static."""

import pytest

from tests.mock.budget import Budget
from tests.mock.timed import MS, PTX
from tests.support import INT, MIB, ROOT, U64, compile_c, download
from tests.support.cuda import OUT_OF_MEMORY
from tests.support.tools import nvidia_include

# With no nvcc, the kernel comes as PTX, and the few types are spelt out.
SOURCE = """
struct dim3 { unsigned x, y, z; };
int cudaLaunchKernel(const void *, struct dim3, struct dim3, void **, unsigned long, void *);
int spin(const void *kernel, unsigned long nanoseconds)
{
    void *parameters[] = {&nanoseconds};
    return cudaLaunchKernel(kernel, (struct dim3){168, 1, 1}, (struct dim3){256, 1, 1},
                            parameters, 0, 0);
}
"""
FUNCTIONS = (
    "RuntimeGetVersion SetDevice MemGetInfo Malloc Free GetLastError LibraryLoadData"
    " LibraryGetKernel DeviceSynchronize DeviceReset"
)


class Runtime:
    """`runtime.Malloc(U64, size)` calls cudaMalloc in the program, as a worker calls the driver."""

    def __init__(self, pod, major, linking):
        folder = nvidia_include().with_name("lib")
        if major == 12:
            folder = download("cudart-12") / "nvidia/cuda_runtime/lib"
        library = folder / (
            "libcudart_static.a" if linking == "static" else f"libcudart.so.{major}"
        )
        names = [f"cuda{name}" for name in FUNCTIONS.split()]
        source = SOURCE + "".join(f"int {n}(); void *linked_{n} = {n};\n" for n in names)
        options = "-rdynamic", library, f"-Wl,-rpath,{folder}", "-lrt"
        program = compile_c(source, ROOT / "tests/support/worker.c", *options, name="worker")
        self.worker = pod.lab.launch([program], pod.environment(), pod=pod)

    def status(self, name, *arguments):
        address = self.worker.peek(self.worker.address(f"linked_cuda{name}"))
        return self.worker.call(address, *arguments)

    def __getattr__(self, name):
        def checked(*arguments):
            given = [a() if isinstance(a, type) else a for a in arguments]
            assert self.status(name, *given) == 0, f"cuda{name} failed"
            outputs = [g.value for g, a in zip(given, arguments, strict=True) if g is not a]
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        return checked


@pytest.mark.parametrize("linking", ["shared", "static"])
@pytest.mark.parametrize("limits", [(1000,), (2000, 1000)], ids=["one card", "two cards"])
@pytest.mark.parametrize(("major", "driver"), [(12, "535"), (12, "550"), (12, "595"), (13, "595")])
def test_it_runs_out_of_memory_frees_resets_and_carries_on(mock, driver, major, limits, linking):
    budget, card, limit = Budget(mock, *limits), len(limits) - 1, 1000 * MIB
    runtime = Runtime(budget.pod, major, linking)
    assert runtime.RuntimeGetVersion(INT) // 1000 == major

    def run_a_kernel():
        def had():
            return mock.ledger().process(runtime.worker.pid).cards[card].gpu_ns

        before = had()
        assert runtime.worker.call("spin", kernel, 5 * MS) == 0
        runtime.DeviceSynchronize()
        assert had() - before >= 5 * MS

    def fill():
        room = limit - budget.used(card)
        assert runtime.MemGetInfo(U64, U64) == (room, limit)
        assert runtime.status("Malloc", U64, room + 1) == OUT_OF_MEMORY
        pointer = runtime.Malloc(U64, room)
        assert runtime.status("Malloc", U64, 2 * MIB) == OUT_OF_MEMORY
        assert runtime.status("GetLastError") == OUT_OF_MEMORY
        assert budget.used(card) == limit
        return pointer

    runtime.SetDevice(card)
    library = runtime.LibraryLoadData(U64, PTX, None, None, 0, None, None, 0)
    kernel = runtime.LibraryGetKernel(U64, library, "spin")
    for _ in range(2):
        run_a_kernel()
        runtime.Free(fill())
        fill()
        run_a_kernel()
        runtime.DeviceReset()
        assert budget.used(card) == budget.pod.charged(card) == 0
    assert budget.peak(card) == limit
    assert budget.pod.read().cards[card].busy_seconds > 0
