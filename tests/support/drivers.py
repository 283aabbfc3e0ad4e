"""Real drivers, older drivers, and the library's hook table."""

import re
import shutil

from elftools.elf.elffile import ELFFile

from hamipy import paths
from tests.support.tools import ROOT, download, exports

REAL = ("driver-12", "driver-13", "driver-535")


def real_driver(name):
    """The folder of one of NVIDIA's own libcuda.so.1 files."""
    return next(download(name).rglob("libcuda.so.1")).parent


def base_name(symbol):
    return re.sub(r"(_v\d+)?(_pt[sd][zs])?$", "", symbol)


def hooked():
    """The driver's symbols that the library defines."""
    return {name for name in exports(paths.library()) if re.match("(cu|nvml)[A-Z]", name)}


def hook_table():
    """{symbol: (base name, lowest version, whether it is a per-thread twin)}"""
    text = "".join(path.read_text() for path in (ROOT / "csrc/shim/loader").glob("*_table.h"))
    rows = re.findall(r'X\((\w+),\s*"?(\w+)"?,\s*(\d+),\s*([01])\)', text)
    return {symbol: (base, int(version), twin == "1") for symbol, base, version, twin in rows}


def driver_without(folder, lacks):
    """Copy the simulator's libcuda into `folder`, less the exports for which `lacks` is true."""
    folder.mkdir()
    with open(shutil.copy(paths.sim_dir() / "libcuda.so.1", folder), "r+b") as file:
        elf = ELFFile(file)
        symbols = list(elf.get_section_by_name(".dynsym").iter_symbols())
        names = elf.get_section_by_name(".dynstr")["sh_offset"]
        for symbol in symbols:
            if symbol.name.startswith("cu") and lacks(symbol.name):
                file.seek(names + symbol["st_name"])
                file.write(b"x")
    return folder
