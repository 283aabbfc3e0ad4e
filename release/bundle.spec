# PyInstaller's recipe for the bundle. release/dist.py runs it with the wheel on the path.
import runpy
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

import hamipy

program = Path(SPECPATH, "bundle.py")
site = Path(hamipy.__file__).parents[1]
commands = [f"hamipy.cli.{name}" for name in runpy.run_path(str(program))["BUNDLED"]]
# Compiled modules import these, where the freezer cannot see it.
unseen = [
    "_cffi_backend",
    "cuda.bindings.driver",
    "cuda.bindings.cydriver",
    "cuda.bindings._bindings.cydriver",
    "cuda.bindings._lib.utils",
    *collect_submodules("rich._unicode_data"),
]
libraries = [(path, path.parent.relative_to(site)) for path in site.glob("hamipy/lib/**/*.so*")]
# The metadata holds each package's licence, and the versions that `doctor` reads.
packages = "hamipy cffi click cuda-bindings msgspec nvidia-ml-py psutil"
packages += " rich pygments markdown-it-py mdurl"
metadata = [entry for name in packages.split() for entry in copy_metadata(name)]

analysis = Analysis(
    [str(program)],
    hiddenimports=[*commands, *collect_submodules("hamipy.probe"), *unseen],
    datas=[*libraries, *collect_data_files("hamipy", excludes=["lib"]), *metadata],
    excludes=["_hashlib", "cffi", "readline", "setuptools", "ssl", "tkinter", "unittest"],
)
# The simulated driver stays in its own folder: at the top it would hide the pod's real one.
contents = [*analysis.binaries, *analysis.datas]
contents = [entry for entry in contents if not entry[0].startswith(("libcuda.", "libnvidia-ml."))]
options = [("X utf8", None, "OPTION")]
launcher = EXE(PYZ(analysis.pure), analysis.scripts, options, name="hamipy", exclude_binaries=True)
COLLECT(launcher, contents, name="hamipy-bundle")
