"""Compiling, waiting, and what a test may lack."""

import atexit
import functools
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from elftools.elf.elffile import ELFFile

MIB = 1 << 20
GIB = 1 << 30
ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 30


def require(condition, reason):
    """Skip for want of something, except in CI, which must have it all."""
    if not condition:
        (pytest.fail if os.environ.get("TEST_EVERYTHING") else pytest.skip)(reason)


def download(name):
    """A folder that .ci/fetch fills."""
    folder = ROOT / ".downloads" / name
    require((folder / ".fetched").exists(), f"{name} is not downloaded: run .ci/fetch")
    return folder


def wait_for(probe, expected=True, seconds=PATIENCE):
    """Poll until `probe()` gives `expected`."""
    deadline = time.monotonic() + seconds
    while (seen := probe()) != expected and time.monotonic() < deadline:
        time.sleep(0.005)
    assert seen == expected, f"after {seconds} s it is {seen!r}, not {expected!r}"


def wait_until_dead(process):
    """Until it has given up its memory and its files. It may stay a zombie."""

    def dead():
        try:
            # The first thread shows as a zombie while the others still hold them.
            return not process.is_running() or (
                process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
            )
        except psutil.NoSuchProcess:
            return True

    wait_for(dead)


@functools.cache
def nvidia_include():
    """The folder of cuda.h and nvml.h."""
    import nvidia

    folders = (Path(entry, "cu13/include") for entry in nvidia.__path__)
    return next(folder for folder in folders if (folder / "cuda.h").exists())


@functools.cache
def compile_c(source, *options, name="program"):
    """Build a Path, or C text, once a run. A `name` with ".so" in it makes a library."""
    folder = Path(tempfile.mkdtemp(prefix="hamipy-test-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if isinstance(source, str):
        (folder / "source.c").write_text(source)
        source = folder / "source.c"
    command = [*shlex.split(os.environ.get("CC", "cc")), "-std=gnu11", "-D_GNU_SOURCE", "-O1"]
    command += ["-fPIC", f"-I{ROOT / 'csrc'}", f"-isystem{nvidia_include()}"]
    command += ["-shared", f"-Wl,-soname,{name}"] if ".so" in name else ["-pie"]
    command += [source, "-o", folder / name, *options, "-pthread", "-ldl"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return folder / name


@functools.cache
def exports(library):
    """The names that a shared library defines, and their offsets."""
    with open(library, "rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        defined = (s for s in symbols if s.name and s["st_shndx"] not in ("SHN_UNDEF", "SHN_ABS"))
        return {s.name: s["st_value"] for s in defined if not s.name.startswith("__")}


slow = pytest.mark.skipif(not os.environ.get("TEST_EVERYTHING"), reason="slow: .ci/run runs it")
