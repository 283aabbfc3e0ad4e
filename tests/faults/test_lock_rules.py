"""A debug build aborts at a lock out of order, and at a driver call under a lock."""

import signal
import subprocess

import pytest

from tests.faults import variant
from tests.support import ROOT, compile_c

PROGRAM = """
#include <sys/prctl.h>
#include "shim/memory/kernel/kernel.h"
struct driver real;
struct next next;
static int nothing(int fd, unsigned long request, ...) { return 0; }
int main(int count, char **words) {
    prctl(PR_SET_DUMPABLE, 0);
    next.ioctl = nothing;
    for (char *step = words[1]; *step; step++)
        switch (*step) {
        case 'S': lock(LOCK_SLICES); break;
        case 'M': lock(LOCK_MEMORY); break;
        case 'T': lock(LOCK_METER); break;
        case 's': unlock(LOCK_SLICES); break;
        case 'm': unlock(LOCK_MEMORY); break;
        case 't': unlock(LOCK_METER); break;
        case 'c': (void)CUDA(cuInit, 0); break;
        case 'n': (void)NVML(nvmlInit_v2, ); break;
        case 'i': forward(&(struct ioctl){0}); break;
        }
}
"""
# tests/faults/test_sanitizers.py runs more of them on a debug build.
SUITES = (
    "test_blocking.py",
    "test_fork.py",
    "test_gate.py",
    "test_parking.py",
    "test_views.py",
    "compute/test_harmless.py",
    "compute/test_priority.py",
)


def run(steps):
    sources = (ROOT / f"csrc/shim/base/{name}.c" for name in ("lock", "log"))
    program = compile_c(PROGRAM, "-DHAMIPY_DEBUG", *sources)
    return subprocess.run([program, steps], capture_output=True, text=True, timeout=30)


def test_locks_in_order_and_calls_with_none_held_pass():
    result = run("SMTtmscniSTstMmcni")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("steps", "step"),
    [
        *((steps, "a lock out of order") for steps in ("MS", "TS", "TM", "MM", "STsM")),
        *(("Sc", "cuInit"), ("Tc", "cuInit"), ("Mn", "nvmlInit_v2"), ("Mi", "ioctl")),
    ],
)
def test_a_broken_rule_aborts_and_names_the_step(steps, step):
    result = run(steps)
    assert result.returncode == -signal.SIGABRT
    assert f"lock rule broken: {step}," in result.stderr


def test_the_librarys_suites_keep_the_rules(tmp_path):
    variant.assert_lock_rules(tmp_path, *(f"tests/shim/{name}" for name in SUITES))
