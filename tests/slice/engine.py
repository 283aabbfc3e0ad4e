"""Stands in for `docker run OPTIONS ROOT COMMAND...`: it makes the mounts in new namespaces."""

import csv
import os
import shlex
import sys
from pathlib import Path

from tests.support.container import BORROWED, UNSHARE


def mount(root, kind, target, source="none"):
    inside = root / target.lstrip("/")
    inside.parent.mkdir(parents=True, exist_ok=True)
    if kind == "bind" and not Path(source).resolve(strict=True).is_dir():
        inside.touch()
    else:
        inside.mkdir(exist_ok=True)
    return ["mount", *(["--rbind"] if kind == "bind" else ["-t", kind]), source, inside]


def main(verb, *words):
    assert verb == "run"
    assert "LD_PRELOAD" not in os.environ
    options = [word.split("=", 1) for word in words if word.startswith("--")]
    root, *command = words[len(options) :]
    root = Path(root)
    steps = [mount(root, "bind", name, name) for name in BORROWED if os.path.isdir(name)]
    steps.append(mount(root, "proc", "/proc"))
    for fields in csv.reader(option[1] for option in options if option[0] == "--mount"):
        spec = dict(field.partition("=")[::2] for field in fields)
        steps.append(mount(root, spec["type"], spec["target"], spec.get("source", "none")))
    variables = [option[1] for option in options if option[0] == "--env"]
    steps.append(["exec", "chroot", root, "/usr/bin/env", "-i", *variables, *command])
    script = " && ".join(shlex.join(map(str, step)) for step in steps)
    os.execvpe("unshare", [*UNSHARE, "sh", "-c", script], {"PATH": f"{os.defpath}:/usr/sbin:/sbin"})


if __name__ == "__main__":
    main(*sys.argv[1:])
