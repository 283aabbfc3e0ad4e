"""Contexts, and the memory that no call announces."""

import pytest

from hamipy import paths
from tests.support import GIB, MIB, U64, OutOfMemory, wait_for
from tests.support.allocators import array, linear, managed, module, pitched, pool, vmm
from tests.support.cuda import (
    CONTEXT,
    OUT_OF_MEMORY,
    PTX,
    allocate,
    assert_room,
    churn,
    fits,
    green_context,
    launch,
    load_kernel,
    new_stream,
    start_together,
)
from tests.support.tools import exports

STACK, PRINTF, HEAP = range(3)
HUGE_CODE = f"{PTX} .global .b8 table[{3 * GIB}];"
CREATORS = {"cuCtxCreate": (0, 0), "cuCtxCreate_v2": (0, 0)}
CREATORS |= {"cuCtxCreate_v3": (None, 0, 0, 0), "cuCtxCreate_v4": (None, 0, 0)}


def test_the_primary_context_is_charged_once_until_its_last_release(lab):
    pod = lab.pod("1g")
    worker = pod.worker(context_mib=300).use_device()
    allocate(worker, 100 * MIB)
    worker.cuDevicePrimaryCtxRelease_v2(0)
    assert pod.read().cards[0].by_kind[:2] == (300 * MIB, 100 * MIB)
    worker.cuDevicePrimaryCtxRelease(0)
    assert pod.charged() == 0
    assert worker.call("cuDevicePrimaryCtxRelease_v2", 0) != 0
    assert_room(worker.use_device(), GIB - 300 * MIB)


def test_a_context_that_does_not_fit_is_refused_and_undone(lab):
    pod = lab.pod("200m")
    worker = pod.process()
    with pytest.raises(OutOfMemory):
        worker.use_device()
    assert pod.held() == pod.charged() == 0


@pytest.mark.parametrize("creator", CREATORS)
def test_extra_contexts_are_charged_and_refused(lab, creator):
    pod = lab.pod("1g")
    worker = pod.worker(legacy_abi_works=True)
    made = [getattr(worker, creator)(U64, *CREATORS[creator]) for _ in range(3)]
    assert worker.call(creator, U64, *CREATORS[creator]) == OUT_OF_MEMORY
    assert (worker.cuCtxGetCurrent(U64), pod.held()) == (made[-1], GIB)
    for context in made:
        worker.cuCtxDestroy_v2(context)
    assert pod.charged() == CONTEXT


def test_an_attached_context_ends_with_its_last_detach(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    context = worker.cuCtxCreate_v2(U64, 0, 0)
    worker.cuCtxDetach(worker.cuCtxAttach(U64, 0))
    assert pod.charged() == 2 * CONTEXT
    worker.cuCtxDetach(context)
    assert pod.charged() == CONTEXT


@pytest.mark.parametrize("nvml", ["full", "absent"])
@pytest.mark.parametrize(
    "ending", ["cuCtxDestroy_v2", "cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxRelease_v2"]
)
def test_the_end_of_a_context_frees_all_but_vmm_and_pools(lab, ending, nvml):
    pod = lab.pod("2g")
    worker = pod.worker(nvml=nvml)
    target = 0
    if ending == "cuCtxDestroy_v2":
        worker.cuDevicePrimaryCtxRelease_v2(0)
        target = worker.cuCtxCreate_v2(U64, 0, 0)
    for path in (linear, pitched, managed, array, module):
        path(worker, 64 * MIB)
    survivors = [path(worker, 64 * MIB) for path in (vmm, pool)]
    getattr(worker, ending)(target)
    assert pod.charged() == pod.held() == 128 * MIB
    worker.use_device()
    for release in survivors:
        release(worker)
    worker.cuCtxSynchronize()
    assert pod.charged() == pod.read().cards[0].by_kind.context >= pod.held() == CONTEXT


def test_a_context_retained_after_a_reset_is_charged_again(lab):
    worker = lab.pod("1g").worker()
    allocate(worker, 500 * MIB)
    worker.cuDevicePrimaryCtxReset_v2(0)
    assert_room(worker.use_device(), GIB - CONTEXT)


@pytest.mark.parametrize("use", [linear, pitched, array, pool, vmm, lambda w, _: new_stream(w)])
def test_a_context_that_begins_unseen_is_charged(lab, use):
    pod = lab.pod("1g")
    worker = pod.worker()
    worker.cuDevicePrimaryCtxRelease_v2(0)
    driver = worker.peek(worker.dlopen("libcuda.so.1"))  # a handle begins with the load address
    retain = driver + exports(paths.sim_dir() / "libcuda.so.1")["cuDevicePrimaryCtxRetain"]
    assert worker.call(retain, U64, 0) == 0
    use(worker, 64 * MIB)
    if use in (linear, pitched, array):
        assert pod.read().cards[0].by_kind.context == CONTEXT
        assert pod.charged() == pod.held()
    else:  # these calls do not ask for the context, so its charge comes from NVML a moment later
        wait_for(lambda: pod.charged() == pod.held() >= CONTEXT)
    assert_room(worker, GIB - pod.held())
    worker.cuDevicePrimaryCtxRelease_v2(0)
    assert pod.charged() == pod.held() < CONTEXT


@pytest.mark.parametrize("cost", [0, 40])
def test_a_green_context_begins_and_ends_the_primary_one(lab, cost):
    pod = lab.pod("1g")
    worker = pod.process(green_context_mib=cost)
    worker.cuInit(0)
    green = green_context(worker)
    worker.cuCtxSetCurrent(worker.cuCtxFromGreenCtx(U64, green))
    allocate(worker, 100 * MIB)
    assert_room(worker, GIB - CONTEXT - (100 + cost) * MIB)
    worker.cuGreenCtxDestroy(green)
    assert pod.charged() == pod.held() == 0


def test_a_green_context_that_does_not_fit_is_refused(lab):
    pod = lab.pod("280m")
    with pytest.raises(OutOfMemory):
        green_context(pod.worker(green_context_mib=40))
    assert pod.charged() == pod.held() == CONTEXT


def test_a_stack_limit_is_charged_and_can_be_refused(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    worker.cuCtxSetLimit(STACK, 4096)
    assert pod.charged() == pod.held() > CONTEXT
    with pytest.raises(OutOfMemory):
        worker.cuCtxSetLimit(STACK, 16384)
    assert worker.cuCtxGetLimit(U64, STACK) == 4096
    worker.cuCtxSetLimit(STACK, 1024)
    assert pod.charged() == pod.held() < GIB
    worker.cuCtxSetLimit(STACK, 4096)
    assert pod.charged() == pod.held()


@pytest.mark.parametrize("nvml", ["full", "unsupported"])
@pytest.mark.parametrize("loading", ["LAZY", "EAGER"])
def test_code_whose_variables_do_not_fit_is_refused_at_its_load(lab, loading, nvml):
    pod = lab.pod("1g", CUDA_MODULE_LOADING=loading)
    worker = pod.worker(nvml=nvml)
    options = (None, None, 0, None, None, 0)
    assert worker.call("cuModuleLoadData", U64, HUGE_CODE) == OUT_OF_MEMORY
    assert worker.call("cuLibraryLoadData", U64, HUGE_CODE, *options) == OUT_OF_MEMORY
    assert pod.held() == CONTEXT
    worker.cuLibraryLoadData(U64, PTX, *options)


def test_code_is_refused_while_another_threads_free_is_blocked(lab):
    pod = lab.pod("1g")
    blocked = pod.worker()
    other, pointer = blocked.thread().use_device(), allocate(blocked, 64 * MIB)
    rule = lab.sim.delay("cuMemFree_v2", 600, times=1)
    blocked.send("cuMemFree_v2", pointer)
    wait_for(lambda: rule.hits, 1)
    assert other.call("cuModuleLoadData", U64, HUGE_CODE) == OUT_OF_MEMORY
    assert pod.held() == CONTEXT + 64 * MIB


def test_a_printf_buffer_is_host_memory_and_costs_nothing(lab):
    worker = lab.pod("1g").worker()
    worker.cuCtxSetLimit(PRINTF, 2 * GIB)
    assert_room(worker, GIB - CONTEXT)


def test_the_device_heap_is_charged_after_the_launch_that_brings_it(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    worker.cuCtxSetLimit(HEAP, 300 * MIB)
    kernel = load_kernel(worker, text=PTX + " malloc")
    assert_room(worker, GIB - CONTEXT)
    launch(worker, kernel)
    assert_room(worker, GIB - CONTEXT - 300 * MIB)


def run_a_kernel(worker):
    launch(worker, load_kernel(worker))


def run_a_library_kernel(worker):
    library = worker.cuLibraryLoadData(U64, PTX, None, None, 0, None, None, 0)
    launch(worker, worker.cuLibraryGetKernel(U64, library, "work"))


GROWTH = {
    "module": ({"module_mib": 300}, run_a_kernel),
    "library": ({"module_mib": 300}, run_a_library_kernel),
    "lazy at launch": ({"lazy_load_mib": 300}, run_a_library_kernel),
    "lazy at lookup": ({"lazy_load_mib": 300}, load_kernel),
    "stack": ({"stack_kib": 4}, run_a_kernel),
    "stream": ({"stream_mib": 300}, new_stream),
}


def test_unannounced_memory_is_charged_with_no_further_call(lab):
    pods = {name: lab.pod("1g") for name in GROWTH}
    for name, (settings, act) in GROWTH.items():
        act(pods[name].worker(nvml_pids="host", nvml_lists_thread=True, **settings))
    for name, pod in pods.items():
        wait_for(pod.charged, pod.held(), seconds=5)
        assert pod.read().cards[0].by_kind.unannounced == pod.held() - CONTEXT >= 300 * MIB, name


@pytest.mark.parametrize("kind", ["Module", "Library"])
def test_code_that_only_a_survey_charged_is_refunded_when_it_is_unloaded(lab, kind):
    pod = lab.pod("1g")
    worker = pod.worker(lazy_load_mib=300)
    if kind == "Module":
        code = worker.cuModuleLoadData(U64, PTX)
        launch(worker, worker.cuModuleGetFunction(U64, code, "work"))
    else:
        code = worker.cuLibraryLoadData(U64, PTX, None, None, 0, None, None, 0)
        launch(worker, worker.cuLibraryGetKernel(U64, code, "work"))
    assert_room(worker, GIB - CONTEXT - 300 * MIB)
    getattr(worker, f"cu{kind}Unload")(code)
    assert pod.charged() == pod.held() == CONTEXT


def test_graphics_memory_over_the_limit_stops_further_growth_until_it_goes(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    with lab.sim.add_graphics(2048, pid=worker.pid):
        wait_for(pod.charged, CONTEXT + 2 * GIB)
        assert not fits(worker, 1)
    assert fits(worker, GIB - CONTEXT)


def test_managed_memory_that_is_not_on_the_card_hides_nothing(lab):
    worker = lab.pod("1g").worker()
    unload = module(worker, 100 * MIB)
    with lab.sim.fail("cuMemAllocManaged", times=None), pytest.raises(OutOfMemory):
        managed(worker, MIB)
    pointer = worker.cuMemAllocManaged(U64, 300 * MIB, 1)
    assert_room(worker, GIB - CONTEXT - 400 * MIB)
    worker.cuMemPrefetchAsync(pointer, 300 * MIB, 0, 0)
    assert_room(worker, GIB - CONTEXT - 400 * MIB)
    unload(worker)
    assert_room(worker, GIB - CONTEXT - 300 * MIB)


def test_unannounced_memory_is_charged_during_a_long_free(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    with lab.sim.delay("cuMemFree", 60):
        worker.send("cuMemFree_v2", allocate(worker, 100 * MIB))
        lab.sim.add_graphics(300, pid=worker.pid)
        wait_for(pod.charged, CONTEXT + 400 * MIB)


def test_a_threads_churn_is_never_taken_for_unannounced_memory(lab):
    pod = lab.pod("1g")
    busy = pod.worker()
    looker = busy.thread().use_device()
    churn(busy)
    for _ in range(200):
        looker.cuMemGetInfo_v2(U64, U64)
        assert pod.read().cards[0].by_kind.unannounced == 0


@pytest.mark.parametrize("regime", ["container", "host"])
def test_sixteen_slices_that_start_at_once_are_each_charged_their_own(lab, regime):
    lab.sim.delay("cuDevicePrimaryCtxRetain", 0.05, late=True)
    sizes = [100 + 14 * n for n in range(16)]
    pods = [lab.pod("1g") for _ in sizes]
    start_together(
        [
            pod.process(context_mib=size, nvml_pids=regime)
            for pod, size in zip(pods, sizes, strict=True)
        ]
    )
    assert [pod.charged() for pod in pods] == [size * MIB for size in sizes]


def test_a_neighbour_whose_host_pid_is_our_pid_is_not_us(lab):
    pod = lab.pod("1g")
    worker = pod.process(nvml_pids="host")
    lab.sim.add_neighbour(3000, pid=worker.pid)
    assert_room(worker.use_device(), GIB - CONTEXT)


def test_neighbours_that_churn_are_not_adopted(lab):
    for _ in range(3):
        churn(lab.bare().worker(context_mib=50))
    for _ in range(10):
        pod = lab.pod("1g")
        pod.worker(nvml_pids="host", host_pid=77).kill()
        worker = pod.worker(nvml_pids="host", host_pid=78)
        assert [(p.host_pid, p.uses[0].total) for p in pod.read().processes] == [(78, CONTEXT)]
        worker.kill()


def test_where_nvml_lists_no_bytes_the_context_is_an_estimate_and_says_so(lab):
    pod = lab.pod("1g")
    worker = pod.worker(nvml_pids="mixed")
    (card,) = pod.read().cards
    assert card.estimated
    assert CONTEXT <= card.used < 2 * CONTEXT
    assert_room(worker, GIB - card.used)


def test_a_failure_of_nvml_refunds_nothing(lab):
    pod = lab.pod("1g")
    worker = pod.worker(module_mib=300)
    load_kernel(worker)
    with lab.sim.fail("nvmlDeviceGet*RunningProcesses", 999, times=None):
        assert_room(worker, GIB - CONTEXT - 300 * MIB)


def test_memory_that_a_forked_child_keeps_alive_is_the_cards_to_refuse(lab):
    lab.machine(cards=(1024,))
    pod = lab.pod("1g")
    parent = pod.worker(fork_keeps_memory=True)
    allocate(parent, 500 * MIB)
    child = parent.fork()
    parent.kill()
    worker = pod.worker()
    assert not fits(worker, 500 * MIB)
    assert pod.read().failures[-1].cause == "card"
    child.kill()
    assert fits(worker, 500 * MIB)
