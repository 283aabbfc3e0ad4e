"""The bundle in a pod's place: offline, not root, and with nothing installed but glibc 2.17."""

import hashlib
import json
import os
import platform
import shlex
import shutil
import subprocess
import tarfile

import pytest

from tests.support import GIB, ROOT
from tests.support.container import UNSHARE
from tests.support.cuda import fits

HOST = platform.machine()
SYSROOT = ROOT / f".downloads/dist-tools/{HOST}-conda-linux-gnu/sysroot"
GLIBC = ("ld-linux*", *(f"lib{name}.so.?" for name in ("c", "m", "dl", "rt", "util", "pthread")))
PROGRAM = "/opt/copied here/hamipy-bundle/hamipy"
NOBODY = 65534
FILES = "/opt/copied here/hamipy-bundle/_internal/hamipy/lib"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    root = tmp_path_factory.mktemp("image")
    for name in ("dev", "etc", "lib64", "proc", "tmp", "opt/copied here"):
        (root / name).mkdir(parents=True)
    (root / "lib").symlink_to("lib64")
    (root / "dev/null").touch()
    for pattern in GLIBC:
        shutil.copy(next(SYSROOT.glob(f"lib64/{pattern}")), root / "lib64")
    with tarfile.open(ROOT / f"dist/hamipy-bundle-{HOST}.tar.gz") as archive:
        archive.extractall(root / "opt/copied here", filter="tar")
    shutil.copytree(root / FILES[1:] / "sim", root / "driver")
    shutil.copy(ROOT / f"dist/libhamipy-{HOST}.so", root / "libvgpu.so")
    root.chmod(0o755)
    return root


@pytest.fixture
def hamipy(image, lab):
    """Runs the bundle with these variables alone. The lab's folder is its /tmp."""

    def run(*arguments, **variables):
        for path in (lab.folder, *lab.folder.rglob("*")):
            if not path.is_symlink():  # The pod's note is a link that leads nowhere.
                path.chmod(0o777)
        if os.geteuid() == 0:
            enter = [
                shutil.which("chroot", path="/usr/sbin:/usr/bin"),
                f"--userspec={NOBODY}:0",
                image,
            ]
        else:
            enter = [shutil.which("unshare"), f"--map-user={NOBODY}", f"--root={image}"]
        steps = [
            ["mount", "--bind", "-o", "ro", image, image],
            ["mount", "--bind", lab.folder, image / "tmp"],
            ["mount", "--bind", "/dev/null", image / "dev/null"],
            ["mount", "-t", "proc", "proc", image / "proc"],
            ["exec", "env", "-i", *map("=".join, variables.items()), *enter, PROGRAM, *arguments],
        ]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        command = [*UNSHARE, "--net", "sh", "-c", script]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    return run


@pytest.fixture
def pod(lab, image):
    """The variables of a pod that a device plugin has given 1 GiB."""
    (image / "etc/ld.so.preload").write_text("/libvgpu.so\n")
    yield {
        "LD_LIBRARY_PATH": "/driver",
        "HAMIPY_SIM_STATE": f"/tmp/{lab.sim.path.relative_to(lab.folder)}",
        "CUDA_DEVICE_MEMORY_LIMIT_0": "1024m",
        "CUDA_DEVICE_MEMORY_SHARED_CACHE": "/tmp/slice.cache",
    }
    (image / "etc/ld.so.preload").unlink()


def succeeded(result):
    assert (result.returncode, result.stderr) == (0, ""), result.stdout + result.stderr
    return result.stdout


def test_it_offers_four_commands(hamipy):
    listed = succeeded(hamipy("--help")).partition("Commands:")[2].strip().splitlines()
    assert [line.split()[0] for line in listed] == ["probe", "smi", "why", "doctor"]
    assert "version" in succeeded(hamipy("--version"))
    refused = hamipy("run", "true")
    assert refused.returncode == 2
    assert "No such command 'run'" in refused.stderr


def test_it_says_when_there_is_no_driver(hamipy):
    result = hamipy("probe")
    assert result.returncode == 2
    assert "driver" in result.stderr
    assert "Traceback" not in result.stderr


def verdicts(result):
    return {check["check"]: check["status"] for check in json.loads(result.stdout)["results"]}


def test_the_probe_passes_a_pod_whose_limit_holds(hamipy, pod):
    found = verdicts(result := hamipy("probe", "--json", "--skip", "compute", **pod))
    assert result.returncode == 0, result.stdout
    assert found["memory.via-cuda-python"] == "pass"  # it is skipped if the import fails


def test_the_probe_fails_a_pod_with_no_enforcer(hamipy, pod, image):
    (image / "etc/ld.so.preload").write_text("")
    result = hamipy("probe", "--json", "--quick", **pod)
    assert result.returncode == 1, result.stdout + result.stderr
    assert "fail" in verdicts(result).values()


def test_the_probe_runs_on_the_simulator_that_it_carries(hamipy, lab):
    options = ["--sim", "--memory", "1g", "--quick", "--html", "/tmp/report.html"]
    assert "holds" in succeeded(hamipy("probe", *options, HAMIPY_HOME="/tmp/home"))
    assert "memory.linear" in (lab.folder / "report.html").read_text()


def test_the_probe_names_the_pods_library_and_compares_reports(hamipy, pod, image, lab):
    report = succeeded(hamipy("probe", "--json", "--only", "injection", **pod))
    (lab.folder / "a.json").write_text(report)
    shown = succeeded(hamipy("probe", "--compare", "/tmp/a.json", "/tmp/a.json"))
    assert shown.count(hashlib.sha256((image / "libvgpu.so").read_bytes()).hexdigest()) == 2
    assert json.loads(report)["tested"]["probe_version"] in succeeded(hamipy("--version"))


def test_smi_why_and_doctor_read_the_pods_slice(hamipy, pod, lab):
    worker = lab.pod("1g", CUDA_DEVICE_MEMORY_SHARED_CACHE=lab.folder / "slice.cache").worker()
    assert not fits(worker, 3 * GIB)
    assert "256MiB / 1024MiB" in " ".join(succeeded(hamipy("smi", **pod)).split())
    assert "3072 MiB" in succeeded(hamipy("why", **pod))
    assert "/libvgpu.so" in succeeded(hamipy("doctor", **pod))
