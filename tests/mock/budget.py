"""So much memory on a card, with the mock's ledger as the judge."""

import pytest

from tests.mock.expected import judge
from tests.support import MIB, U64
from tests.support.cuda import create, total

PTX_HEAD = ".version 7.0\n.target sm_50\n.address_size 64\n"
with_control = pytest.mark.parametrize("control", [False, True], ids=["slice", "control"])


def kernel_with_table(size):
    """PTX whose kernel, `work`, brings `size` bytes of variables with it."""
    return f"""{PTX_HEAD}.visible .global .align 4 .b8 table[{size}];
    .visible .entry work() {{
        .reg .b32 %w; mov.u32 %w, %clock; st.volatile.global.u32 [table], %w; ret; }}"""


class Budget:
    """A slice on a new machine, with a limit in MiB for each card. The control has no library:
    another process leaves only that much free, so libcuda itself shows what is right."""

    def __init__(self, mock, *limits, control=False):
        self.machine, self.limits = mock.machine(cards=len(limits)), [n * MIB for n in limits]
        self.ballast, self.control = [0] * len(limits), control
        stated = {f"CUDA_DEVICE_MEMORY_LIMIT_{card}": n for card, n in enumerate(self.limits)}
        self.pod = mock.bare() if control else mock.pod(cores=30, **stated)
        if control:
            neighbour = mock.bare().process()
            neighbour.cuInit(0)
            for card, limit in enumerate(self.limits):
                self.ballast[card] = total(neighbour, card) - limit
                create(neighbour, self.ballast[card], card)

    def used(self, card=0):
        return self.machine.ledger().cards[card].used - self.ballast[card]

    def peak(self, card=0):
        return self.machine.ledger().cards[card].peak - self.ballast[card]

    def shown(self, worker, card=0):
        """What the program is told that it uses. Its current context must be on that card."""
        free, size = worker.cuMemGetInfo_v2(U64, U64)
        return size - free - self.ballast[card]

    def judge(self, worker, is_right, figure, card=0):
        """It is right only if the ledger never passed the limit, and is what the program sees."""
        shown, used, peak = self.shown(worker, card), self.used(card), self.peak(card)
        figures = f"peak {peak / MIB:g} MiB, ledger {used / MIB:g}, shown {shown / MIB:g}"
        judge(is_right and peak <= self.limits[card] and shown == used, f"{figure}; {figures}")
