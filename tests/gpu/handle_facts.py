"""The bare driver's handles: their reuse, the primary context's, and those of the 32-bit ABI."""

import struct
from ctypes import byref, c_uint64

from hamipy.probe.worker import structs
from tests.gpu.card import MIB, Card, attempt
from tests.gpu.memory_facts import create, new_pool


def _comes_back(make, destroy, tries=400):
    """Most handles are heap addresses. In libcuda 535, as few as 1 context in 10 reuses one."""
    seen = set()
    for _ in range(tries):
        handle = make()
        destroy(handle)
        if handle in seen:
            return True
        seen.add(handle)
    return False


def handles():
    card = Card()
    cu = card.cu
    kinds = {
        "stream": (lambda: cu.get("cuStreamCreate", 1), cu.cuStreamDestroy_v2),
        "event": (lambda: cu.get("cuEventCreate", 2), cu.cuEventDestroy_v2),
        "pool": (lambda: new_pool(cu), cu.cuMemPoolDestroy),
        "VMM allocation": (lambda: create(cu, 2 * MIB), cu.cuMemRelease),
        "context": (lambda: cu.get("cuCtxCreate_v2", 0, card.device), cu.cuCtxDestroy_v2),
    }
    for kind, (make, destroy) in kinds.items():
        yield f"a destroyed {kind}'s handle comes back", _comes_back(make, destroy)


def primary():
    card = Card()
    cu, before = card.cu, card.context

    def active():
        flag = c_uint64()
        cu.cuDevicePrimaryCtxGetState(card.device, byref(c_uint64()), byref(flag))
        return bool(flag.value)

    uses = {
        "cuMemGetInfo": lambda: cu.cuMemGetInfo_v2(byref(c_uint64()), byref(c_uint64())),
        "cuMemAlloc": lambda: cu.cuMemAlloc_v2(byref(c_uint64()), MIB),
        "cuStreamCreate": lambda: cu.cuStreamCreate(byref(c_uint64()), 1),
        "cuCtxGetDevice": lambda: cu.cuCtxGetDevice(byref(c_uint64())),
        "cuCtxSetCurrent": lambda: cu.cuCtxSetCurrent(before),
        "cuCtxPushCurrent": lambda: cu.cuCtxPushCurrent_v2(before),
        "cuCtxSynchronize": cu.cuCtxSynchronize,
    }
    cu.cuDevicePrimaryCtxReset_v2(card.device)
    for name, use in uses.items():
        yield f"after a reset, {name}", {"result": attempt(use), "active": active()}
    card.retain()
    yield "it keeps its handle over a reset", card.context == before
    for release in ("first", "second"):
        cu.cuDevicePrimaryCtxRelease_v2(card.device)
        yield f"retained on each side of a reset, active after the {release} release", active()
    card.retain()
    yield "it keeps its handle over its last release", card.context == before


def legacy():
    card = Card()
    cu, out = card.cu, byref(c_uint64())
    flat = struct.pack("4I", 16, 16, structs.FLOAT, 1)
    solid = struct.pack("6I", 16, 16, 16, structs.FLOAT, 1, 0)
    calls = {
        "cuMemAlloc": (out, MIB),
        "cuMemAllocPitch": (out, out, 16, 16, 4),
        "cuMemFree": (0,),
        "cuMemGetInfo": (out, out),
        "cuDeviceTotalMem": (out, card.device),
        "cuMemAllocHost": (out, MIB),
        "cuArrayCreate": (out, flat),
        "cuArray3DCreate": (out, solid),
    }
    for name, arguments in calls.items():
        yield f"{name} in the primary context", attempt(getattr(cu, name), *arguments)

    def in_an_old_context():
        cu.get("cuCtxCreate", 0, card.device)
        cu.cuMemAlloc(*calls["cuMemAlloc"])

    yield "cuMemAlloc in a context from the first cuCtxCreate", attempt(in_an_old_context)
