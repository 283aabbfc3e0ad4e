"""What no API server checks: the commands in the manifests, and the Dockerfile's inputs."""

import importlib

import pytest
import yaml

from tests.cluster.servers import EXAMPLES
from tests.support import ROOT


def commands(node):
    if isinstance(node, dict):
        if str(node.get("image", "")).startswith("hamipy") or "exec" in node:
            spec = node.get("exec", node)
            yield [*spec.get("command", ["hamipy"]), *spec.get("args", [])]
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from commands(child)


LINES = {
    tuple(line)
    for path in EXAMPLES.rglob("*.yaml")
    for line in commands(list(yaml.safe_load_all(path.read_text())))
}


@pytest.mark.parametrize("line", sorted(LINES), ids=" ".join)
def test_a_manifests_command_line_is_understood(line):
    program, name, *arguments = line
    command = importlib.import_module(f"hamipy.cli.{name}").command
    assert program == "hamipy"
    assert any(command.make_context(name, arguments).params.values())


def test_the_dockerfile_copies_what_exists():
    lines = map(str.split, (EXAMPLES / "Dockerfile").read_text().splitlines())
    copied = {name for words in lines if words[:1] == ["COPY"] for name in words[1:-1]}
    copied -= {"--from=build", "/opt/hamipy"}
    assert {"pyproject.toml", "csrc", "hamipy"} <= copied
    assert [name for name in copied if not (ROOT / name).exists()] == []
