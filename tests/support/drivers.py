"""Real drivers, older drivers, and the library's hook table."""

import os
import re
import shutil
import subprocess

from elftools.elf.elffile import ELFFile

from hamipy import paths
from tests.support.tools import ROOT, compile_c, download, exports, nvidia_include

REAL = ("driver-12", "driver-13", "driver-535")
TABLE_PRINTER = r"""
#include <stdio.h>
#include "shim/loader/cuda_table.h"
#include "shim/loader/nvml_table.h"
#define X(symbol, base, version, twin) printf(#symbol " " #base " %d %d\n", version, twin);
int main(void) { CUDA_HOOKS(X) NVML_HOOKS(X) }
"""


def real_driver(name):
    """The folder of one of NVIDIA's own libcuda.so.1 files."""
    return next(download(name).rglob("libcuda.so.1")).parent


def base_name(symbol):
    return re.sub(r"(_v\d+)?(_pt[sd][zs])?$", "", symbol)


def base_names(symbols):
    return sorted({base_name(name) for name in symbols if name.startswith("cu")})


def places(pod, folder, *arguments, **changes):
    """The lines that resolve.c prints, with each offset replaced by its symbol."""
    program = compile_c(ROOT / "tests/shim/resolve.c")
    result = pod.run(program, *arguments, LD_LIBRARY_PATH=folder, **changes)
    assert (result.returncode, result.stderr) == (0, "")
    names = {
        f"{library.name}+{offset}": f"{library.name}:{name}"
        for library in (folder / "libcuda.so.1", paths.library())
        for name, offset in exports(library).items()
    }
    return re.sub(r"\S+\+\d+", lambda m: names.get(m[0], m[0]), result.stdout).splitlines()


def declared():
    """{symbol: its parameters} from NVIDIA's headers."""
    headers = [*nvidia_include().glob("cuda*.h"), nvidia_include() / "nvml.h"]
    text = "".join(header.read_text(errors="replace") for header in headers)
    found = dict(re.findall(r"(?:CUDAAPI|DECLDIR) +((?:cu|nvml)[A-Z]\w+)\s*\(([^)]*)\)", text))
    renamed = re.findall(r"#define +cu\w+ +(?:__CUDA_API_PT\w+\()?(cu[A-Z]\w+)", text)
    inline = {"cuGetProcAddress_v2_ptsz"}
    return dict.fromkeys(set(renamed) - inline, "") | found


def hooked():
    """The driver's symbols that the library defines."""
    return {name for name in exports(paths.library()) if re.match("(cu|nvml)[A-Z]", name)}


def unmodelled():
    """The functions that the simulator exports only to answer NOT_SUPPORTED."""
    lists = "".join(path.read_text() for path in ROOT.glob("csrc/sim/*/unsupported.c"))
    return set(re.findall(r"\bSTUB\(((?:cu|nvml)\w+)", lists))


def hook_table():
    """{symbol: (base name, lowest version, whether it is a per-thread twin)}"""
    program = compile_c(TABLE_PRINTER)
    rows = map(str.split, subprocess.check_output([program], text=True).splitlines())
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


def _in_front(name, source):
    behind = paths.sim_dir() / name
    head = "#include <dlfcn.h>\n#include <string.h>\n"
    head += f'#define SIM(name) ((int (*)())dlsym(dlopen("{behind}", RTLD_NOW), #name))\n'
    # Linking against this makes the result depend on the simulator's file by its path.
    alias = compile_c("", f"-Wl,-soname,{behind}", name="behind.so")
    return compile_c(head + source, "-Wl,-Bsymbolic,--no-as-needed", alias, name=name).parent


def drivers_in_front(cuda=None, nvml=None):
    """An LD_LIBRARY_PATH whose drivers have the functions of this C text, and for the rest the
    simulator's. In the text, SIM(name) is the simulator's function."""
    sources = {"libcuda.so.1": cuda, "libnvidia-ml.so.1": nvml}
    folders = [_in_front(name, source) for name, source in sources.items() if source]
    return os.pathsep.join(map(str, [*folders, paths.sim_dir()]))
