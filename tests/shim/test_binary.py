"""The library as a file, and in the processes that never use a GPU."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from hamipy import paths
from tests.support import GIB, INT, MIB, ROOT, U64, download, wait_for
from tests.support.cuda import CONTEXT, allocate, assert_room, fits, nvml_memory
from tests.support.drivers import hook_table, hooked, real_driver
from tests.support.tools import exports, slow
from tests.support.worker import worker_program

GLIBC = {
    "libc.so.6",
    "libdl.so.2",
    "libpthread.so.0",
    "ld-linux-x86-64.so.2",
    "ld-linux-aarch64.so.1",
}


def test_it_needs_glibc_2_17_and_nothing_else():
    with paths.library().open("rb") as file:
        elf = ELFFile(file)
        needed = {tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")}
        required = elf.get_section_by_name(".gnu.version_r").iter_versions()
        versions = {version.name for _, group in required for version in group}
    assert needed <= GLIBC
    assert all(re.fullmatch(r"GLIBC_[\d.]+", version) for version in versions), versions
    assert max([int(n) for n in version[6:].split(".")] for version in versions) <= [2, 17]


def test_it_exports_its_hook_table_and_little_else():
    assert hooked() == set(hook_table())
    others = set(exports(paths.library())) - hooked()
    assert {name for name in others if not name.startswith("hamipy_")} == {
        "dlsym",
        "ioctl",
        "close",
    }


def old_glibc():
    """The compiler's flags for real glibc 2.17, and the command that runs a program on it."""
    root = next(download("glibc-2.17").glob("*/sysroot"))
    flags = [f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/usr/lib64", f"-L{root}/lib64"]
    return flags, lambda folder: [
        next(root.glob("lib64/ld-linux*")),
        "--library-path",
        f"{root}/lib64:{folder}",
        worker_program(*flags),
    ]


def test_it_loads_on_real_glibc_2_17_with_a_real_driver(lab):
    _, command = old_glibc()
    folder = real_driver("driver-13")
    worker = lab.launch(command(folder), lab.pod("1g").environment(), route="resolver")
    assert worker.string(worker.call("gnu_get_libc_version", result=U64)) == "2.17"
    start = worker.peek(worker.dlopen(paths.library()))
    assert worker.address("cuMemAlloc_v2") == start + exports(paths.library())["cuMemAlloc_v2"]
    assert worker.cuDriverGetVersion(INT) >= 13000
    assert worker.output() == ""


@slow
def test_the_limit_holds_on_real_glibc_2_17(lab):
    flags, command = old_glibc()
    # Only the simulator is taken from this build. The library is the checkout's own.
    variables = {"CFLAGS": f"{flags[0]} -O0", "LDFLAGS": " ".join(flags)}
    build = [sys.executable, ROOT / "build_ext.py", "--into", lab.folder]
    subprocess.run(build, env=os.environ | variables, check=True)
    worker = lab.launch(command(lab.folder / "lib/sim"), lab.pod("1g").environment()).use_device()
    assert_room(worker, GIB - CONTEXT)
    assert nvml_memory(worker) == (GIB, GIB - CONTEXT, CONTEXT)


def test_it_works_under_any_name_at_any_path(lab):
    (folder := lab.folder / "opt/\u00fcber").mkdir(parents=True)
    renamed = shutil.copy(paths.library(), folder / "libvgpu.so")
    assert_room(lab.pod("1g", library=renamed, CUDA_REDIRECT="/nowhere").worker(), GIB - CONTEXT)


@pytest.mark.parametrize("limit", ["1g", "lots"])
def test_a_program_that_uses_no_gpu_never_notices_it(lab, limit):
    pod = lab.pod(limit, LD_LIBRARY_PATH=None)
    result = pod.run("sh", "-c", "echo fine | cat")
    assert (result.returncode, result.stdout, result.stderr) == (0, "fine\n", "")
    ours, bare = pod.process(), pod.process(LD_PRELOAD=None)
    for worker in (ours, bare):
        assert worker.dlsym(worker.dlopen("libm.so.6"), "cos")
    assert (ours.process.num_threads(), ours.process.num_fds()) == (1, bare.process.num_fds())
    mapped = [{os.path.basename(m.path) for m in w.process.memory_maps()} for w in (ours, bare)]
    assert mapped[0] - mapped[1] <= {"libhamipy.so", *GLIBC}
    assert not pod.cache.parent.exists()


def signal_state(worker):
    with open(f"/proc/{worker.pid}/status") as status:
        masks = re.findall(r"Sig(?:Blk|Ign|Cgt):\s*(\w+)", status.read())
    glibcs_own = 3 << 31  # it takes signals 32 and 33 when any thread starts
    return [int(mask, 16) & ~glibcs_own for mask in masks]


def environment_of(worker):
    table, entries = worker.peek(worker.address("environ")), []
    while entry := worker.peek(table + 8 * len(entries)):
        entries.append(worker.string(entry))
    return entries


def test_using_the_gpu_changes_no_signal_umask_or_variable(lab):
    worker = lab.pod("1g").process()
    worker.call("umask", 0o027)
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        worker.call("signal", number, worker.address("getpid"))
    before = signal_state(worker), environment_of(worker)
    allocate(worker.use_device(), MIB)
    assert not fits(worker, GIB)
    nvml_memory(worker)
    assert (signal_state(worker), environment_of(worker)) == before
    assert worker.call("umask", 0) == 0o027
    assert worker.call("raise", signal.SIGUSR1) == worker.call("raise", signal.SIGUSR2) == 0


def test_our_threads_take_none_of_the_programs_signals(lab):
    worker = lab.pod("1g").worker()
    allocate(worker, MIB)
    tasks = Path(f"/proc/{worker.pid}/task")
    # Until a thread first runs, the C library keeps all its signals blocked.
    wait_for(lambda: "hamipy-watcher\n" in {name.read_text() for name in tasks.glob("*/comm")})
    wanted = (U64 * 16)(1 << signal.SIGTERM - 1)
    worker.call("pthread_sigmask", signal.SIG_BLOCK, wanted, None)
    worker.process.terminate()
    assert worker.call("sigwaitinfo", wanted, None) == signal.SIGTERM


def test_errno_is_left_as_the_driver_leaves_it(lab):
    def errors(worker):
        worker.use_device()
        calls = [("cuMemAlloc_v2", U64, size) for size in (MIB, 9 * GIB)]
        for call in [*calls, ("cuMemGetInfo_v2", U64, U64), ("dlsym", None, "cuNothing")]:
            worker.call(*call)
            yield worker.errno

    assert list(errors(lab.pod("1g").process())) == list(errors(lab.bare().process()))
