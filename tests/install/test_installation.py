import mmap
import os
import stat

import pytest

from hamipy import paths
from hamipy.install import Installation, InstallError
from tests.coordinator.files import HamiFile, OurFile
from tests.coordinator.running import HAMIPY, Background, hamipy
from tests.support import MIB, cuda, wait_for

OURS = paths.library().read_bytes()
NAMES = ("libvgpu.so", "libvgpu.so.v2.9.0")


@pytest.fixture
def folder(tmp_path):
    made = tmp_path / "vgpu"
    made.mkdir()
    for name in (*NAMES, "ld.so.preload", "libvgpu.so.bak"):
        (made / name).write_text(f"their {name}")
    return made


def do(action, folder, library=None):
    said = []
    with Installation(folder, said.append, library) as installation:
        getattr(installation, action)()
    return said


def contents(folder):
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    return {name: "ours" if data == OURS else data for name, data in files.items()}


def watcher(folder, *options):
    command = [*HAMIPY, "install", "--dir", folder, "--watch", *options]
    return Background(folder.with_name("watch.log"), command)


def test_install_and_undo(folder):
    before = contents(folder)
    with (folder / NAMES[0]).open() as running:
        do("install", folder)
        assert running.read() == "their libvgpu.so"
    assert contents(folder) == before | dict.fromkeys(NAMES, "ours")
    assert stat.S_IMODE((folder / NAMES[1]).stat().st_mode) == 0o755
    assert do("install", folder) == [f"{name}: hamipy is in place already" for name in NAMES]
    for _ in range(2):
        do("undo", folder)
        assert contents(folder) == before


def test_an_upgrade_does_not_take_the_old_hamipy_for_the_original(folder, tmp_path):
    before = contents(folder)
    (tmp_path / "older.so").write_bytes(OURS + b"older")
    do("install", folder, tmp_path / "older.so")
    assert "another build" in do("describe", folder)[0]
    do("install", folder)
    assert contents(folder)[NAMES[0]] == "ours"
    do("undo", folder)
    assert contents(folder) == before


def test_undo_leaves_a_newer_library_of_the_plugins(folder):
    do("install", folder)
    (folder / NAMES[0]).write_text("newer")
    do("undo", folder)
    assert (folder / NAMES[0]).read_text() == "newer"


def test_a_copy_that_was_cut_off_does_not_cost_the_original(folder):
    do("install", folder)
    (folder / NAMES[0]).write_text("")
    do("install", folder)
    do("undo", folder)
    assert (folder / NAMES[0]).read_text() == "their libvgpu.so"


def test_an_empty_folder(tmp_path):
    do("install", tmp_path)
    assert contents(tmp_path) == {"libvgpu.so": "ours"}
    do("undo", tmp_path)
    assert contents(tmp_path) == {}


def test_links_are_replaced_and_restored_but_never_followed(folder, tmp_path):
    (tmp_path / "outside").write_text("outside")
    (folder / "libvgpu.so.v1").symlink_to(tmp_path / "outside")
    os.mkfifo(folder / "libvgpu.so.v2")
    do("install", folder)
    assert contents(folder)["libvgpu.so.v1"] == "ours"
    do("undo", folder)
    assert (folder / "libvgpu.so.v1").is_symlink()
    assert (tmp_path / "outside").read_text() == "outside"


def test_a_linked_state_folder_and_a_missing_folder_are_refused(folder, tmp_path):
    before = contents(folder)
    (folder / ".hamipy").symlink_to(tmp_path)
    with pytest.raises(InstallError, match="plain folder"):
        do("install", folder)
    assert contents(folder) == before
    with pytest.raises(InstallError, match="give --dir"):
        do("install", tmp_path / "absent")


def test_the_watcher_outlasts_a_plugins_restart_and_undo_stops_it(folder):
    with watcher(folder) as watching:
        watching.wait_for_output(f"{NAMES[1]}: installed")
        assert do("describe", folder)[-1] == "watcher: running"
        with (folder / NAMES[0]).open("wb", buffering=0) as slow_copy:
            slow_copy.write(b"their newer")
            (folder / "libvgpu.so.v3").write_text("their v3")
            watching.wait_for_output("libvgpu.so.v3: installed")
            assert (folder / NAMES[0]).read_text() == "their newer"
            slow_copy.write(b" one")
        wait_for(lambda: contents(folder)[NAMES[0]], "ours")
        second = hamipy("install", "--dir", folder, "--watch")
        assert (second.returncode, "another watcher" in second.stderr) == (2, True)
        do("undo", folder)
        assert watching.process.wait(30) == 0
    assert (folder / NAMES[0]).read_text() == "their newer one"
    assert (folder / "libvgpu.so.v3").read_text() == "their v3"


def test_in_a_pod_the_watcher_idles_after_an_undo(folder):
    before = contents(folder)
    with watcher(folder, "--stay") as watching:
        watching.wait_for_output(f"{NAMES[1]}: installed")
        do("undo", folder)
        watching.wait_for_output("idle")
        assert (watching.process.poll(), contents(folder)) == (None, before)
        assert watching.stop() == 0


def test_a_plugin_that_copies_in_place_does_not_crash_a_running_program(folder, lab):
    library = folder / NAMES[0]
    do("install", folder)
    with library.open("rb") as file:
        loaded = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    inode = library.stat().st_ino
    worker = lab.pod("1000m", library=library).worker()
    with loaded, watcher(folder):
        wait_for(lambda: library.stat().st_ino != inode)
        library.write_text("as cp does it")
        assert loaded[:] == OURS
        cuda.assert_room(worker, 744 * MIB)


def test_status_writes_nothing_and_names_each_slices_enforcer(folder):
    for name in NAMES:
        (folder / name).write_bytes(OURS.replace(b"libhamipy.so", b"libvgpu.so\0\0"))
    (folder / "ld.so.preload").write_text("/usr/local/vgpu/libvgpu.so")
    OurFile(folder / "containers/new_main/x.cache")
    HamiFile(folder / "containers/old_main/x.cache").fill_hami_slot(0, 7, MIB, MIB)
    assert hamipy("install", "--dir", folder, "--status").stdout == (
        "libvgpu.so: the plugin's\n"
        "libvgpu.so.v2.9.0: the plugin's\n"
        "watcher: not running\n"
        "slices: 2\n"
        "  new_main: hamipy, processes: 0, mode: enforce\n"
        "  old_main: HAMi-core (1.2), processes: 1\n"
        "in use: 1 under HAMi-core (1.2)\n"
    )
    assert not (folder / ".hamipy").exists()
