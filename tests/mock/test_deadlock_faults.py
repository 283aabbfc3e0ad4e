"""Kernels on two cards wait for each other, as in a collective, while a call on one card blocks.

The launch on the other card must get through, or neither ever ends. The controls have no library.
"""

import pytest

from tests.mock.budget import with_control
from tests.mock.expected import judge
from tests.mock.timed import Card, do
from tests.support import U32, wait_for
from tests.support.cuda import allocate

MORE_THAN_A_QUEUE_HOLDS = 100_000


def start(mock, control, cores):
    """A thread on each card, the first with its kernel running, and the second one's launch."""
    mock.machine("550", cards=2)
    process = (mock.bare() if control else mock.pod("2000m", cores=cores)).process()
    first, second = Card(process.thread(), 0), Card(process, 1)
    buffer, word = allocate(first.worker, 4), second.shared_word()
    launch = second.meet(second.stream, word)
    short = first.spin(first.stream, 1000)
    do(first.worker, first.meet(first.stream, word))
    wait_for(lambda: process.peek(word, U32), 1)
    return first, second, launch, short, buffer


def returns(worker, seconds):
    """Whether the call that was sent returns in time. It must not fail, nor the process end."""
    if returned := worker.finished(seconds):
        assert worker.receive() == 0
    return returned


@with_control
@pytest.mark.parametrize("cores", [0, 30])
def test_a_full_queue_on_one_card_does_not_block_the_other(mock, control, cores):
    """With no cap, launches fill the queue. A cap holds those back, so small copies fill it."""
    first, second, launch, short, buffer = start(mock, control, cores)
    filler = ("cuMemcpyHtoDAsync_v2", buffer, "data", 4, first.stream) if cores else short
    for _ in range(MORE_THAN_A_QUEUE_HOLDS):
        first.worker.send(*filler)
        if not returns(first.worker, 1.5):
            break
    else:
        pytest.fail("the queue never filled")
    second.worker.send(*launch)
    judge(returns(second.worker, 5), "the launch on card 1 hangs")
    judge(returns(first.worker, 5), "the call on card 0 hangs")
    for number, card in enumerate((first, second)):
        card.worker.send("cuStreamSynchronize", card.stream)
        judge(returns(card.worker, 10), f"card {number} does not finish")


@with_control
def test_a_release_on_one_card_does_not_block_the_other(mock, control):
    """With blocking synchronization, the release waits for as long as the kernel does."""
    first, second, launch, *_ = start(mock, control, 0)
    first.worker.send("cuDevicePrimaryCtxRelease_v2", 0)
    assert not first.worker.finished(1), "the release did not wait for the kernel"
    second.worker.send(*launch)
    judge(returns(second.worker, 1), "the launch on card 1 does not return within 1 s")
    judge(returns(first.worker, 10), "the release hangs")
    second.worker.cuStreamSynchronize(second.stream)
