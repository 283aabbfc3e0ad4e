"""libFuzzer, with ASan and UBSan, on everything that parses outside input."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT, require
from tests.support.tools import slow

pytestmark = [slow, pytest.mark.timeout(900)]
UUID = b"GPU-01234567-89ab-cdef-0123-456789abcdef"
# In fuzz.c's order: the runs in CI, and the first inputs.
TARGETS = {
    "limits": (200_000, [b"2000m", b" '1.5 GiB' ", b"30%", b"8388607.999t"]),
    "operator file": (
        10_000,
        [
            b"export CUDA_DEVICE_MEMORY_LIMIT_1=2g # a\r\nCUDA_DEVICE_SM_LIMIT=30\n",
            b"HAMIPY_DEVICES=%s,%s\nGPU_CORE_UTILIZATION_POLICY=force" % (UUID, UUID),
            b"POD_UID=a\nCONTAINER_NAME=b\nCUDA_TASK_PRIORITY=1\nLIBCUDA_LOG_LEVEL=3",
            b"NVIDIA_VISIBLE_DEVICES=%s\nRECORD_KERNEL_INTERVAL=5" % UUID,
        ],
    ),
    "cache reader": (3_000, [b"\0\x08\0\2\0\0\0\x08\1\7\0\0\0", b"\1\4\0\2\0\0\0"]),
}


@pytest.fixture(scope="module")
def fuzzer(tmp_path_factory):
    require(shutil.which("clang"), "clang is not installed: run .ci/install-tools")
    program = tmp_path_factory.mktemp("fuzz") / "fuzzer"
    command = ["clang", "-std=gnu11", "-D_GNU_SOURCE", "-g", f"-I{ROOT / 'csrc'}", "-o", program]
    command += ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
    sources = [Path(__file__).with_name("fuzz.c"), *sorted((ROOT / "csrc/slice").glob("*.c"))]
    subprocess.run([*command, *sources], check=True)
    return program


@pytest.mark.parametrize("target", TARGETS)
def test_no_input_crashes_it(fuzzer, tmp_path, target):
    runs, seeds = TARGETS[target]
    runs *= 20 if os.environ.get("SOAK") else 1
    for folder in ("corpus", "etc/hamipy"):
        (tmp_path / folder).mkdir(parents=True)
    for number, seed in enumerate(seeds):
        (tmp_path / f"corpus/{number}").write_bytes(seed)
    # Without -R, older runtimes crash at random on kernels that randomize addresses widely.
    command = ["setarch", "-R"] if not subprocess.run(["setarch", "-R", "true"]).returncode else []
    command += [fuzzer, "-seed=1", f"-runs={runs}", "-max_len=600", "-timeout=60", "corpus"]
    variables = {"TARGET": str(list(TARGETS).index(target)), "ASAN_OPTIONS": "detect_leaks=0"}
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | variables, capture_output=True, errors="replace"
    )
    assert result.returncode == 0, result.stderr[-4000:]
    assert re.search(rf"Done {runs} runs", result.stderr)
