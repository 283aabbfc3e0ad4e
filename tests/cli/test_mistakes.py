"""What a user gets wrong, or a bare container lacks, costs one line and no traceback."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.support.commands import HAMIPY, hamipy, host

CLAIM = ROOT / "examples/queues/5-claim.yaml"
NO_PASSWD_ENTRY = "import pwd; pwd.getpwuid = {}.__getitem__; from hamipy.cli import main; main()"


def homeless(lab, *words):
    unset = dict.fromkeys(["HOME", "HAMIPY_HOME", "XDG_STATE_HOME", "KUBERNETES_SERVICE_HOST"])
    return host(lab).run(sys.executable, "-c", NO_PASSWD_ENTRY, *words, **unset)


@pytest.mark.parametrize("words", ["get job", "run true", "run --queue default true"])
def test_without_a_home_a_command_that_keeps_state_says_what_to_set(lab, words):
    result = homeless(lab, *words.split())
    assert result.stderr == "hamipy: this user has no home: set HAMIPY_HOME to a writable folder\n"
    assert result.returncode == 2


def test_without_a_home_the_node_can_still_be_viewed(lab):
    for words in (["smi", "--node"], ["install", "--status", "--dir", str(lab.folder)]):
        result = homeless(lab, *words)
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("words", ["top", "probe --quick --memory 1g", "run --queue default true"])
def test_closed_streams_are_no_error(lab, words):
    result = host(lab).run("sh", "-c", '"$@" <&- >&-', "sh", *HAMIPY, *words.split())
    assert (result.returncode, result.stderr) == (0, "")


def test_a_closed_input_holds_no_manifest(lab):
    result = host(lab).run("sh", "-c", '"$@" apply -f - <&-', "sh", *HAMIPY)
    assert (result.returncode, result.stderr) == (2, "hamipy: -: no manifest found\n")


@pytest.mark.parametrize("words", ["probe --quick --memory 1g", "doctor", "top"])
def test_a_reader_that_has_gone_is_not_taken_for_a_verdict(lab, words):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as output:
        result = subprocess.run(
            [*HAMIPY, *words.split()],
            env=host(lab).environment(),
            stdout=output,
            stderr=subprocess.PIPE,
        )
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize(
    "words",
    [
        "apply --dry-run -f",
        "delete -f",
        "install --status --dir",
        "probe --quick --junit",
        "probe --quick --memory",
        "probe --quick --expect-cores",
    ],
)
def test_an_unset_shell_variable_is_not_the_present_folder_or_no_limit(lab, words):
    (line,) = hamipy(host(lab), *words.split(), "", status=2).splitlines()
    assert words.split()[-1] in line
    assert "is empty" in line


@pytest.mark.parametrize("words", ["run {} true", "run --queue default {} true", "docker-args {}"])
def test_a_size_without_its_unit_is_pointed_out(lab, words):
    said = hamipy(host(lab), *words.format("--memory 2000").split())
    assert said.count("no CUDA context fits in 2000 bytes; sizes take a unit") == 1


def test_a_tiny_size_that_has_its_unit_is_not_blamed_on_that(lab):
    said = hamipy(host(lab), "run", "--memory", "50m", "true")
    assert said == "hamipy: no CUDA context fits in 50 MiB; it counts against the limit\n"


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["descrbe", "job"], "did you mean describe?"),
        (["top", "-d", "2s"], "2s is not from 0.01 to 86400 seconds"),
        (["delete", "-f", CLAIM], "its name was generated"),
    ],
    ids=["command", "seconds", "generateName"],
)
def test_a_slip_is_one_line_with_its_mend(lab, words, advice):
    (line,) = hamipy(host(lab), *words, status=2).splitlines()
    assert advice in line
