"""`GpuSlice(queue=...)`."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from hamipy import CommandError, GpuSlice, HamipyError
from tests.queues.test_foreground import ENGINE
from tests.support import MIB, ROOT, wait_for
from tests.support.tools import wait_until_dead

LARGE = {"memory": "5000m", "sim": True, "queue": "default"}


def test_a_thread_waits_for_the_room_that_an_open_slice_holds(site, caplog):
    script = f'cat; echo $A; pwd; "$0" {ROOT}/examples/fill_memory.py --mib 100 >&2; kill $$'
    options = {"input": "1", "env": {**os.environ, "A": "2"}, "cwd": site.home}
    with ThreadPoolExecutor() as pool, GpuSlice(**LARGE).open() as first:
        left = first.popen(["sleep", "600"])
        run = pool.submit(GpuSlice(**LARGE).run, ["sh", "-c", script, sys.executable], **options)
        wait_for(lambda: "waiting: the machine has too little" in caplog.text)
        assert (site.card()["slots"], run.done()) == (1, False)
    result = run.result()
    assert (result.returncode, result.stdout) == (-signal.SIGTERM, f"12\n{site.home}\n")
    assert (result.peak_memory, result.cards[0].limit) == (356 * MIB, 5000 * MIB)
    assert "hamipy: job" not in result.stderr
    assert (left.poll(), list(site.phases().values())) == (-signal.SIGTERM, ["Completed"] * 2)


def test_only_queue_timeout_counts_the_wait(site):
    with GpuSlice(sim=True).open() as roomless:  # as around a pytest that has started again
        huge = GpuSlice(**LARGE | {"memory": "9g"}, queue_timeout=0.2, environment=roomless.env)
        with pytest.raises(HamipyError, match=r"gave up waiting: .*too little"):
            huge.run("true", timeout=0.01)
    assert list(site.phases().values()) == ["Aborted"]
    with pytest.raises(HamipyError, match=r"^there is no queue 'defualt'; did you mean default"):
        GpuSlice(sim=True, queue="defualt").run("true")


@pytest.mark.parametrize("queue", [None, "default"])
def test_a_caller_does_not_wait_for_the_room_that_its_own_slice_holds(site, queue):
    with GpuSlice("6000m", sim=True, queue=queue).open() as outer:
        inner = GpuSlice(**LARGE, queue_timeout=0, environment=outer.env)
        assert inner.run("true").cards[0].limit == 5000 * MIB


def test_a_deleted_job_stops_its_container_and_says_so(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    for name in ("bin", "containers"):
        (site.folder / name).mkdir()
    (site.folder / "bin/docker").write_text(ENGINE)
    (site.folder / "bin/docker").chmod(0o755)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(GpuSlice(**LARGE).run, "docker run image", env={"VC_TASK_INDEX": "0"})
        wait_for(lambda: len(os.listdir("containers")), 1)
        site("delete", "--all")
        assert os.listdir("containers") == []
    with pytest.raises(CommandError, match="evicted or deleted"):
        run.result()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_job_outlives_its_caller(site, number):
    program = f"""
import hamipy, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
gpu = hamipy.GpuSlice(**{LARGE})
with gpu.open() as first:
    first.popen(["sh", "-c", "env -i sh -c 'echo $$; exec sleep 600'; true"])
    gpu.run("true")"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as caller:
        running = psutil.Process(int(caller.stdout.readline()))
        assert "waiting" in caller.stderr.readline()
        caller.send_signal(number)
        wait_until_dead(running)
        wait_for(site.processes, [])
    assert set(site.phases().values()) <= {"Aborted", "Completed"}
    assert site.card()["slots"] == 0
