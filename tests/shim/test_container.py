"""In a container of its own: /etc/ld.so.preload, the injectors, and lost environments."""

import pytest

from hamipy.slice import read_cache
from tests.support import GIB, MIB, hami
from tests.support.container import Container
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
    assert container.init.call("mount", "tmpfs", "/tmp", "tmpfs", 0, "size=1m") == 0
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
