"""`hamipy run --queue`."""

import json
import signal
import sys

import pytest

from tests.queues.build import GPU, job, queue, vgpu
from tests.support import MIB, ROOT, wait_for

RUN = ("run", "--sim", "--queue", "default", "--memory", "2000m")

# Stands in for the engine. A container is a file, which outlives the client until it is killed.
ENGINE = f"""#!{sys.executable} -S
import os, sys, time
verb, *words = sys.argv[1:]
if verb == "run":
    (label,) = (word.partition("=")[2] for word in words if word.startswith("--label="))
    with open("arguments", "w") as file:
        print(*words, os.environ["VC_TASK_INDEX"], file=file)
    open("containers/" + label, "w").close()
    print("up", flush=True)
    time.sleep(600)
elif verb == "ps":
    print(*(name for name in os.listdir("containers") if "label=" + name in words))
elif verb == "kill":
    time.sleep(0.2)
    os.unlink("containers/" + words[0])
"""


def test_it_says_what_it_waits_for_and_then_runs_the_gang(site):
    site.apply(job("blocker", vgpu(5000)))
    show = "echo $VC_TASK_INDEX $CUDA_DEVICE_MEMORY_LIMIT_0 $CUDA_DEVICE_SM_LIMIT '$$'"
    with site.start(*RUN, "--cores=30", "--replicas=2", "--report", "sh", "-c", show) as run:
        assert "waiting: the machine has too little volcano.sh/vgpu-memory" in run.stderr.readline()
        site("delete", "job", "blocker")
        out, err = run.communicate()
    assert (run.returncode, sorted(out.splitlines())) == (0, ["0 2000m 30 $$", "1 2000m 30 $$"])
    assert "-worker-1:" in err


def test_a_stored_report_has_every_replica_and_the_highest_peak_is_compared(site):
    fill = f"python {ROOT}/examples/fill_memory.py --mib"
    site.run("run", "--sim", "--report-json=old.json", *fill.split(), 100)
    options = "--replicas=2", "--baseline=old.json", "--report-json=new.json"
    output = site.run(*RUN, *options, "sh", "-c", f"{fill} 1${{VC_TASK_INDEX}}0", code=122)
    assert "has grown to 366 MiB from 356 MiB" in output
    cards = json.loads((site.folder / "new.json").read_text())["cards"]
    assert [(c["replica"], c["peak_memory"] // MIB) for c in cards] == [(0, 356), (1, 366)]


def test_input_and_the_first_failure_s_code_pass_through(site):
    script = '[ $VC_TASK_INDEX = 1 ] && exec sleep 600; read word; echo "$word"; exit 7'
    assert site.run(*RUN, "--replicas=2", "sh", "-c", script, given="hello\n", code=7) == "hello\n"


def test_a_timeout_names_the_queue_whatever_its_spelling(site):
    site.apply(queue("default", capability={f"{GPU}mem": 1000}))
    output = site.run(*RUN, "--timeout=200ms", "true", code=124)
    assert "gave up waiting: queue default has no room" in output
    assert list(site.phases().values()) == ["Aborted"]
    assert "inside a slice" not in output


def test_a_job_that_waits_for_its_own_callers_room_is_told_so(site):
    outer = "run", "--sim", "--memory", "7000m", "hamipy"
    output = site.run(*outer, *RUN, "--timeout=200ms", "true", code=124)
    assert "runs inside a slice that the queues already count" in output


@pytest.mark.parametrize(("number", "said"), [(signal.SIGINT, "term\n"), (signal.SIGKILL, "")])
def test_the_job_ends_with_the_command(site, number, said):
    script = "trap 'echo term; exit' TERM; sh -c 'echo up; exec sleep 600' & wait"
    default = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with site.start(*RUN, "sh", "-c", script, **default) as run:
        assert run.stdout.readline() == "up\n"
        run.send_signal(number)
        assert (run.stdout.read(), run.wait()) == (said, -number)
    wait_for(lambda: list(site.phases().values()), ["Aborted"])
    assert site.card()["slots"] == 0


@pytest.mark.parametrize("killed", [0, 1, 2], ids=["deleted", "keeper killed", "both killed"])
def test_a_container_is_stopped_before_its_share_is_released(site, killed):
    for name in ("bin", "containers"):
        (site.folder / name).mkdir()
    (site.folder / "bin/docker").write_text(ENGINE)
    (site.folder / "bin/docker").chmod(0o755)
    site.apply(
        job("first", vgpu(8000), 1, ["docker", "run", "image"], plugins={"env": []}),
        job("next", vgpu(8000), 1, "ls containers > seen.draft; mv seen.draft seen"),
    )
    site.logged("first-w-0", "up")
    arguments = (site.folder / "arguments").read_text().split()
    assert {"--env=CUDA_DEVICE_MEMORY_LIMIT_0=8000m", "--env=VC_TASK_INDEX"} < set(arguments)
    (client,) = (process for process in site.processes() if "image" in process.cmdline())
    watchers = client.parents()[:killed]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in watchers:
            process.send_signal(number)
    if not killed:
        site("delete", "job", "first")
    wait_for((site.folder / "seen").exists)
    assert (site.folder / "seen").read_text() == ""


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--queue", "defualt"], "there is no queue 'defualt'; did you mean default?"),
        (["--replicas", "2"], "need --queue"),
        (["--queue", "default", "--timeout", "soon"], "is not a duration"),
    ],
)
def test_mistakes(site, words, message):
    assert message in site.run("run", *words, "true", code=2)
