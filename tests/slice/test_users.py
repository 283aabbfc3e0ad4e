"""Several users on one machine: none changes another's limits, and a pod's users share theirs."""

import os
import shlex
import sys

import pytest
from click.testing import CliRunner

from hamipy import paths
from hamipy.cli import park, resume
from hamipy.cli import set as set_
from hamipy.coordinator import scan
from hamipy.coordinator.orders import ATTRIBUTE
from hamipy.coordinator.watch import Watcher
from hamipy.slice import CacheError, parking
from hamipy.slice.launch import Slice
from tests.install.injectors import INJECTORS, Injected
from tests.support import GIB, MIB
from tests.support.commands import host
from tests.support.container import INSTALLED, Container
from tests.support.cuda import CONTEXT, assert_room, total
from tests.support.tools import require

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

CACHE, LIMIT = "CUDA_DEVICE_MEMORY_SHARED_CACHE", "CUDA_DEVICE_MEMORY_LIMIT"
ME, OTHER = 4001, 4002


def make_folder(path, owner=0, mode=0o1777):
    path.mkdir(parents=True, exist_ok=True)
    os.chown(path, owner, owner)
    path.chmod(mode)
    return path


@pytest.fixture
def machine(lab):
    """A host: its pid 1 has no limit, and no device plugin has mounted anything."""
    return Container(lab).start()


@pytest.mark.parametrize("owner", [0, ME, OTHER])
def test_another_users_slice_in_volcanos_folder_is_not_mine(machine, owner):
    make_folder(machine.path("/tmp/vgpu"), owner)
    machine.worker(uid=OTHER, **{LIMIT: "600m", CACHE: "/tmp/vgpu/theirs.cache"})
    run = {LIMIT: "2g", CACHE: "/tmp/run.cache", "HAMIPY_DEPTH": "1"}
    assert_room(machine.worker(uid=ME, **run), 2 * GIB - CONTEXT)
    assert [total(machine.worker(uid=uid)) for uid in (ME, 0)] == [8 * GIB] * 2


def test_nor_does_their_link_lead_me_to_a_slice_of_my_own(machine):
    machine.worker(uid=ME, **{LIMIT: "600m", CACHE: "/tmp/mine/small.cache"})
    machine.path("/tmp/vgpu").symlink_to("mine")
    os.lchown(machine.path("/tmp/vgpu"), OTHER, OTHER)
    assert total(machine.worker(uid=ME)) == 8 * GIB


def test_in_a_mounted_folder_a_login_finds_the_slice_of_any_user(lab):
    pod = Container(lab).start({"/tmp/vgpu": make_folder(lab.new_path("pod"), mode=0o777)})
    pod.worker(uid=OTHER, **{LIMIT: "1g", CACHE: "/tmp/vgpu/1234.cache"})
    assert_room(pod.worker(uid=ME), GIB - 2 * CONTEXT)


@pytest.mark.parametrize("leave", [os.mkfifo, os.mkdir, lambda path: path.write_text("notes")])
def test_what_is_left_under_the_default_names_is_passed_over(machine, leave):
    for name in ("cudevshr.cache", f"cudevshr-{ME}-0.cache"):
        leave(path := machine.path(f"/tmp/{name}"))
        os.chown(path, OTHER, OTHER)
    assert_room(machine.worker(uid=ME, **{LIMIT: "2g"}), 2 * GIB - CONTEXT)


@pytest.mark.parametrize("root_comes_first", [False, True])
def test_users_who_name_no_file_have_a_budget_each(machine, root_comes_first):
    if root_comes_first:
        machine.worker()
    theirs = machine.worker(uid=OTHER, **{LIMIT: "1g"})
    machine.worker(uid=ME, **{LIMIT: "2g"})
    assert_room(theirs, GIB - CONTEXT)
    theirs.kill()
    machine.path("/tmp/cudevshr.cache").unlink()
    assert_room(machine.worker(uid=ME, **{LIMIT: "2g"}), 2 * GIB - 2 * CONTEXT)


@pytest.mark.parametrize("source", ["pid 1", "operator"])
def test_a_containers_users_share_the_default_file(lab, source):
    container = Container(lab).start(**{LIMIT: "1g"} if source == "pid 1" else {})
    if source == "operator":
        container.write("/etc/hamipy/limits", f"{LIMIT}=1g\n")
    container.worker(uid=OTHER), container.worker(uid=ME)
    assert_room(container.worker(), GIB - 3 * CONTEXT)


@pytest.fixture
def image(lab):
    """A container whose image has the library built in, and whose pid 1 leaves no note."""
    container = Container(lab)
    hosts = ["mount", "--bind", *[container.write("/etc/hosts", "")] * 2]
    mounts = container._mounts
    container._mounts = lambda volumes: [*mounts(volumes), hosts]
    return container.start()


@pytest.mark.parametrize("by_variable", [False, True])
def test_an_images_users_share_a_budget_that_only_they_state(image, by_variable):
    preload = {"LD_PRELOAD": INSTALLED} if by_variable else {}
    if by_variable:
        image.path("/etc/ld.so.preload").unlink()
    image.worker(uid=OTHER, **preload)
    image.worker(uid=OTHER, **{LIMIT: "1g"}, **preload)
    assert_room(image.worker(uid=ME, **{LIMIT: "1g"}, **preload), GIB - 3 * CONTEXT)


@pytest.mark.parametrize("named", [{}, {CACHE: "/tmp/vgpu/1234.cache"}])
def test_an_images_login_finds_the_slice_of_any_user(image, named):
    image.worker(uid=OTHER, **{LIMIT: "1g"}, **named)
    assert_room(image.worker(uid=ME), GIB - 2 * CONTEXT)


def test_a_container_that_preloads_nothing_is_a_host_to_hamipy_run(image):
    image.path("/etc/ld.so.preload").unlink()
    theirs = {LIMIT: "600m", "LD_PRELOAD": INSTALLED}
    image.worker(uid=OTHER, **theirs)
    image.worker(uid=OTHER, **theirs, **{CACHE: "/tmp/vgpu/theirs.cache"})
    run = {LIMIT: "2g", CACHE: "/tmp/run.cache", "HAMIPY_DEPTH": "1", "LD_PRELOAD": INSTALLED}
    assert_room(image.worker(uid=ME, **run), 2 * GIB - CONTEXT)


def test_an_operators_limit_can_follow_a_user_who_had_none(machine):
    machine.worker(uid=OTHER)
    machine.write("/etc/hamipy/limits", f"{LIMIT}=1g\n")
    assert_room(machine.worker(uid=ME), GIB - 2 * CONTEXT)


@pytest.mark.parametrize(
    ("owner", "mode", "size"),
    [(0, 0o1777, 8), (ME, 0o755, 8), (OTHER, 0o755, 1), (0, 0o777, 1), (0, 0o2775, 1)],
)
def test_orders_count_only_where_no_other_user_can_have_left_them(machine, owner, mode, size):
    folder = make_folder(machine.path("/shared"), owner, mode)
    make_folder(folder / "mine", ME, 0o755)
    os.setxattr(folder, ATTRIBUTE, b"off off 0 0 *\n")
    worker = machine.worker(uid=ME, **{LIMIT: "1g", CACHE: "/shared/mine/slice.cache"})
    assert total(worker) == size * GIB


def test_in_a_user_namespace_other_users_are_not_taken_for_pid_1s(lab):
    make_folder(lab.folder / "tmp/vgpu")
    (stray := lab.folder / "tmp/vgpu/theirs.cache").touch()
    os.chown(stray, OTHER, OTHER)
    make_folder(lab.folder / "proc/1", ME), make_folder(lab.folder / "proc", ME)
    code = f"import hamipy.slice as s; print(s.load_config({{}}, {str(lab.folder)!r})[0].origin)"
    result = lab.bare().run("unshare", "-r", sys.executable, "-c", code)
    require("unshare:" not in result.stderr, "this user may not make user namespaces")
    assert result.stdout == "default\n", result.stderr


@pytest.fixture
def act_as(monkeypatch):
    """For the tools, which decide by the uid: the test's folders are closed to real users."""
    return lambda uid: monkeypatch.setattr(os, "geteuid", lambda: uid)


@pytest.fixture
def mine(lab):
    with Slice("1g", environment=host(lab).environment()) as made:
        os.chown(made.cache, ME, ME)
        yield made


def invoke(module, *words):
    return CliRunner().invoke(module.command, list(map(str, words)), catch_exceptions=False)


@pytest.mark.parametrize("how", ["--cache", "--pod", "inside"])
def test_only_its_owner_and_root_change_a_slice(lab, mine, act_as, monkeypatch, how):
    if how == "inside":
        monkeypatch.setenv(CACHE, str(mine.cache))
    where = {"--cache": [how, mine.cache], "--pod": [how, mine.info.id]}.get(how, [])
    where += ["--root", lab.folder / "home"]
    before = mine.cache.read_bytes()
    act_as(OTHER)
    for words in ((set_, "--memory=300m"), (set_, "--mode=enforce"), (park,), (resume,)):
        with pytest.raises(CacheError, match=rf"belongs to another user \(uid {ME}\)"):
            invoke(*words, *where)
    assert mine.cache.read_bytes() == before
    for uid, mib in ((ME, 500), (0, 700)):
        act_as(uid)
        invoke(set_, f"--memory={mib}m", *where)
        assert mine.read().cards[0].limit == mib * MIB


def test_nor_does_another_user_join_wake_or_steer_it(lab, mine, act_as):
    act_as(OTHER)
    with pytest.raises(CacheError, match="another user"):
        Slice("300m", cache=mine.cache, environment=host(lab).environment())
    with pytest.raises(CacheError, match="another user"):
        parking.resume(mine.cache)
    assert mine.read().cards[0].limit == GIB
    for release, count in ((lambda file: None, 0), (None, 1)):  # steering, and only reading
        watcher = Watcher([lab.folder / "home"], release)
        watcher.refresh(0)
        assert len(watcher.read(0)) == count
        watcher.close()


def test_a_claim_is_shared_by_the_pods_of_any_user(lab, act_as):
    cache, base = lab.folder / "home/claims/c/slice.cache", host(lab).environment()
    with Slice("1g", cache=cache, environment=base):
        act_as(OTHER)
        with Slice("1g", cache=cache, environment=base) as second:
            assert second.read().cards[0].limit == GIB


def test_a_file_left_beside_my_slices_does_not_stand_for_it(lab, mine):
    with Slice("2g", cache=mine.folder / "a.cache", environment=host(lab).environment()):
        found = {one.place.name: one.cache for one in scan.scan([lab.folder / "home"]).slices}
    assert found[mine.info.id] == mine.cache


@pytest.mark.parametrize("is_link", [False, True])
def test_the_node_has_no_slices_in_a_volcano_folder_that_a_user_made(lab, monkeypatch, is_link):
    monkeypatch.setattr(scan, "_VOLCANO", root := lab.new_path("vgpu"))
    if is_link:
        root.symlink_to(make_folder(lab.new_path("elsewhere")))
    lab.pod_in(root, "pod").worker()
    assert len(scan.scan([root]).slices) == 1
    os.lchown(root, OTHER, OTHER)
    found = scan.scan([root])
    assert (found.slices, "belongs to another user" in found.problems[0]) == ([], True)


def test_in_a_pod_any_user_resizes_its_slice_and_no_other(lab):
    pod = Injected(lab, INJECTORS["hami"], paths.library()).restart()
    worker = pod.worker(inherit=True)
    pod.worker(**{LIMIT: "1g", CACHE: "/tmp/roots.cache"})
    # Other users may not be able to start this Python, so it only says that it is one of them.
    code = f"import os, runpy; os.geteuid = lambda: {ME}; runpy.run_module('hamipy')"
    command = shlex.join([sys.executable, "-c", code, "set", "--memory=900m"])
    shell = pod.process(inherit=True)
    assert shell.call("system", f"{command} --cache /tmp/roots.cache") >> 8 == 2
    assert "belongs to another user" in shell.output()
    assert shell.call("system", command) == 0
    assert total(worker) == 900 * MIB
