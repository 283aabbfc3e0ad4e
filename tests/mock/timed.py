"""Kernels that take a known time on the mock, and the share of a card that a loop receives."""

import time

from tests.mock.budget import PTX_HEAD
from tests.mock.expected import judge
from tests.support import U32, U64

MS = 10**6
BLOCKING_SYNC = 4
# The mock runs no code. It knows `spin` by its grid, and `meet` by its first parameter.
PTX = f"""{PTX_HEAD}.visible .entry spin(.param .u64 nanoseconds) {{ ret; }}
.visible .entry meet(.param .u64 mark, .param .u64 word, .param .u64 party) {{ ret; }}"""
MEET = int.from_bytes(b"meetmeet", "big")
MOST_WINDOWS = 12
FAR_TOO_LOW = 2 / 3


class Kernels:
    """They are loaded into the worker's current context. Each method gives a call's words."""

    def __init__(self, worker):
        self.worker, module = worker, worker.cuModuleLoadData(U64, PTX)
        self._spin, self._meet = (
            worker.cuModuleGetFunction(U64, module, name) for name in ("spin", "meet")
        )

    def _launch(self, kernel, blocks, threads, stream, *values):
        pointers = (U64 * len(values))(*(self.worker.keep(U64(value)) for value in values))
        return "cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, stream, pointers, None

    def spin(self, stream, nanoseconds):
        return self._launch(self._spin, 168, 256, stream, nanoseconds)

    def meet(self, stream, word):
        """The kernel adds 1 to the word, and runs until a second kernel has done the same."""
        return self._launch(self._meet, 1, 1, stream, MEET, word, 2)


class Card(Kernels):
    """A card's primary context, made current in the worker's thread, with a stream."""

    def __init__(self, worker, number=0):
        worker.cuInit(0)
        # A wait that spins would starve the mock's GPU, which is a thread of the same process.
        worker.cuDevicePrimaryCtxSetFlags_v2(number, BLOCKING_SYNC)
        super().__init__(worker.use_device(number))
        self.stream = worker.cuStreamCreate(U64, 1)

    def shared_word(self):
        """The address of a zero in host memory that every card can reach."""
        word = self.worker.cuMemHostAlloc(U64, 4, 3)
        self.worker.call("memcpy", word, U32(0), 4)
        return word


def do(worker, call):
    getattr(worker, call[0])(*call[1:])


def judge_share(machine, pid, step, least, most, *, seconds=2.5, settle=1):
    """Judge the per cent of the card's time that a loop of `step` receives, by the ledger.

    A busy host delays the mock's GPU, and so can only lower a share. After a window that is too
    low another is therefore measured, unless two were far too low. One that is too high is final.
    """

    def window(length):
        began, had = time.monotonic(), machine.ledger().process(pid).gpu_ns
        while time.monotonic() - began < length:
            step()
        received = machine.ledger().process(pid).gpu_ns - had
        assert received, "no kernel ran"
        return 100 * received / 1e9 / (time.monotonic() - began)

    window(settle)  # It spends the saved credit.
    shares = []
    while len(shares) < MOST_WINDOWS:
        shares.append(window(seconds))
        if shares[-1] >= least or (len(shares) > 1 and max(shares) < FAR_TOO_LOW * least):
            break
    figures = ", ".join(f"{share:.1f}%" for share in shares)
    judge(least <= shares[-1] <= most, f"{figures} of the card's time, not {least} to {most}%")
