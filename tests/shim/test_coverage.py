"""Whatever may allocate, in the headers or in a real driver, is hooked or listed with a reason."""

import fnmatch
import re
from pathlib import Path

import pytest
import yaml

from tests.support.drivers import REAL, base_name, declared, hooked, real_driver
from tests.support.tools import exports

LISTED = [
    pattern
    for patterns in yaml.safe_load(Path(__file__).with_name("unhooked.yaml").read_text()).values()
    for pattern in patterns
]
TELLING_NAME = re.compile(
    r"cu.*(Alloc|Create|Load|Import|Open|Retain|Attach|Map|Bind|Register|Prefetch|Reserve|Clone"
    r"|Instantiate|Launch|Upload|Update|SetLimit|EnablePeer|Connect|Checkpoint|GetFunction|GetModule"
    r"|Free|Destroy|Release|Reset|Unload|Unmap|Unbind|Trim|Discard|Detach|MemGetInfo|TotalMem)"
    r"|nvml.*(Memory(Info|Limits|Usage)|RunningProcess|AccountingStats)"
)
TELLING_RESULT = re.compile(
    r"\b(CUdeviceptr|CU(mipmappedA|a)rray|CUmemGenericAllocationHandle) ?\*"
)


def unexplained(symbols):
    parameters, bases = declared(), set(map(base_name, hooked()))

    def may_allocate(name):
        gives_memory = TELLING_RESULT.search(parameters.get(name, "")) and "Memcpy" not in name
        return TELLING_NAME.match(name) or gives_memory

    return {
        name
        for name in symbols
        if re.match("(cu|nvml)[A-Z]", name) and name not in hooked()
        if base_name(name) in bases  # no form of a hooked function may be left out
        or (may_allocate(name) and not any(fnmatch.fnmatchcase(base_name(name), p) for p in LISTED))
    }


def test_the_headers():
    assert len(declared()) > 900
    assert unexplained(declared()) == set()


@pytest.mark.parametrize("driver", REAL)
def test_the_real_drivers(driver):
    folder = real_driver(driver)
    libraries = [*folder.glob("libcuda.so.1"), *folder.glob("libnvidia-ml.so.1")]
    assert unexplained({name for library in libraries for name in exports(library)}) == set()


def test_a_new_allocator_would_be_noticed():
    novel = {"cuMemAllocFancy", "cuMemAlloc_v9", "cuTensorCreate", "nvmlDeviceGetMemoryInfo_v3"}
    assert unexplained(novel | {"cuDeviceGetColour"}) == novel


def test_no_hooked_function_is_listed_as_unhooked():
    assert not [name for p in LISTED for name in fnmatch.filter(map(base_name, hooked()), p)]
