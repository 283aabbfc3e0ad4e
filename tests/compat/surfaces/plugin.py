"""The pytest plugin: its options, markers, fixtures and tests."""

import json
import re
import sys
from importlib.metadata import entry_points

from tests.support import ROOT

# A user's test, which says how the fixture's function is called.
USER = """
import json
from tests.compat.surfaces.python import describe_function

def test_user(gpu_slice):
    print("\\nsignature", json.dumps(describe_function("gpu_slice", gpu_slice)))
"""


def describe(lab):
    (plugin,) = entry_points(group="pytest11", name="hamipy")
    (lab.folder / "pytest.ini").touch()
    (lab.folder / "test_user.py").write_text(USER)

    def run(*words, plugins=("-p", plugin.value)):
        command = (sys.executable, "-m", "pytest", "-c", lab.folder / "pytest.ini", *plugins)
        user = lab.bare(PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, PYTHONPATH=ROOT)
        result = user.run(*command, lab.folder, *words)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def names(pattern, *words, **options):
        return set(re.findall(pattern, run(*words, **options), re.MULTILINE))

    options = names(r"^  (--hamipy[\w-]*)(=?)", "--help")
    found = {flag: ["takes a value" if value else "is a switch"] for flag, value in options}
    marks = r"^@(pytest\.mark\.\w+)", "--markers"
    found |= {mark: [] for mark in names(*marks) - names(*marks, plugins=())}
    fixtures = names(r"^(\w+) .*-- \S*hamipy/pytest_\w+\.py", "--fixtures")
    found |= {f"fixture {name}": [] for name in fixtures}
    found |= {f"test {name}": [] for name in names(r"^hamipy::\S+", "--co", "-q", "--hamipy-probe")}
    return found | json.loads(*names(r"^signature (.*)", "-s", "--hamipy-sim"))
