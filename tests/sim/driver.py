"""The names that a test body sees in its child process."""

import ctypes
import os
import sys
import threading
import time

from cuda.bindings import driver as api

from hamipy.sim import Simulator

MIB = 2**20
MS = 10**6
PTX = b""".version 8.0
.global .align 4 .b8 table[64];
.entry spin(.param .u64 ns) {}
.entry meet(.param .u64 ns, .param .u64 group, .param .u64 rank, .param .u64 ranks) {}
.entry deep() { .local .align 8 .b8 depot[4096]; }
.entry brief() {}
\0"""


class Checked:
    """cu.MemAlloc(n) returns cuMemAlloc's results, and asserts success."""

    def __getattr__(self, name):
        def call(*arguments):
            result, *values = getattr(api, "cu" + name)(*arguments)
            assert result == 0, f"cu{name}: {result!r}"
            return values[0] if len(values) == 1 else tuple(values)

        return call


class Codes:
    """code.MemAlloc(n) returns only the result code."""

    def __getattr__(self, name):
        return lambda *arguments: int(getattr(api, "cu" + name)(*arguments)[0])


cu, code = Checked(), Codes()
GLOBAL, THREAD_LOCAL, RELAXED = api.CUstreamCaptureMode


def sim():
    return Simulator.attach(os.environ["HAMIPY_SIM_STATE"])


def me():
    return sim().truth().process(os.getpid())


def held(kind):
    return me().bytes[kind] / MIB


def used(card=0):
    return sim().truth().cards[card].used / MIB


def start(device=0):
    cu.Init(0)
    context = cu.DevicePrimaryCtxRetain(device)
    cu.CtxSetCurrent(context)
    return context


def kernel(name="spin"):
    return cu.ModuleGetFunction(cu.ModuleLoadData(PTX), name.encode())


def launch(function, *values, stream=0, through=cu):
    parameters = (values, (ctypes.c_uint64,) * len(values)) if values else 0
    return through.LaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, parameters, 0)


def read(pointer, size):
    data = bytearray(size)
    cu.MemcpyDtoH(data, pointer, size)
    return bytes(data)


def on_device(properties, device=0):
    properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = device
    return properties


def physical(device=0):
    properties = on_device(api.CUmemAllocationProp(), device)
    properties.type = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.requestedHandleTypes = FD
    return properties


def mapped(handle, size):
    base = cu.MemAddressReserve(size, 0, 0, 0)
    access = on_device(api.CUmemAccessDesc())
    access.flags = api.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    cu.MemMap(base, size, 0, handle, 0)
    cu.MemSetAccess(base, size, [access], 1)
    return base


FD = api.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR


def in_thread(function):
    results = []
    context = cu.CtxGetCurrent()
    thread = threading.Thread(
        target=lambda: results.extend([cu.CtxSetCurrent(context), function()])
    )
    thread.start()
    thread.join()
    return results[1]


def pause(word="ready"):
    """Tell the test, and wait for its answer."""
    print(word, flush=True)
    return sys.stdin.readline()


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
