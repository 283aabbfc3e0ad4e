"""Names that the simulator exports without modelling them. tests/mock has the real drivers'."""

import re

import pytest

from hamipy.paths import sim_dir
from tests.support import INT, MIB, U64
from tests.support.cuda import allocate, fits, load_kernel
from tests.support.drivers import declared, unmodelled
from tests.support.tools import exports

CUDA, NVML = (set(exports(sim_dir() / name)) for name in ("libcuda.so.1", "libnvidia-ml.so.1"))
# The names, what starts their library, and its codes for "not initialised" and "not supported".
LIBRARIES = {"cuda": (CUDA, "cuInit", 3, 801), "nvml": (NVML, "nvmlInitWithFlags", 1, 3)}


def test_every_function_in_the_headers_is_exported():
    missing = declared().keys() - CUDA - NVML - {"cuWGLGetDevice"}  # which is for Windows
    assert not missing, f"add a STUB to an unsupported.c in csrc/sim for {sorted(missing)}"


@pytest.mark.parametrize("library", LIBRARIES)
def test_they_answer_not_supported_and_are_logged_once(lab, library):
    names, start, too_early, not_supported = LIBRARIES[library]
    names = sorted(name for name in names & unmodelled() if not name.startswith("cudbg"))
    process = lab.bare().process("link", log_unmodelled=True)
    assert {process.call(name) for name in names} == {too_early}
    assert process.call(start, 0) == 0
    assert {process.call(name) for name in names * 2} == {not_supported}
    assert re.findall(r"(\w+) is not modelled", process.output()) == names


def test_the_call_that_stops_cudart_is_logged_only_on_request(lab):
    for wanted in (False, True):
        process = lab.bare().process(log_unmodelled=wanted)
        assert process.call("cuGetExportTable", U64, U64 * 2) == 801
        assert ("cuGetExportTable is not modelled" in process.output()) == wanted
    assert "HAMIPY_SIM_LOG_UNMODELLED=1" in process.string(process.cuGetErrorString(801, U64))


def test_none_is_a_later_form_of_a_modelled_function():
    """A program tries the latest form first, and falls back only if that one is missing."""

    def form(name):
        found = re.fullmatch(r"(\w+?)(V|Ex|Ext|WithFlags)?(?:_v(\d+))?(_pt..)?", name)
        return found[1], (bool(found[2]), int(found[3] or 1))

    stubs = unmodelled()
    oldest = dict(sorted(map(form, (CUDA | NVML) - stubs), reverse=True))
    later = [(base, rank) for base, rank in map(form, stubs) if rank >= oldest.get(base, (2, 0))]
    assert later == [], "model these too"


def test_an_older_driver_does_not_offer_them(lab):
    for version, offered in ((12020, False), (12080, True)):
        process = lab.bare().process(driver_version=version)
        found = process.cuGetProcAddress_v2("cuMemcpyBatchAsync", U64, 12080, 0, None)
        assert found == (process.address("cuMemcpyBatchAsync") if offered else 0)


def test_rules_reach_them(lab):
    worker = lab.bare().worker()
    with lab.sim.fail("cuLinkCreate", 700):
        assert [worker.call("cuLinkCreate_v2") for _ in range(2)] == [700, 801]


def test_a_slice_passes_their_answer_on_and_keeps_its_limit(lab):
    pod = lab.pod("1000m", cores=50)
    worker, names = pod.worker(), CUDA & unmodelled()
    assert {worker.call(name) for name in names if not name.startswith("cudbg")} == {801}
    allocate(worker, 700 * MIB)
    assert (worker.output(), pod.charged()) == ("", pod.held())
    assert not fits(worker, 100 * MIB)


def test_occupancy_with_flags(lab):
    worker = lab.bare().worker()
    call, spin = "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags", load_kernel(worker, "spin")
    assert getattr(worker, call)(INT, spin, 256, 0, 1) == 1536 // 256
    assert worker.call(call, INT, spin, 256, 0, 2) == 1
