"""Hold a program to its memory budget: `pytest examples/ci`. With no GPU, add `--hamipy-sim`."""

import sys
from pathlib import Path

MIB = 1 << 20
JOB = [sys.executable, Path(__file__).parent.parent / "fill_memory.py", "--mib", "1200"]


def test_the_job_fits_its_slice(gpu_slice):
    result = gpu_slice(memory="2000m", cores=30).run(JOB, check=True)
    assert result.refusals == 0
    assert 1200 * MIB < result.peak_memory < 2000 * MIB
    assert result.gpu_seconds < 5


def test_the_job_fails_cleanly_in_a_small_slice(gpu_slice):
    result = gpu_slice(memory="1000m").run(JOB)
    assert (result.returncode, result.refusals) == (1, 1)
    assert "CUDA_ERROR_OUT_OF_MEMORY" in result.stdout
