"""A full or read-only disk loses nothing."""

import errno
import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from hamipy.queues.files import Unavailable
from hamipy.queues.store import Store
from hamipy.slice.launch import sim_environment
from tests.queues.build import job, vgpu
from tests.support import ROOT, compile_c, require, wait_for

HERE = Path(__file__).parent


@pytest.fixture
def fail(site, monkeypatch):
    """Gives a way to fail every write from now on with an error, or with 0 to stop."""
    path = site.folder / "faults"
    path.write_bytes(bytes(16))
    monkeypatch.setenv("FAULTS", str(path))
    monkeypatch.setenv("LD_PRELOAD", str(compile_c(HERE / "failing_disk.c", name="disk.so")))

    def with_error(error):
        with path.open("r+b") as file:
            file.write(struct.pack("4i", 0, 0, 1 << 30, error))

    yield with_error
    with_error(0)


@pytest.mark.parametrize("first", [1, 2])
def test_each_write_fails_in_turn(site, fail, first):
    environment = sim_environment() | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, HERE / "failing_writes.py", str(first), "2"]
    ran = subprocess.run(command, cwd=site.folder, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    refused = json.loads(ran.stdout)
    assert min(refused.count(True), refused.count(False)) > 10


def test_sqlites_log_may_go_while_a_failed_connection_looks_at_it(site, monkeypatch):
    """The last process to close the store removes it. Any other error would end a supervisor."""
    with Store() as store:
        log = Path(f"{store.path}-wal")
    log.write_text("frames")
    stat = Path.stat

    def stat_and_remove(path, **options):
        status = stat(path, **options)
        if path == log:
            log.unlink()
        return status

    def refuse(*_):
        raise Unavailable("disk I/O error")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", stat_and_remove)
        patch.setattr(Store, "_run", refuse)
        with pytest.raises(Unavailable):
            Store(patient=True)


@pytest.mark.parametrize("error", [errno.ENOSPC, errno.EROFS])
def test_jobs_go_on_and_can_be_deleted_while_nothing_can_be_written(site, fail, error):
    script = "echo up; until [ -e go ]; do sleep 0.02; done; seq 30000 && touch done"
    jobs = job("running", vgpu(6000), 1, script), job("waiting", vgpu(6000), 1, "true")
    site.apply(*jobs, job("doomed", command="echo $$$$; exec sleep 600"))
    site.logged("running-w-0", "up")
    doomed = int(site.logged("doomed-w-0", "\n"))
    fail(error)
    (site.folder / "go").touch()
    wait_for((site.folder / "done").exists)
    refusal = f"hamipy: cannot write to {site.home}: {os.strerror(error)}\n"
    assert site.apply(job("new"), code=2) == refusal
    assert site.run("delete", "job", "doomed") == "job/doomed deleted\n"
    assert not os.path.exists(f"/proc/{doomed}")
    fail(0)
    wait_for(site.phases, {"running": "Completed", "waiting": "Completed"})
    assert len(site("logs", "running-w-0").split()) == 30001


def test_on_a_disk_that_is_really_full(site):
    """`get` works, and `delete` makes room, though no process holds the store open."""
    (site.folder / "m.json").write_text(json.dumps(job("j", command="echo hi")))
    script = """
        mkdir home; mount -t tmpfs -o size=16m x home
        hamipy apply --sim --wait -f m.json
        while [ -e home/queues/queues.db-wal ]; do sleep 0.02; done
        cat /dev/zero > home/other 2> /dev/null || hamipy get job -o name
        hamipy delete job j; hamipy get job"""
    probe = subprocess.run(["unshare", "-Urm", "true"], capture_output=True)
    require(not probe.returncode, "no mount namespace can be made")
    command = ["unshare", "-Urm", "sh", "-ec", script]
    said = subprocess.check_output(command, cwd=site.folder, stderr=subprocess.STDOUT, text=True)
    assert said.endswith("job/j\njob/j deleted\nNo resources found.\n")
