"""The queues are upgraded while a release's own supervisors have jobs running and waiting."""

import contextlib
import json
import os
import sqlite3
import subprocess
import sys

import msgspec
import pytest

from hamipy.queues import model
from tests.compat import old_build
from tests.compat.releases import each_release
from tests.compat.stored_queues import STORE, Site
from tests.queues.build import container, deployment, job, queue, vgpu
from tests.support import wait_for

# What a store of schema 2 holds. Names may be added here, and never changed or removed.
SCHEMA_2 = {
    "Node": "cpu memory cards",
    "Card": "uuid name memory plain_slots plain_memory plain_cores foreign_memory",
    "Spec": "queue tasks min_available min_resources priority max_retry min_success policies"
    " folder",
    "Task": "name replicas min_available demand policies restarts preemptable may_reclaim yields"
    " cooldown priority after after_any",
    "Demand": "charge gpu devices claim more",
    "Gpu": "cards memory percent cores resource spread apart use_types avoid_types use_uuids"
    " avoid_uuids",
    "Policy": "action events exit_code",
    "State": "status wait pods",
    "Status": "phase since reason message ending retries bindings exit_code deleted",
    "Wait": "enqueued message cause nominated overtaken",
    "Pod": "task replica state grants slice beside exit_code restarts started finished",
    "Grant": "uuid memory cores",
}


def test_the_stored_names_are_those_of_schema_2():
    _, found = msgspec.json.schema_components([model.Node, model.Spec, model.State])
    names = {name: set(schema["properties"]) for name, schema in found.items()}
    assert names == {name: set(fields.split()) for name, fields in SCHEMA_2.items()}


@each_release
def test_old_and_new_jobs_share_the_card_and_then_the_store_is_rewritten(lab, release):
    def until(name):
        return f"until [ -e {name} ]; do sleep 0.02; done"

    def stored():
        with contextlib.closing(sqlite3.connect(home / STORE)) as store:
            forms = {
                text[0] for row in store.execute("SELECT spec, state FROM jobs") for text in row
            }
            return store.execute("PRAGMA user_version").fetchone()[0], forms

    def apply(*manifests):
        site.run("apply", "-f", "-", given=json.dumps(manifests))

    # Neither side is told of the simulator, since the release cannot read today's.
    home = lab.folder / "home"
    with Site(home, **lab.sim.env) as site:
        environment = os.environ | site.variables | {"PYTHONPATH": str(old_build.built(release))}
        options = {"env": environment, "cwd": home, "text": True}
        old = [sys.executable, "-m", "hamipy"]
        jobs = [job("running", vgpu(6000), 1, until("go")), job("waiting", vgpu(6000), 1, "true")]
        subprocess.run([*old, "apply", "-f", "-"], input=json.dumps(jobs), check=True, **options)
        words = [
            "run",
            "--queue=default",
            "--memory=100m",
            "sh",
            "-c",
            f">up; {until('last')}; exit 7",
        ]
        attached = subprocess.Popen([*old, *words], **options)
        wait_for((home / "up").exists)
        both = [container(name, vgpu(2000), "true") for name in "ab"]
        apply(job("new", pod={"containers": both}), deployment("stays", 1, vgpu(100)))
        assert {"running": "Running", "new": "Pending"}.items() < site.phases().items()
        with pytest.raises(AssertionError, match=r"once the jobs of hamipy 0\.1\.0 have ended"):
            apply(queue("q", capability={"rdma/hca": 1}))
        (home / "go").touch()
        site("wait", "--for=condition=Completed", "job/running", "job/waiting", "job/new")
        assert stored() == (1, {"["})
        (home / "last").touch()
        assert attached.wait() == 7
        before = site.phases()
        apply(queue("q", capability={"rdma/hca": 1}))
        assert (stored(), site.phases()) == ((2, {"{"}), before)
        site("delete", "deployment", "stays")
        wait_for(site.processes, set())
