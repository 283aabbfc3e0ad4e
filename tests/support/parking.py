"""Slices that have opted in to parking, and what holds of them on any driver."""

import os

from hamipy.slice import read_cache
from tests.support import MIB, U64, wait_for
from tests.support.cuda import CONTEXT, allocate

EACH = CONTEXT + 20 * MIB
"""What a notebook holds on the simulator."""
SCRATCH = 8 * MIB
ON = {"HAMIPY_PARK": "on"}


def notebook(pod, mib=20, route="dlsym", **options):
    """A worker with a secret in its GPU memory."""
    worker = pod.worker(route, **options)
    worker.secret = int.from_bytes(os.urandom(8), "big")
    worker.place = allocate(worker, mib * MIB) + mib * MIB // 2
    worker.cuMemcpyHtoD_v2(worker.place, U64(worker.secret), 8)
    return worker


def ask_for_secret(worker):
    worker.answer = U64()
    worker.send("cuMemcpyDtoH_v2", worker.answer, worker.place, 8)


def assert_answered(worker):
    assert (worker.receive(), worker.answer.value) == (0, worker.secret)


def assert_intact(*workers):
    for worker in workers:
        ask_for_secret(worker)
        assert_answered(worker)


def stages(pod):
    return [process.stage for process in read_cache(pod.cache).processes]


def wait_for_stage(worker, stage):
    def its_stage():
        return {one.pid: one.stage for one in worker.pod.read().processes}.get(worker.pid)

    wait_for(its_stage, stage)
