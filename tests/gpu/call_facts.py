"""How the bare driver and NVML answer calls. Each function yields names and values."""

import ctypes
import itertools
import os
import re
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ctypes import byref, c_int, c_uint64, c_void_p

from hamipy import paths
from hamipy.probe.worker.driver import invoke, plain_dlsym
from hamipy.probe.worker.load import Load
from hamipy.probe.worker.preloads import symbol_at
from tests.gpu.card import MIB, Card, attempt
from tests.gpu.memory_facts import AS_DESCRIPTOR, create

VERSIONS = (2000, 3020, 4000, 7000, 10020, 11000, 11040, 12000, 12030, 12050, 12080, 13000)


def resolver():
    cu = Card().cu
    newest = cu.get("cuDriverGetVersion")

    def resolve(name, version, flags, entry="cuGetProcAddress_v2"):
        found, status = c_void_p(), c_int(-1)
        arguments = (name.encode(), byref(found), version, flags, byref(status))
        return invoke(cu.address(entry), *arguments), found.value or 0, status.value

    # Every name that our library knows, whether it hooks it or calls it.
    known = re.findall(rb"\bcu[A-Z][A-Za-z0-9]+", paths.library().read_bytes())
    versions = [version for version in VERSIONS if version < newest] + [newest]
    rows = itertools.product(sorted({name.decode() for name in known}), versions, (0, 2))
    answers = {row: address for row in rows if (address := resolve(*row)[1])}
    unexported = {
        name
        for (name, _, _), address in answers.items()
        if plain_dlsym(cu.library._handle, symbol_at(address)) != address
    }
    yield "some names resolve", len(answers) > 100
    yield "names whose pointer is not an export, after cuInit", sorted(unexported)
    edges = {
        "the empty name": ("", 0),
        "an unknown name": ("cuNothing", 12000),
        "a suffixed name": ("cuMemAlloc_v2", 12000),
        "too old a version": ("cuMemAllocAsync", 3020),
        "too new a version": ("cuMemAlloc", newest + 1000),
    }
    for entry, (edge, request) in itertools.product(("", "_v2"), edges.items()):
        code, address, status = resolve(*request, 0, f"cuGetProcAddress{entry}")
        yield f"cuGetProcAddress{entry}: {edge}", [code, bool(address), status]


def _start_nvml():
    import pynvml

    pynvml.nvmlInit()
    cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    handles = {pynvml.nvmlDeviceGetUUID(handle): handle for handle in cards}
    return pynvml, handles[os.environ["CUDA_VISIBLE_DEVICES"].split(",")[0]]


def nvml():
    pynvml, handle = _start_nvml()

    def listed():
        entries = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        return {entry.pid: (entry.usedGpuMemory or 0) / MIB for entry in entries}

    try:
        before, used = listed(), pynvml.nvmlDeviceGetMemoryInfo(handle).used
        with ThreadPoolExecutor(1) as thread:
            card, tid = thread.submit(lambda: (Card(), threading.get_native_id())).result()
            names = {os.getpid(): "the process", tid: "the thread"}
            new = sorted(listed().keys() - before.keys())
            yield "listed as", [names.get(pid, "another pid") for pid in new]
            used = pynvml.nvmlDeviceGetMemoryInfo(handle).used - used
            yield "a context, by the card's figure", used / MIB
            card.cu.cuCtxSetCurrent(card.context)
            yield from _own_figure(card, lambda: sum(listed().get(pid, 0) for pid in new))
    except pynvml.NVMLError as error:
        yield "NVML stopped with", str(error)


def _own_figure(card, figure):
    cu, size, start = card.cu, 64 * MIB, figure()
    yield "a context, by the process's figure", start
    cu.get("cuMemAlloc_v2", size)
    yield "64 MiB of linear memory adds", figure() - start
    start, managed = figure(), cu.get("cuMemAllocManaged", size, 1)
    cu.cuMemsetD32_v2(managed, 1, size // 4)
    attempt(cu.cuMemPrefetchAsync, managed, size, card.device, 0)
    cu.cuCtxSynchronize()
    yield "64 MiB of managed memory adds", figure() - start
    start = figure()
    descriptor = cu.get(
        "cuMemExportToShareableHandle", create(cu, size, AS_DESCRIPTOR), AS_DESCRIPTOR, 0
    )
    yield "64 MiB created and exported adds", figure() - start
    command = [sys.executable, "-m", "tests.gpu.child", "importer", str(descriptor)]
    done = subprocess.run(command, pass_fds=[descriptor], capture_output=True, text=True)
    yield "importing it adds, to all processes' figures", done.stdout.strip() or done.stderr[-300:]


def importer(descriptor):
    pynvml, handle = _start_nvml()

    def total():
        entries = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        return sum(entry.usedGpuMemory or 0 for entry in entries)

    cu, size = Card().cu, 64 * MIB
    before = total()
    imported = cu.get("cuMemImportFromShareableHandle", int(descriptor), AS_DESCRIPTOR)
    cu.cuMemMap(cu.get("cuMemAddressReserve", size, 0, 0, 0), size, 0, imported, 0)
    print((total() - before) // MIB)


def samples():
    pynvml, handle = _start_nvml()
    try:
        yield from _samples(pynvml, handle, Card())
    except pynvml.NVMLError as error:
        yield "NVML stopped with", str(error)


def _samples(pynvml, handle, card):
    command = [sys.executable, "-m", "tests.gpu.child", "hog"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as rival:
        try:
            rival.stdout.readline()
            load, since, samples = Load(card.cu, card.device), int(time.time() * 1e6), set()
            for _ in range(5):
                load.run(20_000_000, 0, 0.1)
                with suppress(pynvml.NVMLError_NotFound):
                    found = pynvml.nvmlDeviceGetProcessUtilization(handle, since)
                    samples |= {(sample.timeStamp, sample.pid) for sample in found if sample.pid}
        finally:
            rival.kill()
    moments = sorted({moment for moment, _ in samples})
    gaps = [later - earlier for earlier, later in itertools.pairwise(moments)]
    yield "two tenants: pids in the samples", len({pid for _, pid in samples})
    yield "two tenants: least ms between samples", round(min(gaps, default=0) / 1000)


def cudart(library):
    """Run under trace.c. Marks each step on standard error, among the calls that it causes."""
    runtime, properties = ctypes.CDLL(library), ctypes.create_string_buffer(4096)
    describe = getattr(runtime, "cudaGetDeviceProperties_v2", runtime.cudaGetDeviceProperties)
    steps = {
        "properties": lambda: describe(properties, 0),
        "first use": lambda: runtime.cudaFree(None),
        "reset": runtime.cudaDeviceReset,
        "use again": lambda: runtime.cudaFree(None),
    }
    for step, call in steps.items():
        print(f"trace: -- {step}", file=sys.stderr, flush=True)
        yield step, call()
    # After the name, the UUID, the LUID and its mask.
    yield "totalGlobalMem", int.from_bytes(properties.raw[288:296], sys.byteorder) // MIB


def turn():
    """Beside a hog, a tiny kernel waits out the hog's whole turn each time."""
    card = Card()
    load = Load(card.cu, card.device)
    launch, periods = load.launcher(1000), []
    for _ in range(200):
        began = time.perf_counter()
        # Or the launch might come within this process's own turn. A sleep would be too coarse.
        while time.perf_counter() < began + 0.0001:
            pass
        launch()
        card.cu.cuStreamSynchronize(load.stream)
        periods.append(round((time.perf_counter() - began) * 1e6))
    yield "median_us", statistics.median(periods)
    yield "deciles_us", statistics.quantiles(periods, n=10)


def costs(library):
    card = Card()
    cu = card.cu
    load = Load(cu, card.device)
    names = ("cuCtxSetCurrent", "cuLaunchKernel", "cuStreamSynchronize", "cuStreamQuery")
    values = [cu.address(name) for name in (*names, "cuEventRecord", "cuEventQuery")]
    values += [card.context, load.kernel, load.stream, load.events[0]]
    measure, found = ctypes.CDLL(library).measure, (ctypes.c_double * 2)()
    for number, name in enumerate(("nothing", "cuStreamQuery", "cuEventRecord", "cuEventQuery")):
        if code := measure((c_uint64 * len(values))(*values), number, found):
            raise RuntimeError(f"a launch returned {code}")
        yield f"beside {name}", {"launch_ns": round(found[0]), "call_ns": round(found[1])}
