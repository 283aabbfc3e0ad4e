"""What `make dist` writes: for the right processor, within glibc 2.17, and fit to install."""

import hashlib
import io
import platform
import re
import subprocess
import sys
import tarfile
import zipfile

import pytest
from elftools.elf.elffile import ELFFile

from tests.support import GIB, ROOT
from tests.support.cuda import CONTEXT, assert_room
from tests.support.drivers import hook_table
from tests.support.tools import exports

DIST = ROOT / "dist"
HOST = platform.machine()
MACHINES = {"x86_64": "EM_X86_64", "aarch64": "EM_AARCH64"}
GLIBC = re.compile(r"lib(c|m|dl|rt|util|pthread)\.so\.\d|ld-linux-.*")


def wheel(machine):
    (found,) = DIST.glob(f"hamipy-*-cp310-abi3-manylinux_2_17_{machine}.whl")
    return found


def dynamic(elf, kind):
    tags = elf.get_section_by_name(".dynamic").iter_tags(f"DT_{kind.upper()}")
    return [getattr(tag, kind) for tag in tags]


def newest_glibc(elf):
    section = elf.get_section_by_name(".gnu.version_r")
    names = [v.name for _, group in section.iter_versions() for v in group] if section else []
    numbers = [[int(n) for n in name[6:].split(".")] for name in names if name[:6] == "GLIBC_"]
    return max(numbers, default=[])


def unresolved(elf):
    """What the linker found in no library, so that a call to it would end the process."""
    symbols = elf.get_section_by_name(".dynsym").iter_symbols()
    versions = elf.get_section_by_name(".gnu.version")
    for number, symbol in enumerate(symbols):
        needed = (symbol["st_shndx"], symbol["st_info"]["bind"]) == ("SHN_UNDEF", "STB_GLOBAL")
        if needed and not isinstance(versions.get_symbol(number)["ndx"], int):
            yield symbol.name


@pytest.mark.parametrize("machine", MACHINES)
def test_a_wheel_keeps_the_promise_of_its_name(machine):
    with zipfile.ZipFile(wheel(machine)) as archive:
        libraries = {name: archive.read(name) for name in archive.namelist() if ".so" in name}
    assert {"hamipy/_native.abi3.so", "hamipy/lib/sim/libcuda.so.1"} <= set(libraries)
    assert libraries["hamipy/lib/libhamipy.so"] == (DIST / f"libhamipy-{machine}.so").read_bytes()
    for name, content in libraries.items():
        elf = ELFFile(io.BytesIO(content))
        assert elf["e_machine"] == MACHINES[machine], name
        assert newest_glibc(elf) <= [2, 17], name
        outside = {needed for needed in dynamic(elf, "needed") if not GLIBC.fullmatch(needed)}
        assert outside <= {name.rpartition("/")[2] + ".1"}, name
        assert not [symbol for symbol in unresolved(elf) if not re.match("_?Py", symbol)], name
        assert {*dynamic(elf, "rpath"), *dynamic(elf, "runpath")} <= {"$ORIGIN"}, name
        assert next(elf.iter_segments("PT_GNU_STACK"))["p_flags"] & 1 == 0, name
        if machine == "aarch64":  # Grace's kernels have 64 KiB pages
            assert min(part["p_align"] for part in elf.iter_segments("PT_LOAD")) >= 65536, name


@pytest.mark.parametrize("machine", MACHINES)
def test_a_bare_library_exports_the_hook_table(machine):
    names = exports(DIST / f"libhamipy-{machine}.so")
    assert {name for name in names if not name.startswith("hamipy_")} == {
        "dlsym",
        "ioctl",
        "close",
        *hook_table(),
    }


def test_the_bundle_holds_all_that_it_needs_but_glibc_2_17():
    with tarfile.open(DIST / f"hamipy-bundle-{HOST}.tar.gz") as archive:
        members = archive.getmembers()
        files = {m.name: archive.extractfile(m).read() for m in members if m.isfile()}
    inside = {member.name.removeprefix("hamipy-bundle/_internal/") for member in members}
    assert not [name for name in inside if name.startswith(("libcuda", "libnvidia"))]
    programs = {name: content for name, content in files.items() if content[:4] == b"\x7fELF"}
    assert "hamipy-bundle/hamipy" in programs
    for name, content in programs.items():
        elf = ELFFile(io.BytesIO(content))
        assert newest_glibc(elf) <= [2, 17], name
        outside = {n for n in dynamic(elf, "needed") if not GLIBC.fullmatch(n)} - inside
        assert outside <= {name.rpartition("/")[2] + ".1"}, name


def test_the_sums_cover_every_file():
    sums = dict(line.split()[::-1] for line in (DIST / "SHA256SUMS").read_text().splitlines())
    files = (path for path in DIST.iterdir() if path.name != "SHA256SUMS")
    assert sums == {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def test_pip_takes_the_wheel_and_its_library_holds_a_limit(lab):
    site = lab.new_path("site")
    install = ["-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run([sys.executable, *install, "--target", site, wheel(HOST)], check=True)
    driver = site / "hamipy/lib/sim"
    pod = lab.pod("1g", library=DIST / f"libhamipy-{HOST}.so", LD_LIBRARY_PATH=driver)
    worker = pod.worker()
    assert worker.output() == ""
    assert_room(worker, GIB - CONTEXT)
    program = "import hamipy._native as n, hamipy.cli; print(n.__file__); hamipy.cli.main()"
    shown = pod.run(sys.executable, "-c", f"import os; os.chdir({str(site)!r}); {program}", "smi")
    assert shown.stdout.startswith(str(site)), shown.stderr
    assert "256MiB / 1024MiB" in " ".join(shown.stdout.split())
