"""The harness itself, on the bare simulator."""

import psutil
import pytest

from tests.support import GIB, MIB, U64, DriverError, Lab, OutOfMemory, wait_for
from tests.support.worker import ROUTES


@pytest.mark.parametrize("route", ROUTES)
def test_calls_reach_the_driver(lab, route):
    pod = lab.bare()
    worker = pod.worker(route, context_mib=100)
    worker.cuMemAlloc_v2(U64, 6 * MIB)
    assert pod.held() == 106 * MIB
    assert worker.cuMemGetInfo_v2(U64, U64) == (8 * GIB - 106 * MIB, 8 * GIB)
    with pytest.raises(OutOfMemory):
        worker.cuMemAlloc_v2(U64, 8 * GIB)
    with pytest.raises(DriverError, match="returned 1"):
        worker.cuMemAlloc_v2(U64, 0)


def test_threads_children_and_their_end(tmp_path):
    with Lab(tmp_path) as lab:
        parent = lab.bare().process()
        child = parent.fork().exec({"NAME": "value"})
        assert parent.thread().pid == parent.pid != child.pid
        assert child.string(child.call("getenv", "NAME", result=U64)) == "value"
        child.stop()
    wait_for(lambda: psutil.pid_exists(parent.pid), False)
    wait_for(lambda: child._state() in (None, "zombie"))
