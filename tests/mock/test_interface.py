"""The library's declarations of the kernel driver's interface, against NVIDIA's own headers.

Each of its lines names NVIDIA's counterpart in a comment. MODULE_TREES may name a further folder
of source trees to check, as .downloads/headers is.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.nvmock.build import INCLUDES
from tests.support import ROOT, download

INTERFACE = ROOT / "csrc/shim/memory/kernel/interface.h"
FOLDERS = filter(None, (ROOT / ".downloads/headers", os.environ.get("MODULE_TREES")))
TREES = {name: ROOT / f".downloads/driver-{name}/source" for name in ("535", "550")}
TREES |= {tree.name: tree for folder in FOLDERS for tree in sorted(Path(folder).glob("[0-9]*"))}
HEADERS = (
    *("stddef.h", "nvtypes.h", "nvmisc.h", "nvos.h", "nvstatus.h", "nv-ioctl.h", "nv_escape.h"),
    *(f"class/cl{number}.h" for number in ("0000", "0040", "0080", "2080", "a06c")),
    *(f"ctrl/ctrl0000/ctrl0000{part}.h" for part in ("client", "unix")),
    *(f"ctrl/ctrl2080/ctrl2080{part}.h" for part in ("fb", "gpu")),
    "ctrl/ctrl0041.h",
)
NAMED = r" +/\* (.+) \*/"
FIELD = r"[\w ]+[ *](\w+)(?:\[\d+\])?;"


def claims(text):
    """C expressions that hold if the declarations are right. Every line must be accounted for."""
    ours = theirs = None
    for line in re.sub(r"(?ms)^ */\*.*?\*/$", "", text).splitlines():
        line = line.strip()
        if match := re.fullmatch(r"(\w+) = [^,]+," + NAMED, line):
            yield f"{match[1]} == (long long)({match[2]})"
        elif match := re.fullmatch(r"(struct \w+) {" + NAMED, line):
            ours, theirs = match.groups()
            # A struct named *_start declares only the start of NVIDIA's.
            yield f"sizeof({ours}) {'<=' if ours.endswith('_start') else '=='} sizeof({theirs})"
        elif match := re.fullmatch(FIELD + NAMED, line):
            yield f"offsetof({ours}, {match[1]}) == offsetof({theirs}, {match[2]})"
            yield f"sizeof((({ours} *)0)->{match[1]}) == sizeof((({theirs} *)0)->{match[2]})"
        elif match := re.fullmatch(FIELD, line):
            assert match[1].startswith("unused"), f"NVIDIA's name is missing: {line}"
        else:
            known = r"|enum {|};|#pragma once|#include <\w+\.h>"
            assert re.fullmatch(known, line), f"this line cannot be checked: {line}"


def check(text, tree):
    source = "".join(f"#include <{header}>\n" for header in HEADERS) + text
    source += "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims(text))
    command = [*shlex.split(os.environ.get("CC", "cc")), "-fsyntax-only", "-w", "-xc", "-"]
    command += [f"-isystem{tree / folder}" for folder in INCLUDES]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("version", TREES)
def test_each_declaration_is_nvidias(version):
    download("headers")
    check(INTERFACE.read_text(), TREES[version])


RIGHT = """enum {
    RM_FREE = 0x29, /* NV_ESC_RM_FREE */
};
struct rm_free { /* NVOS00_PARAMETERS */
    uint32_t client; /* hRoot */
    uint32_t unused;
    uint32_t handle; /* hObjectOld */
    uint32_t status; /* status */
};
"""
MISTAKES = {
    "a value": ("0x29", "0x2a", "RM_FREE =="),
    "an offset": ("hObjectOld", "hObjectParent", r"offsetof\(struct rm_free, handle"),
    "a field's size": ("uint32_t status", "uint16_t status", r"->status\) =="),
    "a struct's size": ("    uint32_t status; /* status */\n", "", r"sizeof\(struct rm_free\)"),
    "a field with no comment": (" /* hRoot */", "", "name is missing"),
    "a constant with no comment": (" /* NV_ESC_RM_FREE */", "", "cannot be checked"),
    "a struct with no comment": (" /* NVOS00_PARAMETERS */", "", "cannot be checked"),
    "a macro": ("enum {", "#define RM_DUP 0x34\nenum {", "cannot be checked"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_found(mistake):
    right, wrong, complaint = MISTAKES[mistake]
    text, tree = "#include <stdint.h>\n" + RIGHT, download("driver-535") / "source"
    check(text, tree)
    with pytest.raises(AssertionError, match=complaint):
        check(text.replace(right, wrong), tree)
