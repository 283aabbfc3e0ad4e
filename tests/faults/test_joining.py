"""Two processes that make a cache file at once both count, wherever each is interrupted.

SOAK=1 also interrupts them while they take their slots.
"""

import os
from pathlib import Path

from tests.slice.test_ledger import NO_PTRACE
from tests.support import ROOT, compile_c, require


def test_two_newcomers_interrupted_at_any_two_system_calls(lab):
    sources = sorted((ROOT / "csrc/slice").glob("*.c"))
    joiners = compile_c(Path(__file__).with_name("joiners.c"), *sources)
    pod = lab.pod("100m", LD_PRELOAD=None)
    pod.cache.parent.mkdir()
    result = pod.run(joiners, "join" if os.environ.get("SOAK") else "attach")
    require(result.returncode != NO_PTRACE, "ptrace is not allowed here")
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 100
