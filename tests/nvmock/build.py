"""Finding NVIDIA's parts in .downloads, and compiling the mock against their headers."""

import fcntl
import functools
import hashlib
import os
import re
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = Path(__file__).resolve().with_name("src")
# The kernel driver under each libcuda. NVML and nvidia-smi are the kernel driver's.
KERNELS = {"535": "535", "550": "550", "595": "535"}
DRIVERS = tuple(KERNELS)
INCLUDES = (
    "src/common/sdk/nvidia/inc",
    "src/nvidia/arch/nvalloc/unix/include",
    "src/nvidia/generated",
    "kernel-open/nvidia-uvm",
    "kernel-open/common/inc",
)


class MockError(RuntimeError):
    """The mock cannot be built, or its machine cannot be used."""


def _download(name: str) -> Path:
    folder = ROOT / ".downloads" / name
    if not (folder / ".fetched").exists():
        raise MockError(f"{name} is not downloaded: run `make build && .ci/fetch mock` in {ROOT}")
    return folder


def tools_folder(driver: str) -> Path:
    """The folder of that driver's NVML and nvidia-smi."""
    return _download(f"driver-{KERNELS[driver]}")


def cuda_folder(driver: str) -> Path:
    """The folder of that driver's libcuda.so.1."""
    return _download("driver-13") / "cuda-compat" if driver == "595" else tools_folder(driver)


def flags(driver: str) -> list[str]:
    """What a compiler needs in order to read the mock's sources."""
    tree = tools_folder(driver) / "source"
    text = (tree / "version.mk").read_text() + (tree / "src/common/inc/nvBldVer.h").read_text()

    def value(name: str) -> str:
        return str(re.findall(rf"{name}[ =]+(\S+)", text)[0])

    return [
        *("-std=gnu11", "-D_GNU_SOURCE", "-U_FORTIFY_SOURCE", "-Wall", "-Wextra", f"-I{SOURCES}"),
        f"-DDRIVER_MAJOR={KERNELS[driver]}",
        f'-DDRIVER_VERSION="{value("NVIDIA_VERSION")}"',
        f"-DBUILD_BRANCH={value('NV_BUILD_BRANCH_VERSION')}",
        f"-DBUILD_CHANGELIST={value('NV_BUILD_CHANGELIST_NUM')}",
        *(f"-isystem{tree / folder}" for folder in INCLUDES),
    ]


def _compile(name: str, options: list[str], sources: list[Path]) -> Path:
    """Build a library, unless the same command has built the same sources already."""
    command = [*shlex.split(os.environ.get("CC", "cc")), "-O2", "-g", "-shared", "-fPIC"]
    command += ["-fvisibility=hidden", "-fno-strict-aliasing", "-pthread", "-Wl,-Bsymbolic"]
    command += [*options, *shlex.split(os.environ.get("CFLAGS", ""))]
    digest = hashlib.sha256(shlex.join(command).encode())
    for path in sorted(SOURCES.rglob("*.[ch]")):
        digest.update(path.read_bytes())
    library = ROOT / "build/nvmock" / f"{name}-{digest.hexdigest()[:12]}.so"
    if library.exists():
        return library
    library.parent.mkdir(parents=True, exist_ok=True)
    with library.with_name(f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            draft = library.with_suffix(".draft")
            command += [*map(str, sources), "-o", str(draft), "-ldl"]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode:
                raise MockError(f"the mock does not compile:\n{result.stderr}")
            draft.replace(library)
    return library


@functools.cache
def mock_library(driver: str) -> Path:
    """The library to preload."""
    sources = sorted(path for path in SOURCES.rglob("*.c") if path.name != "outside.c")
    return _compile(f"libnvmock-{KERNELS[driver]}", flags(driver), sources)


@functools.cache
def outside_library() -> Path:
    """The library through which any process makes a machine, and reads its ledger."""
    sources = [SOURCES / "outside.c", *sorted(SOURCES.glob("state/*.c"))]
    return _compile("outside", flags("535"), sources)
