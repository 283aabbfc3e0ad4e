"""What the tests share. Start from the `lab` fixture:

def test_refusal(lab):
    lab.machine(cards=(8192,), context_mib=300)  # optional
    pod = lab.pod("2000m")
    worker = pod.worker()
    pointer = worker.cuMemAlloc_v2(U64, 100 * MIB)
    with pytest.raises(OutOfMemory):
        worker.cuMemAlloc_v2(U64, 2000 * MIB)
    assert pod.charged() == pod.held() == 400 * MIB
"""

from tests.support.lab import Lab, Pod
from tests.support.tools import GIB, MIB, ROOT, compile_c, download, require, wait_for
from tests.support.worker import INT, U32, U64, DriverError, OutOfMemory, Worker

__all__ = [
    "GIB",
    "INT",
    "MIB",
    "ROOT",
    "U32",
    "U64",
    "DriverError",
    "Lab",
    "OutOfMemory",
    "Pod",
    "Worker",
    "compile_c",
    "download",
    "require",
    "wait_for",
]
