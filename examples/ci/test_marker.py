"""Hold a test to a GPU memory budget: `pytest examples/ci/test_marker.py --hamipy-top 5`.

With no GPU, add `--hamipy-sim`.
"""

import pytest
from cuda.bindings import driver

MIB = 1 << 20


def check(status, value=None):
    assert status == driver.CUresult.CUDA_SUCCESS
    return value


@pytest.fixture(scope="module", autouse=True)
def context():
    check(*driver.cuInit(0))
    device = check(*driver.cuDeviceGet(0))
    check(*driver.cuCtxSetCurrent(check(*driver.cuDevicePrimaryCtxRetain(device))))
    yield
    check(*driver.cuDevicePrimaryCtxRelease(device))


@pytest.mark.gpu_memory("500m")
@pytest.mark.parametrize("mib", [100, 400])  # 600 would fail
def test_a_scratch_buffer(mib):
    buffer = check(*driver.cuMemAlloc(mib * MIB))
    check(*driver.cuMemsetD8(buffer, 0, mib * MIB))
    check(*driver.cuMemFree(buffer))
