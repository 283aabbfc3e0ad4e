"""The ledger is exact whichever instruction a process is stopped or killed at."""

import platform
from pathlib import Path

import pytest

from tests.support import ROOT, compile_c, require

NO_PTRACE = 77


@pytest.mark.skipif(platform.machine() != "x86_64", reason="a step may break an atomic sequence")
@pytest.mark.parametrize("fate", ["kill", "resume"])
def test_an_update_interrupted_at_any_instruction(lab, fate):
    sources = sorted((ROOT / "csrc/slice").glob("*.c"))
    stepper = compile_c(Path(__file__).with_name("stepper.c"), *sources, "-O2", "-Wl,-z,now")
    result = lab.pod("100m").run(stepper, fate, LD_PRELOAD=None)
    require(result.returncode != NO_PTRACE, "ptrace is not allowed here")
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 100
