"""In a container of its own: /etc/ld.so.preload, the injectors, and lost environments."""

import os
import shutil

import pytest

from hamipy.slice import read_cache
from tests.support import GIB, MIB, U64, hami
from tests.support.container import INSTALLED, Container
from tests.support.cuda import (
    CONTEXT,
    allocate,
    assert_room,
    launch,
    load_kernel,
    nvml_memory,
    nvml_processes,
    total,
)

CACHE, LIMIT = "CUDA_DEVICE_MEMORY_SHARED_CACHE", "CUDA_DEVICE_MEMORY_LIMIT"
FILE = "/usr/local/vgpu/1234.cache"
INJECTORS = {
    "hami": (FILE, {f"{LIMIT}_0": "1024m", "CUDA_DEVICE_SM_LIMIT": "0", "LIBCUDA_LOG_LEVEL": "1"}),
    "volcano": ("/tmp/vgpu/1234.cache", {f"{LIMIT}_0": "1024m", "CUDA_DEVICE_SM_LIMIT": "30"}),
    "dra": (
        "/usr/local/vgpu/claims/c1/1234.cache",
        {f"{LIMIT}_0": "1024m", "CUDA_DEVICE_SM_LIMIT_0": "60"},
    ),
    "kai": (
        "/usr/local/vgpu/containers/p1_main/usage.cache",
        {LIMIT: "1024m", "POD_UID": "p1", "CONTAINER_NAME": "main"}
        | {"CONTAINER_VGPU_MOUNT": "/usr/local/vgpu"},
    ),
}


@pytest.fixture
def container(lab):
    return Container(lab)


@pytest.mark.parametrize("injector", INJECTORS)
def test_a_login_with_no_environment_shares_the_pods_budget(container, injector):
    cache, variables = INJECTORS[injector]
    container.start(**variables, **({} if injector == "kai" else {CACHE: cache}))
    assert container.caches() == set()
    main, login = container.worker(inherit=True), container.worker()
    allocate(main, 100 * MIB)
    monitor = hami.Monitor(container.path(cache).read_bytes())
    assert (monitor.limits, monitor.used()) == ([GIB], 2 * CONTEXT + 100 * MIB)
    assert monitor.pids() == {main.inner_pid, login.inner_pid}
    assert container.init.output() == ""
    assert_room(login, GIB - 2 * CONTEXT - 100 * MIB)
    assert container.caches() == {cache}
    assert [path.name for path in container.path(cache).parent.glob("[!l]*")] == [
        cache.rsplit("/")[-1]
    ]


def test_a_login_that_comes_first_is_limited(container):
    container.start(**{LIMIT: "1g", CACHE: FILE})
    assert nvml_memory(container.process())[0] == GIB
    assert_room(container.worker(), GIB - CONTEXT)


@pytest.mark.parametrize("cache", [FILE, "/tmp/vgpu/1234.cache", None])
def test_another_user_who_cannot_read_pid_1_finds_the_file(container, cache):
    container.start(**{LIMIT: "1g"}, **({CACHE: cache} if cache else {}))
    container.init.call("umask", 0o077)
    container.write("/usr/local/vgpu/containers/other_pod/usage.cache", hami.new_file([], 0))
    container.worker(inherit=True)
    assert_room(container.worker(uid=1000), GIB - 2 * CONTEXT)


def test_users_share_the_folders_and_the_file_that_one_of_them_made(container):
    variables = {LIMIT: "1g", CACHE: "/tmp/a/b/slice.cache"}
    container.start().init.call("umask", 0o077)
    first, second = (container.worker(uid=uid, **variables) for uid in (1000, 2000))
    allocate(first, 500 * MIB)
    assert_room(second, GIB - 2 * CONTEXT - 500 * MIB)
    first.kill()
    assert_room(second, GIB - CONTEXT)


def test_a_folder_that_cannot_be_written_is_refused_clearly(container):
    worker = container.start(**{LIMIT: "1g", CACHE: FILE}).process(uid=1000, inherit=True)
    assert worker.call("cuInit", 0) != 0
    (line,) = worker.output().splitlines()
    assert FILE in line
    assert CACHE in line


def test_a_full_disk_is_refused_clearly(container):
    container.start(**{LIMIT: "1g", CACHE: "/tmp/slice.cache"})
    assert container.init.call("mount", "tmpfs", "/tmp", "tmpfs", 0, "size=16k") == 0
    worker = container.process(inherit=True)
    assert worker.call("cuInit", 0) != 0
    assert "No space left" in worker.output()


def test_a_read_only_container_with_no_limit_runs(container):
    container.path("/tmp").chmod(0o555)
    worker = container.start().worker(uid=1000)
    assert_room(worker, 8 * GIB - CONTEXT)


@pytest.mark.parametrize("folder", ["missing", "read-only"])
def test_the_node_lock_folder_may_be_missing_or_read_only(container, folder):
    if folder == "read-only":
        container.path("/tmp/vgpulock").mkdir(0o555)
    container.start(**{LIMIT: "1g", CACHE: "/tmp/slice.cache"}, CUDA_DEVICE_SM_LIMIT="50")
    worker = container.worker(inherit=True, uid=1000)
    launch(worker, load_kernel(worker, "spin"), nanoseconds=20_000_000)
    worker.cuCtxSynchronize()
    assert (total(worker), worker.output()) == (GIB, "")
    assert not container.path("/tmp/vgpulock/lock").exists()  # HAMi-core would wait for it


def test_the_operator_file_outranks_the_environment(container):
    container.write("/etc/hamipy/limits", f"# agreed\n{LIMIT}=1Gi\n{CACHE}={FILE}\n")
    container.start(**{LIMIT: "8g"})
    container.worker(**{f"{LIMIT}_0": "8g", CACHE: "/tmp/mine.cache"})
    assert_room(container.worker(**{LIMIT: "0"}), GIB - 2 * CONTEXT)
    assert read_cache(container.path(FILE)).cards[0].limit_ceiling == GIB


def test_a_bad_operator_file_fails_cuinit_and_nothing_else(container):
    container.write("/etc/hamipy/limits", f"{LIMIT}=lots\n")
    worker = container.start(**{LIMIT: "1g"}).process(inherit=True)
    assert worker.output() == ""
    assert worker.call("cuInit", 0) != 0
    assert "/etc/hamipy/limits" in worker.output()


def test_a_restarted_container_starts_clean_though_its_pids_repeat(container):
    before = container.start(**{LIMIT: "1g", CACHE: FILE}).worker(inherit=True)
    allocate(before, 700 * MIB)
    after = container.start(**{LIMIT: "2g", CACHE: FILE}).process(inherit=True)
    assert after.inner_pid == before.inner_pid
    assert read_cache(container.path(FILE)).cards[0].used == 0
    assert_room(after.use_device(), 2 * GIB - CONTEXT)
    assert hami.Monitor(container.path(FILE).read_bytes()).used() == CONTEXT


def test_two_containers_of_one_claim_share_it_though_their_pids_collide(lab):
    (claim := lab.new_path("claim")).mkdir()
    variables = {LIMIT: "1g", CACHE: "/claim/1234.cache"}
    first, second = (
        Container(lab).start({"/claim": claim}, **variables).worker(inherit=True) for _ in range(2)
    )
    assert first.inner_pid == second.inner_pid
    allocate(first, 500 * MIB)
    assert_room(second, GIB - 2 * CONTEXT - 500 * MIB)
    first.kill()
    assert_room(second, GIB - CONTEXT)


@pytest.mark.parametrize("regime", ["container", "host", "mixed"])
def test_nvml_lists_container_pids(lab, regime):
    ours, theirs = (Container(lab).start(**{LIMIT: "2g"}, nvml_pids=regime) for _ in range(2))
    allocate(theirs.worker(inherit=True), GIB)
    workers = [ours.worker(inherit=True) for _ in range(2)]
    listed = nvml_processes(ours.process(inherit=True))
    assert listed.keys() == {worker.inner_pid for worker in workers}
    if regime != "mixed":  # there NVML gives no bytes, and a context is charged by estimate
        assert set(listed.values()) == {CONTEXT}


class Mounted(Container):
    """The preload file is a mount, as every injector makes it."""

    def __init__(self, lab):
        super().__init__(lab)
        self.path("/usr/local/vgpu").chmod(0o777)
        self.read_only = []

    def _mounts(self, volumes):
        yield from super()._mounts(volumes)
        for inside in ("/etc/ld.so.preload", *self.read_only):
            yield ["mount", "--bind", "-o", "ro", self.path(inside), self.path(inside)]

    def start_unseen(self, **variables):
        """Start with a pid 1 that does not load the library, like a static program."""
        self.write("/etc/ld.so.preload", "")
        self.start(**variables).write("/etc/ld.so.preload", INSTALLED)
        return self


def notes(container):
    return list(container.root.rglob(".hamipy-pod-*"))


def overwrite_environment(worker):
    """As setproctitle does."""
    table = worker.peek(worker.address("environ"))
    while entry := worker.peek(table):
        worker.call("memset", entry, 0, worker.call("strlen", entry), result=U64)
        table += 8


@pytest.mark.parametrize("injector", INJECTORS)
def test_another_users_login_that_comes_first_gets_the_pods_limit(lab, injector):
    cache, variables = INJECTORS[injector]
    container = Mounted(lab).start(**variables, **({} if injector == "kai" else {CACHE: cache}))
    assert container.caches() == set()
    assert_room(container.worker(uid=1000), GIB - CONTEXT)
    assert container.caches() == {cache}
    assert {path.name for path in container.path(cache).parent.iterdir()} <= {
        "libvgpu.so",
        os.path.basename(cache),
    }


@pytest.mark.parametrize("kind", [Container, Mounted])
def test_pid_1_may_overwrite_its_environment(lab, kind):
    container = kind(lab).start(**{LIMIT: "1g", CACHE: FILE})
    overwrite_environment(container.init)
    assert LIMIT not in container.init.process.environ()
    assert_room(container.worker(), GIB - CONTEXT)


def test_pid_1_may_drop_its_environment(container):
    container.start(**{LIMIT: "1g"})
    container.init = container.init.exec(container.environment())
    assert_room(container.worker(), GIB - CONTEXT)


def test_pid_1_may_be_another_containers(lab):
    """With shareProcessNamespace or hostPID, the first process that has the limits leaves them."""
    container = Mounted(lab).start_unseen()
    container.process(uid=2000, **{LIMIT: "1g", CACHE: FILE}).exit()
    container.process(**{LIMIT: "4g", CACHE: FILE}).exit()
    assert_room(container.worker(uid=1000), GIB - CONTEXT)


def test_with_a_read_only_root_the_limits_are_left_in_shared_memory(lab):
    container = Mounted(lab)
    container.path("/dev/shm").mkdir(parents=True)
    container.read_only.append("/tmp")
    container.start(**{LIMIT: "1g", CACHE: FILE})
    assert [note.parent for note in notes(container)] == [container.path("/dev/shm")]
    assert_room(container.worker(uid=1000), GIB - CONTEXT)


@pytest.mark.parametrize(("second", "room"), [({LIMIT: "2g"}, 2 * GIB), ({}, 8 * GIB)])
def test_after_a_restart_a_login_gets_the_new_limits(container, second, room):
    container.start(**{LIMIT: "1g"})
    assert_room(container.start(**second).worker(uid=1000), room - CONTEXT)


def test_containers_that_share_their_tmp_keep_their_own_limits(lab):
    (shared := lab.new_path("tmp")).mkdir()
    containers = [
        Mounted(lab).start({"/tmp": shared}, **{LIMIT: limit, CACHE: FILE})
        for limit in ("1g", "2g")
    ]
    assert [total(one.worker(uid=1000)) for one in containers] == [GIB, 2 * GIB]


def test_only_the_librarys_variables_are_left_for_others(container):
    container.start(**{LIMIT: "1g"}, TOKEN="secret")
    (note,) = notes(container)
    assert os.readlink(note) == f"{LIMIT}=1g\nHAMIPY_MEMORY_PATH=api\n"


def test_on_a_host_one_users_limit_is_not_left_for_the_others(container):
    container.start().process(**{LIMIT: "1g"})
    assert notes(container) == []
    assert total(container.worker(uid=1000)) == 8 * GIB


def test_on_a_host_another_users_note_is_ignored(container):
    container.start(**{LIMIT: "1g"})
    login = container.process(uid=1000)
    (note,) = notes(container)
    os.lchown(note, 2000, 2000)
    assert total(login.use_device()) == 8 * GIB


def test_a_slice_inside_the_pod_does_not_speak_for_the_pod(lab):
    container = Mounted(lab).start_unseen()
    container.process(**{LIMIT: "1g", CACHE: "/tmp/run.cache"}, HAMIPY_DEPTH="1")
    assert notes(container) == []


@pytest.mark.parametrize("obstacle", ["static pid 1", "read-only", "cleaned"])
def test_a_login_that_cannot_learn_the_limits_is_refused_with_the_mend(lab, obstacle):
    container = Mounted(lab)
    container.read_only += ["/tmp"] * (obstacle == "read-only")
    start = container.start_unseen if obstacle == "static pid 1" else container.start
    start(**{LIMIT: "1g", CACHE: FILE})
    login = container.process(uid=1000)
    if obstacle == "cleaned":
        shutil.rmtree(container.path("/tmp"))
    assert login.call("cuInit", 0) != 0
    (line,) = login.output().splitlines()
    assert "cannot learn its GPU limits" in line
    container.write("/etc/hamipy/limits", f"{LIMIT}=1g\n{CACHE}={FILE}\n")
    assert_room(container.worker(uid=1000), GIB - CONTEXT)


@pytest.mark.parametrize("variables", [{LIMIT: "0"}, {"NVIDIA_VISIBLE_DEVICES": "all"}])
def test_a_pod_that_has_no_limit_admits_its_logins(lab, variables):
    assert total(Mounted(lab).start(**variables).worker(uid=1000)) == 8 * GIB


def test_a_login_in_a_privileged_pod_has_only_the_pods_card(lab):
    given = lab.machine(cards=(8192, 8192)).truth().cards[1].uuid
    variables = {f"{LIMIT}_0": "1g", CACHE: FILE, "NVIDIA_VISIBLE_DEVICES": given}
    login = Mounted(lab).start(**variables).worker(uid=1000, device=1)
    assert total(login, 1) == GIB
    assert login.call("cuDevicePrimaryCtxRetain", U64, 0) != 0


def test_a_setuid_program_takes_the_pods_settings_and_not_its_callers(container):
    container.start(**{LIMIT: "1g", CACHE: FILE})
    container.path("/worker").chmod(0o4755)
    # The loader drops LD_LIBRARY_PATH for it, so the driver is opened by its path.
    worker = container.process(uid=1000, **{LIMIT: "4g", CACHE: "/etc/planted/slice.cache"})
    worker.addresses["libcuda.so.1"] = worker.dlopen("/driver/libcuda.so.1")
    assert worker.call("geteuid") == 0
    assert (total(worker.use_device()), container.caches()) == (GIB, {FILE})
