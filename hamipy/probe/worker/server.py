"""Answers the parent's requests, one line of JSON each, on a socket of its own."""

from __future__ import annotations

import ctypes
import json
import time
from contextlib import suppress
from ctypes import byref, c_size_t
from typing import Any

from hamipy.probe.worker.driver import CudaError, Driver, Lacking
from hamipy.probe.worker.load import BATCH_NS, Load
from hamipy.probe.worker.paths import PAGE, BadMemory, Block, Paths
from hamipy.probe.worker.preloads import list_preloads
from hamipy.probe.worker.truth import true_memory
from hamipy.probe.worker.witness import computes

_PR_SET_PDEATHSIG, _SIGKILL = 1, 9


class Session:
    """Each public method is a request."""

    cu: Driver
    device: int
    paths: Paths
    buffer: tuple[int, int]

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.loads: dict[bool, Load] = {}

    def preloads(self) -> list[dict[str, Any]]:
        return list_preloads()

    def true_memory(self, uuid: str) -> dict[str, int] | None:
        return true_memory(uuid)

    def driver(self, route: str = "resolver") -> int:
        """Load the driver, and give its CUDA version."""
        try:
            self.cu = Driver(route)
        except OSError as error:
            raise Lacking(str(error)) from error
        return Driver("bare").get("cuDriverGetVersion")

    def devices(self) -> list[dict[str, str]]:
        self.cu.cuInit(0)
        found = []
        for ordinal in range(self.cu.get("cuDeviceGetCount")):
            device = self.cu.get("cuDeviceGet", ordinal)
            uuid, name = ctypes.create_string_buffer(16), ctypes.create_string_buffer(256)
            self.cu.cuDeviceGetUuid_v2(uuid, device)
            self.cu.cuDeviceGetName(name, len(name) - 1, device)
            found.append({"uuid": uuid.raw.hex(), "name": name.value.decode(errors="replace")})
        return found

    def start(self, ordinal: int, route: str = "resolver") -> None:
        self.driver(route)
        self.cu.cuInit(0)
        self.device = self.cu.get("cuDeviceGet", ordinal)
        self.paths = Paths(self.cu, self.device)

    def open_context(self) -> None:
        self.cu.cuCtxSetCurrent(self.cu.get("cuDevicePrimaryCtxRetain", self.device))

    def close_context(self) -> None:
        self.cu.cuDevicePrimaryCtxRelease_v2(self.device)

    def reset_context(self) -> None:
        """The blocks are left to the end of the process, since their stream goes too."""
        self.blocks.clear()
        self.cu.cuDevicePrimaryCtxReset_v2(self.device)

    def computes(self) -> bool:
        """Past the enforcer, which might hold the launch back."""
        return computes(Driver("bare"))

    def add_context(self) -> None:
        self.cu.get("cuCtxCreate_v3", None, 0, 0, self.device)
        self.cu.get("cuCtxPopCurrent_v2")

    def take(self, path: str, size: int, at: float = 0) -> dict[str, Any]:
        """Ask for `size` bytes, at the moment `at` if given. Gives what came, and any refusal."""
        before = len(self.blocks)
        while time.monotonic() < at:
            pass
        refusal = {"code": 0, "call": ""}
        try:
            for _ in range(size // PAGE if path == "odd" else 1):
                self.blocks.append(self.paths.take(path, size))
        except CudaError as error:
            refusal = {"code": error.code, "call": error.call}
        return {"size": sum(block.size for block in self.blocks[before:]), **refusal}

    def verify(self) -> None:
        for block in self.blocks:
            block.verify()

    def free(self, count: int | None = None) -> None:
        """Give back the oldest `count` blocks, or all."""
        for _ in self.blocks[:count]:
            self.blocks.pop(0).undo.close()

    def free_newest(self) -> None:
        self.blocks.pop().undo.close()

    def cuda_view(self, bare: bool = False) -> dict[str, int]:
        cu, total = Driver("bare") if bare else self.cu, c_size_t()
        free = cu.get("cuMemGetInfo_v2", byref(total))
        device_total = cu.get("cuDeviceTotalMem_v2", self.device)
        return {"free": free, "total": total.value, "device_total": device_total}

    def nvml_view(self, uuid: str) -> dict[str, dict[str, int]]:
        import pynvml

        try:
            pynvml.nvmlInit()
            card = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            views = {
                "v1": pynvml.nvmlDeviceGetMemoryInfo(card),
                "v2": pynvml.nvmlDeviceGetMemoryInfo(card, pynvml.nvmlMemory_v2),
            }
        except pynvml.NVMLError as error:
            raise Lacking(f"NVML gives no memory figures: {error}") from error
        return {name: {"total": view.total, "free": view.free} for name, view in views.items()}

    def work(
        self, kernel_ns: int, graph: int, seconds: float, bare: bool = False, processes: int = 1
    ) -> list[tuple[float, float]]:
        """`processes` that do this together keep as much work queued as one does alone."""
        load = self._load(bare)
        return load.repeat(*load.kernels(kernel_ns, graph), seconds, BATCH_NS // processes)

    def work_in_streams(
        self, kernel_ns: int, seconds: float, bare: bool = False
    ) -> list[tuple[float, float]]:
        load = self._load(bare)
        return load.repeat(load.streamer(kernel_ns), kernel_ns, seconds)

    def time_copies(self, size: int) -> int:
        """Take a buffer for `copy`, and give the nanoseconds that a memset and a copy take."""
        self.buffer = self.cu.get("cuMemAlloc_v2", size), size
        load = self._load(bare=True)
        return load.duration(load.copier(*self.buffer))

    def copy(self, each: int, seconds: float, bare: bool = False) -> list[tuple[float, float]]:
        load = self._load(bare)
        return load.repeat(load.copier(*self.buffer), each, seconds)

    def _load(self, bare: bool) -> Load:
        # A bare load has a stream of its own, or the enforcer would bill it to the next check.
        if bare not in self.loads:
            self.loads[bare] = Load(Driver("bare") if bare else self.cu, self.device)
        return self.loads[bare]


def _answer(session: Session, request: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"value": getattr(session, request.pop("do"))(**request)}
    except CudaError as error:
        return {"error": "cuda", "call": error.call, "code": error.code}
    except Lacking as error:
        return {"error": "lacking", "text": str(error)}
    except BadMemory as error:
        return {"error": "memory", "text": str(error)}
    except Exception as error:  # the probe's own fault must not pass for the enforcer's crash
        return {"error": "internal", "text": f"{type(error).__name__}: {error}"}


def serve(descriptor: int) -> None:
    # Even a worker that hangs in the enforcer gives its memory back if the parent is killed.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(_SIGKILL))
    session = Session()
    with (
        suppress(ConnectionError),
        open(descriptor, "rb", closefd=False) as requests,
        open(descriptor, "wb", closefd=False) as replies,
    ):
        for line in requests:
            replies.write(json.dumps(_answer(session, json.loads(line))).encode() + b"\n")
            replies.flush()
    with suppress(CudaError):
        session.free()
