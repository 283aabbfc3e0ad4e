"""Writing a release's queue store, with jobs in every state, and reading it back as users do."""

import contextlib
import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys

import psutil
from click.testing import CliRunner

from hamipy.cli import cli
from tests.queues.build import claim, job, pod, queue, using, vgpu
from tests.support import wait_for

KINDS = "queue,priorityclass,resourceclaim,resourceclaimtemplate,job,podgroup,pod,events"
STORE = "queues/queues.db"
PHASES = {
    "aborted": "Aborted",
    "aborting": "Aborting",
    "bound": "Pending",
    "completed": "Completed",
    "completing": "Completing",
    "failed": "Failed",
    "retried": "Failed",
    "restarting": "Restarting",
    "running": "Running",
    "terminated": "Terminated",
    "terminating": "Terminating",
    "unplaced": "Pending",
    "waiting": "Pending",
}


class Site:
    """A HAMIPY_HOME on two simulated cards. Leaving the block kills all that was started in it."""

    def __init__(self, home, **variables):
        self.home = home
        self.variables = {"HAMIPY_HOME": str(home), "HAMIPY_SIM_CARDS": "8192,8192", **variables}

    def __enter__(self):
        self.home.mkdir(exist_ok=True)
        return self

    def __exit__(self, *exception):
        def kill_all():
            for process in (found := self.processes()):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            return found

        wait_for(kill_all, set())

    def processes(self):
        found = set()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get("HAMIPY_HOME") == str(self.home):
                    found.add(process)
        return found

    def run(self, *words, given=""):
        """In a process of its own, as whatever forks must be."""
        options = {"env": os.environ | self.variables, "cwd": self.home, "capture_output": True}
        command = [sys.executable, "-m", "hamipy", *words]
        result = subprocess.run(command, input=given, text=True, timeout=120, **options)
        assert result.returncode == 0, result.stdout + result.stderr

    def apply(self, *manifests, options=()):
        self.run("apply", "--sim", *options, "-f", "-", given=json.dumps(manifests))

    def __call__(self, *words):
        """In this process, which is much quicker."""
        result = CliRunner(env=self.variables).invoke(cli, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    def get(self, kinds):
        return json.loads(self("get", kinds, "-A", "-o", "json"))

    def phases(self):
        jobs = self.get("job")["items"]
        return {one["metadata"]["name"]: one["status"]["state"]["phase"] for one in jobs}


def _caught_stopping(name, action, grace=600):
    """One pod's exit sets off the action, and the other ignores the signal to stop."""
    script = (
        f'echo "pod $VC_TASK_INDEX is up"; if [ $VC_TASK_INDEX = 1 ]; then trap "" TERM; >{name};'
        f" exec sleep 600; fi; until [ -e {name} ]; do sleep 0.05; done; exit 3"
    )
    slow, policies = {"terminationGracePeriodSeconds": grace}, [{"exitCode": 3, "action": action}]
    return job(name, vgpu(100), 2, script, slow, policies=policies, plugins={"env": []})


def _definitions():
    resource = claim("template", memory="1Gi")
    yield resource | {"kind": "ResourceClaimTemplate", "spec": {"spec": resource["spec"]}}
    yield claim("shared", memory="1Gi", cores=10)
    version, metadata = "scheduling.k8s.io/v1", {"name": "high"}
    yield {"apiVersion": version, "kind": "PriorityClass", "metadata": metadata, "value": 100}
    share = {"volcano.sh/vgpu-memory": 1000}
    yield queue("team", capability={"volcano.sh/vgpu-memory": 2000}, deserved=share, priority=2)
    yield queue("gate", capability={"volcano.sh/vgpu-memory": 1})
    yield queue("closed") | {"status": {"state": "Closed"}}


def _jobs():
    stay, fail = "echo started; exec sleep 600", "echo gave up >&2; exit 3"
    yield job("aborted", command=fail, policies=[{"event": "PodFailed", "action": "AbortJob"}])
    yield _caught_stopping("terminated", "TerminateJob", grace=0)
    yield job("retried", command=fail, policies=[{"event": "PodFailed", "action": "RestartJob"}])
    yield job("failed", vgpu(100), command=fail, pod={"restartPolicy": "OnFailure"})
    completed = job("completed", vgpu(500, 10), 2, r"printf 'one\ntw\303\266\nno newline'")
    yield completed | {"metadata": {"name": "completed", "namespace": "lab", "labels": {"a": "b"}}}
    yield job("running", vgpu(1000, 20), command=stay, queue="team", priorityClassName="high")
    yield job("waiting", vgpu(1500), queue="team")
    yield job("unplaced", vgpu(100), pod={"annotations": {"nvidia.com/use-gputype": "none such"}})
    yield pod("claimant", command=stay, **using("shared"))
    yield _caught_stopping("aborting", "AbortJob")
    yield _caught_stopping("completing", "CompleteJob")
    yield _caught_stopping("restarting", "RestartJob")
    yield _caught_stopping("terminating", "TerminateJob")


@contextlib.contextmanager
def jobs_in_every_state(home):
    with Site(home) as site:
        site.apply(*_definitions(), job("bound", vgpu(100), queue="gate"))
        # The job gets its room while its supervisor is stopped, so its pod never starts.
        with contextlib.closing(sqlite3.connect(home / STORE, timeout=60)) as store:
            store.execute("BEGIN IMMEDIATE")  # It must not be stopped with the store locked.
            (supervisor,) = site.processes()
            supervisor.suspend()
            wait_for(supervisor.status, psutil.STATUS_STOPPED)
        site.apply(queue("gate"), *_jobs())
        wait_for(site.phases, PHASES, 90)
        wait_for(lambda: site("logs", "claimant") + site("logs", "job/running"), "started\n" * 2)
        yield site


def write(lab, release):
    """The store is left as by a power cut. Only the store and the logs are kept."""
    home, kept = lab.folder / "home", release / "home"
    with jobs_in_every_state(home) as site:
        site.run("run", "--sim", "--queue", "default", "--memory", "100m", "--", "true")
        for process in site.processes():  # None may see another's end, and report it.
            process.suspend()
    with contextlib.closing(sqlite3.connect(home / STORE)) as store:
        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    for log in home.glob("queues/jobs/*/[0-9]*.log"):
        (kept / log.relative_to(home)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(log, kept / log.relative_to(home))
    (kept / f"{STORE}.gz").write_bytes(gzip.compress((home / STORE).read_bytes(), mtime=0))


def unpack(lab, release):
    home = shutil.copytree(release / "home", lab.new_path("stored"))
    packed = home / f"{STORE}.gz"
    (home / STORE).write_bytes(gzip.decompress(packed.read_bytes()))
    packed.unlink()
    return Site(home)


@contextlib.contextmanager
def still_supervised(site):
    """As during an upgrade: each job's supervisor from the release still holds its FIFO open."""
    with contextlib.closing(sqlite3.connect(site.home / STORE)) as store:
        uids = [uid for (uid,) in store.execute("SELECT uid FROM jobs")]
    with contextlib.ExitStack() as stack:
        for fifo in (site.home / "queues/jobs" / uid / "supervisor" for uid in uids):
            fifo.parent.mkdir(exist_ok=True)
            os.mkfifo(fifo)
            stack.callback(os.close, os.open(fifo, os.O_RDWR))
        yield


def read_logs(site):
    jobs = (one["metadata"] for one in site.get("job")["items"])
    logs = {
        job["name"]: site("logs", "-n", job["namespace"], f"job/{job['name']}")
        for job in jobs
        if job["name"] in PHASES
    }
    logs["claimant"] = site("logs", "claimant")
    return {name: text.split("\n") for name, text in logs.items()}


def read(site):
    """All that the store and the logs say."""
    with still_supervised(site):
        return {"objects": site.get(KINDS)["items"], "logs": read_logs(site)}
