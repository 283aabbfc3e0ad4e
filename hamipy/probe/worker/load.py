"""A load that wants the whole card, made of kernels whose GPU time is known."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from ctypes import byref, c_uint64, c_void_p

from hamipy.probe.worker.driver import Driver
from hamipy.probe.worker.paths import CAPTURE_RELAXED, NON_BLOCKING, SMS_AND_THREADS

# One thread of each block adds up the steps of the card's nanosecond timer. A step counts for at
# most 20 us, so time for which another process had the card is not counted as work. Hence the
# kernel's GPU time is its parameter at any clock rate, and nothing needs calibrating.
PTX = """
.version 7.0
.target sm_50
.address_size 64

.visible .entry spin(.param .u64 nanoseconds)
{
    .reg .pred %p;
    .reg .b32 %thread;
    .reg .b64 %left, %then, %now, %step;

    mov.u32 %thread, %tid.x;
    setp.ne.u32 %p, %thread, 0;
    @%p bra DONE;
    ld.param.u64 %left, [nanoseconds];
    mov.u64 %then, %globaltimer;
AGAIN:
    mov.u64 %now, %globaltimer;
    sub.u64 %step, %now, %then;
    min.u64 %step, %step, 20000;
    mov.u64 %then, %now;
    sub.s64 %left, %left, %step;
    setp.gt.s64 %p, %left, 0;
    @%p bra AGAIN;
DONE:
    bar.sync 0;
    ret;
}
"""
BATCH_NS = 20_000_000
THREADS = 256
_BLOCKING_UNTIMED = 3


class Load:
    """Batches of 20 ms. Two are kept queued, so that a late wake-up leaves the card no gap."""

    def __init__(self, cu: Driver, device: int) -> None:
        self.cu = cu
        module = cu.get("cuModuleLoadData", PTX.encode())
        self.kernel = cu.get("cuModuleGetFunction", module, b"spin")
        self.stream = cu.get("cuStreamCreate", NON_BLOCKING)
        self.events = [cu.get("cuEventCreate", _BLOCKING_UNTIMED) for _ in range(2)]
        sms, each = (cu.get("cuDeviceGetAttribute", n, device) for n in SMS_AND_THREADS)
        # Exactly one wave, so that an enforcer that withholds SMs slows it too.
        self.blocks = sms * (each // THREADS)

    def launcher(self, nanoseconds: int) -> Callable[[], None]:
        value = c_uint64(nanoseconds)
        parameters = (c_void_p * 1)(ctypes.cast(ctypes.pointer(value), c_void_p))
        shape = (self.blocks, 1, 1, THREADS, 1, 1, 0)
        return lambda: self.cu.cuLaunchKernel(self.kernel, *shape, self.stream, parameters, None)

    def replayer(self, nanoseconds: int, kernels: int) -> Callable[[], None]:
        launch, graph = self.launcher(nanoseconds), c_uint64()
        self.cu.cuStreamBeginCapture_v2(self.stream, CAPTURE_RELAXED)
        for _ in range(kernels):
            launch()
        self.cu.cuStreamEndCapture(self.stream, byref(graph))
        executable = self.cu.get("cuGraphInstantiateWithFlags", graph, 0)
        return lambda: self.cu.cuGraphLaunch(executable, self.stream)

    def run(self, kernel_ns: int, graph: int, seconds: float) -> list[tuple[float, float]]:
        """Gives (seconds passed, seconds of work done) after each batch."""
        submit = self.replayer(kernel_ns, graph) if graph else self.launcher(kernel_ns)
        cu, each = self.cu, kernel_ns * max(1, graph)
        count = max(1, BATCH_NS // each)
        moments: list[float] = []
        batches = 0
        while len(moments) < 4 or moments[-1] - moments[0] < seconds:
            for _ in range(count):
                submit()
            cu.cuEventRecord(self.events[batches % 2], self.stream)
            batches += 1
            if batches > 1:
                cu.cuEventSynchronize(self.events[batches % 2])
                moments.append(time.monotonic())
        cu.cuStreamSynchronize(self.stream)
        return [(at - moments[0], n * count * each / 1e9) for n, at in enumerate(moments)]
