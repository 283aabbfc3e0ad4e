"""While one thread's real call is blocked for good, the other threads go on."""

import re

import pytest

from hamipy import paths
from tests.support import INT, MIB, U32, U64, copies, cuda, wait_for
from tests.support.cuda import PTX, RELAXED, packed
from tests.support.drivers import drivers_in_front, hooked, unmodelled

SIZE, FOR_GOOD = 4 * MIB, 600
SHAPE, NO_OPTIONS = (1, 1, 1, 1, 1, 1, 0), (None, None, 0, None, None, 0)
PINNED, UPLOAD, ALLOCATION_NODE, STACK = 1, 2, 10, 0
# What the simulator does not model, a stub answers after a call that can be blocked.
STUBBED = hooked() & unmodelled()
STUBS = {
    "cu": ("cuDriverGetVersion", "&(int){0}"),
    "nv": ("nvmlSystemGetCudaDriverVersion", "&(int){0}"),
}


def stubs(prefix):
    call = "SIM({})({})".format(*STUBS[prefix])
    names = sorted(name for name in STUBBED if name.startswith(prefix))
    return "".join(f"int {name}(void) {{ return {call}; }}\n" for name in names)


def file(w):
    (path := w.pod.lab.new_path("code")).write_text(PTX)
    return path


def stream(w):
    """One that the meter watches."""
    cuda.launch(w, cuda.load_kernel(w), made := cuda.new_stream(w))
    return made


def idle_stream(w):
    w.cuStreamSynchronize(made := stream(w))
    return made


def capturing(w):
    w.cuStreamBeginCapture_v2(made := stream(w), RELAXED)
    return made


def event(w):
    w.cuEventRecord(made := w.cuEventCreate(U64, 0), stream(w))
    return made


def pool(w):
    made = w.cuMemPoolCreate(U64, cuda.pool_properties())
    w.cuMemFreeAsync(w.cuMemAllocFromPoolAsync(U64, SIZE, made, 0), 0)
    return made


def mapped(w):
    return cuda.map_handle(w, cuda.create(w, SIZE), SIZE)


def library(w):
    return w.cuLibraryLoadData(U64, PTX, *NO_OPTIONS)


def context(w):
    made = w.cuCtxCreate_v2(U64, 0, 0)
    stream(w)
    return made


def resources(w):
    return w.cuDevResourceGenerateDesc(U64, w.cuDeviceGetDevResource(0, U64 * 64, 1), 1)


def graph(w):
    return w.cuGraphCreate(U64, 0)


def node(w, *edges, form="i12x88s4Q120x", kind=(ALLOCATION_NODE,)):
    parameters = packed(form, *kind, bytes(cuda.pool_properties()), 0, 0, SIZE, 0)
    return U64, graph(w), None, *edges, 0, parameters


def device(*arguments):
    return lambda w: (cuda.nvml_device(w), *arguments)


def versioned(form, *fields):
    """A structure of 24 bytes that begins with its version and ends with a list's address."""
    return lambda w: device(packed(form, 1 << 24 | 24, *fields, w.keep((U64 * 64)())))(w)


def forms(name, *suffixes):
    return " ".join(name + suffix for suffix in ("", *suffixes))


def queued(name):
    def row(w):
        made = stream(w)
        return copies.row_of(copies.work_rows(w, made) | copies.idle_rows(w, made), name)

    return row


def sibling(hook):
    return re.sub("_pt(sz|ds)$", "", hook)


# Valid arguments for each hook, given a thread with a context. A twin has its sibling's row.
CUDA_ROWS = {
    "cuInit": lambda w: (0,),
    forms("cuGetProcAddress", "_v2"): lambda w: ("cuMemAlloc", U64, 12000, 0, None),
    forms("cuMemGetInfo", "_v2"): lambda w: (U64, U64),
    forms("cuDeviceTotalMem", "_v2"): lambda w: (U64, 0),
    forms("cuMemAlloc", "_v2"): lambda w: (U64, SIZE),
    forms("cuMemAllocPitch", "_v2"): lambda w: (U64, U64, 4096, 1024, 4),
    "cuMemAllocManaged": lambda w: (U64, SIZE, 1),
    "cuMemFree": lambda w: (w.cuMemAlloc(U32, SIZE),),
    "cuMemFree_v2": lambda w: (cuda.allocate(w, SIZE),),
    "cuMemFreeAsync": lambda w: (w.cuMemAllocAsync(U64, SIZE, 0), 0),
    "cuArrayCreate": lambda w: (U64, packed("4I", 1024, 1024, cuda.FLOAT, 1)),
    "cuArrayCreate_v2": lambda w: (U64, packed("2Q2I", 1024, 1024, cuda.FLOAT, 1)),
    "cuArray3DCreate": lambda w: (U64, packed("6I", 1024, 1024, 0, cuda.FLOAT, 1, 0)),
    "cuArray3DCreate_v2": lambda w: (U64, cuda.array_shape(1024, 1024)),
    "cuMipmappedArrayCreate": lambda w: (U64, cuda.array_shape(1024, 1024), 2),
    "cuArrayDestroy": lambda w: (w.cuArray3DCreate_v2(U64, cuda.array_shape(1024, 1024)),),
    "cuMipmappedArrayDestroy": lambda w: (
        w.cuMipmappedArrayCreate(U64, cuda.array_shape(1024, 1024), 2),
    ),
    "cuMemCreate": lambda w: (U64, SIZE, cuda.allocation_properties(), 0),
    "cuMemRelease": lambda w: (cuda.create(w, SIZE),),
    "cuMemMap": lambda w: (
        *(w.cuMemAddressReserve(U64, SIZE, 0, 0, 0), SIZE, 0),
        *(cuda.create(w, SIZE), 0),
    ),
    "cuMemUnmap": lambda w: (mapped(w), SIZE),
    "cuMemRetainAllocationHandle": lambda w: (U64, mapped(w)),
    "cuMemAllocAsync": lambda w: (U64, SIZE, 0),
    "cuMemAllocFromPoolAsync": lambda w: (U64, SIZE, cuda.default_pool(w), 0),
    "cuMemPoolCreate": lambda w: (U64, cuda.pool_properties()),
    "cuMemPoolDestroy": lambda w: (pool(w),),
    "cuMemPoolTrimTo": lambda w: (cuda.default_pool(w), 0),
    "cuDeviceGetDefaultMemPool cuDeviceGetMemPool": lambda w: (U64, 0),
    "cuMemGetDefaultMemPool cuMemGetMemPool": lambda w: (U64, packed("2i", cuda.DEVICE, 0), PINNED),
    "cuGraphAddMemAllocNode": lambda w: node(w, form="88s4Q", kind=()),
    "cuGraphAddNode": node,
    "cuGraphAddNode_v2 cuGraphAddNode_v3": lambda w: node(w, None),
    "cuGraphInstantiateWithParams": lambda w: (
        *(U64, cuda.allocating_graph(w, SIZE)[0]),
        packed("3Qi4x", UPLOAD, stream(w), 0, 0),
    ),
    "cuGraphUpload cuGraphLaunch": lambda w: (cuda.scratch_graph(w, SIZE), 0),
    "cuDeviceGraphMemTrim": lambda w: (0,),
    "cuDevicePrimaryCtxRetain": lambda w: (U64, 0),
    forms("cuDevicePrimaryCtxRelease", "_v2"): lambda w: (0,),
    forms("cuDevicePrimaryCtxReset", "_v2"): lambda w: (0,),
    forms("cuCtxCreate", "_v2"): lambda w: (U64, 0, 0),
    "cuCtxCreate_v3": lambda w: (U64, None, 0, 0, 0),
    "cuCtxCreate_v4": lambda w: (U64, None, 0, 0),
    "cuCtxDestroy cuCtxDestroy_v2 cuCtxDetach": lambda w: (context(w),),
    "cuCtxAttach": lambda w: context(w) and (U64, 0),
    "cuGreenCtxCreate": lambda w: (U64, resources(w), 0, 1),
    "cuGreenCtxDestroy": lambda w: (cuda.green_context(w),),
    "cuCtxSetLimit": lambda w: (STACK, 2048),
    "cuModuleLoad": lambda w: (U64, file(w)),
    "cuModuleLoadData cuModuleLoadFatBinary": lambda w: (U64, PTX),
    "cuModuleLoadDataEx": lambda w: (U64, PTX, 0, None, None),
    "cuModuleUnload": lambda w: (w.cuModuleLoadData(U64, PTX),),
    "cuModuleGetFunction": lambda w: (U64, w.cuModuleLoadData(U64, PTX), "work"),
    "cuLibraryLoadData": lambda w: (U64, PTX, *NO_OPTIONS),
    "cuLibraryLoadFromFile": lambda w: (U64, file(w), *NO_OPTIONS),
    "cuLibraryUnload": lambda w: (library(w),),
    "cuLibraryGetModule": lambda w: (U64, library(w)),
    "cuLibraryGetGlobal": lambda w: (
        *(U64, U64, w.cuLibraryLoadData(U64, f"{PTX} .global .b8 table[8];", *NO_OPTIONS)),
        "table",
    ),
    "cuKernelGetFunction": lambda w: (U64, w.cuLibraryGetKernel(U64, library(w), "work")),
    "cuLaunchKernel cuLaunchCooperativeKernel": lambda w: (cuda.load_kernel(w), *SHAPE, 0, None),
    "cuLaunchKernelEx": lambda w: (packed("7I28x", *SHAPE), cuda.load_kernel(w), None, None),
    "cuLaunchCooperativeKernelMultiDevice": lambda w: (
        packed("Q7I2Q", cuda.load_kernel(w), *SHAPE, stream(w), 0),
        *(1, 0),
    ),
    "cuLaunch cuLaunchGrid cuLaunchGridAsync": lambda w: (cuda.load_kernel(w), 1, 1, 0),
    "cuStreamDestroy cuStreamDestroy_v2 cuStreamSynchronize": lambda w: (stream(w),),
    forms("cuStreamBeginCapture", "_v2"): lambda w: (stream(w), RELAXED),
    "cuStreamBeginCaptureToGraph": lambda w: (stream(w), graph(w), None, None, 0, RELAXED),
    "cuStreamBeginRecaptureToGraph": lambda w: (stream(w), RELAXED, graph(w), None, None),
    "cuStreamBeginCaptureToCig": lambda w: (stream(w), U64 * 8),
    "cuStreamEndCapture cuStreamEndCaptureToCig": lambda w: (capturing(w), U64),
    "cuEventRecord cuEventRecordWithFlags": lambda w: (event(w), stream(w), 0),
    "cuStreamQuery": lambda w: (idle_stream(w),),
    "cuEventSynchronize": lambda w: (event(w),),
    forms("cuCtxSynchronize", "_v2"): lambda w: (w.context,),
    **{
        name: queued(name)
        for name in map(sibling, hooked())
        if copies.WORK.match(name) or copies.IDLE.match(name)
    },
}
NVML_ROWS = {
    "MemoryInfo": device(U64 * 3),
    "MemoryInfo_v2": device((U64 * 5)(2 << 24 | 40)),
    "UtilizationRates": device(U32 * 2),
    "Samples": device(1, 0, INT, U32(1), U64 * 2),
    "EncoderUtilization DecoderUtilization": device(U32, U32),
    "AccountingPids": device(U32(8), U32 * 8),
    **{
        forms(f"{kind}RunningProcesses", "_v2", "_v3"): device(U32(8), U64 * 32)
        for kind in ("Compute", "Graphics", "MPSCompute")
    },
    "RunningProcessDetailList": versioned("3I4xQ", 0, 4),
    "ProcessUtilization": device(U64 * 32, U32(8), 0),
    "ProcessesUtilizationInfo": versioned("2I2Q", 4, 0),
}
ROWS = {
    prefix + name: row
    for prefix, rows in (("", CUDA_ROWS), ("nvmlDeviceGet", NVML_ROWS))
    for names, row in rows.items()
    for name in names.split()
}
# These hooks first make an array with no memory, to learn its size.
SECOND_CALLS = ("cuArray3DCreate", "cuArray3DCreate_v2", "cuMipmappedArrayCreate")
NO_SAMPLES = 6


def real_call(hook):
    """Lists of processes come from the cache file, so their hooks ask NVML only for the card."""
    if "Process" in hook or hook.endswith("Pids"):
        return "nvmlDeviceGetUUID"
    if hook == "nvmlDeviceGetSamples":
        return "nvmlDeviceGetUtilizationRates"
    return STUBS[hook[:2]][0] if hook in STUBBED else hook


def prepare(lab, hook):
    """A new process's thread, and its call. Start-up is blocked the first time round."""
    search = drivers_in_front(stubs("cu"), stubs("nv")) if hook in STUBBED else paths.sim_dir()
    worker = lab.pod("2g", cores=90, LD_LIBRARY_PATH=search).process(legacy_abi_works=True)
    if hook == "cuDevicePrimaryCtxRetain":
        worker.cuInit(0)
    elif hook != "cuInit":
        worker.use_device()
    arguments = ROWS[sibling(hook)](worker)
    return worker, [worker.address(hook), *(a() if isinstance(a, type) else a for a in arguments)]


def test_every_hook_has_a_row():
    assert ROWS.keys() == set(map(sibling, hooked()))


@pytest.mark.parametrize("hook", sorted(hooked()))
def test_other_threads_go_on(lab, hook):
    control, call = prepare(lab, hook)
    assert control.call(*call) == (NO_SAMPLES if "Process" in hook and "Util" in hook else 0)

    blocked, call = prepare(lab, hook)
    other = blocked.thread()
    skipped = int(hook in SECOND_CALLS)
    late = hook == "cuInit"  # or the driver's own lock would hold the others up
    options = {"late": late, "after": skipped, "times": 1, "pid": blocked.pid}
    rule = lab.sim.delay(real_call(hook), FOR_GOOD, **options)
    blocked.send(*call)
    wait_for(lambda: rule.hits, 1)
    cuda.do_some_of_everything(other.use_device())
    assert not blocked.finished()


def test_other_threads_go_on_while_the_watcher_and_a_view_wait_for_nvmls_list(lab):
    blocked = lab.pod("2g", cores=90).worker()
    other = blocked.thread().use_device()
    rule = lab.sim.delay("nvmlDeviceGetComputeRunningProcesses", FOR_GOOD, times=2)
    blocked.send("cuMemGetInfo_v2", U64(), U64())
    wait_for(lambda: rule.hits, 2)
    cuda.do_some_of_everything(other)
    assert not blocked.finished()
