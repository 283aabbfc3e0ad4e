"""A stream capture goes under the library as it does on the bare driver."""

import re

import pytest

from hamipy.slice import park
from tests.mock.capture_scene import Scene
from tests.nvmock.build import cuda_folder
from tests.support import INT, MIB, ROOT, U64, DriverError, compile_c
from tests.support.cuda import (
    GLOBAL,
    OUT_OF_MEMORY,
    RELAXED,
    THREAD_LOCAL,
    allocate,
    create,
    green_context,
    instantiate,
    new_stream,
    scratch_graph,
)
from tests.support.parking import ON, assert_intact, notebook
from tests.support.tools import exports

PATHS = ("kernel", "api")
STEPS = [name for name in vars(Scene) if not name.startswith("_")]
# The capture's mode, whether another thread makes the calls, and that thread's own mode.
WAYS = {
    "global": (GLOBAL, False, GLOBAL),
    "global, relaxed caller": (GLOBAL, False, RELAXED),
    "global, another thread": (GLOBAL, True, GLOBAL),
    "thread-local": (THREAD_LOCAL, False, GLOBAL),
    "thread-local, another thread": (THREAD_LOCAL, True, GLOBAL),
    "relaxed": (RELAXED, False, GLOBAL),
}
# The library's own calls that no step brings about are made by hand, with these arguments. It
# makes the first kind in the program's mode, and the second kind with the thread relaxed.
QUESTIONS = {
    "cuCtxFromGreenCtx": lambda cu: (U64, green_context(cu)),
    "cuCtxSetCurrent": lambda cu: (cu.context,),
    "cuDevicePrimaryCtxGetState": lambda cu: (0, INT, INT),
    "cuDeviceTotalMem_v2": lambda cu: (U64, 0),
}
RELAXED_CALLS = {
    "cuCtxDestroy_v2": lambda cu: (cu.cuCtxCreate_v2(U64, 0, 0),),
    "cuCtxSetLimit": lambda cu: (0, 1024),
    "cuDevicePrimaryCtxRelease_v2": lambda cu: (cu.use_device(1).device,),
    "cuDevicePrimaryCtxReset_v2": lambda cu: (cu.use_device(1).device,),
    "cuGraphExecDestroy": lambda cu: (scratch_graph(cu, MIB),),
    "cuGreenCtxDestroy": lambda cu: (green_context(cu),),
    "cuMemAlloc_v2": lambda cu: (U64, MIB),
    "cuMemFree_v2": lambda cu: (allocate(cu, 4 * MIB),),
    "cuMemRelease": lambda cu: (create(cu, 2 * MIB),),
}
# test_parking_leaves_an_open_capture_whole brings these about.
PARKING = {f"cuCheckpointProcess{step}" for step in ("Lock", "Checkpoint", "Restore", "Unlock")}
NEVER_IN_A_CAPTURE = {
    # These are made in cuInit, before any stream exists.
    *("cuDeviceGetAttribute", "cuDeviceGetCount", "cuDeviceGetUuid", "cuDeviceGetUuid_v2"),
    "cuMemGetAllocationGranularity",
    # These only pass on the program's own request.
    *("cuInit", "cuGetProcAddress"),
}


def attempt(step):
    try:
        next(step, None)
    except DriverError as error:
        return str(error).split()[0] + " failed"
    return "ok"


def play(pod, way, inside=lambda worker, is_open: None):
    """{(step, whether memory is short): (its result, the capture's result, the graph's nodes)}"""
    mode, elsewhere, callers_mode = WAYS[way]
    capturer, neighbour, results = pod.worker(), pod.worker(), {}
    caller = capturer.thread() if elsewhere else capturer
    for full in (False, True):
        scene = Scene(caller, neighbour)
        for name in STEPS:
            scene.captured = capturer.cuStreamCreate(U64, 0)
            caller.cuMemPoolTrimTo(scene.pool, 0)
            caller.cuDeviceGraphMemTrim(0)
            next(step := getattr(scene, name)())
            ballast = full and allocate(caller, caller.cuMemGetInfo_v2(U64, U64)[0] - 16 * MIB)
            capturer.cuStreamBeginCapture_v2(scene.captured, mode)
            inside(capturer, True)
            caller.cuThreadExchangeStreamCaptureMode(INT(callers_mode))
            result = attempt(step)
            caller.cuThreadExchangeStreamCaptureMode(left := INT(GLOBAL))
            assert left.value == callers_mode, f"{name} changed the thread's mode"
            inside(capturer, False)
            ended = capturer.call("cuStreamEndCapture", scene.captured, graph := U64())
            nodes = None if ended else capturer.cuGraphGetNodes(graph.value, None, U64)
            results[name, full] = result, ended, nodes
            next(step, None)
            caller.cuCtxSetCurrent(caller.context)
            caller.cuCtxSynchronize()
            if ballast:
                caller.cuMemFree_v2(ballast)
    capturer.kill()
    neighbour.kill()
    return results


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("path", PATHS)
def test_whatever_a_program_does_meanwhile(mock, driver, way, path):
    mock.machine(cards=2)
    bare = play(mock.bare(), way)
    ours = play(mock.pod("2000m", cores=30, HAMIPY_MEMORY_PATH=path), way)
    assert bare["captured_allocations", True] == ("ok", 0, 4)
    assert bare["physical_memory", True] == ("cuMemCreate failed", 0, 0)
    whole = {step: outcome for step, outcome in bare.items() if outcome[1] == 0}
    assert {step: ours[step] for step in whole} == whole
    # A call that breaks the capture fails here too, though perhaps first for want of memory.
    assert {step: ours[step][0] for step in bare} == {step: bare[step][0] for step in bare}


def counting_driver(real):
    """A libcuda.so.1 that passes each call on, and counts those made while `counting` is set."""
    names = sorted(name for name in exports(real) if name.startswith("cu"))
    source = r"""
        #include <dlfcn.h>
        int counting;
        static void *find(const char *name) {
            void *(*libc_dlsym)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
            return libc_dlsym(dlopen(REAL, RTLD_NOW), name);
        }
        #define PASS(name) long count_##name; \
            int name(long a, long b, long c, long d, long e, long f, long g, long h, long i, \
                     long j, long k) { \
                static __typeof__(name) *next; \
                __atomic_add_fetch(&count_##name, counting, __ATOMIC_RELAXED); \
                return (next ? next : (next = find(#name)))(a, b, c, d, e, f, g, h, i, j, k); \
            }
    """ + "\n".join(f"PASS({name})" for name in names)
    return compile_c(source, f'-DREAL="{real}"', name="libcuda.so.1")


def test_no_call_that_the_library_makes_on_its_own_goes_unchecked(mock):
    """So a new call of the library's needs a step in the scene, or a line in a table above."""
    source = "".join(path.read_text() for path in (ROOT / "csrc/shim").rglob("*.[ch]"))
    own = set(re.findall(r"\b(?:CUDA|DESTROY)\((cu\w+)", source))
    spy = counting_driver(cuda_folder("595") / "libcuda.so.1")
    folders = f"{spy.parent}:{mock.machine(cards=2).env['LD_LIBRARY_PATH']}"

    def count_calls(pod):
        counts = {}

        def inside(worker, is_open):
            library = worker.dlopen("libcuda.so.1")
            worker.call("memcpy", worker.dlsym(library, "counting"), INT(is_open), 4)
            for name in own & exports(spy).keys():
                counts[name] = worker.peek(worker.dlsym(library, f"count_{name}"))

        play(pod, "relaxed", inside)
        return counts

    bare = count_calls(mock.bare(LD_LIBRARY_PATH=folders))
    missed = set(own)
    for path in PATHS:
        pod = mock.pod("2000m", cores=30, LD_LIBRARY_PATH=folders, HAMIPY_MEMORY_PATH=path)
        ours = count_calls(pod)
        missed -= {name for name in ours if ours[name] > bare[name]}
    assert missed - {*QUESTIONS, *RELAXED_CALLS, *PARKING, *NEVER_IN_A_CAPTURE} == set()


@pytest.mark.parametrize("mode", [GLOBAL, THREAD_LOCAL, RELAXED])
def test_its_other_calls_leave_a_capture_whole(mock, driver, mode):
    mock.machine(cards=2)
    cu = mock.bare().worker()
    for name, prepare in (QUESTIONS | RELAXED_CALLS).items():
        if not cu.dlsym(cu.dlopen("libcuda.so.1"), name):
            assert ("GreenCtx" in name, driver) == (True, "535")
            continue
        arguments = prepare(cu)
        stream = cu.use_device(0).cuStreamCreate(U64, 0)
        cu.cuStreamBeginCapture_v2(stream, mode)
        cu.cuThreadExchangeStreamCaptureMode(INT(RELAXED if name in RELAXED_CALLS else GLOBAL))
        getattr(cu, name)(*arguments)
        cu.cuThreadExchangeStreamCaptureMode(INT(GLOBAL))
        assert cu.call("cuStreamEndCapture", stream, U64) == 0, name


@pytest.mark.parametrize("mode", [GLOBAL, THREAD_LOCAL, RELAXED])
def test_parking_leaves_an_open_capture_whole(mock, mode):
    worker = notebook(mock.pod("2000m", cores=30, **ON))
    stream, held = new_stream(worker), mock.ledger().cards[0].used
    worker.cuStreamBeginCapture_v2(stream, mode)
    pointer = worker.cuMemAllocAsync(U64, MIB, stream)
    park(worker.pod.cache)
    assert mock.ledger().cards[0].used == 0
    worker.cuMemFreeAsync(pointer, stream)
    graph = worker.cuStreamEndCapture(stream, U64)
    assert (worker.cuGraphGetNodes(graph, None, U64), mock.ledger().cards[0].used) == (2, held)
    worker.cuGraphLaunch(instantiate(worker, graph), stream)
    worker.cuStreamSynchronize(stream)
    assert_intact(worker)


@pytest.mark.parametrize("current", [0, 1])
def test_a_captured_allocation_is_charged_to_the_streams_card(mock, driver, current):
    mock.machine(cards=2)
    pod = mock.pod("2000m")
    worker = pod.worker(device=1)
    stream = new_stream(worker)
    worker.use_device(current)

    def run_graph(size):
        worker.cuStreamBeginCapture_v2(stream, GLOBAL)
        worker.cuMemAllocAsync(U64, size, stream)
        graph = worker.cuStreamEndCapture(stream, U64)
        worker.cuCtxPushCurrent_v2(worker.cuStreamGetCtx(stream, U64))
        code = worker.call("cuGraphLaunch", instantiate(worker, graph), stream)
        worker.cuCtxSynchronize()
        worker.cuCtxPopCurrent_v2(U64)
        return code

    before = pod.held(1)
    assert (run_graph(1024 * MIB), run_graph(1024 * MIB)) == (0, OUT_OF_MEMORY)
    assert pod.held(1) >= before + 1024 * MIB
    free, total = worker.use_device(1).cuMemGetInfo_v2(U64, U64)
    assert total - free == pod.charged(1) == pod.held(1)
    assert pod.charged(0) == pod.held(0)
