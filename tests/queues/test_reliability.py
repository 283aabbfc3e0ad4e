import contextlib
import json
import os
import resource
import signal
import sqlite3
import stat
import subprocess
import sys

import psutil
import pytest

from hamipy.queues import processes
from hamipy.queues.model import QueueError
from hamipy.queues.store import Store
from tests.queues.build import job, vgpu
from tests.support import ROOT, wait_for
from tests.support.tools import wait_until_dead

# A child in a session of its own, which neither a process group nor a parent's death reaches.
STRAY = "setsid sleep 601 & echo up; exec sleep 600"


def family(site):
    """The supervisor, the keeper and the worker of the one running pod."""

    def workers():
        sleeps = (["sleep", "600"], ["sleep", "601"])
        try:
            return [process for process in site.processes() if process.cmdline() in sleeps]
        except psutil.NoSuchProcess:  # one of those that start the pod has just ended
            return []

    found = []

    def count():
        found[:] = workers()
        return len(found)

    wait_for(count, 2)
    (worker,) = (process for process in found if process.cmdline()[1] == "600")
    return worker.parent().parent(), worker.parent(), worker


def kill_together(doomed):
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in doomed:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, number)
    # A dying process drops out of `site.processes()` before the kernel has closed its files.
    for process in doomed:
        wait_until_dead(process)


def test_fifty_submitters_of_which_half_are_killed(site):
    program = [sys.executable, ROOT / "tests/queues/submitters.py"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    ran = subprocess.run(program, cwd=site.folder, env=environment, capture_output=True, text=True)
    codes = json.loads((site.folder / "codes.json").read_text())
    assert set(codes[::2]) == {0}, ran.stderr
    assert -signal.SIGKILL in codes
    site.wait("Completed", "job", "--all")
    phases = site.phases()
    for number, code in enumerate(codes):
        assert (f"a{number}" in phases) == (f"b{number}" in phases)
        assert code or f"a{number}" in phases
    assert site.card() == {"slots": 0, "memory": 0, "cores": 0}


@pytest.mark.parametrize("killed", [[0], [1], [0, 1]], ids=["supervisor", "keeper", "both"])
def test_a_kill_leaves_no_worker_and_the_share_goes_to_the_next(site, killed):
    site.apply(job("first", vgpu(8000), 1, STRAY), job("next", vgpu(8000), 1, "touch done"))
    members = family(site)
    kill_together([members[n] for n in killed])
    # No command is run meanwhile: the waiting job's own supervisor has to notice.
    wait_for((site.folder / "done").exists)
    wait_for(site.processes, [])
    assert site.phases() == {"first": "Failed", "next": "Completed"}


def test_a_worker_s_children_end_with_it(site):
    site.apply(job("j", command="setsid sleep 601 &"), wait=True)
    wait_for(site.processes, [])


@pytest.mark.parametrize("has_lists", [True, False])
def test_descendants_are_found_with_and_without_the_kernel_s_lists(monkeypatch, has_lists):
    monkeypatch.setattr(processes, "_HAS_LISTS", has_lists and processes._HAS_LISTS)
    command = ["sh", "-c", "sh -c 'sleep 600 & echo $$ $!; wait'; true"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as shell:
        expected = list(map(int, shell.stdout.readline().split()))
        found = processes.descendants(shell.pid)
        os.kill(expected[1], signal.SIGKILL)
    assert [process.pid for process in found] == expected


def test_after_a_reboot_the_records_remain_and_the_shares_do_not(site):
    site.apply(job("running", vgpu(8000), 1, STRAY), job("waiting", vgpu(8000)))
    family(site)
    kill_together(site.processes())
    wait_for(site.processes, [])
    reasons = [found["status"]["state"]["reason"] for found in site.get("job")]
    assert (reasons, site.card()["slots"]) == (["SupervisorLost"] * 2, 0)
    site.apply(job("new", vgpu(8000), 1, "true"), wait=True)


def test_the_watch_passes_on_when_its_holder_is_killed(site):
    with site.simulator.add_neighbour(8000):
        site.apply(job("first", vgpu(5000)))
        watcher = site.processes()
        site.apply(job("second", vgpu(5000), 1, "touch done"))
        kill_together(watcher)
    wait_for((site.folder / "done").exists)


def test_text_in_the_store_is_never_run(site):
    with site.simulator.add_neighbour(8000):
        site.apply(job("j", vgpu(5000), 1, "echo submitted"))
        with Store() as store, contextlib.closing(sqlite3.connect(store.path)) as db, db:
            db.execute("UPDATE manifests SET manifest = replace(manifest, 'submitted', 'edited')")
    site.wait("Completed", "job/j")
    assert "echo edited" in site("get", "job/j", "-o", "json")
    assert site("logs", "job/j") == "submitted\n"


def test_another_user_s_job_is_not_ours_to_touch(site, monkeypatch):
    site.apply(job("j"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: 54321)
        for words in (("delete", "job", "j"), ("exec", "j-w-0", "true")):
            with pytest.raises(QueueError, match="belongs to another user"):
                site(*words)
        assert "No resources" in site("delete", "--all")


@pytest.mark.parametrize(("home", "store", "log"), [(0o2770, 0o660, 0o640), (0o755, 0o600, 0o600)])
def test_only_a_group_s_folder_is_shared(site, home, store, log):
    site.home.mkdir()
    site.home.chmod(home)
    site.apply(job("j", command="true"), wait=True)
    paths = site.home / "queues/queues.db", next(site.home.glob("queues/jobs/*/0.log"))
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [store, log]


def test_a_store_of_another_version_or_a_damaged_one_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("HAMIPY_HOME", str(tmp_path))
    with Store() as store, contextlib.closing(sqlite3.connect(store.path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(QueueError, match="schema version 99"):
        Store()
    monkeypatch.setenv("HAMIPY_HOME", str(tmp_path / "other"))
    with Store() as store:
        pass
    store.path.write_text("not a database, though long enough to be taken for one")
    with pytest.raises(QueueError, match="cannot use the queues' store"):
        Store()


def test_a_supervisor_s_error_is_shown(site):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))

    options = {"stdin": subprocess.PIPE, "preexec_fn": few_files}
    with site.start("apply", "--sim", "-f", "-", **options) as applying:
        applying.communicate(json.dumps(job("wide", replicas=30)))
    with pytest.raises(QueueError, match=r"its supervisor failed: .*Too many open files"):
        site.wait("Completed", "job/wide")
    assert all("Too many open files" in site(verb, "job", "wide") for verb in ("get", "describe"))


def test_a_job_of_another_folder_or_user_is_not_reported_as_ours(site, monkeypatch):
    path = site.folder / "m.json"
    path.write_text(json.dumps(job("j", command="true")))
    site.run("apply", "--sim", "--wait", "-f", path)
    with pytest.raises(QueueError, match="was applied from the folder"):
        site("apply", "--dry-run", "-f", path)
    monkeypatch.chdir(site.folder)
    assert "unchanged" in site("apply", "--dry-run", "-f", path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: 54321)
        with pytest.raises(QueueError, match="another user"):
            site("apply", "--dry-run", "-f", path)


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")
def test_what_root_makes_in_a_user_s_home_is_the_user_s(site):
    os.chown(site.folder, 54321, 54321)
    site.apply(job("j", vgpu(100), 1, "true"), wait=True)
    wait_for(site.processes, [])
    made = [site.home, *site.home.rglob("*")]
    assert [path.name for path in made if path.lstat().st_uid != 54321] == ["settings"]


@pytest.mark.parametrize("encoding", ["latin-1", "cp1252:surrogateescape"])
def test_a_terminal_that_lacks_a_character_gets_an_escape(site, monkeypatch, encoding):
    word = "\u5b9f\u9a13"
    monkeypatch.setenv("PYTHONIOENCODING", encoding)
    site.apply(
        job("j", command=f"echo {word}") | {"metadata": {"name": "j", "labels": {"a": word}}}
    )
    assert r"a=\u5b9f\u9a13" in site.run("describe", "job", "j")
    assert site.logged("j-w-0", "\n") == f"{word}\n"
