"""Render the kustomize folders of examples/kubernetes from the Helm chart: `make manifests`."""

from __future__ import annotations

import json
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[1]
CHART = ROOT / "charts/hamipy"
FOLDER = ROOT / "examples/kubernetes"
HEADER = "# Rendered from charts/hamipy by `make manifests`.\n"
BASE = """apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hamipy
resources:
  - namespace.yaml
  - rbac.yaml
  - daemonset.yaml
images:
  - name: hamipy
    newName: hamipy # the image that you built and pushed
    newTag: {version}
"""
CANARY = """# The base on chosen nodes alone, with grace for the changeover:
#   kubectl label node NAME hamipy/canary=true
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - target: { kind: DaemonSet, name: hamipy }
    patch: |
"""


def _template(helm: str, name: str, *options: str) -> str:
    command = [helm, "template", "hamipy", str(CHART), "--namespace=hamipy", *options]
    text = subprocess.check_output([*command, f"--show-only=templates/{name}"], text=True)
    lines = (line for line in text.splitlines() if line and not line.startswith("# Source: "))
    return "\n".join(lines).removeprefix("---\n") + "\n"


def _additions(old: Any, new: Any, path: str = "") -> Iterator[dict[str, Any]]:
    """The JSON patch from `old` to `new`, which may only have more."""
    if isinstance(new, dict):
        for key, value in new.items():
            if key in old:
                yield from _additions(old[key], value, f"{path}/{key}")
            else:
                yield {"op": "add", "path": f"{path}/{key}", "value": value}
    elif isinstance(new, list):
        for number, (before, after) in enumerate(zip(old, new, strict=False)):
            yield from _additions(before, after, f"{path}/{number}")
        yield from ({"op": "add", "path": f"{path}/-", "value": one} for one in new[len(old) :])
    elif old != new:
        raise ValueError(f"the canary changes {path}, and a patch can only add here")


def render(helm: str) -> dict[Path, str]:
    base = _template(helm, "daemonset.yaml")
    canary = _template(helm, "daemonset.yaml", "--set=canary.enabled=true")
    steps = _additions(yaml.safe_load(base), yaml.safe_load(canary))
    patch = "".join(f"- {json.dumps(step)}\n" for step in steps)
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    files = {
        "base/daemonset.yaml": base,
        "base/rbac.yaml": _template(helm, "rbac.yaml"),
        "base/kustomization.yaml": BASE.format(version=version),
        "canary/kustomization.yaml": CANARY + textwrap.indent(patch, " " * 6),
    }
    return {FOLDER / name: HEADER + text for name, text in files.items()}


if __name__ == "__main__":
    for file, content in render(sys.argv[1]).items():
        file.write_text(content)
