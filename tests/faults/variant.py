"""Other builds of the library, and running the tests against one.

As a pytest plugin, this makes the tests preload the library that FAULTS_LIBRARY names.
"""

import os
import subprocess
import sys
from pathlib import Path

from hamipy import paths

ROOT = Path(__file__).resolve().parents[2]
BUILD = """
import pathlib, sys, build_ext
into, build_ext.CSRC = map(pathlib.Path, sys.argv[1:])
build_ext.build_shim(build_ext.Toolchain(into / "objects"), into)
"""


def build(into, flags, sources=ROOT / "csrc"):
    variables = os.environ | {"CFLAGS": flags, "LDFLAGS": flags}
    command = [sys.executable, "-c", BUILD, into, sources]
    subprocess.run(command, env=variables, cwd=ROOT, check=True)
    return into / "libhamipy.so"


def run_tests(library, *arguments, **variables):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", __name__]
    command += ["-p", "no:cacheprovider", *arguments]
    variables = os.environ | {"FAULTS_LIBRARY": str(library)} | variables
    return subprocess.run(command, env=variables, cwd=ROOT, capture_output=True, text=True)


def assert_lock_rules(folder, *arguments):
    """Run tests on a debug build. The logs are read too, since a test may not miss a process."""
    library = build(folder, "-O0 -g0 -DHAMIPY_DEBUG")
    assert b"a lock out of order" in library.read_bytes()
    result = run_tests(library, f"--basetemp={folder}/labs", *arguments)
    logs = [log.read_text() for log in folder.glob("labs/*/log*")]
    assert [log for log in logs if "lock rule broken" in log] == []
    assert result.returncode == 0, result.stdout
    assert logs


def pytest_configure():
    paths.library = lambda: Path(os.environ["FAULTS_LIBRARY"])
