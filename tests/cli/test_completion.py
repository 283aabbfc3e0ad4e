import os
import shutil
import sys

import pytest

from tests.support import require
from tests.support.commands import hamipy, host


@pytest.mark.parametrize(
    ("typed", "offered"), [("hamipy doc", "doctor docker-args"), ("hamipy run --mem", "--memory")]
)
def test_bash_completes_commands_and_options(lab, typed, offered):
    require(shutil.which("bash"), "there is no bash")
    script = f"""eval "$(hamipy completion bash)"
        COMP_WORDS=({typed}) COMP_CWORD={typed.count(" ")}
        _hamipy_completion hamipy; echo "${{COMPREPLY[@]}}"
    """
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    assert host(lab, PATH=path).run("bash", "-c", script).stdout == f"{offered}\n"


def test_a_mistyped_option_is_one_line(lab):
    (line,) = hamipy(host(lab), "run", "--memroy", "1g", "true", status=2).splitlines()
    assert "--memory" in line
