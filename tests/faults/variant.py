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


def pytest_configure():
    paths.library = lambda: Path(os.environ["FAULTS_LIBRARY"])
