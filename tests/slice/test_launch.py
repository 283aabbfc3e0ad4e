import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile

import pytest

from hamipy import paths
from hamipy.errors import HamipyError
from hamipy.nvml import list_cards
from hamipy.sim import Simulator
from hamipy.slice.launch import Slice, list_slices, sim_environment

MIB = 1 << 20


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def env(tmp_path, home):
    sim = Simulator(tmp_path / "sim", cards=(8192, 16384))
    return {"PATH": os.environ["PATH"], "HAMIPY_HOME": str(home)} | sim.env


def test_a_slice_has_its_variables_its_file_and_a_record_until_it_is_closed(env, home):
    with Slice("2000m", 30, environment=env, labels={"job": "a"}) as made:
        assert made.env["CUDA_DEVICE_MEMORY_LIMIT_1"] == "2000m"
        assert made.env["CUDA_DEVICE_MEMORY_LIMIT"] == "2000m"
        assert made.env["CUDA_DEVICE_SM_LIMIT"] == "30"
        assert made.env["GPU_CORE_UTILIZATION_POLICY"] == "force"
        assert [(card.limit, card.cores) for card in made.read().cards] == [(2000 * MIB, 30)] * 2
        assert list_slices(home) == [made.info]
        assert (made.info.memory, made.info.labels) == ((2000 * MIB,) * 2, {"job": "a"})
    assert list((home / "slices").iterdir()) == []


def test_limits_follow_the_order_of_the_named_cards(env):
    first, second = (card.uuid for card in list_cards(env))
    with Slice(["1g", 1000001], [0, 20], devices=[1, first[:7]], environment=env) as made:
        assert made.env["HAMIPY_DEVICES"] == made.env["CUDA_VISIBLE_DEVICES"] == f"{second},{first}"
        limits = [(card.limit, card.cores) for card in made.read().cards]
        assert limits == [(1000001, 20), (1024 * MIB, 0)]
    with Slice(devices=["none"], environment=env) as made:
        assert [card.denied for card in made.read().cards] == [True, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": "lots"}, "lots"),
        ({"memory": -1}, "-1"),
        ({"devices": [2]}, "no card '2'"),
        ({"devices": ["GPU-5"]}, "more than one"),
        ({"devices": [0, 0]}, "twice"),
        ({"devices": [0], "memory": [1, 2]}, "2 limits"),
        ({"library": __file__}, "not a shared library"),
        ({"cache": "/proc/none/cache"}, "cache file"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(env, home, options, message):
    with pytest.raises(HamipyError, match=message):
        Slice(environment=env, **options)
    assert not list(home.glob("slices/*"))


def test_an_inner_slice_keeps_to_the_outer_ones_cards(env):
    with Slice("4g", devices=[1], environment=env) as outer:
        with Slice("1g", environment=outer.env) as inner:
            assert (inner.info.cards, inner.info.outer) == (outer.info.cards, outer.cache)
        with pytest.raises(HamipyError, match="enclosing"):
            Slice(devices=[0], environment=outer.env)


def test_a_library_whose_path_the_loader_would_split_is_loaded(env, tmp_path):
    library = shutil.copy(paths.library(), tmp_path / "a b:c.so")
    with Slice("1g", library=library, environment=env) as made:
        maps, _ = made.popen(["cat", "/proc/self/maps"], stdout=subprocess.PIPE).communicate()
        os.unlink(made.env["LD_PRELOAD"])
    assert b"a b:c.so" in maps


def test_a_foreign_library_makes_its_own_file(env):
    with Slice("1g", library=paths.sim_dir() / "libhamipy-sim.so", environment=env) as made:
        assert not made.cache.exists()


def test_added_variables_cannot_undo_the_slice(env):
    added = {"CUDA_DEVICE_MEMORY_LIMIT_0": "8g", "LD_PRELOAD": "", "MINE": "1"}
    script = "echo $CUDA_DEVICE_MEMORY_LIMIT_0 $LD_PRELOAD $MINE"
    with Slice("1g", environment=env) as made:
        child = made.popen(["sh", "-c", script], env=added, stdout=subprocess.PIPE, text=True)
        assert child.communicate()[0].split() == ["1024m", made.env["LD_PRELOAD"], "1"]


def test_a_killed_owners_slice_is_cleared_away_and_other_folders_are_not(env, home):
    program = "import os, hamipy.slice.launch as l; s = l.Slice('1g'); os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", program], env=env).returncode == -signal.SIGKILL
    (home / "slices/notes").mkdir()
    os.utime(home / "slices/notes", (0, 0))
    assert len(os.listdir(home / "slices")) == 2
    assert list_slices(home) == []
    assert os.listdir(home / "slices") == ["notes"]


@pytest.mark.parametrize("record", ["[]", "[" * 60000, '{"cards": 3}', "\0"], ids=range(4))
def test_a_damaged_record_hides_only_its_own_slice(env, home, record):
    with Slice(environment=env) as damaged, Slice(environment=env) as whole:
        (damaged.folder / "slice.json").write_text(record)
        assert list_slices(home) == [whole.info]


def test_a_groups_home_stays_writable_by_the_group(env, home):
    home.mkdir()
    home.chmod(0o2770)
    with Slice(environment=env) as made:
        assert made.folder.stat().st_mode & made.folder.parent.stat().st_mode & stat.S_IWGRP


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
def test_one_user_of_a_group_sees_and_clears_away_anothers_slice(env):
    program = """if True:
        import os, hamipy.slice.launch as launch
        launch.list_cards = lambda _: []  # other users may not be able to start this Python
        os.umask(0o077), os.setgroups([4000]), os.setgid(4001), os.seteuid(4001)
        first = launch.Slice("1g", library=None)
        os.seteuid(0), os.setgid(4002), os.seteuid(4002)
        assert [info.uid for info in launch.list_slices()] == [4001]
        folder = first.folder
        del first  # as if its owner had been killed
        with launch.Slice("1g", library=None):
            assert not folder.exists()
    """
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, 0, 4000)
        os.chmod(home, 0o770)
        subprocess.run([sys.executable, "-c", program], env=env | {"HAMIPY_HOME": home}, check=True)


def test_a_home_has_one_simulated_machine_which_follows_the_cards_asked_for(home):
    base = {"HAMIPY_HOME": str(home)}
    assert len(list_cards(sim_environment(base))) == 1
    assert len(list_cards(sim_environment(base | {"HAMIPY_SIM_CARDS": "1024,1024"}))) == 2
    with pytest.raises(HamipyError, match="'many'"):
        sim_environment(base | {"HAMIPY_SIM_CARDS": "many"})
    assert len(list_cards(sim_environment(base))) == 2


def test_the_simulated_cards_are_not_changed_under_a_slice(home):
    two, one = ({"HAMIPY_HOME": str(home), "HAMIPY_SIM_CARDS": c} for c in ("1024,1024", "1024"))
    with Slice("500m", environment=sim_environment(two)):
        assert len(list_cards(sim_environment(two))) == 2
        with pytest.raises(HamipyError, match="in use with other settings"):
            sim_environment(one)
    assert len(list_cards(sim_environment(one))) == 1
