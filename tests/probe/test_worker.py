"""What cannot run without a GPU is held to NVIDIA's own header, assembler and drivers."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

import pytest

from hamipy.probe.worker import implicit, load, structs, witness
from tests.support import compile_c, download


def test_structures_are_laid_out_as_in_the_header():
    claims = []
    for name, kind in vars(structs).items():
        if name.startswith("CU"):
            claims.append(f"sizeof({name}) == {ctypes.sizeof(kind)}")
            claims += [
                f"offsetof({name}, {field}) == {getattr(kind, field).offset}"
                for field, _ in kind._fields_
            ]
    claims += [
        f"CU_MEM_LOCATION_TYPE_DEVICE == {structs.ON_DEVICE}",
        f"CU_MEM_ALLOCATION_TYPE_PINNED == {structs.PINNED}",
        f"CU_MEM_ACCESS_FLAGS_PROT_READWRITE == {structs.READ_WRITE}",
        f"CU_AD_FORMAT_FLOAT == {structs.FLOAT}",
        f"CU_MEMORYTYPE_HOST == {structs.FROM_HOST} && CU_MEMORYTYPE_ARRAY == {structs.FROM_ARRAY}",
    ]
    assert len(claims) > 50
    checks = "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    compile_c(f"#include <cuda.h>\n#include <stddef.h>\n{checks}int main(void) {{ return 0; }}")


def assemble(folder, toolkit, card, text):
    (ptxas,) = download(f"ptxas-{toolkit}").rglob("bin/ptxas")
    (folder / "kernel.ptx").write_text(text)
    command = [ptxas, "-v", "--warning-as-error", f"-arch={card}", "kernel.ptx"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("toolkit", "card"), [("12", "sm_50"), ("12", "sm_90"), ("13", "sm_75"), ("13", "sm_120")]
)
def test_the_real_ptxas_assembles_the_kernel(tmp_path, toolkit, card):
    said = assemble(tmp_path, toolkit, card, load.PTX)
    # With more, a full wave of blocks would not be resident at once.
    assert int(re.search(r"Used (\d+) registers", said)[1]) <= 32


@pytest.mark.parametrize(("toolkit", "card"), [("12", "sm_50"), ("13", "sm_120")])
@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (implicit.WITH_MALLOC, "8 bytes gmem"),
        (implicit.WITH_FRAME, "4096 bytes stack frame"),
        (implicit.WITH_TABLE, "4096 bytes gmem"),
        (witness.PTX, "4 bytes gmem"),
    ],
    ids=["heap", "stack", "lazy-code", "witness"],
)
def test_the_real_ptxas_keeps_what_takes_memory(tmp_path, toolkit, card, text, kept):
    assert kept in assemble(tmp_path, toolkit, card, implicit.sized(text, 4096).decode())


@pytest.mark.parametrize("name", ["driver-535", "driver-12", "driver-13"])
def test_real_drivers_resolve_each_call_to_the_abi_that_it_is_written_for(name):
    folder = next(download(name).resolve().rglob("libcuda.so.1")).parent
    text = "".join(path.read_text() for path in Path(load.__file__).parent.glob("*.py"))
    symbols = sorted(set(re.findall(r'cu\.(?:get\(")?(cu[A-Z]\w+)', text)))
    program = (
        "import sys; from hamipy.probe.worker.driver import Driver\n"
        "resolver, bare = Driver(), Driver('bare')\n"
        "print([s for s in sys.argv[1:] if not 0 != resolver.address(s) == bare.address(s)])"
    )
    command = [sys.executable, "-c", program, *symbols]
    assert len(symbols) > 50
    assert subprocess.check_output(command, env={"LD_LIBRARY_PATH": folder}) == b"[]\n"
