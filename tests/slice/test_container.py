import json
import shlex
import shutil
import sys

import pytest

from hamipy.errors import HamipyError
from hamipy.slice import read_cache
from hamipy.slice.container import options_position
from tests.support import MIB, ROOT, compile_c, require
from tests.support.commands import hamipy, host
from tests.support.container import has_namespaces

FILL = r"""
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#define CALL(name, ...) ((__typeof__(name) *)dlsym(driver, #name))(__VA_ARGS__)
int main(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    CUcontext context;
    CUdeviceptr pointer;
    int taken = 0;
    if (CALL(cuInit, 0) || CALL(cuDevicePrimaryCtxRetain, &context, 0) ||
        CALL(cuCtxSetCurrent, context))
        return 1;
    while (!CALL(cuMemAlloc_v2, &pointer, 100 << 20))
        taken += 100;
    printf("took %d\n", taken);
}
"""


@pytest.fixture
def engine(lab):
    """A `docker` command, and an image that holds /fill and nothing of hamipy's."""
    require(has_namespaces(), "this user may not make mount and pid namespaces")
    docker, image = lab.folder / "docker", lab.folder / "image"
    python = shlex.join(["env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "tests.slice.engine"])
    docker.write_text(f'#!/bin/sh\nexec {python} "$@"\n')
    docker.chmod(0o755)
    image.mkdir()
    shutil.copy(compile_c(FILL), image / "fill")
    return docker, image


def test_run_limits_the_container_and_reports_on_it(lab, engine):
    docker, image = engine
    # The second program has lost the slice's variables, as under sudo or ssh.
    bare = "env -i HAMIPY_SIM_STATE=$HAMIPY_SIM_STATE LD_LIBRARY_PATH=$LD_LIBRARY_PATH /fill"
    container = (docker, "run", "--rm", image, "/bin/sh", "-c", f"/fill; {bare}; true")
    output = hamipy(host(lab), "run", "--memory", "1000m", "--report", *container)
    assert output.startswith("took 700\ntook 700\n")
    assert "Peak memory   956 MiB of 1000 MiB\n  Refusals      2" in output


def test_docker_args_limit_a_container(lab, engine):
    docker, image = engine
    words = hamipy(host(lab), "docker-args", "--memory", "1000m").split()
    assert host(lab).run(docker, "run", *words, image, "/fill").stdout == "took 700\n"


def test_a_container_shares_the_machines_busy_pages_but_not_through_a_link(lab, engine):
    docker, image = engine
    pod = host(lab, HAMIPY_BUSY_DIR=lab.folder / "busy")
    hamipy(pod, "run", docker, "run", image, "/bin/touch", "/tmp/vgpulock/page")
    assert (lab.folder / "busy/page").exists()
    (lab.folder / "link").symlink_to("busy")
    assert "vgpulock" not in hamipy(pod, "docker-args", HAMIPY_BUSY_DIR=lab.folder / "link")


def test_a_containers_cache_can_be_kept_at_any_path(lab, engine):
    docker, image = engine
    cache = lab.folder / 'a, "b": c'
    words = json.loads(
        hamipy(host(lab), "docker-args", "--memory=500m", "--cache", cache, "--json")
    )
    assert host(lab).run(docker, "run", *words, image, "/fill").stdout == "took 200\n"
    assert read_cache(cache).cards[0].peak == 456 * MIB


@pytest.mark.parametrize(
    ("command", "position"),
    [
        ("docker run --rm image run", 2),
        ("/usr/bin/podman container run image", 3),
        ("docker --context run -D --log-level=warn run image", 6),
        ("sudo -u ci -E timeout 10m env A=1 nerdctl -n x run image", 12),
        ("python train.py docker run", None),
        ("env A=1 grep docker run", None),
        ("sh -c 'echo docker run'", None),
        ("sh -c 'docker run $(hamipy docker-args --memory 1g) image'", None),
    ],
)
def test_the_options_go_after_run(command, position):
    assert options_position(shlex.split(command)) == position


@pytest.mark.parametrize(
    "command",
    [
        "docker exec box run",
        "docker -D compose run web",
        "docker-compose run web",
        "podman start box",
        "docker",
        "bash -ec 'cd x && sudo docker run image'",
        "docker run -e CUDA_DEVICE_MEMORY_LIMIT_0=8g image",
        "docker run --env=CUDA_DEVICE_SM_LIMIT=100 image",
    ],
)
def test_a_container_that_would_not_be_limited_is_refused(command):
    with pytest.raises(HamipyError, match=r"limited|undo"):
        options_position(shlex.split(command))


def test_a_container_gets_the_settings_that_choose_how_memory_is_charged(lab):
    settings = {"HAMIPY_MEMORY_PATH": "kernel", "HAMIPY_GRAPHICS_MEMORY": "refuse"}
    words = hamipy(host(lab, **settings), "docker-args", "--memory", "1000m").split()
    assert {f"--env={name}={value}" for name, value in settings.items()} <= set(words)
