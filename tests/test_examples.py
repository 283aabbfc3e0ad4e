"""The examples' own commands, on the simulator."""

import os
import re
import sys

import pytest
import yaml

from examples.priority import Figures, Row
from tests.support import ROOT
from tests.support.commands import host
from tests.support.tools import slow

EXAMPLES = ROOT / "examples"


def github_job(text):
    job = yaml.safe_load(text)["jobs"]["test"]
    return job["env"], [step["run"] for step in job["steps"] if "run" in step]


def gitlab_job(text):
    job = yaml.safe_load(text)["gpu-tests"]
    return job["variables"] | {"CI_JOB_STATUS": "failed"}, job["script"] + job["after_script"]


@pytest.mark.parametrize(
    ("name", "read"), [("github-actions.yml", github_job), ("gitlab-ci.yml", gitlab_job)]
)
def test_a_ci_job(lab, name, read):
    variables, steps = read((EXAMPLES / "ci" / name).read_text())
    (lab.folder / "examples").symlink_to(EXAMPLES)
    docker = lab.folder / "docker"  # tests/slice/test_container.py starts containers
    docker.write_text('#!/bin/sh\necho "docker $*"\n')
    docker.chmod(0o755)
    path = os.pathsep.join([str(lab.folder), os.path.dirname(sys.executable), os.environ["PATH"]])
    script = "\n".join([f"cd '{lab.folder}'", *steps])
    result = host(lab, PATH=path, **variables).run("sh", "-ec", script)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Enough        --memory 1456m" in result.stderr
    assert "--env=CUDA_DEVICE_MEMORY_LIMIT=2000m" in result.stdout
    assert "4 passed" in result.stdout
    assert "The slice was full" in result.stdout


def test_sizing_a_job(lab):
    job = (sys.executable, EXAMPLES / "fill_memory.py", "--mib", "1200")
    result = host(lab).run(sys.executable, EXAMPLES / "size_a_job.py", "--sim", *job)
    assert result.stdout.endswith("It runs in 1456m, with 0 refusals.\n"), result.stderr


@slow
def test_eight_notebooks_take_turns(lab):
    lab.machine(cards=(24576,))
    result = host(lab).run(sys.executable, EXAMPLES / "notebooks.py", "--sim")
    assert result.returncode == 0, result.stderr
    rows = re.findall(r"^(\d) +(\d) +[\d.]+ s  (.*)$", result.stdout, re.MULTILINE)
    assert [row[:2] for row in rows] == [(name, cell) for cell in "12" for name in "12345678"]
    assert all(name in awake and len(awake.split()) <= 2 for name, _, awake in rows)


def test_the_priority_example_prints_its_table(lab):
    result = host(lab).run(sys.executable, EXAMPLES / "priority.py", "--sim", "--seconds", "0.1")
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("Figures from the simulator")
    rows = re.findall(r"^(\d+)% +[\d.]+x +[\d.]+x +\d+%$", result.stdout, re.MULTILINE)
    waits = re.findall(r"^(\w+) +(?:\d+ ms|over 5 s)$", result.stdout, re.MULTILINE)
    assert (rows, waits) == (["10", "30", "50"], ["killed", "stopped"])
    assert not any(process.alive for process in lab.sim.truth().processes)


def test_the_priority_example_names_each_missed_target():
    rows = [Row(10, 1.2, 1.5, 80), Row(30, 1.21, 1.51, 79)]
    waits = {"killed": 100, "stopped": 101, "lost": None}
    assert Figures("card", "A", 10, rows, waits).misses() == [
        "stopped, the batch job waits 101 ms",
        "lost, the batch job waits over 5 s",
        "at 30% load, the median is 1.21x",
        "at 30% load, the 99th percentile is 1.51x",
        "at 30% load, the batch job gets 79%",
    ]
