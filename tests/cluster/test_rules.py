"""The alert rules, under promtool, on the coordinator's real pages."""

import json
import subprocess
from types import SimpleNamespace

import pytest
from prometheus_client import generate_latest

from hamipy.coordinator.metrics import NodeState, families
from hamipy.coordinator.scan import scan
from tests.cluster.servers import CHART, program
from tests.support import GIB, allocators, cuda
from tests.support.modes import set_mode

RULES = CHART / "files/alerts.yml"


def promtool(*words, **options):
    done = subprocess.run([program("promtool"), *words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def page(lab):
    """Each pod did what it did before the first scrape."""
    root = lab.folder / "vgpu"

    def pod(name, mode):
        return set_mode(lab.pod_in(root, name, "1g", **given), mode)

    given = {"NVIDIA_VISIBLE_DEVICES": lab.sim.truth().cards[0].uuid}
    pod("healthy", "enforce").worker()
    pod("off", "off").worker()
    dead = pod("dead", "enforce").worker()
    assert not cuda.fits(dead, GIB)
    dead.kill()
    allocators.array(pod("audited", "audit").worker(), GIB)
    (escaped := pod("escaped", "off")).worker()
    set_mode(escaped, "enforce")
    state = NodeState(0, scan([root], details=False).slices)
    return generate_latest(SimpleNamespace(collect=lambda: families(state))).decode()


def test_who_is_named_and_for_how_long(page, tmp_path):
    promtool("check", "rules", RULES)
    series = []
    for name, value in (line.rsplit(" ", 1) for line in page.splitlines() if line[0] != "#"):
        values = f"{50 if 'timestamp' in name else float(value)}+0x40"  # its clock starts at 0
        series.append({"series": name, "values": f"_ _ {values}"})

    def firing(when, **alerts):
        labels = (f'{{alertname="{name}", pod="{pod}"}}' for name, pod in alerts.items())
        query = 'count by (alertname, pod) (ALERTS{alertstate="firing"})'
        samples = [{"labels": one, "value": 1} for one in labels]
        return {"expr": query, "eval_time": when, "exp_samples": samples}

    checks = [
        firing("1m", HamipyMemoryRefused="dead", HamipyWouldBeRefused="audited"),
        firing("15m", HamipyRunningUnlimited="escaped", HamipyWouldBeRefused="audited"),
    ]
    test = {"interval": "30s", "input_series": series, "promql_expr_test": checks}
    config = {"rule_files": [str(RULES)], "evaluation_interval": "30s", "tests": [test]}
    (tmp_path / "test.yml").write_text(json.dumps(config))
    promtool("test", "rules", tmp_path / "test.yml")
