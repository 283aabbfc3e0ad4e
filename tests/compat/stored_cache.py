"""Writing a release's cache file, and reading it back as users do."""

import dataclasses
import gzip
import json

from hamipy.slice import CacheFile, read_cache
from tests.support import GIB, MIB, wait_for
from tests.support.commands import hamipy, host
from tests.support.cuda import allocate, fits, launch, load_kernel, scratch_graph
from tests.support.worker import U64

NAME = "slice.cache.gz"
CARDS = (8192, 8192, 8192)


def use_a_slice(lab, cache):
    """Put something into every part of a cache file. The workers stay alive."""
    first, second, _ = (card.uuid for card in lab.machine(cards=CARDS).truth().cards)
    pod = lab.pod(
        CUDA_DEVICE_MEMORY_SHARED_CACHE=cache,
        CUDA_DEVICE_MEMORY_LIMIT_0="2000m",
        CUDA_DEVICE_MEMORY_LIMIT_1="3000m",
        CUDA_DEVICE_SM_LIMIT=30,
        CUDA_DEVICE_SM_LIMIT_1=60,
        CUDA_TASK_PRIORITY=0,
        GPU_CORE_UTILIZATION_POLICY="force",
        HAMIPY_DEVICES=f"{first},{second}",
    )
    big, small, other = pod.worker(), pod.worker(), pod.worker(device=1)
    allocate(big, 1000 * MIB)
    small.cuMemAllocAsync(U64, 64 * MIB, 0)
    small.cuGraphLaunch(scratch_graph(small, 32 * MIB), 0)
    small.cuMemGetInfo_v2(U64, U64)
    assert not fits(small, GIB)
    with lab.sim.add_neighbour(7000, card=1):
        assert not fits(other, 2 * GIB)
    assert other.call("cuDevicePrimaryCtxRetain", U64, 2) != 0
    kernel = load_kernel(big, "spin")

    def throttled():
        launch(big, kernel, nanoseconds=20_000_000)
        return pod.read().cards[0].throttled_seconds > 0

    wait_for(throttled)
    with CacheFile(cache, write=True) as file:
        file.resize(1, memory=2500 * MIB)
    return pod


def write(lab, release):
    """The processes are killed, so their slots stay in the file."""
    pod = use_a_slice(lab, lab.folder / "slice.cache")
    for worker in lab.switchboard.workers:
        worker.stop()
    for worker in lab.switchboard.workers:
        worker.kill()
    (release / NAME).write_bytes(gzip.compress(pod.cache.read_bytes(), mtime=0))


def unpack(lab, release):
    path = lab.new_path("stored").with_suffix(".cache")
    path.write_bytes(gzip.decompress((release / NAME).read_bytes()))
    return path


def _plain(value):
    if dataclasses.is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return value._asdict()
    return [_plain(part) for part in value] if isinstance(value, tuple) else value


def read(lab, path):
    """All that the file says. The wording of an explanation may improve, so it is left out."""
    failures = json.loads(hamipy(host(lab), "why", "--json", "--cache", path))["failures"]
    for failure in failures:
        del failure["text"], failure["mend"]
    return {"read_cache": _plain(read_cache(path)), "why": failures}
