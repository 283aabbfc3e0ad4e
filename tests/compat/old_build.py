"""A release's library and Python package, built from git's history into build/."""

import fcntl
import os
import shutil
import subprocess
import sys

from tests.support import ROOT, require

# The release's own build script, less the simulator: both sides run on today's.
BUILD = """
import build_ext as b
b.build_shim(b.Toolchain(b.ROOT / "objects"), b.ROOT / "hamipy/lib")
b.make_ffi().compile()
"""


def built(release):
    commit = (release / "commit").read_text().strip()
    folder = ROOT / "build/releases" / f"{commit}-{sys.implementation.cache_tag}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "built").exists():
            _build(commit, folder)
    return folder


def _build(commit, folder):
    require(shutil.which("git"), "git is not installed")
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    require(not archive.returncode, f"git's history lacks {commit}: run `git fetch --unshallow`")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    parts = ("build_ext.py", "csrc", "hamipy")
    subprocess.run(["tar", "-x", "-C", folder, *parts], input=archive.stdout, check=True)
    quickly = os.environ | {"CFLAGS": "-O0 -g0"}
    subprocess.run([sys.executable, "-c", BUILD], cwd=folder, env=quickly, check=True)
    (folder / "built").touch()
