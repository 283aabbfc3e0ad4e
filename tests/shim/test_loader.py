"""dlsym and dlerror behave as they do without the library."""

import os
import shutil

import pytest

from hamipy import paths
from tests.support import GIB, INT, MIB, U64, compile_c
from tests.support.cuda import CONTEXT, OUT_OF_MEMORY, assert_room, nvml_device
from tests.support.tools import exports
from tests.support.worker import ROUTES

ASKER = """
#include <dlfcn.h>
#include <stddef.h>
int which(void) { return %d; }
int ask(void *handle, const char *name) {
    int (*found)(void) = dlsym(handle, name);
    return found ? found() : -1;
}
int repeat(void) {
    int wrong = 0;
    for (int i = 0; i < 1000; i++)
        wrong += ask(RTLD_NEXT, "which") != 2 || dlerror() != NULL;
    return wrong;
}
"""
INTERPOSER = """
#include <dlfcn.h>
int lookups;
void *dlsym(void *handle, const char *name) {
    static void *(*next)(void *, const char *);
    if (!next)
        next = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    if (!next)
        next = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
    lookups++;
    return next(handle, name);
}
"""
RTLD_NEXT = -1


def asker(number):
    return compile_c(ASKER % number, name=f"libasker{number}.so")


@pytest.mark.parametrize("position", [0, 1, 2])
def test_rtld_next_is_the_callers_next(lab, position):
    preloads = [asker(1), asker(2)]
    preloads.insert(position, paths.library())
    worker = lab.pod("1g", LD_PRELOAD=":".join(map(str, preloads))).process()
    last = worker.dlsym(worker.dlopen(asker(2)), "ask")
    assert worker.call("ask", RTLD_NEXT, "which") == 2
    assert worker.call(last, RTLD_NEXT, "which") == -1
    threads = [worker.thread() for _ in range(8)]
    for thread in threads:
        thread.send("repeat")
    assert [thread.receive() for thread in threads] == [0] * 8
    assert worker.output() == ""


@pytest.mark.parametrize("name", ["helper", "cudnnCreate", "curl_easy_init", "cuDeviceGetName"])
def test_a_plugin_finds_its_own_dependency(lab, name):
    dependency = compile_c(f"int {name}(void) {{ return 7; }}", name="libdependency.so")
    options = ("-Wl,--no-as-needed", dependency, f"-Wl,-rpath,{dependency.parent}")
    worker = lab.pod("1g").worker()
    plugin = worker.dlopen(compile_c(ASKER % 1, *options, name="libplugin.so"))
    ask = worker.dlsym(plugin, "ask")
    assert [worker.call(ask, handle, name) for handle in (None, RTLD_NEXT, plugin)] == [7] * 3
    assert worker.dlsym(None, name) == 0


def test_a_hooked_name_on_another_library_is_that_librarys(lab):
    """WSL's driver looks cuInit up in an inner library, and would recurse into a hook."""
    worker = lab.pod("1g").worker()
    inner = worker.dlopen(compile_c("int cuInit(void) { return 77; }", name="libinner.so"))
    assert worker.call(worker.dlsym(inner, "cuInit")) == 77
    assert worker.dlsym(inner, "cuMemAlloc_v2") == 0


def test_dlerror_reports_the_callers_lookups_alone(lab):
    """Triton judges a lookup by dlerror, not by the pointer."""

    def errors(worker):
        driver, other = worker.dlopen("libcuda.so.1"), worker.dlopen("libm.so.6")
        for handle in (driver, other, driver):
            for name in (
                "cuLaunchKernelEx",
                "cuNothing",
                "cuMemAlloc_v2",
                "cuDeviceGetName",
                "cos",
            ):
                yield bool(worker.dlsym(handle, name)), worker.dlerror(), worker.dlerror()
        for handle in (None, RTLD_NEXT):
            for name in ("cuNothing", "nvmlNothing", "cuDeviceGetName", "puts"):
                yield bool(worker.dlsym(handle, name)), worker.dlerror(), worker.dlerror()

    assert list(errors(lab.pod("1g").process())) == list(errors(lab.bare().process()))


@pytest.mark.parametrize("nvml", ["present", "missing"])
def test_no_call_leaves_an_error_behind(lab, nvml):
    (folder := lab.new_path("driver")).mkdir()
    (folder / "libcuda.so.1").symlink_to(paths.sim_dir() / "libcuda.so.1")
    worker = lab.pod("1g").process(**({"LD_LIBRARY_PATH": folder} if nvml == "missing" else {}))
    context = U64()
    for call in (
        ["cuInit", 0],
        ["cuDevicePrimaryCtxRetain", context, 0],
        ["cuMemAlloc_v2", U64, 1],
    ):
        assert worker.call(*call) == 0
        assert worker.dlerror() is None
        worker.cuCtxSetCurrent(context.value)


@pytest.mark.parametrize("ours_first", [True, False])
@pytest.mark.parametrize("route", ["link", "dlsym"])
def test_another_dlsym_interposer_does_not_hang_or_lift_the_limit(lab, ours_first, route):
    preloads = [paths.library(), compile_c(INTERPOSER, name="libprofiler.so")]
    order = preloads if ours_first else preloads[::-1]
    worker = lab.pod("1g", LD_PRELOAD=":".join(map(str, order))).worker(route)
    assert worker.call(worker.dlsym(worker.dlopen("libm.so.6"), "fegetround")) == 0
    assert worker.peek(worker.address("lookups"), INT) > 0
    assert_room(worker, GIB - CONTEXT)


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_is_limited(lab, route):
    assert_room(lab.pod("1g").worker(route), GIB - CONTEXT)


@pytest.mark.parametrize("handle", ["default", "program", "unversioned"])
def test_every_handle_that_leads_to_the_driver_is_limited(lab, handle):
    worker = lab.pod("1g").process()
    unversioned = worker.dlopen("libcuda.so", os.RTLD_NOW | os.RTLD_GLOBAL)
    handles = {"default": None, "program": worker.dlopen(None), "unversioned": unversioned}
    worker.use_device()
    function = worker.dlsym(handles[handle], "cuMemAlloc_v2")
    assert [worker.call(function, U64, 700 * MIB) for _ in range(2)] == [0, OUT_OF_MEMORY]


def test_a_driver_opened_by_its_path_is_limited(lab):
    worker = lab.pod("1g", LD_LIBRARY_PATH=None).process()
    worker.dlopen(paths.sim_dir() / "libnvidia-ml.so.1")
    worker.addresses["libcuda.so.1"] = worker.dlopen(paths.sim_dir() / "libcuda.so.1")
    assert_room(worker.use_device(), GIB - CONTEXT)


@pytest.mark.parametrize("copies", [1, 2])
def test_asking_the_default_scope_first_does_not_escape(lab, copies):
    """cuda.bindings.nvml does so, and opens the library only on a miss."""
    libraries = [shutil.copy(paths.library(), lab.new_path("copy")) for _ in range(copies)]
    worker = lab.pod("1g", library=":".join(map(str, libraries))).process()
    assert worker.dlsym(None, "nvmlDeviceGetMemoryInfo") == worker.dlsym(None, "cuInit") == 0
    worker.dlopen("libnvidia-ml.so.1", os.RTLD_NOW | os.RTLD_GLOBAL)
    answer = (U64 * 3)()
    worker.call(worker.dlsym(None, "nvmlDeviceGetMemoryInfo"), nvml_device(worker), answer)
    assert answer[0] == GIB


@pytest.mark.parametrize("name", ["cuInit", "cuMemAlloc_v2", "nvmlDeviceGetMemoryInfo"])
def test_a_hook_called_with_no_driver_gives_an_error(lab, name):
    worker = lab.pod("1g", LD_LIBRARY_PATH=None).process()
    if worker.call("dlopen", "libcuda.so.1", os.RTLD_NOW, result=U64):
        pytest.skip("this machine has a real driver")
    hook = worker.peek(worker.dlopen(paths.library())) + exports(paths.library())[name]
    assert worker.call(hook, 0, 0) != 0


def test_the_driver_can_be_closed_and_opened_again(lab):
    worker = lab.pod("1g").process()
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        handle = worker.call("dlopen", name, os.RTLD_NOW, result=U64)
        assert worker.dlsym(handle, "cuInit") or worker.dlsym(handle, "nvmlDeviceGetMemoryInfo")
        assert worker.call("dlclose", handle) == 0
    assert_room(worker.use_device(), GIB - CONTEXT)


@pytest.mark.parametrize("way", ["copy", "dlmopen"])
def test_a_second_libcuda_is_refused_where_it_would_escape(lab, way):
    worker = lab.pod("1g").worker()
    if way == "copy":
        copy = shutil.copy(paths.sim_dir() / "libcuda.so.1", lab.new_path("libcuda.so."))
        handle = worker.dlopen(copy)
    else:
        handle = worker.call("dlmopen", -1, "libcuda.so.1", os.RTLD_NOW, result=U64)
    assert worker.call(worker.dlsym(handle, "cuInit"), 0) != 0
    assert "a second copy of libcuda is refused" in worker.output()
    assert_room(worker, GIB - CONTEXT)
