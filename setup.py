"""Joins build_ext.py to setuptools; everything else is in pyproject.toml."""

import runpy
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext


class BuildWithLibraries(build_ext):
    def run(self) -> None:
        package = Path("hamipy") if self.inplace else Path(self.build_lib, "hamipy")
        super().run()
        build_libraries = runpy.run_path("build_ext.py")["build_libraries"]
        build_libraries(package.resolve(), Path("build/objects").resolve())


setup(
    cffi_modules=["build_ext.py:make_ffi"],
    cmdclass={"build_ext": BuildWithLibraries},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
