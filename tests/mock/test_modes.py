"""The modes on NVIDIA's libcuda, where the CUDA call in progress gives a request its kind."""

import pytest

from tests.mock.budget import kernel_with_table
from tests.support import MIB, U64, allocators, modes

PTX = kernel_with_table(4)


def module(worker, size):
    worker.cuModuleGetFunction(U64, worker.cuModuleLoadData(U64, kernel_with_table(size)), "work")


def stack(worker, size):
    worker.cuCtxSetLimit(0, size // (40 * 1024))


def second_contexts(worker, size):
    for _ in range(size // (80 * MIB)):
        worker.cuCtxCreate_v2(U64, 0, worker.device)
        worker.cuCtxPopCurrent_v2(U64)


MISSED = {name: getattr(allocators, name) for name in (*modes.MISSED, "own_pool")}
MISSED |= {path.__name__: path for path in (module, stack, second_contexts)}


@pytest.mark.parametrize("name", modes.COUNTED)
def test_audit_refuses_what_hami_core_refused(mock, driver, name):
    modes.assert_refused_as_before(mock, name)


@pytest.mark.parametrize("name", MISSED)
def test_audit_records_what_hami_core_missed(mock, driver, name):
    modes.assert_let_pass_and_recorded(mock, MISSED[name])


@pytest.mark.parametrize("route", ["dlsym", "resolver"])
def test_a_process_that_starts_off_is_left_alone_for_good(mock, driver, route):
    modes.assert_left_alone(mock, route, PTX)
