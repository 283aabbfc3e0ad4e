"""CI runners are often pods: two copies of the library, and a slice inside another."""

import shutil

import pytest

from hamipy import paths
from hamipy.slice import nest_environment, read_cache
from tests.support import GIB, MIB
from tests.support.cuda import (
    CONTEXT,
    allocate,
    assert_room,
    nvml_memory,
    total,
)


@pytest.mark.parametrize("route", ["link", "dlsym", "resolver"])
def test_of_two_copies_only_the_first_acts(lab, route):
    second = shutil.copy(paths.library(), lab.folder / "libvgpu.so")
    pod = lab.pod("1g", library=f"{paths.library()}:{second}")
    worker = pod.worker(route)
    allocate(worker, 100 * MIB)
    assert (pod.charged(), len(pod.read().processes)) == (CONTEXT + 100 * MIB, 1)
    assert worker.output() == ""
    assert_room(worker, GIB - CONTEXT - 100 * MIB)
    assert nvml_memory(worker) == (GIB, GIB - CONTEXT - 100 * MIB, CONTEXT + 100 * MIB)


def job_in(lab, outer, memory):
    inherited = nest_environment(outer.environment())
    own = lab.pod(memory).variables
    return lab.bare(**inherited | {name: value for name, value in own.items() if value})


def test_a_job_is_charged_once_to_each(lab):
    outer = lab.pod("4g")
    middle = job_in(lab, outer, "2g")
    inner = job_in(lab, middle, "1g")
    worker = inner.worker()
    allocate(worker, 100 * MIB)
    assert [pod.charged() for pod in (outer, middle, inner)] == [CONTEXT + 100 * MIB] * 3
    assert (total(worker), nvml_memory(worker)[0]) == (GIB, GIB)
    assert_room(worker, GIB - CONTEXT - 100 * MIB)
    worker.kill()
    assert_room(outer.worker(), 4 * GIB - CONTEXT)


def test_the_outer_limit_binds_too(lab):
    outer = lab.pod("2g")
    allocate(outer.worker(), GIB)
    job = job_in(lab, outer, "4g")
    worker = job.worker()
    assert total(worker) == 2 * GIB
    assert_room(worker, GIB - 2 * CONTEXT)
    assert job.charged() == CONTEXT
    assert read_cache(outer.cache).failures[-1].pid == worker.pid
