"""Whatever is at the library's path, `doctor` names it, and `install` mends it or says how."""

import os

import pytest

from hamipy import paths
from tests.coordinator.running import hamipy
from tests.install.injectors import INJECTORS, Injected
from tests.support import compile_c

OURS = paths.library().read_bytes()
PRELOAD = "ld.so.preload"


def replace(make):
    def damage(path):
        path.unlink()
        make(path)

    return damage


def holding(content):
    return lambda path: path.write_bytes(content)


def foreign(path):
    path.write_bytes(compile_c("int plugin;", name="libvgpu.so").read_bytes())


FAULTS = {
    "is missing": os.unlink,
    "is a folder": replace(lambda path: (path / "inner").mkdir(parents=True)),
    "is a link that leads nowhere": replace(lambda path: path.symlink_to("nowhere")),
    "is not a regular file": replace(os.mkfifo),
    "is empty": holding(b""),
    "is not a shared library": holding(b"<html>404</html>"),
    "is cut short": holding(OURS[:5000]),
    "was built for another kind of processor": holding(OURS[:18] + b"\x15\0" + OURS[20:]),
    "is not a library that enforces": foreign,
    "has mode 0700": lambda path: path.chmod(0o700),
}


@pytest.fixture
def node(tmp_path):
    folder = tmp_path / "vgpu"
    folder.mkdir()
    (folder / "libvgpu.so").write_bytes(OURS)
    (folder / PRELOAD).write_text("/usr/local/vgpu/libvgpu.so")

    def run(*words):
        result = hamipy(*words, folder, HAMIPY_BUSY_DIR=str(tmp_path / "shared"))
        return result.returncode, " ".join((result.stdout + result.stderr).split())

    return folder, run


@pytest.mark.parametrize(
    ("name", "fault"),
    [("libvgpu.so", fault) for fault in FAULTS]
    + [(PRELOAD, fault) for fault in ("is a folder", "is empty", "has mode 0700")],
)
def test_it_is_named_and_mended(node, name, fault):
    folder, run = node
    FAULTS[fault](folder / name)
    status, said = run("doctor", "--node", "--root")
    assert (status, f"{folder / name} {fault}" in said) == (1, True), said
    assert "no limit" not in run("install", "--dir")[1]
    assert run("doctor", "--node", "--root")[0] == 0


@pytest.mark.parametrize("damage", [os.unlink, holding(b"# /usr/local/vgpu/libvgpu.so\n")])
def test_what_is_the_plugins_to_write_is_left_to_it(node, damage):
    folder, run = node
    damage(folder / PRELOAD)
    for words in (("doctor", "--node", "--root"), ("install", "--dir")):
        assert "Restart the device plugin's pod" in run(*words)[1]


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("libvgpu.so", "is empty"),
        ("libvgpu.so", "is not a shared library"),
        ("libvgpu.so", "is not a library that enforces"),
        (PRELOAD, "is empty"),
    ],
)
def test_it_is_named_inside_the_pod_too(lab, name, fault):
    container = Injected(lab, INJECTORS["volcano-1.12"], paths.library())
    FAULTS[fault](container.plugin_folder / name)
    status, output = container.restart().hamipy("doctor")
    said = " ".join(output.split())
    assert (status, fault in said, "run `hamipy install`" in said) == (1, True, True), said
