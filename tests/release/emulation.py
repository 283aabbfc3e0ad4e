"""A pytest plugin that runs the tests' C programs, and the wheel's libraries, as aarch64 code.

.ci/portability uses it: `pytest -p tests.release.emulation tests/shim`. Python stays native, and
shares the simulated machine and the cache file with the emulated processes.
"""

import atexit
import os
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

from hamipy import paths

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".downloads/dist-tools"
SYSROOT = TOOLS / "aarch64-conda-linux-gnu/sysroot"
QEMU = ROOT / ".downloads/qemu/qemu-aarch64-static"


def is_foreign(program):
    if not os.path.isfile(program):
        return False
    with open(program, "rb") as file:
        return file.read(4) == b"\x7fELF" and ELFFile(file)["e_machine"] == "EM_AARCH64"


class Popen(subprocess.Popen):
    """What binfmt_misc would do, which is a setting of the whole machine."""

    def __init__(self, args, *others, **options):
        if isinstance(args, list | tuple) and is_foreign(args[0]):
            args = [QEMU, "-L", SYSROOT, *args]
        super().__init__(args, *others, **options)


def pytest_configure():
    folder = Path(tempfile.mkdtemp(prefix="hamipy-aarch64-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (wheel,) = ROOT.glob("dist/*_aarch64.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    shutil.copy(paths.sim_dir() / "libhamipy-sim.so", folder / "hamipy/lib/sim")
    paths._LIB = folder / "hamipy/lib"
    os.environ["CC"] = str(TOOLS / "bin/aarch64-conda-linux-gnu-gcc")
    subprocess.Popen = Popen
