"""For every name, version and flag, a hooked entry yields our hook for exactly that ABI, and every
other answer is the driver's own."""

import platform
import re

import pytest

from hamipy import paths
from tests.support import MIB, U64, compile_c, download
from tests.support.cuda import OUT_OF_MEMORY, allocate, fits
from tests.support.drivers import (
    REAL,
    base_names,
    driver_without,
    hook_table,
    hooked,
    places,
    real_driver,
)
from tests.support.tools import exports, nvidia_include

ODD_NAMES = ["", "cuNoSuchThing", "cuMemAlloc_v2", "cuLaunchKernel_ptsz", "nvmlInit", "dlsym"]


def with_hooks(lines):
    ours = hooked()
    return [
        line.replace("libcuda.so.1:", "libhamipy.so:") if line.split(":")[-1] in ours else line
        for line in lines
    ]


@pytest.mark.parametrize("driver", REAL)
def test_real_resolver(lab, driver):
    folder = real_driver(driver)
    arguments = ["table", *ODD_NAMES, *base_names(exports(folder / "libcuda.so.1"))]
    bare = places(lab.bare(), folder, *arguments)
    assert places(lab.pod("1g"), folder, *arguments) == with_hooks(bare) != bare
    assert len(bare) > 5000


@pytest.mark.parametrize("driver", REAL)
def test_the_table_has_the_real_drivers_versions(lab, driver):
    """The table chooses the hook where the resolver's pointer is not an exported one."""
    table, lowest = hook_table(), {}
    for line in places(lab.bare(), real_driver(driver), "table", *base_names(table)):
        if found := re.fullmatch(r"v2 '(\w+)' flags=([02]) from=(\d+) .*:(\w+)", line):
            lowest.setdefault(found[4], (found[1], int(found[3]), found[2] == "2"))
    assert {name: lowest[name] for name in table if name in lowest} == {
        name: table[name] for name in table if name in lowest
    }
    assert len(lowest) > 30


@pytest.mark.parametrize("driver", REAL)
def test_real_dlsym(lab, driver):
    folder = real_driver(driver)
    worker = lab.pod("1g").process(LD_LIBRARY_PATH=folder)
    ours, seen = exports(paths.library()), set()
    start = worker.peek(worker.dlopen(paths.library()))  # a handle is a link_map, which begins so
    for library, prefix in (("libcuda.so.1", "cu"), ("libnvidia-ml.so.1", "nvml")):
        if not (folder / library).exists():
            continue
        theirs, handle = exports(folder / library), worker.dlopen(library)
        base = worker.peek(handle)
        for name in {name for name in (*theirs, *ours) if name.startswith(prefix)}:
            expected = name in theirs and (
                start + ours[name] if name in ours else base + theirs[name]
            )
            assert worker.dlsym(handle, name) == expected, name
            assert (worker.dlerror() is None) == (name in theirs), name
            seen.add(name)
    assert len(seen) > 500
    assert worker.output() == ""


@pytest.mark.parametrize(
    ("runtime", "driver"),
    [(11, "driver-12"), (12, "driver-12"), (12, "driver-13"), (13, "driver-13")],
)
def test_real_cudart_holds_our_hooks(nvidia_lab, runtime, driver):
    folder = real_driver(driver)
    package = nvidia_include().parent if runtime == 13 else download(f"cudart-{runtime}")
    cudart = next(package.rglob("libcudart.so.*"))
    bare = places(nvidia_lab.bare(), folder, "cudart", cudart)
    ours = places(nvidia_lab.pod("1g"), folder, "cudart", cudart)
    assert ours == with_hooks(bare)
    assert {"libhamipy.so:cuMemAlloc_v2", "libhamipy.so:cuMemAllocAsync_ptsz"} <= set(ours)
    assert len(ours) > 300


def test_the_simulators_resolver(lab):
    folder = paths.sim_dir()
    arguments = ["table", *ODD_NAMES, *base_names(hooked()), "cuDeviceGetName", "cuMemcpyAsync"]
    bare = places(lab.bare(), folder, *arguments)
    assert places(lab.pod("1g"), folder, *arguments) == with_hooks(bare) != bare


def test_pointers_that_are_not_the_exported_ones_are_hooked_all_the_same(lab):
    """This driver's resolver answers with the functions of an inner library."""
    inner = paths.sim_dir() / "libcuda.so.1"
    names = sorted(hooked() & exports(inner).keys())
    source = "".join(f"int {name}(void) {{ return 1; }}" for name in names if "GetProc" not in name)
    source += """
        void *dlopen(const char *, int), *dlvsym(void *, const char *, const char *);
        #define PASS(name) int name(long a, long b, long c, long d, long e) { \\
            void *(*find)(void *, const char *) = dlvsym(0, "dlsym", OLDEST); \\
            return ((__typeof__(&name))find(dlopen(INNER, 2), #name))(a, b, c, d, e); }
        PASS(cuGetProcAddress) PASS(cuGetProcAddress_v2)
    """
    oldest = "GLIBC_2.17" if platform.machine() == "aarch64" else "GLIBC_2.2.5"
    outer = compile_c(source, f'-DINNER="{inner}"', f'-DOLDEST="{oldest}"', name="libcuda.so.1")
    arguments = ["table", *base_names(names)]
    expected = places(lab.pod("1g"), inner.parent, *arguments)
    assert places(lab.pod("1g"), outer.parent, *arguments) == expected
    assert sum("libhamipy.so:" in line for line in expected) > len(names)


@pytest.mark.parametrize("version", [3020, 11030, 12000, 13000])
def test_the_allocator_of_every_version_is_limited(lab, version):
    worker = lab.pod("4000m").worker("resolver")
    function = worker.cuGetProcAddress_v2("cuMemAlloc", U64, version, 0, None)
    assert worker.call(function, U64, 3600 * MIB) == 0
    assert worker.call(function, U64, 800 * MIB) == OUT_OF_MEMORY


def test_a_newer_variant_passes_through_with_one_warning(lab):
    worker = lab.pod("1g").worker(driver_version=99000)
    for _ in range(3):
        function = worker.cuGetProcAddress_v2("cuMemAlloc", U64, 99000, 0, None)
        pointer = U64()
        assert worker.call(function, 2 * MIB, 0, pointer) == 0
        worker.cuMemFree_v2(pointer.value)
    (warning,) = worker.output().splitlines()
    assert "cuMemAlloc" in warning


def test_a_newer_variant_by_dlsym_passes_through_with_one_warning(lab):
    worker = lab.pod("1g").worker(driver_version=99000)
    for _ in range(3):
        assert (
            worker.call(worker.dlsym(worker.dlopen("libcuda.so.1"), "cuMemAlloc_v3"), MIB, 0, U64)
            == 0
        )
    (warning,) = worker.output().splitlines()
    assert "cuMemAlloc" in warning


def test_an_old_driver_is_limited_and_its_missing_symbols_stay_missing(lab):
    newer = re.compile(r"cuGetProcAddress_v2|Async|Pool|GraphMem|Green|Library|cuCtx.*_v[34]")
    newer_too = {"cuStreamGetDevice", "cuCtxGetId", "cuCtxGetDevice_v2", "cuDeviceGetUuid_v2"}
    folder = driver_without(lab.new_path("old"), lambda n: newer.search(n) or n in newer_too)
    worker = lab.pod("1g").worker("resolver-v1", LD_LIBRARY_PATH=folder, driver_version=11030)
    for name in ("cuGetProcAddress_v2", "cuMemAllocAsync", "cuMemPoolTrimTo"):
        assert worker.dlsym(worker.dlopen("libcuda.so.1"), name) == 0
        assert name in worker.dlerror()
    allocate(worker, 700 * MIB)
    assert worker.output() == ""
    assert not fits(worker, 100 * MIB)
