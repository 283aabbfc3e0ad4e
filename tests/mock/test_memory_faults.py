"""Memory that libcuda takes or keeps with no call that says so, in a slice of 2000 MiB.

Each control has no library, and a card with 2000 MiB free.
"""

import pytest

from tests.mock.budget import PTX_HEAD, Budget, kernel_with_table, with_control
from tests.mock.expected import judge
from tests.mock.timed import MS, Card, do
from tests.support import MIB, U64
from tests.support.cuda import OUT_OF_MEMORY, PAGE, create, fits, launch, load_kernel, new_stream

STACK_SIZE, HEAP_SIZE = 0, 2
OUT_OF_RESOURCES = 701
WITH_FRAME = f"""{PTX_HEAD}.visible .global .align 4 .u32 sink;
.visible .entry work(.param .u64 i) {{
    .local .align 4 .b8 s[FRAME]; .reg .b64 %a, %i; .reg .b32 %w;
    ld.param.u64 %i, [i]; mov.u64 %a, s; add.u64 %a, %a, %i; mov.u32 %w, %clock;
    st.local.u32 [%a], %w; ld.local.u32 %w, [s]; st.volatile.global.u32 [sink], %w; ret; }}"""
WITH_MALLOC = f"""{PTX_HEAD}.extern .func (.param .b64 r) malloc(.param .b64 n);
.visible .global .align 8 .u64 sink;
.visible .entry work(.param .u64 unused) {{
    .reg .b64 %p; .param .b64 n; .param .b64 r; st.param.b64 [n], 16;
    call.uni (r), malloc, (n); ld.param.b64 %p, [r]; st.global.u64 [sink], %p; ret; }}"""


def attempt(worker, *call):
    """The call's status, which must be success or a refusal."""
    code = worker.call(*call)
    assert code in (0, OUT_OF_MEMORY, OUT_OF_RESOURCES), f"{call[0]} returned {code}"
    return code


def run(worker, text):
    kernel, parameters = load_kernel(worker, text=text), U64(worker.keep(U64()))
    launched = attempt(worker, "cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, 0, parameters, None)
    return launched or attempt(worker, "cuCtxSynchronize")


@with_control
def test_a_deep_stack_is_refused(mock, driver, control):
    """Every thread that the card can hold gets the stack."""
    budget = Budget(mock, 2000, control=control)
    worker = budget.pod.worker()
    small = run(worker, WITH_FRAME.replace("FRAME", "8192"))
    limit = attempt(worker, "cuCtxSetLimit", STACK_SIZE, 100_000)
    large = run(worker, WITH_FRAME.replace("FRAME", "100000"))
    figure = f"small frame {small}, limit {limit}, large frame {large}"
    budget.judge(worker, (small, limit, large) == (0, OUT_OF_MEMORY, OUT_OF_MEMORY), figure)


@with_control
def test_a_heap_that_fits_runs_and_a_larger_one_is_refused(mock, driver, control):
    def with_heap(mib):
        worker.use_device()
        return attempt(worker, "cuCtxSetLimit", HEAP_SIZE, mib * MIB) or run(worker, WITH_MALLOC)

    budget = Budget(mock, 2000, control=control)
    worker = budget.pod.process()
    small = with_heap(1500)
    worker.cuDevicePrimaryCtxReset_v2(0)
    large = with_heap(6000)
    budget.judge(worker, small == 0 and large != 0, f"1500 MiB: {small}, 6000 MiB: {large}")


@with_control
def test_memory_that_one_stream_is_about_to_free_serves_another(mock, driver, control):
    """libcuda first tries to grow the pool. Only when the card refuses does it reuse the memory."""
    budget = Budget(mock, 2000, control=control)
    worker = budget.pod.process()
    card, other = Card(worker), new_stream(worker)
    pointer = worker.cuMemAllocAsync(U64, 1300 * MIB, card.stream)
    # It is long enough that the free is still queued, however busy the host is.
    do(worker, card.spin(card.stream, 3000 * MS))
    worker.cuMemFreeAsync(pointer, card.stream)
    code = attempt(worker, "cuMemAllocAsync", U64, 1300 * MIB, other)
    budget.judge(worker, code == 0, f"second allocation {code}")


def judge_a_new_context(budget, worker):
    context = U64()
    code = attempt(worker, "cuDevicePrimaryCtxRetain", context, 0)
    judge(code == 0, f"context {code}, with {budget.used() // MIB} MiB in the ledger")
    worker.cuCtxSetCurrent(context.value)
    budget.judge(worker, True, "context 0")


@with_control
def test_the_first_context_fits_beside_memory_that_needs_none(mock, driver, control):
    budget = Budget(mock, 2000, control=control)
    worker = budget.pod.process()
    worker.cuInit(0)
    create(worker, 1800 * MIB)
    judge_a_new_context(budget, worker)


@with_control
@pytest.mark.parametrize("kind", ["vmm", "pool"])
def test_a_context_fits_beside_memory_that_outlived_the_last(mock, driver, control, kind):
    budget = Budget(mock, 2000, control=control)
    worker = budget.pod.worker()
    if kind == "vmm":
        create(worker, 1800 * MIB)
    else:
        worker.cuMemAllocAsync(U64, 1800 * MIB, 0)
        worker.cuCtxSynchronize()
    worker.cuDevicePrimaryCtxReset_v2(0)
    judge_a_new_context(budget, worker)


@with_control
def test_an_allocation_just_after_a_lazy_load_sees_its_cost(mock, driver, control):
    """cudart loads each of PyTorch's kernels in this way. A limiter that learns of it from a timer
    is right whenever that fires in between, so there are many rounds."""

    def free():
        return worker.cuMemGetInfo_v2(U64, U64)[0] // PAGE * PAGE

    budget, failed = Budget(mock, 2000, control=control), 0
    worker = budget.pod.worker(CUDA_MODULE_LOADING="LAZY")
    for _ in range(10):
        text = kernel_with_table(16 * MIB)
        library = worker.cuLibraryLoadData(U64, text, None, None, 0, None, None, 0)
        kernel, was_free = worker.cuLibraryGetKernel(U64, library, "work"), free()
        launch(worker, kernel)
        failed += not (fits(worker, was_free) or fits(worker, free()))
    budget.judge(worker, not failed, f"{failed} allocations failed that fit")
