"""What a user gets wrong, or a bare container lacks, costs one line and no traceback."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.support.commands import HAMIPY, hamipy, host

POD = ROOT / "examples/queues/1-pod.yaml"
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
