"""Running a user's pytest, with the plugin, in the lab's folder."""

import sys
from xml.etree import ElementTree


def run_pytest(pod, *words, status=0, start=(sys.executable, "-m", "pytest"), **changes):
    """What it prints, with stderr after stdout."""
    folder = pod.lab.folder
    (folder / "pytest.ini").touch()
    command = ("env", "-C", folder, *start, "-c", "pytest.ini", "-p", "hamipy.pytest_plugin")
    changes |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "PYTEST_XDIST_WORKER": None}
    result = pod.run(*command, *words, **changes)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def junit(lab):
    """Each test of out.xml, by its name less `test_`: its properties, and any `failure`."""
    return {
        case.get("name").removeprefix("test_"): {
            **{one.get("name"): float(one.get("value")) for one in case.iter("property")},
            **{one.tag: one.text for one in case.iter("failure")},
        }
        for case in ElementTree.parse(lab.folder / "out.xml").iter("testcase")
    }
