"""Real torch.distributed jobs over gloo, from the manifest that the manual shows."""

import yaml

from tests.queues.conftest import site  # noqa: F401
from tests.support import ROOT, download

EXAMPLE = ROOT / "examples/queues/8-pytorch"


def test_two_torchrun_jobs_at_once(site, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PATH", str(download("frameworks") / "bin"), prepend=":")
    (site.folder / "reduce.py").write_text((EXAMPLE / "reduce.py").read_text())
    manifest = yaml.safe_load((EXAMPLE / "job.yaml").read_text())
    site.apply(*(manifest | {"metadata": {"name": name}} for name in "ab"), wait=True)
    for name in "ab":
        assert f"rank 1 of 2 is with {name}-master-0, {name}-worker-0" in site(
            "logs", f"job/{name}"
        )
