"""Which calls break a stream capture. Each value is the call's result, and then the capture's."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_uint64, create_string_buffer

from hamipy.probe.worker import structs
from hamipy.probe.worker.load import PTX
from tests.gpu.card import MIB, Card, attempt
from tests.gpu.memory_facts import GRAPH_RESERVED, POOL_RESERVED, POOL_THRESHOLD, create, new_pool

GLOBAL, THREAD_LOCAL, RELAXED = range(3)
MODES = {GLOBAL: "global", THREAD_LOCAL: "thread-local", RELAXED: "relaxed"}


class Things:
    """What calls beside a capture can act on. A call's arguments are made before it begins."""

    def __init__(self, card):
        self.card, self.cu, self.out = card, card.cu, byref(c_uint64())
        self.other = self.cu.get("cuStreamCreate", 1)
        self.pool = self.cu.get("cuDeviceGetDefaultMemPool", card.device)
        self.shape = byref(structs.CUDA_ARRAY3D_DESCRIPTOR(16, 16, 0, structs.FLOAT, 1, 0))
        self.buffers = []

    def event(self):
        event = self.cu.get("cuEventCreate", 0)
        self.cu.cuEventRecord(event, self.other)
        self.cu.cuEventSynchronize(event)
        return event

    def plain(self):
        return self.cu.get("cuMemAlloc_v2", 512)

    def pooled(self):
        return self.cu.get("cuMemAllocAsync", 512, self.other)

    def host(self, registered=False):
        self.buffers.append(buffer := create_string_buffer(3 * 4096))
        middle = byref(buffer, 4096)
        if registered:
            self.cu.cuMemHostRegister_v2(middle, 1, 0)
        return middle

    def module(self):
        return self.cu.get("cuModuleLoadData", PTX.encode())

    def graph(self):
        return self.cu.get("cuGraphCreate", 0)

    def executable(self):
        return self.cu.get("cuGraphInstantiateWithFlags", self.graph(), 0)


def _stream_calls(things):
    card, cu, out, other = things.card, things.cu, things.out, things.other
    questions = ["IsCapturing", "GetCtx", "GetFlags", "GetId", "GetPriority"]
    questions += ["GetGreenCtx"] * (card.version >= 12040)
    questions += ["GetCtx_v2", "GetDevice"] * (card.version >= 12080)
    calls = {
        f"cuStream{question} of the captured stream": lambda: (card.stream, out, out)
        for question in questions
    }
    return calls | {
        "cuStreamQuery of the captured stream": lambda: (card.stream,),
        "cuStreamGetCtx": lambda: (other, out),
        "cuStreamQuery": lambda: (other,),
        "cuStreamSynchronize": lambda: (other,),
        "cuStreamCreate": lambda: (out, 1),
        "cuStreamDestroy_v2": lambda: (cu.get("cuStreamCreate", 1),),
        "cuEventCreate": lambda: (out, 2),
        "cuEventQuery": lambda: (things.event(),),
        "cuEventSynchronize": lambda: (things.event(),),
        "cuEventSynchronize of an unrecorded event": lambda: (cu.get("cuEventCreate", 2),),
        "cuEventElapsedTime": lambda: (out, things.event(), things.event()),
        "cuEventRecord": lambda: (things.event(), other),
        "cuEventDestroy_v2": lambda: (things.event(),),
    }


def _context_calls(things):
    device, out = things.card.device, things.out
    return {
        "cuCtxGetDevice": lambda: (out,),
        "cuCtxGetLimit": lambda: (out, 0),
        "cuCtxSetLimit": lambda: (0, 1024),
        "cuCtxSynchronize": lambda: (),
        "cuDevicePrimaryCtxGetState": lambda: (device, out, out),
        "cuModuleLoadData": lambda: (out, PTX.encode()),
        "cuModuleGetFunction": lambda: (out, things.module(), b"spin"),
        "cuModuleUnload": lambda: (things.module(),),
        "cuGraphInstantiateWithFlags": lambda: (out, things.graph(), 0),
        "cuGraphUpload": lambda: (things.executable(), things.other),
        "cuGraphLaunch": lambda: (things.executable(), things.other),
        "cuGraphExecDestroy": lambda: (things.executable(),),
    }


def _memory_calls(things):
    cu, out, shape = things.cu, things.out, things.shape
    on_device = structs.CUmemLocation(structs.ON_DEVICE, 0)
    properties = byref(structs.CUmemAllocationProp(structs.PINNED, 0, on_device))
    return {
        "cuMemGetInfo_v2": lambda: (out, out),
        "cuMemAlloc_v2": lambda: (out, 512),
        "cuMemAllocPitch_v2": lambda: (out, out, 16, 16, 4),
        "cuMemAllocManaged": lambda: (out, 512, 1),
        "cuMemFree_v2": lambda: (things.plain(),),
        "cuMemGetAddressRange_v2": lambda: (out, out, things.plain()),
        "cuMemCreate": lambda: (out, 2 * MIB, properties, 0),
        "cuMemRelease": lambda: (create(cu, 2 * MIB),),
        "cuArray3DCreate_v2": lambda: (out, shape),
        "cuArrayDestroy": lambda: (cu.get("cuArray3DCreate_v2", shape),),
        "cuMipmappedArrayCreate": lambda: (out, shape, 1),
        "cuMipmappedArrayDestroy": lambda: (cu.get("cuMipmappedArrayCreate", shape, 1),),
        "cuMemHostAlloc": lambda: (out, 512, 0),
        "cuMemFreeHost": lambda: (cu.get("cuMemHostAlloc", 512, 0),),
        "cuMemHostRegister_v2": lambda: (things.host(), 1, 0),
        "cuMemHostUnregister": lambda: (things.host(registered=True),),
    }


def _pool_calls(things):
    device, out, pool, other = things.card.device, things.out, things.pool, things.other
    on_device = structs.CUmemLocation(structs.ON_DEVICE, 0)
    zero = byref(c_uint64())
    return {
        "cuMemAllocAsync": lambda: (out, 512, other),
        "cuMemFreeAsync": lambda: (things.pooled(), other),
        "cuMemFree_v2 of a pool's pointer": lambda: (things.pooled(),),
        "cuDeviceGetMemPool": lambda: (out, device),
        "cuDeviceGetDefaultMemPool": lambda: (out, device),
        "cuDeviceSetMemPool": lambda: (device, pool),
        "cuMemPoolCreate": lambda: (out, byref(structs.CUmemPoolProps(1, 0, on_device))),
        "cuMemPoolDestroy": lambda: (new_pool(things.cu),),
        "cuMemPoolGetAttribute": lambda: (pool, POOL_RESERVED, out),
        "cuMemPoolSetAttribute": lambda: (pool, POOL_THRESHOLD, zero),
        "cuMemPoolTrimTo": lambda: (pool, 0),
        "cuDeviceGetGraphMemAttribute": lambda: (device, GRAPH_RESERVED, out),
        "cuDeviceGraphMemTrim": lambda: (device,),
    }


def _call_in_mode(cu, mode, function, arguments):
    exchanged = byref(c_int(mode))
    cu.cuThreadExchangeStreamCaptureMode(exchanged)
    result = attempt(function, *arguments)
    cu.cuThreadExchangeStreamCaptureMode(exchanged)
    return result


def capture():
    card = Card()
    cu, things, calls = card.cu, Things(card), {}
    for family in (_stream_calls, _context_calls, _memory_calls, _pool_calls):
        calls |= family(things)
    # Every call beside a global capture, and one unsafe call in every pair of modes.
    cases = [*itertools.product(calls, [GLOBAL], (GLOBAL, RELAXED))]
    cases += itertools.product(["cuMemAlloc_v2"], MODES, MODES)
    with ThreadPoolExecutor(1, initializer=cu.cuCtxSetCurrent, initargs=(card.context,)) as thread:
        for (name, captured, mode), elsewhere in itertools.product(cases, (False, True)):
            card.stream = cu.get("cuStreamCreate", 1)
            call = (cu, mode, getattr(cu, name.split()[0]), calls[name]())
            cu.cuStreamBeginCapture_v2(card.stream, captured)
            result = (
                thread.submit(_call_in_mode, *call).result() if elsewhere else _call_in_mode(*call)
            )
            ended = attempt(cu.cuStreamEndCapture, card.stream, things.out)
            cu.cuStreamDestroy_v2(card.stream)
            who = f"{'another' if elsewhere else 'its own'} {MODES[mode]} thread"
            yield f"{name}: a {MODES[captured]} capture, {who}", [result, ended]
