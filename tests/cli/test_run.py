import json
import os
import pty
import re
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support import ROOT
from tests.support.commands import HAMIPY, hamipy, host
from tests.support.tools import wait_until_dead

FILL = (sys.executable, ROOT / "examples/fill_memory.py")


def start(lab, script, **options):
    command = [*HAMIPY, "run", "--memory", "1g", "--", "sh", "-c", script]
    environment = host(lab).environment()
    child = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, **options)
    lab.children.append(child)
    return child


def test_a_cuda_python_program_is_refused_at_2000m_and_the_report_says_so(lab):
    words = ("run", "--sim", "--memory", "2000m", "--report", "--", *FILL, "--smi")
    output = hamipy(host(lab), *words, HAMIPY_SIM_STATE=None, LD_LIBRARY_PATH=None)
    assert "Took 1600 MiB, then got CUDA_ERROR_OUT_OF_MEMORY." in output
    assert "1856MiB / 2000MiB" in output
    assert "hamipy report (simulated), card 0\n  Peak memory   1856 MiB of 2000 MiB\n" in output
    assert "at least --memory 2056m" in output
    assert "as vLLM and JAX do" in " ".join(output.split())
    assert os.listdir(lab.folder / "home/slices") == []


def test_the_request_that_the_report_names_is_just_enough(lab):
    job = ("--", *FILL, "--mib", 601)
    report = hamipy(host(lab), "run", "--report", *job)
    assert report.endswith("Enough        --memory 858m\n")
    hamipy(host(lab), "run", "--memory", "858m", *job)
    hamipy(host(lab), "run", "--memory", "857m", *job, status=1)


def test_a_command_has_the_named_cards_alone(lab):
    second = lab.machine(cards=(8192, 4096)).truth().cards[1].uuid
    view = json.loads(hamipy(host(lab), "run", "--device", "1", *HAMIPY, "smi", "--json"))
    assert [card["uuid"] for card in view["cards"]] == [second]
    assert "shows 4096 MiB" in hamipy(host(lab), "run", "--device", second, *FILL, "--mib", 1)
    stray = ("env", "CUDA_VISIBLE_DEVICES=0", *FILL)
    assert "CUDA failed" in hamipy(host(lab), "run", "--device", "1", *stray, status=1)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["sh", "-c", "exit 7"], 7, ""),
        (["sh", "-c", "kill -TERM $$"], -signal.SIGTERM, ""),
        (["no-such-program"], 127, "hamipy: cannot run 'no-such-program': not found\n"),
        ([__file__], 126, f"hamipy: cannot run {__file__!r}: Permission denied\n"),
    ],
    ids=["status", "signal", "missing", "denied"],
)
def test_it_ends_as_the_command_does(lab, words, status, message):
    assert hamipy(host(lab), "run", *words, status=status) == message
    assert os.listdir(lab.folder / "home/slices") == []


@pytest.mark.parametrize("limit", ["1,5g", ""])
def test_a_bad_limit_is_one_line_and_runs_nothing(lab, limit):
    (line,) = hamipy(host(lab), "run", "--memory", limit, "echo", "started", status=2).splitlines()
    assert "--memory" in line


@pytest.mark.parametrize(("nvml", "devices"), [("mig", ["--device", "0"]), ("absent", [])])
def test_the_views_do_without_nvmls_usual_cards(lab, nvml, devices):
    words = ("run", "--memory", "2g", *devices, "--report", *FILL, "--mib", 1000, "--smi")
    output = hamipy(host(lab), *words, nvml=nvml)
    assert re.search(r"1\d{3}MiB / 2048MiB", output)
    assert "hamipy report (simulated), card 0" in output


def test_a_lost_cache_file_does_not_cost_the_commands_status(lab):
    script = "rm $CUDA_DEVICE_MEMORY_SHARED_CACHE; exit 5"
    assert "no report" in hamipy(host(lab), "run", "--report", "sh", "-c", script, status=5)


def test_signals_and_descriptors_reach_the_command(lab):
    ours, theirs = os.pipe()
    traps = f"trap 'echo usr1' USR1; trap 'echo bye > /dev/fd/{theirs}; exit 3' TERM"
    child = start(lab, f"{traps}; echo ready; while :; do sleep 0.02; done", pass_fds=[theirs])
    os.close(theirs)
    assert child.stdout.readline() == b"ready\n"
    child.send_signal(signal.SIGUSR1)
    assert child.stdout.readline() == b"usr1\n"
    child.terminate()
    assert (child.wait(), os.read(ours, 9)) == (3, b"bye\n")
    os.close(ours)


def test_ctrl_c_reaches_the_command_once(lab):
    """Twice would make a graceful shutdown a forced one."""
    program = (
        "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [2, 15]); print(flush=True)\n"
        "while (n := s.sigwaitinfo([2, 15]).si_signo) != 15: print(n, flush=True)"
    )
    keyboard, terminal = pty.openpty()
    own_terminal = {
        "start_new_session": True,
        "preexec_fn": lambda: os.open(os.ttyname(0), os.O_RDWR),
    }
    child = start(lab, f"exec {sys.executable} -c '{program}'", stdin=terminal, **own_terminal)
    child.stdout.readline()
    child.send_signal(signal.SIGSTOP)  # so that a second one could not merge with the first
    os.write(keyboard, b"\x03")
    assert child.stdout.readline() == b"2\n"
    child.send_signal(signal.SIGCONT)
    child.terminate()
    assert (child.stdout.read(), child.wait()) == (b"", 0)
    os.close(keyboard)
    os.close(terminal)


def test_killing_it_kills_the_command(lab):
    child = start(lab, "echo $$; exec sleep 100")
    command = psutil.Process(int(child.stdout.readline()))
    child.kill()
    wait_until_dead(command)
