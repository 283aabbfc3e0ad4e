"""`make dist`: the sdist, a wheel and the bare library for each processor, and the bundle.

All of it is made from the sdist, with the tools of release/fetch. docs/install.md describes it.
"""

from __future__ import annotations

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / ".downloads/dist-tools"
WORK = ROOT / "build/dist"
DIST = ROOT / "dist"
MACHINES = ("x86_64", "aarch64")
HOST = platform.machine()


def run(*command: str | Path, cwd: Path = ROOT, **variables: str) -> None:
    """Show a tool's output only if it fails."""
    foreign = ("CFLAGS", "CPPFLAGS", "LDFLAGS", "PYTHONPATH", "LD_LIBRARY_PATH")
    environment = {name: value for name, value in os.environ.items() if name not in foreign}
    result = subprocess.run(
        command,
        cwd=cwd,
        env=environment | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if result.returncode:
        sys.exit(f"{result.stdout}\nfailed: {shlex.join(map(str, command))}")


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def only(folder: Path, pattern: str) -> Path:
    (found,) = folder.glob(pattern)
    return found


def build_sdist() -> None:
    run(sys.executable, "-m", "build", "--no-isolation", "--sdist", "--outdir", emptied(DIST))


def build_wheel(machine: str) -> None:
    source = emptied(WORK / machine)
    # Objects outlive the folder: build_ext.py knows which of them are out of date.
    (objects := WORK / f"objects-{machine}").mkdir(exist_ok=True)
    (source / "build").mkdir()
    (source / "build/objects").symlink_to(objects)
    run("tar", "-xf", only(DIST, "hamipy-[0-9]*.tar.gz"), "--strip-components=1", cwd=source)
    compiler = shlex.quote(str(TOOLS / f"bin/{machine}-conda-linux-gnu-gcc"))
    # The limited API's headers are the same for both processors.
    flags = ["-O2", "-g0", f"-I{TOOLS}/include/python3.11", f"-ffile-prefix-map={source}=."]
    run(
        *(
            sys.executable,
            "setup.py",
            "-q",
            "bdist_wheel",
            "--plat-name",
            f"manylinux_2_17_{machine}",
        ),
        cwd=source,
        CC=compiler,
        LDSHARED=f"{compiler} -shared",
        CFLAGS=shlex.join(flags),
    )
    with zipfile.ZipFile(shutil.copy(only(source, "dist/*.whl"), DIST)) as wheel:
        (DIST / f"libhamipy-{machine}.so").write_bytes(wheel.read("hamipy/lib/libhamipy.so"))


def build_bundle() -> None:
    work = emptied(WORK / "bundle")
    with zipfile.ZipFile(only(DIST, f"*_{HOST}.whl")) as wheel:
        wheel.extractall(work / "site")
    run(
        *(TOOLS / "bin/python", "-s", "-m", "PyInstaller", ROOT / "release/bundle.spec"),
        cwd=work,
        PYTHONPATH=f"{work / 'site'}:{TOOLS / 'frozen'}",
        LD_LIBRARY_PATH=str(TOOLS / "lib"),  # or it packs this machine's newer libstdc++
        PYINSTALLER_CONFIG_DIR=str(work),
    )
    with tarfile.open(DIST / f"hamipy-bundle-{HOST}.tar.gz", "w:gz", compresslevel=6) as archive:
        archive.add(work / "dist/hamipy-bundle", "hamipy-bundle", filter=for_anyone)


def for_anyone(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member


def build_for(machine: str) -> None:
    build_wheel(machine)
    if machine == HOST:  # the freezer runs the Python that it packs
        build_bundle()


def write_sums() -> None:
    files = sorted(path for path in DIST.iterdir() if path.name != "SHA256SUMS")
    lines = [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in files]
    (DIST / "SHA256SUMS").write_text("".join(lines))


def main() -> None:
    build_sdist()
    with ThreadPoolExecutor() as pool:
        list(pool.map(build_for, MACHINES))
    write_sums()
    for path in sorted(DIST.iterdir()):
        print(f"{path.stat().st_size / 2**20:6.1f} MiB  {path.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
