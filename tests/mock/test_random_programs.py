"""Seeded random programs, with the mock's ledger as the judge after every step.

A failure prints the steps that led to it. SOAK=1 runs many more seeds.
"""

import os

import pytest

from tests.mock.budget import Budget
from tests.mock.exact import ExactSlice
from tests.mock.random_program import ALONE, REFUSALS, TOGETHER, Program
from tests.nvmock import DRIVERS
from tests.support import MIB, U64
from tests.support.cuda import OUT_OF_MEMORY

ROUNDS = 40 if os.environ.get("SOAK") else 1
seeded = pytest.mark.parametrize(
    ("driver", "seed"), [(DRIVERS[seed % 3], seed) for seed in range(3 * ROUNDS)]
)


@seeded
def test_the_charge_is_the_ledger_after_every_step(mock, driver, seed):
    inside = ExactSlice(mock, 1500, 1100, cores=30 if seed % 2 else None)
    onlookers = [inside.pod.worker(device=card) for card in (0, 1)]
    program = Program(inside.pod, 2, seed, TOGETHER)
    for number in range(4 * len(TOGETHER)):
        print(number, program.step())
        for onlooker, excess in zip(onlookers, inside.excess(), strict=True):
            if excess and program.closed:
                onlooker.cuMemGetInfo_v2(U64, U64)
        inside.check()
    assert program.outcomes["done"] > program.outcomes["refused"] > 0


@seeded
def test_a_program_fares_as_on_a_card_with_that_much_free(mock, driver, seed):
    """A wait follows each step, because libcuda's choices depend on which work has finished."""

    def run(control):
        budget = Budget(mock, 900, control=control)
        program = Program(budget.pod, 1, seed, ALONE)
        for _ in range(3 * len(ALONE)):
            print(step := program.step())
            for thread in program.processes[0].threads:
                thread.call("cuCtxSynchronize")  # It fails in one that has no context.
            yield f"{step}; {budget.used() / MIB} MiB in use"
        assert program.outcomes["done"] > program.outcomes["refused"] > 0

    assert list(run(control=False)) == list(run(control=True))


def test_the_peak_stays_within_the_limit_while_24_processes_make_contexts(mock, driver):
    inside = ExactSlice(mock, 1000)
    workers = [inside.pod.process() for _ in range(24)]
    for call in (("cuInit", 0), ("cuDevicePrimaryCtxRetain", U64(), 0)):
        for worker in workers:
            worker.address(call[0])
        for worker in workers:
            worker.send(*call)
        statuses = [worker.receive() for worker in workers]
    assert {0, OUT_OF_MEMORY} <= set(statuses) <= {0, *REFUSALS}
    inside.check()
