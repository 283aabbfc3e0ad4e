"""Each folder of the library includes only those below it."""

import os
import re

import pytest

from tests.support import ROOT
from tests.support.tools import nvidia_include

LAYERS = (
    ("shim/hooks",),
    ("shim/control", "shim/views"),
    ("shim/memory/kernel", "shim/memory/fallback"),
    ("shim/memory", "shim/compute"),
    ("shim/process",),
    ("shim/loader",),
    ("shim/base",),
    ("slice",),
    ("compat",),
)
DEPTH = {folder: depth for depth, layer in enumerate(LAYERS) for folder in layer}
CSRC = ROOT / "csrc"
SOURCES = {
    str(path.relative_to(CSRC)): path.read_text()
    for path in CSRC.rglob("*.[chS]")
    if path.relative_to(CSRC).parts[0] not in ("sim", "ports")  # libraries of their own
}


def may_include(folder, other):
    if folder.startswith("shim/memory") and other == "shim/compute":
        return False
    return other == folder or DEPTH.get(other, -1) > DEPTH[folder]


def faults(name, text):
    folder = os.path.dirname(name)
    if folder not in DEPTH:
        yield f"{name} is in no layer"
        return
    code = re.sub(r"(?s)/\*.*?\*/|//[^\n]*|\\\n", " ", text)
    for header in re.findall(r'#\s*include\s*["<](.+?)[">]', code):
        places = (os.path.normpath(f"{folder}/{header}"), os.path.normpath(header))
        if ours := next((place for place in places if (CSRC / place).is_file()), None):
            if not may_include(folder, os.path.dirname(ours)):
                yield f"{name} includes {ours}"
        elif not folder.startswith("shim") and (
            header.startswith(("cuda", "nv")) or (nvidia_include() / header).exists()
        ):
            yield f"{name} includes NVIDIA's {header}"
    if name == "shim/loader/driver.h":
        code = re.sub(r"#define (EXPORT|CALL_DRIVER)\b.*", "", code)
    if folder != "shim/hooks" and re.search(r'\bEXPORT\b[^;=]*\(|visibility\("default', code):
        yield f"{name} exports a function"
    if re.search(r"\breal\s*\.\s*[\w#]+\s*\)?\(", code):
        yield f"{name} calls the driver past the macros"


def test_the_sources_keep_to_their_layers():
    assert {os.path.dirname(name) for name in SOURCES} >= DEPTH.keys()
    assert [fault for source in SOURCES.items() for fault in faults(*source)] == []


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("shim/base/x.c", '#include "shim/loader/driver.h"', "includes shim/loader/driver.h"),
        ("shim/base/x.c", '#include "../loader/driver.h"', "includes shim/loader/driver.h"),
        ("shim/views/x.c", "# include <shim/control/control.h>", "includes shim/control"),
        ("shim/control/x.c", '#include "shim/views/views.h"', "includes shim/views"),
        ("shim/compute/x.c", '#include "shim/memory/memory.h"', "includes shim/memory"),
        ("shim/memory/x.c", '#include "kernel/kernel.h"', "includes shim/memory/kernel"),
        ("shim/memory/kernel/x.c", '#include "../fallback/fallback.h"', "includes shim/memory/f"),
        ("shim/memory/kernel/x.c", '#include "shim/compute/meter.h"', "includes shim/compute"),
        ("shim/hooks/x.c", '#include "sim/state.h"', "includes sim/state.h"),
        ("slice/x.c", '#include "shim/base/log.h"', "includes shim/base"),
        ("slice/x.c", "#include <cuda.h>", "includes NVIDIA's"),
        ("compat/x.c", "#include <nvml.h>", "includes NVIDIA's"),
        ("shim/x.c", "", "in no layer"),
        ("shim/extras/x.c", "", "in no layer"),
        ("shim/views/x.c", "EXPORT int\nshow(void) {}", "exports a function"),
        ("shim/hooks/x.c", "return real.cuInit(0);", "past the macros"),
        ("shim/loader/driver.h", "#define INIT() real.cuInit(0)", "past the macros"),
    ],
)
def test_a_breach_is_found(name, text, complaint):
    (fault,) = faults(name, text)
    assert complaint in fault
