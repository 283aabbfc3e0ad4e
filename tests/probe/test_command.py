"""`hamipy probe` as it is typed."""

import json
import os
import pty
import shutil
import signal
import subprocess
from contextlib import suppress
from xml.etree import ElementTree

import pytest

from hamipy import paths
from tests.probe.kit import PROBE, other_enforcer
from tests.support import download, require

# A private copy of /etc, of which only the preload file matters to the probe.
IN_POD = """
mount -t tmpfs none "$1" && cp /etc/ld.so.cache "$1" && echo "$2" >"$1/ld.so.preload" &&
mount --bind "$1" /etc && shift 2 && exec "$@"
"""


def with_system_preload(pod, library, *arguments):
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    works = subprocess.run([*unshare, "true"], capture_output=True).returncode == 0
    require(works, "no mount namespaces here")
    folder = pod.lab.new_path("etc")
    folder.mkdir()
    return pod.run(*unshare, "sh", "-c", IN_POD, "sh", folder, library, *PROBE, *arguments)


def test_a_new_slice_on_the_simulator_with_every_output(lab):
    junit, page = lab.folder / "new/junit.xml", lab.folder / "page.html"
    options = ["--sim", "--memory", "2000m", "--quick", "--json", "--junit", junit, "--html", page]
    done = subprocess.run([*PROBE, *options], capture_output=True, text=True)
    document = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (0, "")
    assert (document["version"], document["simulated"], document["proved"]) == (1, True, ["memory"])
    assert ElementTree.parse(junit).find("testsuite").get("tests") == "5"
    assert "SIMULATED" in page.read_text()


def test_no_library_is_exit_1_even_in_a_pod(lab):
    done = lab.pod("1000m").run(*PROBE, "--library", "none", "--quick")
    assert done.returncode == 1
    assert "FAIL    memory.linear" in done.stdout
    assert "\x1b" not in done.stdout


def test_it_never_falls_back_on_the_simulator(nvidia_lab):
    libcuda_alone = download("driver-13") / "cuda-compat"
    pod = nvidia_lab.bare(LD_LIBRARY_PATH=libcuda_alone, CUDA_VISIBLE_DEVICES="")
    done = pod.run(*PROBE, "--memory", "1g", "--json")
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (2, "error")
    assert done.stderr.count("\n") == 1
    assert "--sim" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--memory", "lots"], "--memory"),
        (["--library", "/nowhere.so"], "cannot preload"),
        (["--only", "veiws"], "did you mean views"),
        (["--html", "/dev/null/page.html"], "cannot write"),
        (["--memory", "1g", "--", "true"], "outside the slice"),
    ],
)
def test_a_mistake_is_one_line(lab, arguments, message):
    done = lab.bare().run(*PROBE, *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_the_gate_becomes_the_command(lab):
    script = 'echo "$PPID $1 $LC_CTYPE"; grep SigIgn /proc/$$/status; exit 7'
    pod = lab.pod("1000m", LANG="C", LC_ALL=None, LC_CTYPE=None)
    done = pod.run(*PROBE, "--quick", "--", "sh", "-c", script, "sh", "--json")
    parent, argument, _, ignored = done.stdout.split()
    assert (done.returncode, int(parent), argument) == (7, os.getpid(), "--json")
    assert not int(ignored, 16) & 1 << signal.SIGPIPE - 1
    assert "The memory limit holds" in done.stderr


def test_the_gate_stays_shut(lab):
    done = lab.bare(CUDA_DEVICE_MEMORY_LIMIT="1g").run(*PROBE, "--quick", "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (1, "")


def test_a_stray_word_is_refused_before_anything_is_filled(lab):
    done = lab.pod("1000m").run(*PROBE, "--only", "memory", "sharing")
    assert (done.returncode, lab.sim.truth().processes) == (127, ())


def test_a_terminal_gets_progress_and_a_table(lab):
    ours, theirs = pty.openpty()
    environment = lab.pod("1000m").environment(TERM="xterm", COLUMNS=80, NO_COLOR=None)
    with subprocess.Popen([*PROBE, "--quick"], env=environment, stdout=theirs) as child:
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as screen:
            while piece := screen.read(4096):
                shown += piece
    assert child.returncode == 0
    for part in (b"5/5", b"Result", b"\x1b[32mPASS", b"The memory limit holds"):
        assert part in shown


def test_a_system_preload_is_what_a_pod_tests(lab):
    library = shutil.copy(paths.library(), lab.folder / "libvgpu.so")
    done = with_system_preload(lab.pod("1000m", LD_PRELOAD=None), library, "--quick")
    assert done.returncode == 0, done.stdout
    assert "libvgpu.so by /etc/ld.so.preload" in done.stdout
    assert f"{library}, by /etc/ld.so.preload" in done.stdout
    again = with_system_preload(lab.bare(), library, "--memory", "1g", "--quick")
    assert again.returncode == 0, "of two copies of our library, the chosen one acts"


@pytest.mark.parametrize(
    ("system", "chosen"), [("ours", "none"), ("ours", "other"), ("other", "ours")]
)
def test_a_system_preload_that_defeats_the_choice_is_exit_2(lab, system, chosen):
    libraries = {"ours": paths.library(), "other": other_enforcer(), "none": "none"}
    options = ("--memory", "1g", "--library", libraries[chosen])
    done = with_system_preload(lab.bare(), libraries[system], *options)
    assert done.returncode == 2
    assert f"/etc/ld.so.preload loads {libraries[system]}" in done.stderr
    assert not lab.sim.truth().processes
