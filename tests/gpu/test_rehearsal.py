"""All of `make test-gpu` that runs on the simulator. tests/mock rehearses the rest."""

import json
import subprocess
import sys

import pytest

from tests.gpu import ranks
from tests.gpu.memory_facts import STACK_PTX
from tests.probe.test_worker import assemble
from tests.support import ROOT, compile_c, download

# nvidia-smi needs a real driver, so this stands in for it.
SMI = """
import sys, pynvml as n
n.nvmlInit()
m = n.nvmlDeviceGetMemoryInfo(n.nvmlDeviceGetHandleByUUID(sys.argv[2]))
print(f"{m.total >> 20}, {m.used >> 20}" if sys.argv[3:] else f"| {m.total >> 20}MiB |")
"""


def run(lab, *arguments, **variables):
    command = [sys.executable, "-m", "tests.gpu", "--report", lab.folder / "report.json"]
    environment = lab.bare(**variables).environment()
    options = {"env": environment, "cwd": ROOT, "capture_output": True, "text": True}
    return subprocess.run([*command, *arguments], **options)


def test_it_skips_without_a_gpu(lab):
    done = run(lab, HAMIPY_SIM_NVML="absent")
    assert (done.returncode, done.stdout[:8]) == (0, "skipped:")
    assert not (lab.folder / "report.json").exists()


def test_a_rehearsal(lab):
    (lab.folder / "nvidia-smi").write_text(f"#!{sys.executable}\n{SMI}")
    (lab.folder / "nvidia-smi").chmod(0o755)
    # A card that is not the default simulator, as a real one will not be.
    done = run(lab, "--brief", HAMIPY_SIM_PITCH_BYTES=256, PATH=f"{lab.folder}:/usr/bin:/bin")
    report = json.loads((lab.folder / "report.json").read_text())
    sections = report["sections"]
    assert (report["level"], report["simulated"]) == ("simulator", True)
    assert not [one for one in sections.values() if one["status"] == "error"], done.stdout
    for name, outcome in sections.items():
        if name.startswith(("matmul", "two-cards")) or name in (
            *("facts.cudart", "charge.kernel", "charge.ioctls", "parking.torch"),
            *(n for n in sections if n.startswith("frameworks") and "cuda-python" not in n),
        ):
            assert (outcome["status"], bool(outcome["summary"])) == ("skip", True), name
        elif not name.startswith(
            ("spin", "probe.quick", "parking.cost")
        ):  # these are judged by the clock
            assert outcome["status"] == "pass", outcome
    assert sections["facts.sizes"]["differences"]["pitch of 1 bytes"] == {
        "driver": 256,
        "simulator": 512,
    }
    assert sections["facts.capture"]["differences"] == {}
    assert sections["facts.nvml"]["facts"]["importing it adds, to all processes' figures"] == "0"
    assert sections["frameworks.cuda-python"]["held"] == 4096 << 20
    assert sections["timing.time-slice"]["turn_us"] > 1000, "the simulator's turn is 2000"
    assert list(sections["spin.caps"]["shares"]) == ["10", "30", "50"]
    assert [row["load"] for row in sections["spin.priority"]["loads"]] == [10, 30, 50]
    assert "needs two cards" in sections["two-cards.capped"]["summary"]


def test_ranks_on_two_cards(lab):
    """Only the mock can rehearse it under a cap."""
    name = "two-cards.uncapped"
    lab.machine(cards=(8192, 8192))
    done = run(lab, "--only", name)
    outcome = json.loads((lab.folder / "report.json").read_text())["sections"][name]
    assert (outcome["status"], outcome["queued"] > 1000) == ("pass", True), done.stdout


def test_ranks_that_hang_fail_their_section(lab):
    """The second rank's launch takes longer than the section waits."""
    lab.machine(cards=(8192, 8192))
    lab.sim.delay("cuLaunchKernel", 60, after=1)
    program = "import tests.gpu.timing as t; t.MEETING_SECONDS = 1; import tests.gpu.__main__"
    options = ("--only", "two-cards.uncapped", "--report", lab.folder / "report.json")
    done = lab.bare(PYTHONPATH=ROOT).run(sys.executable, "-c", program, *options)
    assert (done.returncode, "the ranks did not finish" in done.stdout) == (1, True), done.stdout


def test_the_tracer_sees_calls_that_come_through_the_resolver(lab):
    tracer = compile_c(ROOT / "tests/gpu/trace.c", name="libtrace.so")
    program = (
        "from tests.gpu.card import Card; card = Card('resolver'); card.reset();"
        "print(card.cu.get('cuDeviceTotalMem_v2', 0) >> 20)"
    )
    done = lab.bare(LD_PRELOAD=tracer, PYTHONPATH=ROOT).run(sys.executable, "-c", program)
    assert done.stdout == "1234\n"
    assert "trace: cuDevicePrimaryCtxRetain = 0\ntrace: cuDevicePrimaryCtxReset = 0" in done.stderr


@pytest.mark.parametrize("toolkit", ["12", "13"])
def test_the_deep_kernel_really_needs_its_stack(tmp_path, toolkit):
    (ptxas,) = download(f"ptxas-{toolkit}").rglob("bin/ptxas")
    (tmp_path / "deep.ptx").write_bytes(STACK_PTX)
    command = [ptxas, "-v", "-arch=sm_90", "deep.ptx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "4096 bytes stack frame" in done.stderr


@pytest.mark.parametrize(("toolkit", "card"), [("12", "sm_50"), ("13", "sm_120")])
def test_the_real_ptxas_assembles_the_ranks_kernel(tmp_path, toolkit, card):
    assert "entry function 'meet'" in assemble(tmp_path, toolkit, card, ranks.PTX)
