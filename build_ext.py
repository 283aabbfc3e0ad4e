"""Build the native parts: `hamipy._native` (cffi), `libhamipy.so` and the simulated driver.

setup.py calls this for a wheel. Run as a script, it rebuilds what has changed in the checkout.
CC, CFLAGS and LDFLAGS are honoured.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cffi import FFI

ROOT = Path(__file__).resolve().parent
CSRC = ROOT / "csrc"
BASE_FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-fvisibility=hidden"]
LIBC = ["-pthread", "-ldl"]
OLDEST_VERSIONS = {"x86_64": "GLIBC_2.2.5", "aarch64": "GLIBC_2.17"}


def sources(*folders: str) -> list[Path]:
    return [path for folder in folders for path in sorted((CSRC / folder).glob("*.[cS]"))]


def shim_sources() -> list[Path]:
    return [*sources("slice"), *sorted((CSRC / "shim").rglob("*.[cS]"))]


def nvidia_headers() -> list[str]:
    """Flags that find cuda.h and nvml.h, which come from NVIDIA's wheels."""
    found = [Path(entry, "nvidia/cu13/include") for entry in sys.path]
    for header in ("cuda.h", "nvml.h"):
        if not any((folder / header).exists() for folder in found):
            raise SystemExit(f"{header} is missing: install the build requirements of hamipy")
    return [f"-isystem{folder}" for folder in found if folder.is_dir()]


def compile_flags() -> list[str]:
    [version] = re.findall(r'(?m)^version = (".*")$', (ROOT / "pyproject.toml").read_text())
    return [*BASE_FLAGS, f"-DHAMIPY_VERSION={version}", f"-I{CSRC}", *nvidia_headers()]


class Toolchain:
    """Compiles into `scratch`, and skips whatever is there already from the same input."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.cc = shlex.split(os.environ.get("CC", "cc"))
        self.cflags = ["-O2", "-g", "-fPIC", *compile_flags()]
        self.cflags += shlex.split(os.environ.get("CFLAGS", ""))
        self.ldflags = shlex.split(os.environ.get("LDFLAGS", ""))
        scratch.mkdir(parents=True, exist_ok=True)

    def make(self, target: Path, inputs: Sequence[Path], arguments: Sequence[object]) -> Path:
        command = [*self.cc, *map(str, arguments)]
        recipe = repr([command, [path.stat().st_mtime_ns for path in inputs]])
        stamp = self.scratch / hashlib.sha256(bytes(target)).hexdigest()
        if not (target.exists() and stamp.exists() and stamp.read_text() == recipe):
            target.parent.mkdir(parents=True, exist_ok=True)
            # By rename, so that a running program keeps the library that it has mapped.
            partial = target.with_name(target.name + ".part")
            subprocess.run([*command, "-o", partial], check=True)
            partial.replace(target)
            stamp.write_text(recipe)
        return target

    def objects(self, files: Sequence[Path]) -> list[Path]:
        def build(source: Path) -> Path:
            relative = source.relative_to(CSRC)
            parts = {relative.parts[0], "slice"} if relative.parts[0] == "shim" else relative.parts
            headers = sorted(path for part in parts for path in (CSRC / part).rglob("*.h"))
            target = self.scratch / relative.with_suffix(".o")
            return self.make(target, [source, *headers], [*self.cflags, "-c", source])

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(build, files))

    def library(self, target: Path, inputs: Sequence[Path], *options: str) -> Path:
        soname = f"-Wl,-soname,{target.name}"
        arguments = ["-shared", soname, "-Wl,--no-as-needed", *inputs, *options, *self.ldflags]
        return self.make(target, inputs, arguments)

    def old_glibc(self) -> list[Path]:
        """Link-time stand-ins that keep the shim within glibc 2.17; see csrc/compat."""
        probe = [*self.cc, "-dumpmachine"]
        machine = subprocess.run(probe, check=True, capture_output=True, text=True).stdout
        version = OLDEST_VERSIONS.get(machine.split("-")[0])
        if version is None:
            raise SystemExit(f"hamipy builds for x86-64 and aarch64 Linux, not {machine.strip()}")
        script = self.scratch / "glibc.map"
        script.write_text(f"{version} {{ global: *; }};\n")
        options = ["-shared", "-fPIC", "-nostdlib", "-w", f"-Wl,--version-script,{script}"]
        stand_ins = []
        for name, soname in (("libdl.c", "libdl.so.2"), ("libpthread.c", "libpthread.so.0")):
            source = CSRC / "compat" / name
            arguments = [*options, f"-Wl,-soname,{soname}", source]
            stand_ins.append(self.make(self.scratch / soname, [source], arguments))
        return stand_ins


def build_shim(tools: Toolchain, folder: Path) -> None:
    inputs = [*tools.objects(shim_sources()), *tools.old_glibc()]
    # -Bsymbolic: a hook's address must be ours even if an earlier library has the same name.
    options = [
        "-Wl,-Bsymbolic",
        "-Wl,-z,nodelete",
        f"-Wl,--version-script,{CSRC}/shim/versions.map",
        "-pthread",  # before glibc 2.28, pthread_atfork is linked in from its static part
    ]
    tools.library(folder / "libhamipy.so", inputs, *options)


def build_simulator(tools: Toolchain, folder: Path) -> None:
    tools.library(folder / "libhamipy-sim.so", tools.objects(sources("sim", "sim/control")), *LIBC)
    resident = ["-Wl,-z,nodelete"]  # a process stays on the machine until it ends
    for name, part in (("libcuda", "cuda"), ("libnvidia-ml", "nvml")):
        options = ["-Wl,-Bsymbolic"] if part == "cuda" else []  # as NVIDIA links them
        objects = tools.objects(sources("sim", f"sim/{part}"))
        driver = tools.library(folder / f"{name}.so.1", objects, *options, *resident, *LIBC)
        # A wheel cannot hold a link, so the unversioned name is an empty library that needs it.
        tools.library(folder / f"{name}.so", [driver], "-Wl,-rpath,$ORIGIN")


def build_libraries(package: Path, scratch: Path) -> None:
    tools = Toolchain(scratch)
    build_shim(tools, package / "lib")
    ports = [*tools.objects(sources("ports")), *tools.old_glibc()]
    tools.library(package / "lib/libhamipy-ports.so", ports)
    build_simulator(tools, package / "lib" / "sim")


def make_ffi() -> FFI:
    builder = FFI()
    builder.cdef(re.sub(r"(?m)^#[iep].*$", "", (CSRC / "slice/api.h").read_text()))
    builder.set_source(
        "hamipy._native",
        '#include "slice/api.h"',
        sources=[str(path.relative_to(ROOT)) for path in sources("slice")],
        include_dirs=["csrc"],
        extra_compile_args=["-std=gnu11", "-D_GNU_SOURCE=1", "-fvisibility=hidden"],
        libraries=["pthread"],
        py_limited_api=True,
    )
    return builder


def rebuild_checkout() -> None:
    build_libraries(ROOT / "hamipy", ROOT / "build/objects")
    module = ROOT / "hamipy/_native.abi3.so"
    newest = max(path.stat().st_mtime for path in (CSRC / "slice").iterdir())
    if not module.exists() or module.stat().st_mtime < newest:
        command = [sys.executable, "setup.py", "-q", "build_ext", "--inplace", "--force"]
        subprocess.run(command, cwd=ROOT, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flags", action="store_true", help="print the compiler's flags and stop")
    parser.add_argument("--into", type=Path, help="build only the libraries, into INTO/lib")
    chosen = parser.parse_args()
    try:
        if chosen.flags:
            print(shlex.join(compile_flags()))
        elif chosen.into:
            build_libraries(chosen.into.resolve(), chosen.into.resolve() / "objects")
        else:
            rebuild_checkout()
    except subprocess.CalledProcessError as failure:
        sys.exit(failure.returncode)
