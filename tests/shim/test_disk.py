"""The cache file takes little disk, and a full disk kills no process that is running."""

import os
from pathlib import Path

import pytest

from hamipy.slice import CacheFile
from tests.coordinator.files import HamiFile
from tests.support import MIB, cuda
from tests.support.container import Container


def kib(pod):
    return pod.cache.stat().st_blocks // 2


@pytest.mark.parametrize("before", ["nothing", "HAMi-core"])
def test_a_pod_of_ten_processes_leaves_at_most_64_kib(lab, before):
    pod = lab.pod("6g", cores=30)
    if before == "HAMi-core":
        content = HamiFile(pod.cache).path.read_bytes()
        with pod.cache.open("wb") as file:  # as sparse as that library leaves it
            file.write(content[:4096])
            os.pwrite(file.fileno(), content[-1000:], len(content) - 1000)
    for worker in [pod.worker() for _ in range(10)]:
        cuda.do_some_of_everything(worker)
        worker.kill()
    assert pod.read().cards[0].peak >= 2048 * MIB
    assert kib(pod) <= 64


def test_a_crowds_file_is_trimmed_once_it_has_gone_and_can_be_joined_again(lab):
    lab.machine(context_mib=64)
    pod = lab.pod("4g")
    workers = [pod.worker() for _ in range(30)]
    with CacheFile(pod.cache, write=True) as file:
        assert (file.trim(), pod.charged()) == (False, 1920 * MIB)
        for worker in workers:
            worker.kill()
        assert kib(pod) > 64
        assert file.trim()
    assert kib(pod) <= 64
    assert pod.read().cards[0].peak == 1920 * MIB
    cuda.assert_room(pod.worker(), 4032 * MIB)


def test_a_disk_that_fills_up_refuses_newcomers_and_kills_nobody(lab):
    """On tmpfs even a load from a hole needs a page."""
    container = Container(lab)
    cache = {"CUDA_DEVICE_MEMORY_SHARED_CACHE": "/tmp/slice.cache"}
    container.start(CUDA_DEVICE_MEMORY_LIMIT="4g", CUDA_DEVICE_SM_LIMIT="50", **cache)
    assert container.init.call("mount", "tmpfs", "/tmp", "tmpfs", 0, "size=256k") == 0
    workers = [container.worker(inherit=True)]
    filler = container.init.call("creat", "/tmp/filler", 0o600)
    while container.init.call("write", filler, "x" * 4096, 4096) > 0:
        pass
    while (newcomer := container.process(inherit=True)).call("cuInit", 0) == 0:
        workers.append(newcomer.use_device())
    assert len(workers) == 10
    assert "No space left" in newcomer.output()
    for worker in workers:
        cuda.do_some_of_everything(worker)
        assert not cuda.fits(worker, 5000 * MIB)
        assert len(cuda.nvml_processes(worker)) == len(workers)
    for worker in workers:
        worker.kill()
    cuda.assert_room(container.worker(inherit=True), 3840 * MIB)


def test_the_pages_in_use_stay_in_memory_or_the_whole_file_has_its_blocks(lab):
    """Otherwise another reader could have them cached together with holes, as ext4 and XFS do."""
    pinned, unpinned = lab.pod("1g"), lab.pod("1g")
    status = Path(f"/proc/{pinned.worker().pid}/status").read_text()
    assert int(status.partition("VmLck:")[2].split()[0]) >= kib(pinned) - 4
    no_right = ["setpriv", "--bounding-set=-ipc_lock"] * (os.geteuid() == 0)
    unpinned.worker(prefix=[*no_right, "prlimit", "--memlock=0"])
    assert kib(unpinned) > 3000
